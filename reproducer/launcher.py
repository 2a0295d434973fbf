"""Starting the child code in an interpreter, and dividing what comes back among the stages."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from tvmdoctor.checks.process.interpreter import not_a_python
from tvmdoctor.checks.process.runner import ChildResult, Message, death_notice, run_child
from tvmdoctor.kb.results import Status

CHILD_CODE = Path(__file__).with_name("child")
PACKAGE = "tvmdoctor_stages"
_MARKER = re.compile(r"\r?\n--- tvmdoctor stage: (\w+) ---\r?\n")
_GRACE_SECONDS = 2  # For a silent child to print where it is.
_MOST_SILENCES = 40  # Bounds a child that keeps talking and never ends.


class Outcome(Struct, kw_only=True):
    """What became of one stage."""

    stage: str
    status: Status
    detail: str
    seconds: float = 0.0
    output: str = ""
    messages: list[Message] = []
    job: dict[str, Any] = {}

    @property
    def broke(self) -> bool:
        return self.status not in ("passed", "skipped")

    def all(self, key: str) -> list[Any]:
        return [message[key] for message in self.messages if message.get(key) is not None]

    def last(self, key: str) -> Any:
        return next(reversed(self.all(key)), None)


class Launcher:
    def __init__(self, folder: Path, on_step: Callable[[str], None] | None) -> None:
        self._folder, self._on_step = folder, on_step
        self._has_started = False

    def run(self, python: str, job: dict[str, Any], label: str) -> list[Outcome]:
        """The outcomes of the job's stages, up to the one that ended the child. At least one."""
        stage = job["stages"][0]

        def show(message: Message) -> None:
            nonlocal stage
            stage = message.get("started", stage)
            if self._on_step and ("started" in message or "doing" in message):
                self._on_step(": ".join(filter(None, (label, stage, message.get("doing")))))

        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        result = run_child(
            [python, "-m", PACKAGE],
            timeout=job["timeout"] * _MOST_SILENCES,
            quiet_timeout=job["timeout"] + _GRACE_SECONDS,
            files={"job.json": json.dumps(job)},
            env={
                # TVM's worker processes must find the package too.
                "PYTHONPATH": os.pathsep.join(
                    [*map(os.path.abspath, inherited), str(self._folder)]
                ),
                "PYTHONIOENCODING": "utf-8:backslashreplace",
                # No kernel cache may answer for a compiler, or stay behind.
                "CUPY_CACHE_IN_MEMORY": "1",
                "PYOPENCL_NO_CACHE": "1",
                "POCL_CACHE_DIR": str(self._folder / "pocl"),
            },
            on_message=show,
        )
        # The first stage's marker is printed before anything else can fail. A later child that
        # does not start is a result: the interpreter has shown that it is a Python.
        if not (self._has_started or result.messages or _MARKER.search(result.output)):
            raise not_a_python(python, result.output, result.timed_out)
        self._has_started = True
        return _outcomes(result, job)


@contextlib.contextmanager
def open_launcher(on_step: Callable[[str], None] | None) -> Iterator[Launcher]:
    """The child code is copied, so that nothing else of the tool's can be imported beside it."""
    with tempfile.TemporaryDirectory(prefix="tvmdoctor-", ignore_cleanup_errors=True) as folder:
        Path(folder, PACKAGE).mkdir()
        for source in CHILD_CODE.glob("*.py"):
            shutil.copyfile(source, Path(folder, PACKAGE, source.name))
        yield Launcher(Path(folder), on_step)


def _outcomes(result: ChildResult, job: dict[str, Any]) -> list[Outcome]:
    preamble, *parts = _MARKER.split(result.output)
    outputs = dict(zip(parts[::2], parts[1::2], strict=True))
    by_stage: dict[str, list[Message]] = {}
    current: list[Message] = []
    for message in result.messages:
        if "started" in message:
            current = by_stage[message["started"]] = []
        current.append(message)
    outcomes: list[Outcome] = []
    for stage, messages in (by_stage or {job["stages"][0]: []}).items():
        output = outputs.get(stage, "" if by_stage else preamble)
        outcome = Outcome(stage=stage, status="failed", detail="", output=output)
        outcome.messages, outcome.job = messages, job
        if outcome.last("status"):
            outcome.status, outcome.detail = outcome.last("status"), outcome.last("detail")
            outcome.seconds = outcome.last("seconds")
        else:
            outcome.seconds = max(0.0, result.seconds - sum(other.seconds for other in outcomes))
            _describe_death(outcome, result, job["timeout"])
        outcomes.append(outcome)
    return outcomes


def _describe_death(outcome: Outcome, result: ChildResult, timeout: float) -> None:
    doing = f" while {outcome.last('doing')}" if outcome.last("doing") else ""
    if result.timed_out:
        outcome.status, outcome.detail = "timed-out", f"nothing happened for {timeout:g} s{doing}"
    elif notice := death_notice(result.returncode):
        outcome.status, outcome.detail = "crashed", notice + doing
        outcome.output += f"\n{notice}\n"
    elif result.returncode is None:
        outcome.detail = result.output
    else:
        outcome.detail = f"the interpreter exited with status {result.returncode}{doing}"
