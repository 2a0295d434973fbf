"""A picture of a tuning run: the best time against the trial, for each task."""

import textwrap
import warnings
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tvmdoctor.checks.records.database import scan_database
from tvmdoctor.checks.records.formats import FAILED_SECONDS
from tvmdoctor.checks.records.hardware import hardware_in
from tvmdoctor.checks.records.output import writing
from tvmdoctor.checks.records.problems import errors_in_words
from tvmdoctor.checks.records.reader import OnProgress
from tvmdoctor.checks.records.scan import Figures, scan_file
from tvmdoctor.checks.records.sources import Log, files_of, readable_sources, require_files
from tvmdoctor.checks.records.summary import describe_task, duration
from tvmdoctor.kb.errors import InputError, counted
from tvmdoctor.kb.results import Results, Step

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 48
_MOST_MARKS = 2000
_BEST, _TRIAL, _FAILURE = "#0b5cad", "#9db7d1", "#c62828"


def plot_file(
    path: Path, out: Path, task: str | None, force: bool, on_progress: OnProgress | None
) -> Results:
    """`task` selects the tasks whose description holds that text."""
    image_format = out.suffix.lower().removeprefix(".")
    if image_format not in ("png", "svg"):
        raise InputError(f"{out}: the name must end in .png or .svg")
    try:
        import matplotlib
    except ImportError:
        raise InputError('plots need matplotlib: pip install ".[plot]" in the clone') from None
    (source,) = readable_sources([path])
    with writing(out, files_of(source), force) as outputs:
        file = outputs.file(out)
        if isinstance(source, Log):
            scan = scan_file(source.path, source.format, on_progress, keep_times=True)
        else:
            require_files(source, records=True)
            scan = scan_database(source, on_progress, keep_times=True).record_file
        tasks = [figures for figures in scan.tasks if (task or "") in describe_task(figures.task)]
        if not tasks:
            problem = (
                f"no task has {task!r} in its name or shapes" if task else "no whole record to plot"
            )
            raise InputError(f"{path}: {problem}")
        busiest = sorted(tasks, key=lambda figures: -figures.trials)[:MOST_PANELS]
        shown = sorted(busiest, key=lambda figures: figures.first_line)
        # Names are the user's text: no formulas in them, and no complaints about their glyphs.
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rc("text", parse_math=False, usetex=False)
            matplotlib.rc("svg", fonttype="none")
            warnings.simplefilter("ignore")
            draw(shown, str(path)).savefig(file, format=image_format, dpi=110)
    notes = []
    if len(shown) < len(tasks):
        notes.append(f"These have the most trials of {len(tasks):,} tasks; --task selects others.")
    if scan.damage.lines:
        notes.append(f"{counted(scan.damage.lines, 'damaged line')}: see tvmdoctor records check.")
    detail = f"{counted(len(shown), 'task')}, written to {out}"
    return Results(steps=[Step(name="plot", status="passed", detail=detail)], notes=notes)


def draw(tasks: Sequence[Figures], title: str) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    columns = min(4, ceil(len(tasks) ** 0.5))
    rows = ceil(len(tasks) / columns)
    figure = Figure(figsize=(max(6.0, 4.2 * columns), 2.9 * rows + 0.8), layout="constrained")
    several_targets = len({hardware_in(figures.task.target) for figures in tasks}) > 1
    for place, figures in enumerate(tasks, 1):
        label = describe_task(figures.task)
        label += f" on {hardware_in(figures.task.target)}" if several_targets else ""
        _panel(figure.add_subplot(rows, columns, place), figures, label)
    figure.suptitle(_legible(title))
    legend = [
        Line2D([], [], color=_BEST, label="best so far"),
        Line2D([], [], color=_TRIAL, marker=".", linestyle="", label="trial"),
        Line2D([], [], color=_FAILURE, marker="x", linestyle="", label="failed trial"),
    ]
    figure.legend(handles=legend, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _panel(axes: "Axes", figures: Figures, label: str) -> None:
    from matplotlib.ticker import MaxNLocator

    times = np.array(figures.times)
    trials = np.arange(1, len(times) + 1)
    failed, timed = np.isnan(times), (times > 0) & (times < FAILED_SECONDS)
    outcome = f"{figures.failures:,} of {figures.trials:,} failed"
    if timed.any():
        outcome = f"best {duration(figures.best)}, {outcome}"
        best = np.fmin.accumulate(np.where(timed, times, np.nan))
        dots = _thinned(trials[timed])
        axes.plot(dots, times[dots - 1], ".", color=_TRIAL, markersize=5, gid="trials")
        axes.step(trials, best, where="post", color=_BEST, gid="best")
        axes.plot(np.nanargmin(best) + 1, best[-1], "o", color=_BEST, markersize=4)
        _time_axis(axes, times[timed].min(), times[timed].max())
    else:
        text = textwrap.fill(f"No valid trial: {errors_in_words(figures.errors)}", 36)
        axes.text(0.5, 0.5, text, ha="center", va="center", transform=axes.transAxes, size=9)
        axes.set_yticks([])
    marks = _thinned(trials[failed])
    along_top = axes.get_xaxis_transform()
    height = np.full(len(marks), 0.95)
    axes.plot(marks, height, "x", color=_FAILURE, markersize=4, transform=along_top, gid="failures")
    axes.set_title("\n".join([*textwrap.wrap(_legible(label), 48)[:3], outcome]), size=9)
    axes.set_xlabel("trial", size=9)
    axes.set_xlim(0.5 - 0.02 * len(times), 1.02 * len(times) + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def _time_axis(axes: "Axes", fastest: float, slowest: float) -> None:
    """A log scale, with room above the slowest trial for the marks of failures."""
    from matplotlib.ticker import LogLocator, MaxNLocator

    span = max(slowest / fastest, 1.2)
    axes.set_yscale("log")
    axes.set_ylim(fastest / span**0.08, fastest * span**1.2)
    multiples = (1.0,) if span > 100 else (1.0, 2.0, 5.0)
    axes.yaxis.set_major_locator(LogLocator(subs=multiples) if span > 5 else MaxNLocator(4))
    axes.yaxis.set_major_formatter(lambda seconds, _: duration(seconds))
    axes.minorticks_off()


def _thinned(trials: "np.typing.NDArray[np.int_]") -> "np.typing.NDArray[np.int_]":
    return trials[:: ceil(len(trials) / _MOST_MARKS) or 1]


def _legible(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
