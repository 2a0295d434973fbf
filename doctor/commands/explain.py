"""tvmdoctor explain"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tvmdoctor.commands import options
from tvmdoctor.commands.invocation import Invocation
from tvmdoctor.render.progress import show_progress
from tvmdoctor.services.explain import environment_for, explain


def command(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            readable=False,
            help="Logs, scripts, tuning records, folders or archives; - is standard input.",
        ),
    ],
    check: Annotated[
        bool,
        Option("--check", help="Also examine this environment, to confirm or rule out causes."),
    ] = False,
    snapshot: options.SnapshotOption = None,
    python: options.PythonOption = None,
    target: options.TargetOption = None,
    need: options.NeedOption = None,
    format: options.FormatOption = "text",
    fail_on: options.FailOnOption = None,
    kb: options.KbOption = None,
    config: options.ConfigOption = None,
    redact: options.RedactOption = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Name the root cause of a failure in a log, and the fix."""
    environment = environment_for(check, snapshot, python, need or ())
    invocation = Invocation(format, fail_on, kb, config, redact, verbose)
    with show_progress() as progress:
        explanation = explain(
            invocation.kb,
            files,
            environment=environment,
            targets=target or (),
            on_step=progress.step,
            on_progress=progress.advance,
        )
    invocation.finish(explanation.report, explanation.surroundings)
