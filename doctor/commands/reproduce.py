"""tvmdoctor reproduce"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tvmdoctor.commands import options
from tvmdoctor.commands.invocation import Invocation
from tvmdoctor.render.progress import show_progress
from tvmdoctor.render.redaction import redact_data


def command(
    rule: Annotated[
        str | None, Argument(metavar="[RULE]", help="Run this rule's proof instead of the stages.")
    ] = None,
    python: options.PythonOption = None,
    target: options.TargetOption = None,
    need: options.NeedOption = None,
    tracker: options.TrackerOption = None,
    rpc: options.RpcOption = None,
    key: options.KeyOption = None,
    record: Annotated[
        str | None,
        Option("--record", metavar="F[:LINE]", help="Rebuild and measure a failed trial of yours."),
    ] = None,
    save: Annotated[
        Path | None,
        Option("--save", metavar="DIR", help="Write each failing case as a standalone script."),
    ] = None,
    stage: Annotated[
        list[str] | None,
        Option(
            "--stage",
            metavar="NAME",
            help="Run only this stage and those that it needs: control, import, build, export, "
            "load, run, measure, rpc, tune or replay. Repeatable.",
        ),
    ] = None,
    full: Annotated[
        bool, Option("--full", help="Tune with TVM's default builder and search. Takes minutes.")
    ] = False,
    timeout: Annotated[
        float | None,
        Option(
            "--timeout",
            metavar="SECONDS",
            help="How long a stage may make no progress. Default: 90, or 600 with --full.",
        ),
    ] = None,
    format: options.FormatOption = "text",
    fail_on: options.FailOnOption = None,
    kb: options.KbOption = None,
    config: options.ConfigOption = None,
    redact: options.RedactOption = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Run a tiny job through each layer of TVM, to find the broken one."""
    from tvmdoctor.services.reproduce import reproduce

    invocation = Invocation(format, fail_on, kb, config, redact, verbose)
    configured = invocation.config.targets if rule is None and record is None else ()
    with show_progress() as progress:
        report = reproduce(
            invocation.kb,
            rule=rule,
            python=python,
            targets=target or configured,
            needs=need or (),
            tracker=tracker,
            rpc=rpc,
            key=key,
            record=record,
            save=save,
            stages=stage or (),
            full=full,
            timeout=timeout,
            hide=redact_data if redact else lambda data: data,
            on_step=progress.step,
        )
    invocation.finish(report)
