"""Timing a model, whole and by kernel."""

import time
from typing import Any, Callable, Dict, List, Set

from ....checks.child.channel import Data, send

_LEAST_RUNS, _MOST_RUNS, _SECONDS = 5, 200, 0.7


def measure(run: Callable[[], Any]) -> List[float]:
    """The milliseconds of each run. The caller has made one run already, as a warm-up."""
    times: List[float] = []
    while len(times) < _LEAST_RUNS or (sum(times) < 1000 * _SECONDS and len(times) < _MOST_RUNS):
        started = time.perf_counter()
        run()
        times.append(1000 * (time.perf_counter() - started))
        if times[-1] > 1000:
            send()  # A slow model is no hang.
    return times


def profile(machine: Any, device: Any, run: Callable[[], Any], scheduled: Set[str]) -> List[Data]:
    """Each call of a kernel is timed from Python, which adds some microseconds to it."""
    found: Dict[str, Data] = {}
    started = [0.0]

    def watch(function: Any, name: Any, is_before: bool, result: Any, *arguments: Any) -> int:
        if not str(name).startswith(("vm.", "main")):
            device.sync()
            if not is_before:
                elapsed = 1000 * (time.perf_counter() - started[0])
                shapes = [
                    list(map(int, each.shape)) for each in arguments if hasattr(each, "shape")
                ]
                new = {"name": str(name), "ms": 0.0, "calls": 0, "shapes": shapes}
                kernel = found.setdefault(str(name), dict(new, is_scheduled=str(name) in scheduled))
                kernel.update(ms=kernel["ms"] + elapsed, calls=kernel["calls"] + 1)
            started[0] = time.perf_counter()
        return 0

    machine.set_instrument(watch)
    run()
    return sorted(found.values(), key=lambda kernel: -kernel["ms"])
