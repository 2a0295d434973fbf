"""Formats for CI services: GitHub's annotations, JUnit XML and SARIF 2.1.0."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tvmdoctor import __version__
from tvmdoctor.gate import fails
from tvmdoctor.kb.results import Evidence, Finding, Report, Unexplained
from tvmdoctor.kb.text import shorten
from tvmdoctor.render import Presentation, as_json
from tvmdoctor.render.plain import (
    NEXT_STEP,
    UNEXPLAINED_ID,
    UNEXPLAINED_TITLE,
    advice_text,
    located,
    printable,
    summary,
    unexplained_text,
    without_workflow_commands,
)

_GITHUB_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}
_SARIF_LEVELS = {"error": "error", "warning": "warning", "info": "note"}
_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LONGEST_DESCRIPTION = 500  # Escaping can double it, and GitHub's limit is 1,024.


def write_github(report: Report, presentation: Presentation, stream: TextIO) -> None:
    """GitHub Actions workflow commands, which become annotations."""
    for finding in report.findings:
        where = next((evidence for evidence in finding.evidence if evidence.file), None)
        stream.write(
            _command(_GITHUB_LEVELS[finding.severity], finding.rule, where, advice_text(finding))
        )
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


def write_junit(report: Report, presentation: Presentation, stream: TextIO) -> None:
    """JUnit XML. A test case fails exactly when it makes the command exit 1."""
    suite = Element("testsuite", name="tvmdoctor")
    for finding in report.findings:
        case = _test_case(suite, "findings", f"{finding.rule}: {finding.title}")
        failed = fails(finding, presentation.fail_on)
        _outcome(case, failed, finding.rule, finding.title, advice_text(finding))
    for error in report.unexplained:
        case = _test_case(suite, UNEXPLAINED_ID, shorten(located(error), 200))
        failed = presentation.fail_on != "never"
        _outcome(case, failed, UNEXPLAINED_ID, error.text, unexplained_text(error))
    for ignored in report.ignored:
        case = _test_case(suite, "findings", f"{ignored.finding.rule}: {ignored.finding.title}")
        SubElement(case, "skipped", message=printable(f"Ignored: {ignored.reason}"))
    for step in report.steps:
        name = f"{step.name} [{step.target}]" if step.target else step.name
        case = _test_case(suite, "steps", name, step.seconds)
        detail = printable(f"{step.status}: {step.detail}")
        if step.status == "passed":
            SubElement(case, "system-out").text = detail
        else:  # Its finding is the failure, so that the gate's settings decide.
            SubElement(case, "skipped", message=detail)
    if len(suite) == 0:
        _test_case(suite, "findings", summary(report))
    totals = {
        "tests": str(len(suite)),
        "failures": str(len(suite.findall("testcase/failure"))),
        "errors": "0",
        "time": f"{sum(step.seconds for step in report.steps):.3f}",
    }
    suite.attrib |= totals | {"skipped": str(len(suite.findall("testcase/skipped")))}
    SubElement(suite, "system-out").text = "\n".join(map(printable, report.notes))
    root = Element("testsuites", totals, name="tvmdoctor")
    root.append(suite)
    indent(root)
    document = tostring(root, encoding="us-ascii").decode().replace("##", "#&#35;")
    stream.write(f'<?xml version="1.0" encoding="utf-8"?>\n{_no_line_is_a_command(document)}\n')


def _test_case(suite: Element, group: str, name: str, seconds: float = 0.0) -> Element:
    attributes = {"classname": f"tvmdoctor.{group}", "name": printable(name)}
    return SubElement(suite, "testcase", attributes, time=f"{seconds:.3f}")


def _outcome(case: Element, failed: bool, kind: str, message: str, text: str) -> None:
    if failed:
        SubElement(case, "failure", type=kind, message=printable(message)).text = text
    else:
        SubElement(case, "system-out").text = text


def _no_line_is_a_command(document: str) -> str:
    """The document may be printed in a CI job. A character reference keeps its meaning."""
    return document.replace("\n::", "\n&#58;:")


def write_sarif(report: Report, presentation: Presentation, stream: TextIO) -> None:
    """SARIF 2.1.0, for code-scanning services."""
    results = [_result(finding) for finding in report.findings]
    results += [
        {
            "ruleId": UNEXPLAINED_ID,
            "level": "error",
            "message": _message(unexplained_text(error)),
            "locations": _locations([error]),
            "occurrenceCount": error.count,
        }
        for error in report.unexplained
    ]
    results += [
        _result(entry.finding)
        | {"suppressions": [{"kind": "external", "justification": entry.reason}]}
        for entry in report.ignored
    ]
    findings = [*report.findings, *(entry.finding for entry in report.ignored)]
    firsts = {finding.rule: finding for finding in reversed(findings)}
    rules = [
        _rule(rule, each.title, " ".join(each.causes), " ".join(fix.text for fix in each.fixes))
        for rule, each in firsts.items()
    ]
    if report.unexplained:
        rules.append(_rule(UNEXPLAINED_ID, UNEXPLAINED_TITLE, "", NEXT_STEP))
    notes = [{"level": "note", "message": _message(note)} for note in report.notes]
    run = {
        "tool": {"driver": {"name": "tvmdoctor", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": results,
        "properties": {"steps": report.steps},
    }
    stream.write(as_json({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}))


def _rule(rule: str, title: str, causes: str, fixes: str) -> dict[str, Any]:
    """GitHub requires all three texts, refuses empty ones, and limits the descriptions."""
    title = title or rule
    return {
        "id": rule,
        "shortDescription": _message(shorten(title, _LONGEST_DESCRIPTION)),
        "fullDescription": _message(shorten(causes or title, _LONGEST_DESCRIPTION)),
        "help": _message(fixes or title),
    }


def _result(finding: Finding) -> dict[str, Any]:
    return {
        "ruleId": finding.rule,
        "level": _SARIF_LEVELS[finding.severity],
        "message": _message(advice_text(finding)),
        "locations": _locations(finding.evidence),
        "occurrenceCount": max(1, finding.count),
        "properties": {"confidence": finding.confidence},
    }


def _message(text: str) -> dict[str, str]:
    """In a SARIF message, brackets make links and braces make placeholders."""
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}


def _locations(sources: Iterable[Evidence | Unexplained]) -> list[dict[str, Any]]:
    """GitHub requires a file and a line, so a fact about the machine gets a name for its place."""
    source = next((source for source in sources if source.file), None)
    uri = _uri(source.file) if source and source.file else "environment"
    line = (source and source.line) or 1
    return [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}}]


def _uri(file: str) -> str:
    path = Path(file)
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
