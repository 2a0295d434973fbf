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
_STARTS_PYTHON = r"(?i)python|\.py\b|\b(?:pytest|torchrun|tvmc|mlc_llm)\b"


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


def why_no_capture(command: Sequence[str]) -> str:
    """Empty if the hook may go on PYTHONPATH. Python hides that from the job; a shell cannot."""
    if identify(command).python:
        words = list(command)
        start = next((i + 1 for i, word in enumerate(words[:8]) if _is_python(word)), len(words))
        for word in words[start:]:
            if re.fullmatch(r"-[bBdiOPqRsuvx]*[EIS]\w*", word):
                return f"python {word} does not load it"
            if word.endswith(".py") or re.match(r"-[bBdiOPqRsuvx]*[cm]", word):
                break
        return ""
    text = " ".join([*command, *map(_script_text, command[:3])])
    if "PYTHONPATH" in text:
        return "the command uses PYTHONPATH, which the capture would change"
    return "" if re.search(_STARTS_PYTHON, text) else "the command does not name Python"


def _script_text(word: str) -> str:
    path = word if word.endswith(".sh") and os.path.isfile(word) else shutil.which(word)
    try:
        with open(path if path and os.path.isfile(path) else "", "rb") as file:
            text = os.fsdecode(file.read(1 << 16))
    except OSError:
        return ""
    return text if text.startswith("#!") or "\0" not in text else ""
