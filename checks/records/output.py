"""Output that appears whole or not at all, and never in place of an input."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from tvmdoctor.checks.records.sources import RECORD_FILE, WORKLOAD_FILE
from tvmdoctor.kb.errors import InputError


class Outputs:
    """Drafts beside their destinations. They take their names only when all are written."""

    def __init__(self, inputs: Sequence[Path], force: bool) -> None:
        self._inputs, self._force = inputs, force
        self._drafts: dict[Path, Path] = {}
        self._files: list[BinaryIO] = []
        self._unwanted: set[Path] = set()

    def file(self, path: Path) -> BinaryIO:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a regular file; name a file to write")
        return self._open(self._draft(path, [path]))

    def database(self, folder: Path) -> tuple[BinaryIO, BinaryIO]:
        """The workload file and the record file of a new folder."""
        names = (WORKLOAD_FILE, RECORD_FILE)
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder}: not a folder, and a MetaSchedule database needs one")
        contents = list(folder.iterdir()) if folder.exists() else []
        draft = self._draft(folder, contents)
        if any(path.name not in names or not path.is_file() for path in contents):
            raise InputError(f"{folder}: holds more than a database; name a new folder")
        draft.mkdir()
        return self._open(draft / WORKLOAD_FILE), self._open(draft / RECORD_FILE)

    def omit(self, path: Path) -> None:
        """Publish nothing at `path` after all, and remove what an earlier run left there."""
        self._unwanted.add(path.resolve())

    def _draft(self, path: Path, replaced: Sequence[Path]) -> Path:
        if any(old.exists() and old.samefile(kept) for old in replaced for kept in self._inputs):
            raise InputError(f"{path}: this is an input, and inputs are never changed")
        if not self._force and any(map(os.path.lexists, replaced)):
            raise InputError(f"{path}: it exists already; --force replaces it")
        path = path.resolve()
        self._drafts[path] = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}.partial")
        return self._drafts[path]

    def _open(self, path: Path) -> BinaryIO:
        self._files.append(path.open("xb"))
        return self._files[-1]

    def publish(self) -> None:
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())
            file.close()
        # The first output is the main one. Whoever sees it may rely on the others.
        for path, draft in reversed(self._drafts.items()):
            if path in self._unwanted:
                path.unlink(missing_ok=True)
            elif draft.is_dir() and path.exists():
                old = path.rename(draft.with_suffix(".old"))
                draft.rename(path)
                shutil.rmtree(old)
            else:
                draft.replace(path)

    def discard(self) -> None:
        for file in self._files:
            with contextlib.suppress(OSError):
                file.close()
        for draft in self._drafts.values():
            shutil.rmtree(draft, ignore_errors=True)
            with contextlib.suppress(OSError):
                draft.unlink()


@contextlib.contextmanager
def writing(out: Path, inputs: Sequence[Path], force: bool) -> Iterator[Outputs]:
    outputs = Outputs(inputs, force)
    try:
        yield outputs
        outputs.publish()
    except OSError as error:
        raise InputError(f"{out}: {error.strerror or error}; it was not written") from None
    finally:
        outputs.discard()


def ended(record: bytes) -> bytes:
    """A record with its newline, so that the next one to be appended is not glued to it."""
    return record if record.endswith(b"\n") else record.removesuffix(b"\r") + b"\n"


def renumbered(record: bytes, old: int, new: int) -> bytes:
    """A MetaSchedule record with another workload index, its first number."""
    return record.replace(b"%d" % old, b"%d" % new, 1)
