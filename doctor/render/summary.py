"""Sentences that several formats share."""

from collections import Counter

from tvmdoctor.kb.results import Report

NEXT_STEP = (
    "Run `tvmdoctor check` to examine the install, and `tvmdoctor reproduce` to find the layer "
    "that fails. `tvmdoctor report FILE` writes a redacted bug report."
)


def summary(report: Report) -> str:
    severities = Counter(finding.severity for finding in report.findings)
    counts = {
        "error": severities["error"],
        "warning": severities["warning"],
        "unexplained error": len(report.unexplained),
    }
    parts = [f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count]
    return ", ".join(parts) + "." if parts else "No errors or warnings."
