"""Markdown, for a job summary, a forum post or an issue. Quoted text stays text."""

import re
from collections.abc import Iterable
from typing import TextIO

from tvmdoctor.kb.results import Finding, Fix, Report, Step, Table, Unexplained
from tvmdoctor.render import Presentation
from tvmdoctor.render.plain import (
    UNEXPLAINED_TITLE,
    confidence_text,
    located,
    origin_lines,
    printable,
    summary,
    without_workflow_commands,
)

_SPECIAL = re.compile(
    r"[\\`*\[\]<>|~$&#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"
    r"|^[-+=:]|(?<=^\d)[.)](?= )|(?<=^\d\d)[.)](?= )"
)
# Forums turn these into notifications and links, and no backslash stops them.
_LIVE = re.compile(r"(?<!\w)@(?=\w)|(?<=\w):(?=//)|(?<=www)\.")


def write_markdown(report: Report, presentation: Presentation, stream: TextIO) -> None:
    lines = ["## tvmdoctor", "", *body(report, presentation.verbose)]
    stream.write("\n".join(lines).rstrip() + "\n")


def body(report: Report, verbose: bool) -> list[str]:
    lines = [summary(report), ""]
    for finding in report.findings:
        lines += _finding(finding)
    for error in report.unexplained:
        lines += _unexplained(error)
    for ignored in report.ignored:
        lines += [escaped(f"Ignored {ignored.finding.rule}: {ignored.reason}"), ""]
    for entry in report.tables:
        lines += table(entry) if verbose or not entry.verbose else []
    lines += _steps(report.steps)
    for note in report.notes:
        lines += [escaped(note), ""]
    return lines


def _finding(finding: Finding) -> list[str]:
    lines = [f"### {finding.severity}: {escaped(finding.title)}", ""]
    lines += [f"`{finding.rule}` ({confidence_text(finding)})", ""]
    if finding.evidence:
        lines += [
            *code_block([*map(located, finding.evidence[:5]), *origin_lines(finding.origin)]),
            "",
        ]
    lines += ["**Why**", "", *(f"- {escaped(cause)}" for cause in finding.causes), ""]
    lines += ["**Fix**", "", *fix_list(finding.fixes)]
    if finding.symptoms:
        lines += ["", "**Led to**", "", *(f"- {escaped(s.title)}" for s in finding.symptoms)]
    return [*lines, "", *([f"**Prove** `{finding.proof}`", ""] if finding.proof else [])]


def fix_list(fixes: list[Fix]) -> list[str]:
    lines = []
    for fix in fixes:
        lines.append(f"- {escaped(fix.text)}")
        lines += [f"  {line}" for line in code_block([fix.command], "sh")] if fix.command else []
    return lines


def _unexplained(error: Unexplained) -> list[str]:
    shown = [located(error), *([f"In TVM: {error.frame}"] if error.frame else [])]
    shown += origin_lines(error.origin)
    lines = [f"### unexplained: {UNEXPLAINED_TITLE}", "", *code_block(shown), ""]
    lines += [escaped(error.assessment), ""] if error.assessment else []
    lines += ["**Next**", "", *fix_list(error.next), ""] if error.next else []
    if error.guesses:
        lines += [f"Guesses, by similar words only: {', '.join(error.guesses)}", ""]
    return lines


def table(entry: Table) -> list[str]:
    header, *rows = (" | ".join(map(escaped, row)) for row in (entry.columns, *entry.rows))
    lines = [f"| {header} |", "|" + "---|" * len(entry.columns), *(f"| {row} |" for row in rows)]
    return [f"### {escaped(entry.title)}", "", *lines, ""]


def _steps(steps: list[Step]) -> list[str]:
    rows = [[step.name, step.target or "", step.status, step.detail] for step in steps]
    columns = ["Step", "Target", "Status", "Detail"]
    return table(Table(title="Steps", columns=columns, rows=rows)) if steps else []


def escaped(text: str) -> str:
    text = _SPECIAL.sub(r"\\\g<0>", printable(text).strip())
    return _LIVE.sub(lambda live: f"{live[0]}<!---->", text)


def code_block(lines: Iterable[str], language: str = "text") -> list[str]:
    body = [without_workflow_commands(printable(line)) for line in lines]
    longest = max((len(run) for line in body for run in re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest + 1)
    return [fence + language, *body, fence]
