"""For people: what is wrong, the place, why, and what to do."""

from collections import Counter
from typing import TextIO

from tvmdoctor.kb.results import Evidence, Finding, Report, Step, Table, Unexplained
from tvmdoctor.render import Presentation
from tvmdoctor.render.advice import UNEXPLAINED_TITLE, located, standing
from tvmdoctor.render.plain import place, printable
from tvmdoctor.render.screen import Screen
from tvmdoctor.render.summary import NEXT_STEP, summary

SHOWN_EVIDENCE = 3
SHOWN_UNEXPLAINED = 5
_SEVERITY_STYLES = {"error": "red", "warning": "yellow", "info": "cyan"}
_STATUS_STYLES = {"passed": "green", "skipped": "dim"}
_INDENT = " " * 9


def write(report: Report, presentation: Presentation, stream: TextIO) -> None:
    screen, verbose = Screen(stream), presentation.verbose
    for finding in report.findings:
        if finding.severity == "error":
            _finding(screen, finding, verbose)
    shown = report.unexplained if verbose else report.unexplained[:SHOWN_UNEXPLAINED]
    for error in shown:
        _unexplained(screen, error)
    if shown:
        if hidden := len(report.unexplained) - len(shown):
            screen.line(f"{hidden} more unexplained errors; --verbose shows them.")
        screen.paragraph("  Next   ", NEXT_STEP, label_style="bold")
        screen.line()
    _lesser_findings(screen, report, verbose)
    for table in report.tables:
        if verbose or not table.verbose:
            _table(screen, table)
    _steps(screen, report.steps)
    for note in report.notes:
        screen.paragraph("", note, "dim")
    screen.paragraph("", summary(report), "bold")


def _finding(screen: Screen, finding: Finding, verbose: bool) -> None:
    style = _SEVERITY_STYLES[finding.severity]
    screen.paragraph(f"{finding.severity}: ", finding.title, "bold", style)
    screen.line((f"  {finding.rule} ({standing(finding)})", "dim"))
    shown = finding.evidence if verbose else finding.evidence[:SHOWN_EVIDENCE]
    for index, evidence in enumerate(shown):
        _evidence(screen, "  Seen   " if index == 0 else _INDENT, evidence, verbose)
    if hidden := len(finding.evidence) - len(shown):
        screen.line((f"{_INDENT}and {hidden} more; --verbose shows them", "dim"))
    for index, cause in enumerate(finding.causes):
        label = "  Why    " if index == 0 else _INDENT
        screen.paragraph(label + "- " * (len(finding.causes) > 1), cause, label_style="bold")
    for index, fix in enumerate(finding.fixes):
        label = "  Fix    " if index == 0 else _INDENT
        label += "- " * (len(finding.fixes) > 1)
        screen.paragraph(label, fix.text, label_style="bold")
        if fix.command:
            screen.line(" " * len(label), ("$ ", "dim"), (fix.command, "cyan"))
    for index, symptom in enumerate(finding.symptoms):
        where = place(symptom.evidence[0]) if symptom.evidence else ""
        text = f"{symptom.title} ({where})" if where else symptom.title
        screen.paragraph("  Led to " if index == 0 else _INDENT, text, label_style="bold")
    if finding.proof:
        screen.line(("  Prove  ", "bold"), ("$ ", "dim"), (finding.proof, "cyan"))
    screen.line()


def _evidence(screen: Screen, label: str, source: Evidence | Unexplained, whole: bool) -> None:
    text, room = located(source), 2 * (screen.width - len(label)) + 20
    if not whole and len(source.text) > room:
        text = text[: room - len(source.text)] + "..."
    screen.paragraph(label, text, label_style="bold")


def _unexplained(screen: Screen, error: Unexplained) -> None:
    repeats = f" ({error.count:,} times)" if error.count > 1 else ""
    screen.line(("unexplained: ", "red"), (UNEXPLAINED_TITLE + repeats, "bold"))
    _evidence(screen, "  Seen   ", error, whole=True)
    if error.frame:
        screen.paragraph("  In TVM ", error.frame, label_style="bold")
    if error.guesses:
        guesses = f"{', '.join(error.guesses)} (similar words only; see tvmdoctor kb show RULE)"
        screen.paragraph("  Guess  ", guesses, label_style="bold")
    screen.line()


def _lesser_findings(screen: Screen, report: Report, verbose: bool) -> None:
    """Warnings in full; one line each for what needs no action, unless there is nothing else."""
    in_full = verbose or (len(report.findings) == 1 and not report.unexplained)
    brief = [] if in_full else [f for f in report.findings if f.severity == "info"]
    for finding in report.findings:
        if finding.severity != "error" and finding not in brief:
            _finding(screen, finding, verbose)
    for finding in brief:
        screen.paragraph("info: ", f"{finding.title} ({finding.rule})", label_style="cyan")
    for ignored in report.ignored:
        screen.paragraph("ignored: ", f"{ignored.finding.rule}: {ignored.reason}", "dim", "dim")
    if brief or report.ignored:
        screen.line()


def _table(screen: Screen, table: Table) -> None:
    rows = [[printable(cell) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(len(row[column]) for row in rows) for column in range(len(table.columns))]
    while sum(widths) + 2 * len(widths) > screen.width and max(widths) > 8:
        widths[widths.index(max(widths))] -= 1
    screen.paragraph("", table.title, "bold")
    for index, row in enumerate(rows):
        for cells in _wrapped(row, widths) if any(row) else ():
            screen.line(("  " + "  ".join(cells), "" if index else "dim"))
    screen.line()


def _wrapped(row: list[str], widths: list[int]) -> list[list[str]]:
    import textwrap

    cells = [textwrap.wrap(cell, width or 1) for cell, width in zip(row, widths, strict=False)]
    return [
        [
            (cell[line] if line < len(cell) else "").ljust(width)
            for cell, width in zip(cells, widths, strict=False)
        ]
        for line in range(max(map(len, cells)))
    ]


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
        screen.paragraph(label, step.detail, label_style=_STATUS_STYLES.get(step.status, "red"))
    screen.line()
