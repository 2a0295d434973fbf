"""What every command that yields findings does before and after its own work."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

from tvmdoctor.commands.options import Threshold
from tvmdoctor.gate.config import FailOn, load_config
from tvmdoctor.gate.verdict import exit_code, set_aside
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.results import Report
from tvmdoctor.render import Presentation, write_report


class Invocation:
    """Loads the rules and the configuration at once, so that misuse is reported before any work."""

    def __init__(
        self,
        format: str = "text",
        fail_on: Threshold | None = None,
        kb: list[Path] | None = None,
        config: Path | None = None,
        redact: bool = False,
        verbose: bool = False,
    ) -> None:
        self.kb = KnowledgeBase(kb or ())
        self.config = load_config(self.kb, config)
        self.fail_on: FailOn = fail_on.value if fail_on else self.config.fail_on
        self.presentation = Presentation(format, self.fail_on, redact, verbose)

    def finish(self, report: Report, context: Sequence[str] = ()) -> NoReturn:
        report = set_aside(report, self.config.ignore)
        write_report(report, self.presentation, sys.stdout, context)
        raise typer.Exit(exit_code(report, self.fail_on))
