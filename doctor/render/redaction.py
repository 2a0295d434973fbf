"""Removing who and where from any output. It is applied once, at the output boundary.

Names and secrets are learned where their place gives them away (a home folder, a prompt, a
label), and then removed wherever else they stand. They are learned from whole lines and their
neighbours, so neither an excerpt nor a terminal's wrapping hides them from the patterns.
"""

import contextlib
import getpass
import itertools
import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tvmdoctor.render.private_text import ADDRESS, HOME, HOST, SECRET, USER, private_parts

T = TypeVar("T")

_NARROWEST_TERMINAL = 40
_NEW_MESSAGE = re.compile(r'Traceback \(|File "|[\w.]+(?:Error|Exception|Warning)\b|[A-Z]+[: ]')
_BESIDE_A_CUT = re.compile(r"(?<=\.\.\.)[\w+/-]{3,}|(?<![\w+/-])[\w+/-]{3,}(?=\.\.\.)")

# These identify nobody, and the report would be harder to read without them.
_COMMON = frozenset(
    "user users root admin ubuntu runner nvidia jetson pi tvm linux debian python build test host "
    "localhost docker server home none cuda llvm cpu gpu git rpc tracker main shared secret "
    "address opencl vulkan metal rocm android error warning info data model project dev "
    "true false null".split()
)
# Values that programs compare, which a user's name must not corrupt by coincidence.
_FIXED_KEYS = frozenset(("rule", "severity", "confidence", "status", "proof", "guesses"))


class Redactor:
    def __init__(self, texts: Iterable[str] = ()) -> None:
        self._names: dict[str, str] = {}
        self._home = ""
        with contextlib.suppress(Exception):  # Containers may have no name for the user.
            self._home = str(Path.home())
        with contextlib.suppress(Exception):
            self._learn(getpass.getuser(), USER)
        self._learn(socket.gethostname(), HOST)
        for text in set(texts):
            for start, end, kind in private_parts(text):
                self._learn(text[start:end], kind)
            if "\n" in text:
                self._study_wrapped(text.split("\n"))
        names = "|".join(map(re.escape, sorted(self._names, key=len, reverse=True)))
        self._known = re.compile(rf"(?i)(?<![^\W_])(?:{names})(?![^\W_])" if names else "(?!)")

    def _study_wrapped(self, lines: list[str]) -> None:
        """Learn the pieces of what a line break cut in two, or parted from its label."""
        for glue in ("", " "):
            ends = [glue if _may_go_on(*pair) else "\n" for pair in itertools.pairwise(lines)]
            pieces = [line + end for line, end in zip(lines, [*ends, ""], strict=True)]
            text, breaks = "".join(pieces), list(itertools.accumulate(map(len, pieces)))
            for start, end, kind in private_parts(text) if glue in ends else ():
                edges = [start, *(at for at in breaks if start < at < end), end]
                for low, high in [(start, end), *itertools.pairwise(edges)]:
                    self._learn(text[low:high], kind)

    def _learn(self, name: str, kind: str) -> None:
        name = name.strip(". ").lower()
        parts = name.split(".")[:1] if kind == HOST else re.split("[ :]", name)
        for part in {name, *([] if kind == ADDRESS else parts)} - _COMMON:
            is_number = part.isdigit() and (kind != SECRET or len(part) < 6)
            if len(part) >= 3 and not is_number and part != "www" and re.search(r"\w", part):
                self._names[part] = min(kind, self._names.get(part, kind))

    def redact(self, text: str) -> str:
        if len(self._home) > 1:
            text = re.sub(rf"(?<![\w/]){re.escape(self._home)}(?![\w.-])", "~", text)
        text = HOME.sub(_without_user, text)
        kept, position = [], 0
        for start, end, kind in sorted(private_parts(text)):
            if kind in (SECRET, ADDRESS):  # Names go by `_known`, which spares the common ones.
                kept += [text[position:start], kind] if start >= position else []
                position = max(position, end)
        text = "".join([*kept, text[position:]])
        text = self._known.sub(lambda found: self._names.get(found[0].lower(), USER), text)
        return _BESIDE_A_CUT.sub(self._without_piece, text) if "..." in text else text

    def _without_piece(self, found: re.Match[str]) -> str:
        piece = found[0].lower()
        return next((kind for name, kind in self._names.items() if piece in name), found[0])


def _may_go_on(line: str, following: str) -> bool:
    """A terminal's full lines are equally long, but for the indentation that we stripped."""
    is_full = len(line) >= max(_NARROWEST_TERMINAL, len(following) - 20)
    return is_full and not _NEW_MESSAGE.match(following)


def redact_data(data: T, context: Iterable[str] = ()) -> T:
    """Return a copy of a struct, or of plain data, with every string redacted.

    `context` is further text from which to learn names.
    """
    redactor = Redactor([*_strings(data), *context])
    redacted: T = _mapped(data, redactor)
    return redacted


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, msgspec.Struct):
        yield from _strings(msgspec.structs.astuple(data))
    elif isinstance(data, dict):
        yield from _strings(list(data.items()))
    elif isinstance(data, list | tuple):
        yield from (text for item in data for text in _strings(item))


def _mapped(data: Any, redactor: Redactor) -> Any:
    if isinstance(data, str):
        return redactor.redact(data)
    if isinstance(data, msgspec.Struct):
        fields = msgspec.structs.asdict(data).items()
        changes = {key: _mapped(value, redactor) for key, value in fields if key not in _FIXED_KEYS}
        return msgspec.structs.replace(data, **changes)
    if isinstance(data, dict):
        return {
            (key if str(key).isidentifier() else _mapped(key, redactor)): _mapped(value, redactor)
            for key, value in data.items()
        }
    if isinstance(data, list | tuple):
        return type(data)(_mapped(item, redactor) for item in data)
    return data


def _without_user(found: re.Match[str]) -> str:
    group = "user" if found["user"] else "spaced"
    return found[0][: found.start(group) - found.start()] + USER
