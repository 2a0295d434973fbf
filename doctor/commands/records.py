"""tvmdoctor records check|repair|best|plot"""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from tvmdoctor.commands.invocation import Invocation
from tvmdoctor.commands.options import (
    ConfigOption,
    FailOnOption,
    FormatOption,
    KbOption,
    RedactOption,
    TargetOption,
    VerboseOption,
)
from tvmdoctor.render.progress import show_progress
from tvmdoctor.services.records import best_records, check_records, repair_records

app = Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Check, repair, merge and plot tuning records. TVM need not be installed.",
)


class Tuner(str, Enum):
    autotvm = "autotvm"
    auto_scheduler = "auto-scheduler"
    metaschedule = "metaschedule"


_SOURCE = "A tuning log, or a MetaSchedule database's folder or either of its files."
OnePath = Annotated[Path, Argument(metavar="PATH", help=_SOURCE, readable=False)]
Paths = Annotated[list[Path], Argument(metavar="PATH...", help=_SOURCE, readable=False)]
OutOption = Annotated[
    Path,
    Option("--output", "-o", metavar="OUT", help="The file to write; a folder for MetaSchedule."),
]
ForceOption = Annotated[bool, Option("--force", help="Replace OUT if it exists.")]


@app.command()
def check(
    paths: Paths,
    target: TargetOption = None,
    tuner: Annotated[Tuner | None, Option(help="The tuner that is to load the records.")] = None,
    tvm: Annotated[
        str | None, Option(metavar="VERSION", help="The release that is to load the records.")
    ] = None,
    format: FormatOption = "text",
    fail_on: FailOnOption = None,
    kb: KbOption = None,
    config: ConfigOption = None,
    redact: RedactOption = False,
    verbose: VerboseOption = False,
) -> None:
    """Name each damaged line, and what TVM would load but not use."""
    invocation = Invocation(format, fail_on, kb, config, redact, verbose)
    with show_progress() as progress:
        report = check_records(
            paths,
            invocation.kb,
            targets=target or invocation.config.targets,
            tuner=tuner.value if tuner else None,
            tvm_version=tvm,
            on_progress=progress.advance,
        )
    invocation.finish(report)


@app.command()
def repair(
    path: OnePath,
    out: OutOption,
    last_run: Annotated[
        bool, Option("--last-run", help="Keep only the last run of a graph-level log.")
    ] = False,
    run_length: Annotated[
        int | None, Option(metavar="N", min=1, help="Like --last-run, for a run of N records.")
    ] = None,
    tuner: Annotated[
        Tuner | None, Option(help="Whose records to keep from a log that two tuners wrote.")
    ] = None,
    force: ForceOption = False,
    format: FormatOption = "text",
) -> None:
    """Write a copy with every whole record. The rest goes to OUT.dropped."""
    invocation = Invocation(format)
    with show_progress() as progress:
        report = repair_records(
            path,
            out,
            force=force,
            last_run=last_run,
            run_length=run_length,
            tuner=tuner.value if tuner else None,
            on_progress=progress.advance,
        )
    invocation.finish(report)


@app.command()
def best(
    paths: Paths,
    out: OutOption,
    kernel_level: Annotated[
        bool,
        Option("--kernel-level", help="Accept a graph-level log. OUT is for apply_history_best."),
    ] = False,
    force: ForceOption = False,
    format: FormatOption = "text",
    verbose: VerboseOption = False,
) -> None:
    """Merge records, keeping the best of each task and target."""
    invocation = Invocation(format, verbose=verbose)
    with show_progress() as progress:
        report = best_records(
            paths, out, force=force, kernel_level=kernel_level, on_progress=progress.advance
        )
    invocation.finish(report)


@app.command()
def plot(
    path: OnePath,
    out: Annotated[Path, Option("--output", "-o", metavar="OUT", help="A .png or .svg file.")],
    task: Annotated[
        str | None, Option(metavar="TEXT", help="Only tasks with this in their name or shapes.")
    ] = None,
    force: ForceOption = False,
    format: FormatOption = "text",
) -> None:
    """Draw each task's best time against the trial, with failures marked."""
    from tvmdoctor.services.records_plot import plot_records

    invocation = Invocation(format)
    with show_progress() as progress:
        report = plot_records(path, out, task=task, force=force, on_progress=progress.advance)
    invocation.finish(report)
