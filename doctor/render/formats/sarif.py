"""SARIF 2.1.0, for code-scanning services."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from tvmdoctor import __version__
from tvmdoctor.kb.results import Evidence, Finding, Report, Unexplained
from tvmdoctor.render import Presentation
from tvmdoctor.render.advice import (
    UNEXPLAINED_ID,
    UNEXPLAINED_TITLE,
    advice_text,
    unexplained_text,
)
from tvmdoctor.render.formats.json import write_json

_LEVELS = {"error": "error", "warning": "warning", "info": "note"}


def write(report: Report, presentation: Presentation, stream: TextIO) -> None:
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
    titles = {finding.rule: finding.title for finding in reversed(findings)}
    titles |= {UNEXPLAINED_ID: UNEXPLAINED_TITLE} if report.unexplained else {}
    rules = [{"id": rule, "shortDescription": _message(title)} for rule, title in titles.items()]
    notes = [{"level": "note", "message": _message(note)} for note in report.notes]
    run = {
        "tool": {"driver": {"name": "tvmdoctor", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notes}],
        "results": results,
        "properties": {"steps": report.steps},
    }
    write_json({"version": "2.1.0", "runs": [run]}, stream)


def _result(finding: Finding) -> dict[str, Any]:
    # Code scanning drops a result without a location, so a fact about the machine gets a name.
    fallback = [{"physicalLocation": {"artifactLocation": {"uri": "environment"}}}]
    return {
        "ruleId": finding.rule,
        "level": _LEVELS[finding.severity],
        "message": _message(advice_text(finding)),
        "locations": _locations(finding.evidence)[:1] or fallback,
        "occurrenceCount": max(1, finding.count),
        "properties": {"confidence": finding.confidence},
    }


def _message(text: str) -> dict[str, str]:
    """In a SARIF message, brackets make links and braces make placeholders."""
    return {"text": re.sub(r"[\\\[\]]", r"\\\g<0>", text).replace("{", "{{").replace("}", "}}")}


def _locations(sources: Iterable[Evidence | Unexplained]) -> list[dict[str, Any]]:
    return [
        {
            "physicalLocation": {"artifactLocation": {"uri": _uri(source.file)}}
            | ({"region": {"startLine": source.line}} if source.line else {})
        }
        for source in sources
        if source.file
    ]


def _uri(file: str) -> str:
    path = Path(file)
    return path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
