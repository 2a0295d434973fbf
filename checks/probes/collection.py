"""Running the probes in the examined interpreter, all at once."""

import functools
import importlib.util
import sys
import threading
from collections.abc import Callable
from typing import Any

from tvmdoctor.checks.child.channel import LOADER, Data
from tvmdoctor.checks.child.process import Reply
from tvmdoctor.checks.probes.child.plan import Probe, take_snapshot
from tvmdoctor.checks.process.interpreter import not_a_python
from tvmdoctor.checks.process.runner import run_together, start_child

OnStep = Callable[[str], None]

_MOST_AT_ONCE = 12  # Each probe of a target or a need holds a TVM in memory.
# Probes that the tool's interpreter runs if only it has the package.
_CONTROLS = {"cpu": "llvmlite", "cuda": "cupy", "opencl": "pyopencl"}


def collect(python: str, request: dict[str, Any], on_step: OnStep | None = None) -> dict[str, Any]:
    """Return a snapshot as plain data."""
    progress = _Progress(on_step)
    together = functools.partial(run_together, workers=_MOST_AT_ONCE)
    snapshot = take_snapshot(request, functools.partial(_run_probe, python, progress), together)
    if "python" not in snapshot["host"]:
        host = snapshot["host"]
        raise not_a_python(python, host["output"], host["status"] == "timed-out")
    return snapshot


def _run_probe(python: str, progress: "_Progress", probe: Probe) -> Reply:
    def run(interpreter: str, package: str | None) -> Reply:
        with start_child([interpreter, LOADER], probe.env, own_temp=probe.name != "host") as child:
            reply = probe.run_in(child, package, functools.partial(progress.note, probe))
        progress.forget(probe)
        return reply

    control = _CONTROLS.get(probe.name)
    reply = run(python, control if control and importlib.util.find_spec(control) else None)
    return run(sys.executable, None) if reply.last("missing") else reply


class _Progress:
    """Names the step of the oldest probe that is still at work."""

    def __init__(self, on_step: OnStep | None) -> None:
        self._on_step, self._labels, self._lock = on_step, dict[int, str](), threading.Lock()

    def note(self, probe: Probe, message: Data) -> None:
        if "step" in message:
            subject = probe.request.get("subject")
            name = subject["text"] if probe.name == "target" and subject else probe.name
            name = "packages" if name == "dependent" else name
            with self._lock:
                self._labels[id(probe)] = f"{'tvm' if name == 'core' else name}: {message['step']}"
                self._show()

    def forget(self, probe: Probe) -> None:
        with self._lock:
            self._labels.pop(id(probe), None)
            self._show()

    def _show(self) -> None:
        if self._on_step and self._labels:
            first, *others = self._labels.values()
            self._on_step(f"{first} (and {len(others)} more)" if others else first)
