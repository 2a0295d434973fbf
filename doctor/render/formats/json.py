"""The result model as JSON, in ASCII so that no terminal or pipe can misread it."""

import json
from typing import TextIO

import msgspec

from tvmdoctor.kb.results import Report
from tvmdoctor.render import Presentation


def write(report: Report, presentation: Presentation, stream: TextIO) -> None:
    write_json(report, stream)


def write_json(data: object, stream: TextIO) -> None:
    document = json.dumps(msgspec.to_builtins(data), indent=2)
    # CI runners obey "##[" anywhere in a line. The escape reads back as the same text.
    stream.write(document.replace("##", "#\\u0023") + "\n")
