"""GitHub Actions workflow commands, which become annotations."""

from typing import TextIO

from tvmdoctor.kb.results import Evidence, Report, Unexplained
from tvmdoctor.render import Presentation
from tvmdoctor.render.advice import UNEXPLAINED_ID, advice_text, unexplained_text
from tvmdoctor.render.plain import printable, without_workflow_commands
from tvmdoctor.render.summary import summary

_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}


def write(report: Report, presentation: Presentation, stream: TextIO) -> None:
    for finding in report.findings:
        where = next((evidence for evidence in finding.evidence if evidence.file), None)
        stream.write(_command(_LEVELS[finding.severity], finding.rule, where, advice_text(finding)))
    for error in report.unexplained:
        stream.write(_command("error", UNEXPLAINED_ID, error, unexplained_text(error)))
    for ignored in report.ignored:
        message = printable(f"Ignored: {ignored.finding.title}. Reason: {ignored.reason}")
        stream.write(_command("notice", ignored.finding.rule, None, message))
    closing = "\n".join(map(printable, [summary(report), *report.notes]))
    stream.write(_command("notice", "summary", None, closing))


def _command(level: str, rule: str, where: Evidence | Unexplained | None, message: str) -> str:
    properties = {"title": f"tvmdoctor {rule}"}
    if where and where.file:
        properties["file"] = printable(where.file)
        properties |= {"line": str(where.line)} if where.line else {}
    listed = ",".join(
        f"{name}={_data(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {listed}::{_data(message)}\n"


def _data(text: str) -> str:
    return without_workflow_commands(text).replace("%", "%25").replace("\n", "%0A")
