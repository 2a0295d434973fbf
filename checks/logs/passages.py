"""Cuts out and parses the stretch of a log that gives a line its meaning."""

import re
from collections.abc import Iterator

from tvmdoctor.checks.logs.incidents import GAP, Passage
from tvmdoctor.checks.logs.lines import read_lines
from tvmdoctor.checks.logs.tracebacks import as_python

MARGIN_BYTES = 256 << 10
_LINES_BEFORE, _LINES_AFTER = 160, 50
_LINES_AROUND = 2 * GAP + 4  # An incident's prose and its scope: enough where no traceback is near.
_TRACEBACK_SIGNS = (
    b"Traceback",
    b"File ",
    b"Error:",
    b"error:",
    b"[bt]",
    b"failed",
    b".py:",
    b":\n",
)
_LINES_OF_OPEN_MESSAGE = 3000  # nvcc's error comes after the whole kernel's source.
_OPEN_ENDINGS = (b"Error:", b"error:", b"Error: Traceback (most recent call last):")
_HEADER = b"Traceback (most recent call last)"
_FRAME = re.compile(rb'File "[^"\n]{1,500}", line \d|\d: +tvm::|\[bt\] \(')
_EXCEPTION = re.compile(rb"(?:Error|Exception): ")
_EDGE_BYTES = 1000  # A traceback has a frame at least this often.
# The messages in a printed kernel are no errors: in LLVM IR, assembly, C and TIR.
_KERNEL_MESSAGE = re.compile(
    r"@[\w.$-]{1,200} = [a-z_ ]{0,60}constant |\.(?:asciz|ascii|string)\s|const char\* __tvm_assert"
    r"|TVMAPISetLastError\(|TVMFFIErrorSetRaised\w*\(|assert\(.*\"\)$"
    r"|assert .{0,400}?(?:\bT\.\w|num_args|[_.]code == |_type_index|dev_type|dev_id|metadata\[)"
)


def passages(data: bytes, number: int, base: int, picked: dict[int, int]) -> Iterator[Passage]:
    """`picked` holds offsets from `base`; `number` is that of the first line of `data`."""
    flat = data.replace(b"\r", b"\n")
    spans: list[list[int]] = []
    for start, end in picked.items():
        start, end = start + base, end + base
        floor = max(spans[-1][1] if spans else 0, start - MARGIN_BYTES)
        low = _lines_up(flat, start, _LINES_BEFORE, floor)
        nearby = flat[low : end + 2000]
        line = flat[start:end].rstrip()
        is_alone = not any(sign in nearby for sign in _TRACEBACK_SIGNS)
        low = _lines_up(flat, start, _LINES_AROUND, low) if is_alone else low
        is_open = line.endswith(_OPEN_ENDINGS) or b"ScheduleError: " in line
        wanted = _LINES_OF_OPEN_MESSAGE if is_open else _LINES_AROUND if is_alone else _LINES_AFTER
        high = _lines_down(flat, end, wanted)
        if not is_alone:
            low, high = _whole_traceback(flat, low, start, end, high, floor)
        if spans and low <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], high)
        else:
            spans.append([low, high])
    position = 0
    for low, high in spans:
        number += data.count(b"\n", position, low)
        position = low
        lines = as_python(read_lines(data[low:high], number, low - base))
        yield Passage([line for line in lines if not _KERNEL_MESSAGE.match(line.text)])


def _whole_traceback(
    flat: bytes, low: int, start: int, end: int, high: int, floor: int
) -> tuple[int, int]:
    """A recursive visitor's traceback has hundreds of lines. Cut in two, it would count twice."""
    below = end
    while low > floor and flat.find(_HEADER, low, below) < 0:
        if not _FRAME.search(flat, low, low + _EDGE_BYTES):
            break
        low, below = _lines_up(flat, low, _LINES_BEFORE, floor), low
    above, limit = end, min(len(flat), start + MARGIN_BYTES)
    while high < limit and not _EXCEPTION.search(flat, above, high):
        if not _FRAME.search(flat, max(end, high - _EDGE_BYTES), high):
            break
        above, high = high, _lines_down(flat, high, _LINES_AFTER)
    return low, high


def _lines_up(flat: bytes, position: int, lines: int, floor: int) -> int:
    for _ in range(lines):
        position = flat.rfind(b"\n", floor, max(floor, position - 1))  # CRLF is one line end.
        if position < 0:
            return floor
    return position


def _lines_down(flat: bytes, position: int, lines: int) -> int:
    limit = min(len(flat), position + MARGIN_BYTES)
    for _ in range(lines):
        position = flat.find(b"\n", position + 1, limit) + 1
        if not position:
            return limit
    return position
