"""Reading a snapshot, also after a trip through a terminal, a chat or an issue tracker."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from tvmdoctor.checks.probes.child.plan import FORMAT
from tvmdoctor.checks.probes.snapshot import Snapshot
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.text import read_text, straighten

_MARK = "tvmdoctor_snapshot"
_MOST_STARTS = 50


def read_snapshot(path: Path) -> Snapshot:
    try:
        return to_snapshot(_document(read_text(path)))
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def to_snapshot(document: dict[str, Any]) -> Snapshot:
    version = document[_MARK]
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(f"this snapshot has format {version}; upgrade tvmdoctor to read it")
    # A file name that is not UTF-8 reaches us with lone surrogates, which msgspec refuses.
    text = json.dumps(document, ensure_ascii=False).encode(errors="replace")
    try:
        return msgspec.json.decode(text, type=Snapshot)
    except msgspec.MsgspecError as error:
        raise ValueError(f"not a valid snapshot: {error}".replace("`$.", "`")) from None


def _document(text: str) -> dict[str, Any]:
    if _MARK not in text:
        kind = "empty" if not text.strip() else "not a snapshot"
        raise ValueError(f"{kind}; `tvmdoctor snapshot -o FILE` writes one")
    if "SOURCES = {" in text and "REQUEST = " in text:
        raise ValueError("this is the probe script; run it, and give its output")
    decoder, line = json.JSONDecoder(strict=False), 0
    for reading in _readings(text):
        braces = [found.start() for found in re.finditer(r'\{\s*"', reading)]
        # The mark is the first key, unless a tool sorted the keys.
        nearest = [start for start in braces if start < reading.find(f'"{_MARK}"')][-1:]
        for start in nearest + braces[:_MOST_STARTS]:
            try:
                document = decoder.raw_decode(reading, start)[0]
            except json.JSONDecodeError as error:
                line = max(line, error.lineno)
            except (ValueError, RecursionError):
                continue
            else:
                if _MARK in document:
                    return dict(document)
    where = f" at line {line}" if line else ""
    raise ValueError(f"the snapshot is cut short or damaged{where}; copy all of it")


def _readings(text: str) -> Iterator[str]:
    """As it is, which keeps curly quotes in compilers' messages; then as if never pasted."""
    yield text
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\u200b\ufeff]", "", straighten(text))
    yield text
    yield re.sub(r"(?m)^(?:> ?)+|^\d{4}-\d\d-\d\dT[\d:.]+Z ", "", text)
