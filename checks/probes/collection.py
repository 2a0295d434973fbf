"""Running the probes in the examined interpreter, all at once."""

import functools
import importlib.util
import json
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tvmdoctor.checks.probes.child.plan import Job, section_of, take_snapshot
from tvmdoctor.checks.process.interpreter import not_a_python
from tvmdoctor.checks.process.runner import ChildResult, Message, run_child, run_together

CHILD = Path(__file__).parent / "child"
OnStep = Callable[[str], None]

_MOST_AT_ONCE = 12  # Each probe of a target or a need holds a TVM in memory.
_MOST_STEPS = 10
# Probes that the tool's interpreter runs if only it has the package.
_CONTROLS = {"cpu": "llvmlite", "cuda": "cupy", "opencl": "pyopencl"}


def collect(python: str, request: dict[str, Any], on_step: OnStep | None = None) -> dict[str, Any]:
    """Return a snapshot as plain data."""
    running = _Running(on_step)
    together = functools.partial(run_together, workers=_MOST_AT_ONCE)
    snapshot = take_snapshot(request, functools.partial(_run_job, python, running), together)
    if "python" not in snapshot["host"]:
        host = snapshot["host"]
        raise not_a_python(python, host["output"], host["status"] == "timed-out")
    return snapshot


def _run_job(python: str, running: "_Running", job: Job) -> dict[str, Any]:
    control = _CONTROLS.get(job.probe)
    offer = control if control and importlib.util.find_spec(control) else None
    result = _launch(python, job, running, offer)
    if any("lacks" in message for message in result.messages):
        result = _launch(sys.executable, job, running, None)
    return section_of(result.messages, result.status, result.transcript(), result.seconds)


def _launch(python: str, job: Job, running: "_Running", control: str | None) -> ChildResult:
    timeout = job.request["timeout"]
    try:
        return run_child(
            [python, CHILD / "launch.py", job.probe],
            timeout=timeout * _MOST_STEPS,
            quiet_timeout=timeout,
            env=job.env,
            files={"request.json": json.dumps(job.request | {"control": control})},
            own_temp=job.probe != "host",
            on_message=functools.partial(running.note, job),
        )
    finally:
        running.forget(job)


class _Running:
    """Names the step of the oldest probe that is still at work."""

    def __init__(self, on_step: OnStep | None) -> None:
        self._on_step, self._labels, self._lock = on_step, dict[int, str](), threading.Lock()

    def note(self, job: Job, message: Message) -> None:
        if "begin" in message:
            subject = job.request.get("subject")
            name = subject["text"] if job.probe == "target" and subject else job.probe
            with self._lock:
                self._labels[id(job)] = f"{'tvm' if name == 'core' else name}: {message['begin']}"
                self._show()

    def forget(self, job: Job) -> None:
        with self._lock:
            self._labels.pop(id(job), None)
            self._show()

    def _show(self) -> None:
        if self._on_step and self._labels:
            first, *others = self._labels.values()
            self._on_step(f"{first} (and {len(others)} more)" if others else first)
