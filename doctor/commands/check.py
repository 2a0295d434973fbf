"""tvmdoctor check"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tvmdoctor.checks.probes.questions import DEFAULT_TIMEOUT
from tvmdoctor.commands import options
from tvmdoctor.commands.invocation import Invocation
from tvmdoctor.render.progress import show_progress
from tvmdoctor.services.check import check


def command(
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[PATH...]", readable=False, help="Scripts, records or folders of them."),
    ] = None,
    python: options.PythonOption = None,
    target: options.TargetOption = None,
    need: options.NeedOption = None,
    tracker: options.TrackerOption = None,
    rpc: options.RpcOption = None,
    key: options.KeyOption = None,
    snapshot: options.SnapshotOption = None,
    baseline: Annotated[
        Path | None, Option("--baseline", metavar="F", help="Show what changed since a snapshot.")
    ] = None,
    timeout: options.TimeoutOption = DEFAULT_TIMEOUT,
    format: options.FormatOption = "text",
    fail_on: options.FailOnOption = None,
    kb: options.KbOption = None,
    config: options.ConfigOption = None,
    redact: options.RedactOption = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Examine whether this environment can build, measure and tune. The CI gate."""
    invocation = Invocation(format, fail_on, kb, config, redact, verbose)
    with show_progress() as progress:
        report = check(
            invocation.kb,
            paths=paths or (),
            python=python,
            targets=target or invocation.config.targets,
            needs=need or invocation.config.needs,
            tvm_range=invocation.config.tvm,
            tracker=tracker,
            rpc=rpc,
            key=key,
            snapshot=snapshot,
            baseline=baseline,
            timeout=timeout,
            on_step=progress.step,
        )
    invocation.finish(report)
