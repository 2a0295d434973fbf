"""The exit code, computed once for every command and format."""

from collections.abc import Mapping

from msgspec.structs import replace

from tvmdoctor.gate.config import FailOn
from tvmdoctor.kb.results import SEVERITIES, Finding, Ignored, Report


def set_aside(report: Report, reasons: Mapping[str, str]) -> Report:
    """Move the findings that the project ignores out of the gate's way. They stay visible."""
    return replace(
        report,
        findings=[finding for finding in report.findings if finding.rule not in reasons],
        ignored=[Ignored(f, reasons[f.rule]) for f in report.findings if f.rule in reasons],
    )


def fails(finding: Finding, fail_on: FailOn) -> bool:
    return fail_on != "never" and SEVERITIES.index(finding.severity) <= SEVERITIES.index(fail_on)


def exit_code(report: Report, fail_on: FailOn = "error") -> int:
    unexplained = bool(report.unexplained) and fail_on != "never"
    return int(unexplained or any(fails(finding, fail_on) for finding in report.findings))
