"""The result model as JSON, in ASCII so that no terminal or pipe can misread it."""

import json
from typing import TextIO

import msgspec

from tvmdoctor.kb.results import Report
from tvmdoctor.render import Presentation


def write(report: Report, presentation: Presentation, stream: TextIO) -> None:
    write_json(report, stream)


def write_json(data: object, stream: TextIO) -> None:
    stream.write(json.dumps(msgspec.to_builtins(data), indent=2) + "\n")
