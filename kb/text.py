"""Decoding of text files as editors and shells save them."""

import codecs
import re
from pathlib import Path

from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.prefixes import without_prefixes

LARGEST_FILE = 64 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_INVISIBLE = re.compile(r"\x1b\[[0-9;]{0,32}[A-Za-z]|[\u200b\ufeff]")
# What is left before a line once its prefixes are gone: quote marks, srun's rank, pytest's
# marker or a fence.
_MARKUP = re.compile(r"(?m)^(?:> ?){0,8}(?: {0,4}\d{1,5}: |E {3}|```\w*$)?")
_SPACE, _SEPARATOR = re.compile(r"\s"), re.compile(r"[\s,;'\"()\[\]{}<>|]")


def detect_encoding(head: bytes) -> str:
    """Name the encoding of a file from its first bytes."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    sample = head[:4096]
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if len(sample) >= 4 and max(even, odd) > len(sample) * 0.4 > 8 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def read_text(path: Path, limit: int = LARGEST_FILE) -> str:
    """Read a small file such as a configuration, a rule, a script or a snapshot."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MB")
    return decode(data)


def decode(data: bytes) -> str:
    try:
        text = data.decode(detect_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def straighten(text: str) -> str:
    """Undo what word processors and web pages do to quotes and spaces."""
    return text.translate({0x201C: '"', 0x201D: '"', 0x2018: "'", 0x2019: "'", 0xA0: " "})


def unpaste(text: str) -> str:
    """Undo what a forum, a chat or a CI log does to pasted text. Line numbers are kept."""
    import html

    text = html.unescape(text) if "&quot;" in text or "&#3" in text else text
    lines = straighten(_INVISIBLE.sub("", text)).split("\n")
    return _MARKUP.sub("", "\n".join(map(without_prefixes, lines)))


def shorten(text: str, length: int, start: int = 0) -> str:
    """Return about `length` characters from `start`, with "..." for the rest.

    The cuts fall between words where they can: redaction would not know half a token or address.
    """
    low, high = start, start + length
    if low > 0:
        cut = _SPACE.search(text, low - 1, low + length // 2) or _SEPARATOR.search(text, low, high)
        low = cut.end() if cut else low
    if high < len(text):
        cuts = [*_SPACE.finditer(text, high - length // 2, high + 1)]
        cuts = cuts or [*_SEPARATOR.finditer(text, low + 1, high + 1)]
        high = cuts[-1].start() if cuts else high
    return "..." * (low > 0) + text[low:high] + "..." * (high < len(text))
