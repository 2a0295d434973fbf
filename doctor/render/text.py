"""For people: what is wrong, the place, why, and what to do."""

import re
from collections import Counter
from itertools import zip_longest
from typing import TextIO

from msgspec.structs import replace

from tvmdoctor.kb.results import Evidence, Finding, Fix, Origin, Report, Step, Unexplained
from tvmdoctor.kb.text import shorten
from tvmdoctor.render import Presentation
from tvmdoctor.render.plain import (
    UNEXPLAINED_TITLE,
    confidence_text,
    located,
    next_steps,
    origin_text,
    place,
    summary,
)
from tvmdoctor.render.screen import Screen

SHOWN_EVIDENCE = 3
SHOWN_UNEXPLAINED = 5
MOST_IN_FULL = 2  # Findings of one rule. Any more are listed.
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "cyan"}
_STATUS_STYLES = {"passed": "green", "skipped": "dim"}
_INDENT = " " * 9


def write_text(report: Report, presentation: Presentation, stream: TextIO) -> None:
    screen, verbose = Screen(stream), presentation.verbose
    _findings(screen, [f for f in report.findings if f.severity == "error"], verbose)
    shown = report.unexplained if verbose else report.unexplained[:SHOWN_UNEXPLAINED]
    for error, following in zip_longest(shown, shown[1:]):
        _unexplained(screen, error)
        if not following or next_steps(following) != next_steps(error):
            _fixes(screen, "  Next   ", next_steps(error))
        screen.line()
    if hidden := len(report.unexplained) - len(shown):
        screen.line(f"{hidden} more unexplained errors; --verbose shows them.")
        screen.line()
    _lesser_findings(screen, report, verbose)
    for table in report.tables:
        if verbose or not table.verbose:
            screen.paragraph("", table.title, "bold")
            screen.table(table.columns, table.rows)
            screen.line()
    _steps(screen, report.steps)
    for note in report.notes:
        screen.paragraph("", note, "dim")
    screen.paragraph("", summary(report), "bold")


def _findings(screen: Screen, findings: list[Finding], verbose: bool) -> None:
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.rule, finding.severity), []).append(finding)
    for finding in findings:
        first, *others = group = alike[finding.rule, finding.severity]
        if verbose or len(group) <= MOST_IN_FULL:
            _finding(screen, finding, verbose)
        elif finding is first:
            _finding(screen, first, verbose)
            _list(screen, first, others)


def _list(screen: Screen, first: Finding, others: list[Finding]) -> None:
    """About a line for each: its place, its title, and the advice that was not given above."""
    heading = f"{len(others)} more of {first.rule}; --verbose shows them in full"
    screen.paragraph(f"{first.severity}: ", heading, "bold", _SEVERITY_STYLES[first.severity])
    said = {*map(_without_numbers, first.causes), *first.fixes}
    for finding in others:
        where = next(filter(None, map(place, finding.evidence)), "")
        where += f" (+{len(finding.evidence) - 1})" if where and finding.evidence[1:] else ""
        confidence = "" if finding.confidence == first.confidence else f" ({finding.confidence})"
        causes = [cause for cause in finding.causes if _without_numbers(cause) not in said]
        fixes = [fix for fix in finding.fixes if fix not in said]
        said |= {*map(_without_numbers, causes), *fixes}
        text = " ".join([f"{finding.title}{confidence}.", *causes, *(fix.text for fix in fixes)])
        screen.paragraph("  - ", f"{where}: {text}" if where else text)
        for command in filter(None, (fix.command for fix in fixes)):
            screen.line(("    $ ", "dim"), (command, "cyan"))
    screen.line()


def _without_numbers(cause: str) -> str:
    return re.sub(r"\d+", "", cause)


