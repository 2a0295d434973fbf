"""tvmdoctor report"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tvmdoctor.commands import options
from tvmdoctor.commands.documents import write_document
from tvmdoctor.commands.invocation import Invocation
from tvmdoctor.kb.errors import InputError
from tvmdoctor.render.bug_report import bug_report
from tvmdoctor.render.plain import printable
from tvmdoctor.render.progress import show_progress
from tvmdoctor.services.explain import Environment, explain


def command(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE...]", readable=False, help="Logs, scripts and tuning records."),
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="F", help="Write to this new file.")
    ] = None,
    reproduce: Annotated[
        bool, Option("--reproduce", help="Run the minimal experiments too, and add their result.")
    ] = False,
    snapshot: options.SnapshotOption = None,
    python: options.PythonOption = None,
    target: options.TargetOption = None,
    need: options.NeedOption = None,
    kb: options.KbOption = None,
    config: options.ConfigOption = None,
) -> None:
    """Write a redacted bug report for TVM's forum or tracker."""
    if reproduce and snapshot:
        raise InputError("--reproduce runs on this machine, so it does not go with --snapshot")
    if output and output.is_file():
        raise InputError(f"{output}: exists already; choose another name or remove it")
    invocation = Invocation(kb=kb, config=config)
    targets, experiment = target or invocation.config.targets, None
    with show_progress() as progress:
        explanation = explain(
            invocation.kb,
            files or (),
            environment=Environment(python, snapshot, need or invocation.config.needs),
            targets=targets,
            on_step=progress.step,
            on_progress=progress.advance,
        )
        if reproduce:
            from tvmdoctor.services.reproduce import reproduce as run_stages

            experiment = run_stages(
                invocation.kb, python=python, targets=targets, on_step=progress.step
            )
    write_document(bug_report(*explanation, experiment), output)
    if output:
        print(printable(f"Wrote {output}. Read it before you post it."), file=sys.stderr)
