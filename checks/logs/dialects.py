"""Rewrites the tracebacks of IPython and pytest as Python prints them.

Both list the source around each frame. That text is dropped: a `raise` that did not run must
not be taken for an error. Nor must the messages in a kernel that was printed, so those go too.
"""

import re
from collections.abc import Iterable, Iterator

from tvmdoctor.checks.logs.lines import Line

HEADER = "Traceback (most recent call last):"

_IPYTHON_HEADER = re.compile(r"[\w.]{1,80} +Traceback \(most recent call last\)$")
_IPYTHON_FRAME = re.compile(
    r"File (?P<file>[^\"]{1,400}?):(?P<line>\d+)(?:, in (?:[\w<>]+\.)*(?P<function>[\w<>]+).*)?$"
    r"|(?P<cell>Cell In ?\[\d+\]|Input In \[\d+\]), .*"
    r"|(?P<old>\S{1,400}\.(?:py|pxi|pyx)|<ipython-input-[\w-]+>) in (?P<name>[\w<>.]+).*"
)
_IPYTHON_SOURCE = re.compile(r"(-+> *)?\d+(?: +(.*))?$|\(\.\.\.\)")
_PYTEST_HEADER = re.compile(r"_{3,} \S.{0,300} _{3,}$")
_PYTEST_FRAME = re.compile(r"(\S{1,400}\.(?:py|pxi)):(\d+):(?: in (\S+)| [\w.]+)?$")
_PYTEST_END = re.compile(r"={3,} |-{3,} Captured ")
_PYTEST_SUMMARY = re.compile(r"(?:FAILED|ERROR) \S+\.py(?:::| - )")
_DEFINITION = re.compile(r"(?:async )?def (\w+)")
# In LLVM IR, assembly, C and printed TIR.
_KERNEL_MESSAGE = re.compile(
    r"@[\w.$-]{1,200} = [a-z_ ]{0,60}constant |\.(?:asciz|ascii|string)\s|const char\* __tvm_assert"
    r"|TVMAPISetLastError\(|TVMFFIErrorSetRaised\w*\(|assert\(.*\"\)$"
    r"|assert .{0,400}?(?:\bT\.\w|num_args|[_.]code == |_type_index|dev_type|dev_id|metadata\[)"
)


def as_python(lines: Iterable[Line]) -> list[Line]:
    """Also strips indentation, which pasted logs often lose anyway."""
    rewritten = _from_ipython(_from_pytest(lines))
    return [line for line in rewritten if not _KERNEL_MESSAGE.match(line.text)]


def _frame(line: Line, file: str, number: str | None, function: str | None) -> Line:
    return line._replace(text=f'File "{file}", line {number or 0}, in {function or "<module>"}')


def _from_ipython(lines: Iterable[Line]) -> Iterator[Line]:
    inside = False
    for line in lines:
        text = line.text
        if "Traceback" in text and _IPYTHON_HEADER.match(text):
            inside = True
            yield line._replace(text=HEADER)
        elif inside and (frame := _IPYTHON_FRAME.match(text)):
            file = frame["file"] or frame["cell"] or frame["old"]
            yield _frame(line, file, frame["line"], frame["function"] or frame["name"])
        elif inside and (source := _IPYTHON_SOURCE.match(text)):
            if source[1] and source[2]:
                yield line._replace(text=source[2])
        else:
            inside = False
            yield line


def _from_pytest(lines: Iterable[Line]) -> Iterator[Line]:
    inside = reported = False
    function: str | None = None
    held: list[Line] = []  # pytest's long form names a frame after its source and its error.
    for line in lines:
        text = line.text.strip()
        is_error = line.text == "E" or line.text.startswith("E   ")
        frame = _PYTEST_FRAME.match(text) if inside else None
        if frame and not frame[3]:
            yield _frame(line, frame[1], frame[2], function)
        if held and not is_error:
            yield from held
            held = []
        if text.startswith("___") and _PYTEST_HEADER.match(text):
            inside = reported = True
            yield line._replace(text=HEADER)
        elif frame:
            if frame[3]:
                yield _frame(line, frame[1], frame[2], frame[3])
        elif is_error or line.text.startswith(">   "):
            held += [line._replace(text=text[1:].strip())] if text[1:].strip() else []
        elif inside and line.text.startswith("    ") and not _is_python_frame(text):
            definition = _DEFINITION.match(text)
            function = definition[1] if definition else function
        elif not (reported and _PYTEST_SUMMARY.match(text)):
            inside = inside and not (_PYTEST_END.match(text) or text == HEADER)
            yield line._replace(text=text)
    yield from held


def _is_python_frame(text: str) -> bool:
    return text.startswith('File "')
