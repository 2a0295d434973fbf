"""From the paths that a user names to the logs and databases that they stand for."""

import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tvmdoctor.checks.records.detect import (
    RECORD_FILE,
    WORKLOAD_FILE,
    database_files,
    format_of,
    is_pickled,
    only_file,
)
from tvmdoctor.checks.records.formats import METASCHEDULE, TUNING_RECORDS, WORKLOADS, Format
from tvmdoctor.checks.records.lines import read_blocks
from tvmdoctor.kb.errors import InputError

_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
# The ending of a compressed copy, and the program that unpacks it with -dkf
UNPACKERS = {".gz": "gzip", ".bz2": "bzip2", ".xz": "xz", ".zst": "zstd", ".zip": ""}


class Log(NamedTuple):
    path: Path
    format: Format


class PickledLog(NamedTuple):
    path: Path


class Database(NamedTuple):
    path: Path  # As the user named it: the folder, or either file.
    workloads: Path | None
    records: Path | None


Source = Log | PickledLog | Database


def locate(paths: Sequence[Path]) -> list[Source]:
    """Each source once, however often and by whichever of its files it is named."""
    sources: dict[tuple[str, ...], Source] = {}
    for path in paths:
        try:
            source = _locate(path, paths)
            for file in files_of(source) if isinstance(source, Database) else ():
                _refuse_compressed(file)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror or error}") from None
        sources.setdefault(tuple(map(os.path.realpath, files_of(source))), source)
    return list(sources.values())


def readable_sources(paths: Sequence[Path]) -> list[Log | Database]:
    sources = []
    for source in locate(paths):
        if isinstance(source, PickledLog):
            raise InputError(
                f"{source.path}: a pickle-protocol log, which is never loaded; "
                "see tvmdoctor kb show record-file-pickled"
            )
        sources.append(source)
    return sources


def files_of(source: Source) -> list[Path]:
    if isinstance(source, Database):
        return [path for path in (source.workloads, source.records) if path]
    return [source.path]


def packed_copy(path: Path) -> Path | None:
    """A compressed copy beside a file that is missing, or that TVM has since created empty."""
    if path.is_file() and path.stat().st_size:
        return None
    copies = (path.with_name(path.name + ending) for ending in UNPACKERS)
    return next(filter(Path.is_file, copies), None)


def expected_files(database: Database) -> tuple[Path, Path]:
    """The workload file and the record file, or where each would be."""
    folder = database.path if database.path.is_dir() else database.path.parent
    return database.workloads or folder / WORKLOAD_FILE, database.records or folder / RECORD_FILE


def require_files(database: Database, *, workloads: bool = False, records: bool = False) -> None:
    """Refuse a database that is partly compressed, or lacks a file that is asked for."""
    needs = zip(expected_files(database), (workloads, records), strict=True)
    for path, is_needed in needs:
        if packed := packed_copy(path):
            raise InputError(f"{packed}: a compressed file; unpack it first")
        if is_needed and not path.is_file():
            raise InputError(f"{path}: this file of the database is missing; nothing was written")


def _refuse_compressed(path: Path) -> None:
    if next(read_blocks(path), b"").startswith(_COMPRESSED):
        raise InputError(f"{path}: a compressed file; unpack it first")


def _locate(path: Path, named: Sequence[Path]) -> Source:
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        os.scandir(path).close()
        database = Database(path, *database_files(path))
        if not files_of(database):
            require_files(database)
            raise InputError(f"{path}: a folder without a MetaSchedule database; name the files")
        return database
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path}: not a regular file; save the records to one first")
    _refuse_compressed(path)
    if path.name in (WORKLOAD_FILE, RECORD_FILE):
        return Database(path, *database_files(path.parent))
    format = format_of(path)
    if not format and is_pickled(path):
        return PickledLog(path)
    format = format or format_of(path, thorough=True)
    if not format:
        problem = "holds no tuning records" if status.st_size else "the file is empty"
        raise InputError(f"{path}: {problem}")
    if format.tuner != METASCHEDULE:
        return Log(path, format)
    if format is WORKLOADS:
        return Database(path, path, _partner(path, TUNING_RECORDS, named))
    return Database(path, _partner(path, WORKLOADS, named), path)


def _partner(path: Path, format: Format, named: Sequence[Path]) -> Path | None:
    """The other file of a database: named like this one, named by the user, or alone beside it."""
    words = ("tuning_record", "workload") if format is WORKLOADS else ("workload", "tuning_record")
    namesake = path.with_name(path.name.replace(*words))
    if namesake != path and namesake.is_file():
        return namesake
    given = [other for other in named if other.is_file() and format_of(other) is format]
    return given[0] if len(given) == 1 else only_file(path.parent, format)
