"""Which interpreter and which script a command line runs, where that is plain to see."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?(?:\.exe)?", re.IGNORECASE)
# These start the rest of the line unchanged. `env`, `ssh` or `docker` would change what it sees.
_TRANSPARENT = ("nice", "nohup", "numactl", "stdbuf", "taskset", "time", "timeout")


class Invoked(NamedTuple):
    python: str | None
    script: Path | None


def identify(command: Sequence[str]) -> Invoked:
    words = list(command)
    if os.path.basename(words[0]) in _TRANSPARENT:
        words = next((words[i:] for i, word in enumerate(words) if _is_python(word)), words)
    program = shutil.which(words[0])
    if program is None:
        return Invoked(None, None)
    if _is_python(program):
        return Invoked(program, _script_argument(words[1:]))
    return Invoked(_shebang_python(program), Path(program) if program.endswith(".py") else None)


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def _script_argument(arguments: list[str]) -> Path | None:
    for word in arguments:
        if re.match(r"-[A-Za-z]*[cm]", word) and not word.startswith(("-W", "-X")):
            return None
        if word.endswith(".py"):
            return Path(word) if os.path.isfile(word) else None
    return None


def _shebang_python(program: str) -> str | None:
    try:
        with open(program, "rb") as file:
            first = os.fsdecode(file.readline(1024))
    except OSError:
        return None
    words = first[2:].split() if first.startswith("#!") else []
    return next((shutil.which(word) for word in words if _is_python(word)), None)
