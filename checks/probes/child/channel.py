"""How a probe reports. Each message is written at once, so a crash loses only what comes later."""

import contextlib
import faulthandler
import json
import os
import re
import subprocess
import time
import traceback
from typing import Any, Dict, Iterator, List, Optional, Tuple

Data = Dict[str, Any]
_limit = {"seconds": 60.0}


def open_channel(timeout: float) -> None:
    _limit["seconds"] = timeout
    report()


def report(**facts: Any) -> None:
    """Set facts of this probe's section. A later value replaces an earlier one."""
    send({"facts": facts})


class Outcome:
    passed = False


@contextlib.contextmanager
def step(name: str) -> Iterator[Outcome]:
    """Record how the block ends. An exception becomes the step's error and goes no further."""
    outcome, error, started = Outcome(), "", time.time()
    send({"begin": name})
    # Shows where a hanging step waits, shortly before it is ended.
    faulthandler.dump_traceback_later(_limit["seconds"] * 0.9)
    try:
        yield outcome
        outcome.passed = True
    except (Exception, SystemExit):
        error = traceback.format_exc()
    faulthandler.cancel_dump_traceback_later()
    send({"end": name, "error": error, "seconds": time.time() - started})


def run(command: List[str], cwd: Optional[str] = None) -> Tuple[bool, str]:
    """Return whether a program succeeded, and what it printed or why it did not start."""
    seconds = _limit["seconds"] * 0.4
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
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


def send(message: Data) -> None:
    with open(os.environ["TVMDOCTOR_RESULTS"], "a", encoding="utf-8") as file:
        file.write(json.dumps(message, default=str) + "\n")


def head(text: str, length: int) -> str:
    """Cut between words: redaction would not know half a token."""
    return text if len(text) <= length else re.sub(r"\S{0,200}\Z", "", text[:length]) + "..."


def tail(text: str, length: int) -> str:
    return text if len(text) <= length else "..." + re.sub(r"\A\S{0,200}", "", text[-length:])
