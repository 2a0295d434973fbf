"""A snapshot or a configuration, saved or pasted in any of the ways that a log may be."""

import re
from collections.abc import Iterator
from pathlib import Path

from tvmdoctor.checks.logs.chunks import text_chunks
from tvmdoctor.checks.logs.sources import HEAD_BYTES, EmptyLog, NotALog, Notes, read_log
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.text import LARGEST_FILE, decode, unpaste

_OVERWRITTEN = re.compile(r"(?m)^[^\n]*\r(?=[^\r\n])")


def readings(path: Path, kind: str) -> Iterator[str]:
    """Yield what the file may say, the most literal reading first; likewise for each in an archive.

    Mending is a last resort, since it also changes the curly quotes in a compiler's message.
    """
    for name, data in _files(path, kind):
        text = decode(data)
        yield text
        yield unpaste(text)
        chunks = text_chunks(name, data[:HEAD_BYTES], [data], lambda note: None)
        printed = b"".join(chunks).decode(errors="replace")
        yield unpaste(printed.replace("\r", "\n"))
        yield unpaste(_OVERWRITTEN.sub("", printed).replace("\r", ""))


def _files(path: Path, kind: str) -> Iterator[tuple[str, bytes]]:
    notes, size = Notes(), 0
    try:
        for source in read_log(path, notes, raw=True):
            blocks = []
            for block in source.chunks:
                blocks.append(block)
                size += len(block)
                if size > LARGEST_FILE:
                    raise InputError(f"{path}: larger than the limit of {LARGEST_FILE >> 20} MB")
            _require_whole(notes)
            yield source.name, b"".join(blocks)
    except EmptyLog:
        _require_whole(notes)
        yield str(path), b""
    except NotALog:
        raise InputError(f"{path}: not a {kind}: it holds no text") from None


def _require_whole(notes: Notes) -> None:
    """Settings cut short, even to nothing, can still be valid, and would weaken the gate."""
    if notes.gaps:
        raise InputError(notes.gaps[0])
