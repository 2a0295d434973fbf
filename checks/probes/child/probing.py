"""What all probes use. Each fact is sent at once, so a crash loses only what comes later."""

import contextlib
import importlib.util
import os
import subprocess
import time
import traceback
from types import SimpleNamespace
from typing import Any, Iterator, List, Optional, Tuple

from ...child.channel import Data, allowed_silence, announce, send


def run_probe(name: str, request: Data, package: Optional[str]) -> None:
    """With a `package` that is missing here, the probe is left to the tool's interpreter."""
    if package and not importlib.util.find_spec(package):
        send(missing=package)
    else:
        importlib.import_module("." + name, __package__).probe(request)


def report(**facts: Any) -> None:
    """Set facts of this probe's section. A later value replaces an earlier one."""
    send(facts=facts)


@contextlib.contextmanager
def step(name: str) -> Iterator[SimpleNamespace]:
    """Record how the block ends. An exception becomes the step's error and goes no further."""
    attempt, error, started = SimpleNamespace(passed=False), "", time.time()
    announce(name)
    try:
        yield attempt
        attempt.passed = True
    except (Exception, SystemExit):
        error = traceback.format_exc()
    send(end=name, error=error, seconds=time.time() - started)


def run(command: List[str]) -> Tuple[bool, str]:
    """Return whether a program succeeded, and what it printed or why it did not start."""
    seconds = allowed_silence() * 0.4
    try:
        done = subprocess.run(
            command,
            env=dict(os.environ, LC_ALL="C"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=seconds,
        )
    except OSError as error:
        return False, "{}: {}".format(command[0], error.strerror)
    except subprocess.TimeoutExpired:
        return False, "{}: no answer in {:.0f} seconds".format(command[0], seconds)
    output = done.stdout.decode("utf-8", "replace").strip()
    if done.returncode and not output:
        output = "{}: exit status {}".format(command[0], done.returncode)
    return done.returncode == 0, output


def read(path: str) -> str:
    """The text of a small file, or nothing."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(1 << 22)
    except OSError:
        return ""


def listing(folder: str) -> List[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def entries(variable: str) -> List[str]:
    return [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry]
