"""A file's lines as UTF-8 bytes, in batches of bounded size."""

import codecs
import os
import re
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path

from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.text import detect_encoding

OnProgress = Callable[[str, int, int], None]

BLOCK = 1 << 18
LONGEST_LINE = 2 << 20


def encoding_of(path: Path) -> str:
    """ "utf-8", with or without a byte-order mark, or a kind of UTF-16 or UTF-32."""
    try:
        with path.open("rb") as file:
            head = file.read(4096)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    encoding = detect_encoding(head)
    return encoding if encoding.startswith(("utf_16", "utf_32")) else "utf-8"


def read_blocks(path: Path, on_progress: OnProgress | None = None) -> Iterator[bytes]:
    encoding = encoding_of(path)
    decoder = codecs.getincrementaldecoder(encoding)("replace") if encoding != "utf-8" else None
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            while block := file.read(BLOCK):
                yield decoder.decode(block).encode() if decoder else block
                if on_progress:
                    on_progress(f"Reading {path.name}", file.tell(), size)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def read_batches(
    path: Path, start: re.Pattern[bytes] | None, on_progress: OnProgress | None = None
) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the number of a line, and that line with some that follow. Each keeps its ending.

    An endless line comes in parts that share its number, divided where `start` matches so that no
    record is cut. Without `start`, lines are never divided.
    """
    number, pending, size = 1, [], 0
    for block in read_blocks(path, on_progress):
        pending.append(block)
        size += len(block)
        if b"\n" in block:
            lines = BytesIO(b"".join(pending)).readlines()
            rest = b"" if lines[-1].endswith(b"\n") else lines.pop()
            yield number, lines
            number += len(lines)
        elif start and size > LONGEST_LINE:
            part = b"".join(pending)
            starts = [found.start() for found in start.finditer(part, len(part) // 2)]
            # The tail stays behind, since it may hold the first bytes of a record.
            cut = starts[-1] if starts else len(part) - BLOCK
            yield number, [part[:cut]]
            rest = part[cut:]
        else:
            continue
        pending, size = [rest], len(rest)
    if size:
        yield number, [b"".join(pending)]