def _finding(screen: Screen, finding: Finding, verbose: bool) -> None:
    style = _SEVERITY_STYLES[finding.severity]
    screen.paragraph(f"{finding.severity}: ", finding.title, "bold", style)
    screen.line((f"  {finding.rule} ({confidence_text(finding)})", "dim"))
    shown = finding.evidence if verbose else finding.evidence[:SHOWN_EVIDENCE]
    for index, evidence in enumerate(shown):
        _evidence(screen, "  Seen   " if index == 0 else _INDENT, evidence, verbose)
    if hidden := len(finding.evidence) - len(shown):
        screen.line((f"{_INDENT}and {hidden} more; --verbose shows them", "dim"))
    _origin(screen, finding.origin)
    for index, cause in enumerate(finding.causes):
        label = "  Why    " if index == 0 else _INDENT
        screen.paragraph(label + "- " * (len(finding.causes) > 1), cause, label_style="bold")
    _fixes(screen, "  Fix    ", finding.fixes)
    for index, symptom in enumerate(finding.symptoms):
        where = place(symptom.evidence[0]) if symptom.evidence else ""
        text = f"{symptom.title} ({where})" if where else symptom.title
        screen.paragraph("  Led to " if index == 0 else _INDENT, text, label_style="bold")
    if finding.proof:
        screen.line(("  Prove  ", "bold"), ("$ ", "dim"), (finding.proof, "cyan"))
    screen.line()


def _fixes(screen: Screen, heading: str, fixes: list[Fix]) -> None:
    for index, fix in enumerate(fixes):
        label = (heading if index == 0 else _INDENT) + "- " * (len(fixes) > 1)
        screen.paragraph(label, fix.text, label_style="bold")
        if fix.command:
            screen.line(" " * len(label), ("$ ", "dim"), (fix.command, "cyan"))


def _origin(screen: Screen, origin: Origin | None) -> None:
    if origin and (text := origin_text(origin)):
        screen.paragraph("  From   ", text, label_style="bold")
        for line in filter(None, [origin.link, *origin.source]):
            screen.line((_INDENT + line, "dim"))


def _evidence(screen: Screen, label: str, source: Evidence | Unexplained, whole: bool) -> None:
    text = source.text if whole else shorten(source.text, 2 * (screen.width - len(label)) + 20)
    screen.paragraph(label, located(replace(source, text=text)), label_style="bold")


def _unexplained(screen: Screen, error: Unexplained) -> None:
    repeats = f" ({error.count:,} times)" if error.count > 1 else ""
    screen.line(("unexplained: ", "bold red"), (UNEXPLAINED_TITLE + repeats, "bold"))
    _evidence(screen, "  Seen   ", error, whole=True)
    _origin(screen, error.origin)
    if error.frame:
        screen.paragraph("  In TVM ", error.frame, label_style="bold")
    if error.assessment:
        screen.paragraph("  Whose  ", error.assessment, label_style="bold")
    if error.guesses:
        guesses = f"{', '.join(error.guesses)} (similar words only; see tvmdoctor kb show RULE)"
        screen.paragraph("  Guess  ", guesses, label_style="bold")


def _lesser_findings(screen: Screen, report: Report, verbose: bool) -> None:
    """Warnings in full; one line each for what needs no action, unless there is nothing else."""
    in_full = verbose or (len(report.findings) == 1 and not report.unexplained)
    brief = [] if in_full else [f for f in report.findings if f.severity == "info"]
    lesser = [f for f in report.findings if f.severity != "error" and f not in brief]
    _findings(screen, lesser, verbose)
    for finding in brief:
        screen.paragraph("info: ", f"{finding.title} ({finding.rule})", label_style="cyan")
    for ignored in report.ignored:
        screen.paragraph("ignored: ", f"{ignored.finding.rule}: {ignored.reason}", "dim", "dim")
    if brief or report.ignored:
        screen.line()


def _steps(screen: Screen, steps: list[Step]) -> None:
    if not steps:
        return
    width = min(24, max(len(step.name) for step in steps))
    status_width = max(len(step.status) for step in steps)
    target = None
    shared = Counter(step.target for step in steps)
    for step in steps:
        name = step.name
        if step.target and shared[step.target] == 1:
            step = Step(name=name, status=step.status, detail=f"{step.target}: {step.detail}")
        elif step.target != target:
            target = step.target
            screen.paragraph("", f"Target {target}" if target else "", "bold")
        label = f"  {step.status:{status_width}}  {name:{width}}  "
        screen.paragraph(
            label, step.detail, label_style=_STATUS_STYLES.get(step.status, "bold red")
        )
    screen.line()
