"""Opening a log in any container: a plain file, a pipe, a compressed file or an archive."""

import functools
import io
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from tvmdoctor.checks.logs.input import limits
from tvmdoctor.checks.logs.input.chunks import text_chunks
from tvmdoctor.kb.errors import InputError, file_errors
from tvmdoctor.kb.text import detect_encoding

BLOCK_BYTES = 1 << 20
HEAD_BYTES = 1 << 16  # The start of a file, by which its form is told.
STANDARD_INPUT = Path("-")
SOURCE_CODE = (".py", ".pyi", ".c", ".cc", ".cpp", ".h", ".cu", ".toml", ".cmake", ".sh", ".rst")

_COMPRESSORS = {b"\x1f\x8b\x08": "gzip", b"BZh91AY&SY": "bz2", b"\xfd7zXZ\x00": "lzma"}
_TEXT_BYTES = bytes(range(32, 256)) + b"\a\b\t\n\f\r\x1b"

OnProgress = Callable[[str, int, int], None]


class NotALog(InputError):
    """Binary or empty. That is an error for a named file, and passed over inside a folder."""


class EmptyLog(NotALog):
    pass


class Notes:
    """What the reader has to say about its input, each thing once."""

    def __init__(self) -> None:
        self.all: list[str] = []
        self.gaps: list[str] = []  # Those that tell of input that was left unread.

    def add(self, text: str) -> None:
        if text not in self.all:
            self.all.append(text)

    def add_gap(self, text: str) -> None:
        self.add(text)
        self.gaps.append(text)


class Source(NamedTuple):
    name: str
    chunks: Iterator[bytes]  # As `text_chunks` yields them.


class _Blocks(io.RawIOBase):
    """A stream whose start can be looked at, and that ends, with a note, where it is damaged."""

    def __init__(self, name: str, file: IO[bytes], reader: "LogReader", expanded: bool) -> None:
        self._name, self._reader, self._expanded = name, reader, expanded
        self._read: Callable[[int], bytes] | None = getattr(file, "read1", file.read)
        self.head = b""
        while len(self.head) < HEAD_BYTES and (block := self._next()):
            self.head += block
        self._pending = self.head

    def readable(self) -> bool:
        return True

    def read(self, size: int | None = -1) -> bytes:
        size = BLOCK_BYTES if size is None or size < 0 else size
        data = self._pending or self._next()
        self._pending = data[size:]
        return data[:size]

    def _next(self) -> bytes:
        try:
            block = self._read(BLOCK_BYTES) if self._read else b""
        except Exception as error:  # Each decompressor has exceptions of its own.
            if not self._expanded:
                raise InputError(f"{self._name}: {error}") from None
            if isinstance(error, InputError | _TooLarge):
                raise
            self._reader.notes.add_gap(
                f"{self._name} is damaged ({error}); it was read up to that point."
            )
            self._read, block = None, b""
        self._reader.count(len(block), self._expanded)
        return block


class _TooLarge(Exception):
    pass


