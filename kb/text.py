"""Decoding of text files as editors and shells save them."""

import codecs
import re
from pathlib import Path

from tvmdoctor.kb.errors import InputError, file_errors
from tvmdoctor.kb.prefixes import without_prefixes

LARGEST_FILE = 64 << 20

# Left to choose freely, the library takes one stray byte for a code page of any language.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_INVISIBLE = re.compile(r"\x1b\[[0-9;]{0,32}[A-Za-z]|[\u200b\ufeff]")
# What is left before a line once its prefixes are gone: quote marks, srun's rank, pytest's
# marker or a fence.
_MARKUP = re.compile(r"(?m)^(?:> ?){0,8}(?: {0,4}\d{1,5}: |E {3}|```\w*$)?")
_SPACE, _SEPARATOR = re.compile(r"\s"), re.compile(r"[\s,;'\"()\[\]{}<>|]")


def detect_encoding(head: bytes) -> str:
    """Name the encoding of a file from its first bytes."""
    if head.startswith(codecs.BOM_UTF8):
        return "utf_8_sig"
    text, used = codecs.utf_8_decode(head, "ignore")
    if b"\0" not in head and (len(text) == used or not text.isascii()):
        return "utf_8"  # Perhaps with damaged bytes.
    from charset_normalizer import from_bytes

    # The library takes a cut character or many colour codes for a wrong encoding.
    sample = head[: len(head) // 4 * 4 if b"\0" in head else None].replace(b"\x1b", b" ")
    best = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    return best.encoding if best else "utf_8"


def read_text(path: Path, limit: int = LARGEST_FILE) -> str:
    """Read a small file such as a configuration, a rule, a script or a snapshot."""
    with file_errors(path), path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MB")
    return decode(data)


def decode(data: bytes) -> str:
    text = data.decode(detect_encoding(data), "replace")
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
