"""Telling record files from other input, and one format from another, by their content."""

import contextlib
import re
from collections import Counter
from itertools import islice
from pathlib import Path

from tvmdoctor.checks.records.formats import (
    AUTO_SCHEDULER_LOG,
    AUTOTVM_LOG,
    PICKLED,
    TUNING_RECORDS,
    WORKLOADS,
    Format,
)
from tvmdoctor.checks.records.lines import read_blocks
from tvmdoctor.kb.errors import InputError

WORKLOAD_FILE, RECORD_FILE = "database_workload.json", "database_tuning_record.json"

# These tell the format even from the stump of a record. Each starts with a literal, for speed.
_SIGNS = (
    (AUTOTVM_LOG, re.compile(rb'"i(?:nput)?"\s*:\s*\[\s*"[a-z{][^"]*",\s*"[^"]*",\s*\[')),
    (AUTO_SCHEDULER_LOG, re.compile(rb'"i"\s*:\s*\[\s*\[\s*"')),
    (TUNING_RECORDS, re.compile(rb'\[\d+, ?\[\[\[(?:\["[A-Z]|\], ?\[)')),
    (WORKLOADS, WORKLOADS.start),
)
_TROUBLE = re.compile(rb"Traceback \(|[a-z]Error\b|Check failed|Cannot find |WARNING|[Ee]rror:")
_MANY = 10
_SAMPLED_BLOCKS = 64
_MOST_SIBLINGS = 200


def is_record_input(path: Path) -> bool:
    """Whether `path` is a record file, however damaged, or a MetaSchedule database's folder.

    A console log or a post that quotes records is not one. Nor is a pipe, which is left unread.
    """
    with contextlib.suppress(OSError, InputError):
        if path.is_dir():
            return any(database_files(path))
        return path.is_file() and _is_mostly_records(_sample(path))
    return False


def format_of(path: Path, *, thorough: bool = False) -> Format | None:
    """The commonest format near the start. With `thorough`, look as far as it takes."""
    for block in read_blocks(path) if thorough else [_sample(path)]:
        text = _legible(block)
        counts = Counter({format: len(sign.findall(text)) for format, sign in _SIGNS})
        if counts.total():
            return counts.most_common(1)[0][0]
    return None


def is_pickled(path: Path) -> bool:
    return bool(PICKLED.search(_sample(path)))


def database_files(folder: Path) -> tuple[Path | None, Path | None]:
    """The workload file and the record file in `folder`: by TVM's names, or else the only ones."""
    workloads, records = folder / WORKLOAD_FILE, folder / RECORD_FILE
    if workloads.is_file() or records.is_file():
        return workloads if workloads.is_file() else None, records if records.is_file() else None
    return only_file(folder, WORKLOADS), only_file(folder, TUNING_RECORDS)


def only_file(folder: Path, format: Format) -> Path | None:
    found = []
    for path in islice(folder.glob("*.json"), _MOST_SIBLINGS):
        with contextlib.suppress(OSError, InputError):
            if path.is_file() and format_of(path) is format:
                found.append(path)
    return found[0] if len(found) == 1 else None


def _sample(path: Path) -> bytes:
    """The first block that holds more than NUL bytes, and the next if it holds little."""
    sample = b""
    for block in islice(read_blocks(path), _SAMPLED_BLOCKS):
        sample += _legible(block)
        if len(sample) > 1 << 16:
            break
    return sample


def _legible(block: bytes) -> bytes:
    block = block.replace(b"\0", b"")
    if block.isascii():
        return block
    for quote in (b"\xe2\x80\x9c", b"\xe2\x80\x9d", b"\x93", b"\x94"):
        block = block.replace(quote, b'"')
    return block.replace(b"\xef\xbb\xbf", b"").replace(b"\xc2\xa0", b" ")


def _is_mostly_records(sample: bytes) -> bool:
    signs = [sign for _, sign in _SIGNS if sign.search(sample)]
    if b"\tgA" in sample or b"\tK" in sample:
        signs.append(PICKLED)
    if not signs:
        return False
    lines = [line for line in map(bytes.strip, sample.splitlines()) if line[:1] not in b"#"]
    holds_record = [any(sign.search(line) for sign in signs) for line in lines]
    others = [line for line, holds in zip(lines, holds_record, strict=True) if not holds]
    records = len(lines) - len(others)
    if not records or 2 * sum(map(len, others)) > sum(map(len, lines)):
        return False
    if records >= _MANY:
        return True
    # A few records could be a quotation. An error message around them says that they are.
    framed = lines[0][:1] in b"{[" and holds_record[0] and holds_record[-1]
    if _TROUBLE.search(b"\n".join(lines)):
        return framed and records > len(others)
    return lines[0][:1] in b"{[" or records > len(others)
