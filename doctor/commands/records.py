"""tvmdoctor records check|repair|best|plot"""

import sys
from enum import Enum
from pathlib import Path

from typer import Typer

from tvmdoctor import api
from tvmdoctor.commands import Call, argument, calls, option, print_findings
from tvmdoctor.render import Presentation, write_report

app = Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="Check, repair, merge and plot tuning records. TVM need not be installed.",
)


class TunerName(str, Enum):
    """The choices of --tuner."""

    autotvm = "autotvm"
    auto_scheduler = "auto-scheduler"
    metaschedule = "metaschedule"


def _print_steps(call: Call, format: str = "text", verbose: bool = False) -> None:
    write_report(call(), Presentation(format, verbose=verbose), sys.stdout)


_SOURCE = "A tuning log, or a MetaSchedule database's folder or either of its files."
_PATH, _PATHS = argument(Path, "PATH", _SOURCE), argument(list[Path], "PATH...", _SOURCE)
_OUTPUT = option(Path, "--output -o", "OUT", "The file to write; a folder for MetaSchedule.")

check = calls(
    api.check_records,
    paths=_PATHS,
    tuner=option(TunerName | None, "--tuner", None, "The tuner that will load the records."),
    tvm=option(str | None, "--tvm", "VERSION", "The TVM release that will load the records."),
)
repair = calls(
    api.repair_records,
    path=_PATH,
    output=_OUTPUT,
    last_run=option(bool, "--last-run", None, "Keep only the last run of a graph-level log."),
    run_length=option(int | None, "--run-length", "N", "Like --last-run, for a run of N records."),
    tuner=option(
        TunerName | None, "--tuner", None, "Whose records to keep, if two tuners wrote them."
    ),
)
best = calls(
    api.best_records,
    paths=_PATHS,
    output=_OUTPUT,
    kernel_level=option(
        bool, "--kernel-level", None, "Accept a graph-level log. OUT is for apply_history_best."
    ),
)
plot = calls(
    api.plot_records,
    path=_PATH,
    output=option(Path, "--output -o", "OUT", "A .png or .svg file."),
    task=option(str | None, "--task", "TEXT", "Only tasks with this in their name or shapes."),
)
app.command("check")(check(print_findings))
app.command("repair")(repair(_print_steps))
app.command("best")(best(_print_steps))
app.command("plot")(plot(_print_steps))
