"""SARIF 2.1.0, for code-scanning services."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from tvmdoctor import __version__
from tvmdoctor.kb.results import Evidence, Finding, Report, Unexplained
from tvmdoctor.kb.text import shorten
from tvmdoctor.render import Presentation
from tvmdoctor.render.advice import (
    UNEXPLAINED_ID,
    UNEXPLAINED_TITLE,
    advice_text,
    unexplained_text,
)
from tvmdoctor.render.formats.json import write_json
from tvmdoctor.render.summary import NEXT_STEP

_LEVELS = {"error": "error", "warning": "warning", "info": "note"}
_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_LONGEST_DESCRIPTION = 500  # Escaping can double it, and GitHub's limit is 1,024.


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
    write_json({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, stream)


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
        "level": _LEVELS[finding.severity],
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
