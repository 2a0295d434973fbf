"""Plain lines that several formats share, with users' text made safe to print."""

from collections import Counter

from tvmdoctor.kb.errors import counted
from tvmdoctor.kb.results import Evidence, Finding, Fix, Origin, Report, Unexplained

NEXT_STEP = (
    "Run `tvmdoctor check` to examine the install, and `tvmdoctor reproduce` to find the layer "
    "that fails. `tvmdoctor report FILE` writes a redacted bug report."
)
UNEXPLAINED_ID = "unexplained"
UNEXPLAINED_TITLE = "No rule knows this error"


def printable(text: str) -> str:
    """Spell out control characters, line breaks and direction overrides."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() else " " if c in "\t\xa0" else c.encode("unicode_escape").decode()
        for c in text
    )


def place(source: Evidence | Unexplained) -> str:
    """Return "file:line", "file" or ""."""
    return f"{source.file}:{source.line}" if source.file and source.line else source.file or ""


def without_workflow_commands(line: str) -> str:
    """CI runners obey `::name` at the start of a line, and `##[name]` anywhere in it."""
    line = line.replace("##[", "## [").replace("##vso[", "## vso[")
    return line.replace("::", ": :", 1) if line.lstrip().startswith("::") else line


def summary(report: Report) -> str:
    severities = Counter(finding.severity for finding in report.findings)
    counts = {
        "error": severities["error"],
        "warning": severities["warning"],
        "unexplained error": len(report.unexplained),
    }
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    return ", ".join(parts) + "." if parts else "No errors or warnings."


def origin_text(origin: Origin | None) -> str:
    """Such as "deploy.py:31 -> tvm (compile), src/tirx/op/op.cc:258"."""
    if not origin:
        return ""
    caller = f"{origin.caller} in {origin.test}" if origin.test else origin.caller
    site = origin.site if origin.site != origin.caller else None
    owner = f"{origin.package} ({origin.phase})" if origin.phase else origin.package
    failed = ", ".join(filter(None, [origin.package and owner, site]))
    return " -> ".join(filter(None, [caller, failed]))


def origin_lines(origin: Origin | None) -> list[str]:
    text = origin_text(origin)
    return (
        [f"From: {text}", *filter(None, [origin.link]), *origin.source] if origin and text else []
    )


def next_steps(error: Unexplained) -> list[Fix]:
    return error.next or [Fix(NEXT_STEP)]


def advice_text(finding: Finding) -> str:
    lines = [f"{finding.title} ({confidence_text(finding)})"]
    lines += [f"Seen: {located(evidence)}" for evidence in finding.evidence[:5]]
    lines += origin_lines(finding.origin)
    lines += [f"Why: {cause}" for cause in finding.causes]
    for fix in finding.fixes:
        lines += [f"Fix: {fix.text}", *([f"  $ {fix.command}"] if fix.command else [])]
    lines += [f"Led to: {symptom.title}" for symptom in finding.symptoms]
    lines += [f"Prove: {finding.proof}"] if finding.proof else []
    return "\n".join(map(printable, lines))


def unexplained_text(error: Unexplained) -> str:
    lines = [f"{UNEXPLAINED_TITLE}: {error.text}"]
    lines += [f"In TVM: {error.frame}"] if error.frame else []
    lines += [f"Guess: {', '.join(error.guesses)}"] if error.guesses else []
    lines += [*origin_lines(error.origin), *filter(None, [error.assessment])]
    for step in next_steps(error):
        lines += [step.text, *([f"  $ {step.command}"] if step.command else [])]
    return "\n".join(map(printable, lines))


def confidence_text(finding: Finding) -> str:
    return finding.confidence + (f", {finding.count:,} times" if finding.count > 1 else "")


def located(source: Evidence | Unexplained) -> str:
    return f"{place(source)}: {source.text}" if source.file else source.text
