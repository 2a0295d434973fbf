"""From raw lines to the text that the program printed: no CI prefixes, no repr escapes."""

import re
from collections.abc import Iterator
from typing import NamedTuple

LONGEST_EVIDENCE = 600

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_STAMP = rf"\d{{4}}-\d\d-\d\dT{_TIME}(?:Z|[+-]\d\d:?\d\d)"
_PREFIXES = (
    rf"[^\t]{{1,120}}\t[^\t]{{1,120}}\t{_STAMP} ",  # gh run view --log
    rf"{_STAMP} (?:[0-9a-f]{{2}}[OE][ +]|std(?:out|err) [FP] )?",  # GitHub, GitLab, Kubernetes
    rf"\[{_STAMP}\] |{_TIME}  ?",  # Jenkins
    r"##\[(?:error|warning|debug|group)\]",
    r"[a-z][\w.-]{0,60}[_-]\d{1,3} {1,40}\| ?|[a-z][\w.-]{1,60} {2,40}\| ?",  # docker compose
    r"#\d{1,4} \d{1,6}\.\d{1,3} ",  # docker build
    rf"(?:\d{{4}}-)?\d\d-\d\d {_TIME} +\d+ +\d+ [VDIWEFA] [^:]{{1,60}}: ?",  # logcat
    rf"(?:(?:\d{{4}}-)?\d\d-\d\d {_TIME}:? (?:\S{{1,120}} )?)?[VDIWEFA]/[^:]{{1,60}}: ?",
    rf"\d{{4}}-\d\d-\d\d {_TIME} +\d+-\d+ +\S+ +\S+ +[VDIWEFA]  ",  # Android Studio
    r"\[\d{1,6},\d{1,6}\]<std(?:out|err)>:|\[(?:rank|default) ?\d{1,6}\]: ?|\[\d{1,4}\] ",  # ranks
    # srun's "3: " is also how a native frame starts, so it goes only before what no frame holds.
    r" {0,4}\d{1,5}: (?=  |(?:Traceback|File \"|\[|\d+: |During |[\w.]{1,80}Error(?:: |:?$)))",
    r"\(\w{1,60}(?: \w{1,20})? pid=\d+(?:, [^)]{1,60})?\) ",  # Ray and vLLM workers
    r">(?: (?! {2})|$|(?=[^ ]))",  # A Markdown quote. With more blanks it is pytest's marker.
)
_PREFIX = re.compile("|".join(_PREFIXES))
_PIECE = re.compile(rb"[^\r\n]+|\n")
# Progress bars leave the cursor at the end of the line, where the next message lands.
_GLUED = re.compile(r"(?<=\d s)(?=[A-Z\[\d(])|(?<=/s\])(?=\S)|(?<=/it\])(?=\S)")
_ESCAPE = re.compile(r"\\{1,8}(?:r\\{1,4})?n|\\{1,8}(['\"])|\\\\")
_ESCAPED_ERROR = re.compile(
    r"call last\):\\+(?:r\\+)?n|\\n +(?:File \\*\"|\[bt\])|\\n[\w.]{2,60}Error: "
)


class Line(NamedTuple):
    number: int
    text: str
    offset: int  # Where its raw piece starts. Pieces that were unescaped share one.


def read_lines(data: bytes, number: int, offset: int) -> Iterator[Line]:
    """Yield the lines of part of a chunk, with their indentation and without the blank ones."""
    for piece in _PIECE.finditer(data):
        if piece[0] == b"\n":
            number += 1
            continue
        for text in clean(piece[0]):
            yield Line(number, text, offset + piece.start())


def clean(raw: bytes) -> list[str]:
    text = raw.decode(errors="replace")
    for _ in range(6):
        prefix = _PREFIX.match(text)
        if not prefix:
            break
        text = text[prefix.end() :]
    if "\\" in text and _ESCAPED_ERROR.search(text):
        texts = _ESCAPE.sub(_unescaped, text).split("\n")
    elif "Progress: (" in text or "%|" in text:
        texts = _GLUED.split(text)
    else:
        texts = [text]
    return [stripped for text in texts if (stripped := text.rstrip())]


def _unescaped(escape: re.Match[str]) -> str:
    return "\n" if escape[0].endswith("n") else escape[1] or "\\"


def excerpt(text: str, around: int = 0) -> str:
    """Shorten a long line, keeping the part at `around`."""
    start = 0 if around < 160 else around - 60
    shown = text[start : start + LONGEST_EVIDENCE]
    return "..." * (start > 0) + shown + "..." * (start + len(shown) < len(text))
