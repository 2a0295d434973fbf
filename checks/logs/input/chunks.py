"""From any saved form of a log to one: clean UTF-8, in chunks that end where a line does.

In that form a line feed ends a line of the original file. A carriage return separates pieces of
one line, such as the frames of a progress bar, so line numbers survive every step.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator

from tvmdoctor.checks.logs.input import formats, limits
from tvmdoctor.kb.text import detect_encoding

CHUNK_BYTES = 1 << 20

_ESCAPES = re.compile(
    rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\a\x1b\n]{0,512}(?:\a|\x1b\\)|\(B)"
)
# What is left of colour codes after a copy from a browser or a terminal multiplexer.
_ASCII_SPELLINGS = (b"^[[", b"\\x1b[", b"\\033[")
_SPELLINGS = (*_ASCII_SPELLINGS, "\ufffd[".encode(), "\u241b[".encode())
_SPELLED_COLOURS = re.compile(rb"(?:%s)[0-9;]{0,16}[mK]" % b"|".join(map(re.escape, _SPELLINGS)))
_ENTITY = re.compile(
    rb"&(?:amp;)?(quot|apos|lt|gt|amp|nbsp|[lr][sd]quo|#\d{2,4}|#x[0-9a-fA-F]{2});"
)
_TYPOGRAPHY = [
    (fancy.encode(), plain.encode())
    for fancy, plain in zip("“”‘’\xa0\ufeff\u200b", ['"', '"', "'", "'", " ", "", ""], strict=True)
]


def text_chunks(
    name: str, head: bytes, blocks: Iterable[bytes], note: Callable[[str], None]
) -> Iterator[bytes]:
    """`blocks` is the whole content, of which `head` is the start."""
    encoding = detect_encoding(head)
    if encoding != "utf_8":
        head = b"".join(_recoded([head], encoding))
        blocks = _recoded(blocks, encoding)
    if formats.is_notebook(name, head):
        blocks = formats.notebook_output(name, blocks)
    elif b"\n" not in head and b"\r" in head and b"GFLOPS" not in head and b"%|" not in head:
        blocks = (re.sub(rb"\r\n?", b"\n", block) for block in blocks)  # Classic Mac line ends.
    chunks = _whole_lines(name, blocks, note)
    if formats.is_json_lines(head):
        chunks = map(formats.unwrap_json_lines, chunks)
    if formats.is_powershell(head):
        chunks = map(formats.unwrap_powershell, chunks)
    return map(_cleaned, chunks)


def _recoded(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return (decoder.decode(block).encode() for block in blocks)


def _whole_lines(
    name: str, blocks: Iterable[bytes], note: Callable[[str], None]
) -> Iterator[bytes]:
    held: list[bytes] = []
    size = 0
    for block in blocks:
        held.append(block)
        size += len(block)
        if size < CHUNK_BYTES:
            continue
        if cut := block.rfind(b"\n") + 1:  # The usual case, with a single copy.
            yield b"".join([*held[:-1], memoryview(block)[:cut]])
            held, size = [block[cut:]], len(block) - cut
            continue
        data = b"".join(held)
        cut = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
        if cut:
            yield data[:cut]
        elif size > limits.LINE_BYTES:
            note(f"{name} has a line of over {limits.LINE_BYTES >> 20} MB; it was read in pieces.")
            cut = data.rfind(b" ", -4096) + 1 or size
            yield data[:cut] + b"\r"
        held, size = [data[cut:]], size - cut
    if size:
        yield b"".join(held) + b"\n"


def _cleaned(chunk: bytes) -> bytes:
    """Each step is guarded by a search for one byte, which costs next to nothing."""
    if b"\0" in chunk:
        chunk = chunk.replace(b"\0", b"")
    if b"\x1b" in chunk:
        chunk = _ESCAPES.sub(b"", chunk)
    is_ascii = chunk.isascii()
    spellings = _ASCII_SPELLINGS if is_ascii else _SPELLINGS
    if any(spelling[:1] in chunk and spelling in chunk for spelling in spellings):
        chunk = _SPELLED_COLOURS.sub(b"", chunk)
    if b"&" in chunk:
        chunk = _ENTITY.sub(_character, chunk)
        is_ascii = chunk.isascii()
    if not is_ascii:
        for fancy, plain in _TYPOGRAPHY:
            if fancy[-1:] in chunk:
                chunk = chunk.replace(fancy, plain)
    return chunk


def _character(entity: re.Match[bytes]) -> bytes:
    import html

    return html.unescape(f"&{entity[1].decode()};").replace("\n", "\r").encode()
