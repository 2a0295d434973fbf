"""What a single line is: a traceback's header, a frame, an exception, another error, or prose."""

import functools
import re
from enum import Enum, auto
from typing import Any, NamedTuple

from tvmdoctor.checks.logs.tracebacks import CHAIN, NATIVE_LINE, is_header, parse_file_frame
from tvmdoctor.kb.patterns import any_of

_LOOKED_AT = 2000  # Characters of a line. Its kind shows at its start.


class Kind(Enum):
    HEADER = auto()
    CHAIN = auto()  # "During handling of the above exception ..."
    PYTHON_FRAME = auto()
    NATIVE_FRAME = auto()
    EXCEPTION = auto()
    ERROR = auto()  # A failed check, a compiler's error, a crash.
    AFTERMATH = auto()  # "make: *** Error 2": says only that something else failed.
    RECORD = auto()  # Tuning progress, a task, a warning or a log record: the start of other news.
    OTHER = auto()


class Event(NamedTuple):
    kind: Kind
    frame: str = (
        ""  # What a rule's `frame` is matched with: "path/file.py:function", or a native line.
    )
    is_open: bool = False  # The message goes on below.


_ERRORS = (
    r"Check failed:|Assert fail:|Assertion .*failed|Segmentation fault|Segfault encountered",
    r"encountered a Segfault",
    r"Illegal instruction|Bus error|Floating point exception|LLVM ERROR|Fatal (?:Python )?error",
    r"terminate called |terminating (?:with|due to) uncaught|Fatal signal \d|FATAL EXCEPTION",
    r"CMake Error|undefined reference to|Undefined symbols for|symbol lookup error|panicked at",
    r"error while loading shared|command not found|Exception ignored in|Exception in thread",
    r"\bfatal(?: error)? *:|\berror (?:LNK|C|MSB)\d{3,5}|[\w)\]] ?: error ?(?::|#\d)|ptxas error",
    r"\.(?:cc|h|cu|mm):\d+: (?:Error|Fatal)|\[(?:ERROR|FATAL|CRITICAL)\]",
    r"\b(?:ERROR|CRITICAL) ?[:|]|[a-z]: Error [a-z]",
    r"\d (?:- )?(?:ERROR|CRITICAL) |double free or|free\(\): invalid|\d Killed  |BUILD FAILED",
)
_AFTERMATH = (
    r"make(?:\[\d+\])?: \*\*\*|ninja: build stopped|ld returned \d+ exit|linker command failed",
    r"Aborted(?: \(core dumped\)|  |$)|Abort trap|Process completed with exit code [1-9]",
    r"ERROR: Job failed|Configuring incomplete",
)
_BARE_ERROR = re.compile(r"[Ee]rror(?:\[\w+\])?: (?! *[-+\d.e%]+$)|Killed$|ERROR ")
_LITERALS = (
    *("error", "exception", "failed", "fatal", "critical", "assert fail", "segmentation fault"),
    *("segfault", "illegal instruction", "terminat", "undefined ", "panicked at", "not found"),
    *("double free", "free(): ", "killed", ": ***", "build stopped", "ld returned", "abort"),
    *("with exit code", "configuring incomplete"),
)
# (RE2 pattern, its literals). They admit every line that may be an error; `classify` decides.
ERROR_SIGNS = (
    ("|".join((*_ERRORS, *_AFTERMATH)), _LITERALS),
    (
        r"(?:Error|Exception|Interrupt|Failed|NotImplemented)(?::|\s*$)|error(?:\[\w+\])?: |ERROR ",
        ("error", "exception", "interrupt", "failed", "notimplemented"),
    ),
    (r"Traceback \(most recent call last\)|Killed\s*$", ("traceback (most", "killed")),
    (r"E   +assert ", ("e       assert ", "e   assert ")),
)

_NAME = r"(?:[A-Za-z_][\w$]{0,60}\.){0,8}"
_EXCEPTION = re.compile(
    rf"(?:Caused by: |Uncaught (?:\(in promise\) )?|what\(\): +|[`'\"(]{{1,2}})?{_NAME}"
    r"(?:[A-Z][\w$]{0,60}(?:Error|Exception|Failed|NotImplemented)|Exception|KeyboardInterrupt)"
    r"(?::\s*(?P<message>.*)|$)"
)
_EXCEPTION_IN_RECORD = re.compile(
    rf"(?:: |\] |\| | - ){_NAME}[A-Z][\w$]{{0,60}}(?:Error|Exception): (?P<message>.*)"
)
_ANY_EXCEPTION = re.compile(
    rf"{_NAME}(?:[A-Z]\w{{4,60}}|(?<=\.)(?:timeout|\w{{0,4}}error|Error|Empty))"
    r"(?::\s*(?P<message>.*)|$)"
)
_METRIC = re.compile(r"[-+.]*\d[-+\d.e%]*$")
_WARNING = re.compile(r"Warning: |\bWARN(?:ING)?\b|\bwarning: ")
_RECORD = re.compile(
    r"\[?\d{4}-\d\d-\d\d[ T]\d\d:|\[Task |Task\(func_name=|(?:INFO|DEBUG)\b|\[ *\d+%\]|\[\d+/\d+\] "
    r"|={3,} |\$ "
)
_OTHER = Event(Kind.OTHER)


@functools.cache
def _error_signs() -> Any:
    return any_of(["|".join(_AFTERMATH), "|".join(_ERRORS)])


def classify(text: str, after_frame: bool) -> Event:
    """`after_frame`: Python frames came before, so an exception of any name is due."""
    text = text[:_LOOKED_AT]
    if frame := parse_file_frame(text):
        if frame.is_native:
            return Event(Kind.NATIVE_FRAME, text.replace("\\", "/"))
        return Event(Kind.PYTHON_FRAME, f"{frame.file}:{frame.function or ''}")
    exception = _EXCEPTION.match(text) or (after_frame and _ANY_EXCEPTION.match(text)) or None
    if exception is None:
        if is_header(text):
            return Event(Kind.HEADER)
        if NATIVE_LINE.match(text):
            return Event(Kind.NATIVE_FRAME, text)
        if " above exception" in text and CHAIN.search(text):
            return Event(Kind.CHAIN)
        if ("arning: " in text or "WARN" in text) and _WARNING.search(text, 0, 300):
            return Event(Kind.RECORD)
        if "Error: " in text or "Exception: " in text:
            exception = _EXCEPTION_IN_RECORD.search(text, 0, 400)
    if exception:
        message = exception["message"]
        if message and _METRIC.match(message) and not after_frame and "KeyError" not in text:
            return _OTHER
        return Event(Kind.EXCEPTION, is_open=text.endswith(":") or message == "")
    # A ScheduleError prints the whole module between these two lines.
    if text == "The IR with diagnostic is:" or text.startswith("Error message: "):
        return Event(Kind.ERROR, is_open=text.endswith("is:"))
    signs = _error_signs()(text.encode(errors="replace")) or ()
    if 0 in signs:
        return Event(Kind.AFTERMATH)
    if signs or _BARE_ERROR.match(text):
        return Event(Kind.ERROR, is_open=text.endswith(":"))
    return Event(Kind.RECORD) if _RECORD.match(text) else _OTHER
