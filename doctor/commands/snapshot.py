"""tvmdoctor snapshot"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from tvmdoctor.checks.probes.questions import DEFAULT_TIMEOUT, ask
from tvmdoctor.checks.process.interpreter import choose_interpreter
from tvmdoctor.commands import options
from tvmdoctor.commands.documents import write_document
from tvmdoctor.gate.config import load_config
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.errors import InputError
from tvmdoctor.render.plain import printable
from tvmdoctor.render.progress import show_progress
from tvmdoctor.services.snapshot import as_text, probe_script, take_snapshot


def command(
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="F", help="Default: standard output.")
    ] = None,
    python: options.PythonOption = None,
    target: options.TargetOption = None,
    need: options.NeedOption = None,
    tracker: options.TrackerOption = None,
    rpc: options.RpcOption = None,
    key: options.KeyOption = None,
    standalone: Annotated[
        bool,
        Option("--standalone", help="Write a script that takes the snapshot on bare Python 3.6."),
    ] = False,
    timeout: options.TimeoutOption = DEFAULT_TIMEOUT,
    kb: options.KbOption = None,
    config: options.ConfigOption = None,
    redact: options.RedactOption = False,
) -> None:
    """Save an environment's facts, to judge elsewhere or later."""
    settings = load_config(KnowledgeBase(kb or ()), config)
    questions = ask(target or settings.targets, need or settings.needs, tracker, rpc, key)
    if standalone:
        if python or redact:
            raise InputError("--standalone examines nothing here, so no --python or --redact")
        write_document(probe_script(questions, timeout), output)
        return
    interpreter = choose_interpreter(python)
    with show_progress() as progress:
        try:
            snapshot = take_snapshot(interpreter, questions, timeout=timeout, on_step=progress.step)
        except OSError as error:
            raise InputError(f"the probes cannot start: {error}") from None
    if redact:
        from tvmdoctor.render.redaction import redact_data

        snapshot = redact_data(snapshot)
    else:
        print(printable(interpreter.describe()), file=sys.stderr)
    write_document(as_text(snapshot), output)
