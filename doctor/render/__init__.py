"""The output boundary. Each module of formats/ renders the one result model."""

import importlib
from collections.abc import Sequence
from typing import NamedTuple, TextIO

from tvmdoctor.gate.config import FailOn
from tvmdoctor.kb.results import Report


class Presentation(NamedTuple):
    format: str = "text"
    fail_on: FailOn = "error"
    redact: bool = False
    verbose: bool = False


def write_report(
    report: Report, presentation: Presentation, stream: TextIO, context: Sequence[str] = ()
) -> None:
    """`context` is the text that the report quotes from, for redaction to learn from."""
    if presentation.redact:
        from tvmdoctor.render.redaction import redact_data

        report = redact_data(report, context)
    renderer = importlib.import_module(f"tvmdoctor.render.formats.{presentation.format}")
    renderer.write(report, presentation, stream)
    stream.flush()