class LogReader:
    """Reads one input. Past a limit it stops, and says so in `notes`."""

    def __init__(
        self, name: str, notes: Notes, on_progress: OnProgress | None = None, *, raw: bool = False
    ) -> None:
        """With `raw`, files are only unpacked: their chunks are the bytes that were stored."""
        self._name, self.notes, self._on_progress, self._raw = name, notes, on_progress, raw
        self._size = self._stored = self._expanded = self._members = 0
        self._stopped = False

    def count(self, size: int, expanded: bool) -> None:
        self._expanded += size * expanded
        self._stored += size * (not expanded)
        allowed = limits.EXPANSION_RATIO * max(self._size, self._stored)
        if self._expanded > max(limits.EXPANSION_BYTES, allowed):
            raise _TooLarge(f"expands to over {limits.EXPANSION_RATIO} times its size")
        if self._on_progress:
            self._on_progress(f"Reading {self._name}", self._stored, self._size)

    def sources(self, file: IO[bytes], size: int = 0) -> Iterator[Source]:
        """Each source must be read to its end before the next is asked for."""
        self._size = size
        found = False
        try:
            for source in self._open(self._name, file, depth=0):
                found = True
                yield source._replace(chunks=self._within_limits(source.chunks))
                if self._stopped:
                    return
        except _TooLarge as reason:
            self._stop(reason)
        if not found:
            raise NotALog(
                f"{self._name}: the archive holds no text log. {' '.join(self.notes.gaps)}"
            )

    def _within_limits(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        except _TooLarge as reason:
            self._stop(reason)

    def _stop(self, reason: Exception) -> None:
        self._stopped = True
        self.notes.add_gap(f"{self._name} {reason}, which is the limit. The rest was not read.")

    def _open(self, name: str, file: IO[bytes], depth: int) -> Iterator[Source]:
        blocks = _Blocks(name, file, self, expanded=depth > 0)
        head = blocks.head
        compressor = _compressor(head)
        is_zip, is_tar = head.startswith(b"PK\x03\x04"), head[257:262] == b"ustar"
        if (compressor or is_zip or is_tar) and depth >= limits.ARCHIVE_DEPTH:
            self.notes.add_gap(
                f"{name} is nested over {limits.ARCHIVE_DEPTH} archives deep; not read."
            )
        elif compressor:
            yield from self._open(name, __import__(compressor).open(blocks), depth + 1)
        elif is_zip:
            seekable = depth == 0 and file.seekable()
            yield from self._zip(name, file if seekable else _buffered(blocks), depth)
        elif is_tar:
            yield from self._tar(name, blocks, depth)
        else:
            if depth or not self._raw:  # A plain document is for its own parser to refuse.
                _require_text(name, head)
            stored = iter(blocks.read, b"")
            chunks = stored if self._raw else text_chunks(name, head, stored, self.notes.add)
            yield Source(name, chunks)

    def _zip(self, name: str, file: IO[bytes], depth: int) -> Iterator[Source]:
        import zipfile

        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
            raise NotALog(f"{name}: a damaged zip archive ({error})") from None
        for entry in archive.infolist():
            try:
                member = archive.open(entry)
            except (zipfile.BadZipFile, OSError, ValueError, RuntimeError, zlib.error) as error:
                reason = "it is encrypted" if entry.flag_bits & 1 else error
                self.notes.add_gap(f"{name}/{entry.filename} was not read: {reason}.")
                continue
            yield from self._member(f"{name}/{entry.filename}", member, depth)
            self.count(entry.compress_size * (depth == 0), expanded=False)

    def _tar(self, name: str, blocks: _Blocks, depth: int) -> Iterator[Source]:
        import tarfile

        try:
            with tarfile.open(fileobj=blocks, mode="r|") as archive:
                for entry in archive:
                    if entry.isfile() and (member := archive.extractfile(entry)):
                        yield from self._member(f"{name}/{entry.name}", member, depth)
        except tarfile.TarError as error:
            self.notes.add_gap(f"{name} is damaged ({error}); it was read up to that point.")

    def _member(self, name: str, file: IO[bytes], depth: int) -> Iterator[Source]:
        self._members += 1
        if self._members > limits.ARCHIVE_MEMBERS:
            raise _TooLarge(f"holds over {limits.ARCHIVE_MEMBERS:,} files")
        try:
            # What is read raw may be a configuration.
            if not name.endswith(SOURCE_CODE) or (self._raw and name.endswith(".toml")):
                yield from self._open(name, file, depth + 1)
        except NotALog:
            return


def read_log(
    path: Path, notes: Notes, on_progress: OnProgress | None = None, *, raw: bool = False
) -> Iterator[Source]:
    if path == STANDARD_INPUT:
        if sys.stdin is None:
            raise InputError("standard input is closed")
        yield from LogReader("<stdin>", notes, on_progress, raw=raw).sources(sys.stdin.buffer)
        return
    with file_errors(path):
        file = path.open("rb")
    with file:
        size = os.fstat(file.fileno()).st_size
        yield from LogReader(str(path), notes, on_progress, raw=raw).sources(file, size)


def read_output(path: Path, name: str, notes: Notes) -> Iterator[Source]:
    """What a program printed is a log, even if it starts like an archive or a binary file."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        file.seek(0)
        blocks = iter(functools.partial(file.read, BLOCK_BYTES), b"")
        yield Source(name, text_chunks(name, head, blocks, notes.add))


def _compressor(head: bytes) -> str | None:
    head = b"BZh9" + head[4:10] if head.startswith(b"BZh") else head
    return next((name for magic, name in _COMPRESSORS.items() if head.startswith(magic)), None)


def _buffered(blocks: _Blocks) -> IO[bytes]:
    held = io.BytesIO()
    for block in iter(blocks.read, b""):
        held.write(block)
        if held.tell() > limits.BUFFERED_ZIP_BYTES:
            raise _TooLarge(f"holds a streamed zip of over {limits.BUFFERED_ZIP_BYTES >> 20} MB")
    return held


def _require_text(name: str, head: bytes) -> None:
    # A crash or a rotated log leaves NUL bytes among good text, so they alone prove nothing.
    sample = head.decode(detect_encoding(head), "ignore").encode("utf-8", "ignore")
    sample = sample.replace(b"\0", b"")
    if len(sample.translate(None, _TEXT_BYTES)) > len(sample) * 0.05:
        raise NotALog(f"{name}: a binary file, not a log")
    if len(head) < HEAD_BYTES and not sample.strip():
        is_blank = not head.strip(b" \t\r\n") or b"\0\0\0\0" not in head
        raise EmptyLog(f"{name}: empty") if is_blank else NotALog(f"{name}: only NUL bytes")
