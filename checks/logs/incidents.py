"""Tells what each line is, and groups lines into incidents: one failure with its traceback."""

import functools
import re
from enum import Enum, auto
from typing import Any, NamedTuple

from tvmdoctor.checks.logs.input.lines import Line
from tvmdoctor.checks.logs.tracebacks import (
    CHAIN,
    NATIVE_LINE,
    is_header,
    parse_file_frame,
    parse_lines,
)
from tvmdoctor.kb.patterns import any_of

_LOOKED_AT = 2000  # Characters of a line. Its kind shows at its start.
GAP = 10  # Lines of prose after which an incident is over, unless its message is still open.

_REACH = 1000  # Characters of a neighbouring line that redaction sees.
_HEADINGS = ("Exception ignored ", "Exception in thread ")
_TVM_FRAME = re.compile(r"(?i)[/\\](?:lib)?tvm(?:_ffi|_runtime)?[/\\.(]|tvm::|\"tvm/")
_PLUMBING = re.compile(r"_ffi/|tvm_ffi/|LogFatal|LogMessage|Backtrace|\(\+0x|TVMFuncCall|/ffi/")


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


_FRAME_KINDS = (Kind.PYTHON_FRAME, Kind.NATIVE_FRAME)
ERROR_KINDS = (Kind.EXCEPTION, Kind.ERROR, Kind.AFTERMATH)


class Event(NamedTuple):
    kind: Kind
    frame: str = ""  # For a rule's `frame`: "path/file.py:function", or a native line.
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


class Incident:
    """The lines from `start` up to `stop` of a passage."""

    def __init__(self, start: int) -> None:
        self.start, self.stop = start, start + 1
        self.errors: list[int] = []
        self.frames: list[int] = []
        self.links: list[int] = []  # Where each further exception of the chain starts.
        self.source: set[int] = set()  # Lines of source code under a frame.
        self.is_traceback = self.has_python_frames = self.has_exception = False
        self.awaits_exception = self.awaits_header = self.is_open = False
        self.last_event = start

    def accepts(self, index: int, kind: Kind, text: str) -> bool:
        if text.startswith(_HEADINGS):
            return False
        if kind is Kind.RECORD:
            return self.awaits_exception and index - self.last_event <= GAP
        if index - self.last_event > GAP and not self.is_open:
            return False
        if kind is Kind.HEADER:
            return self.awaits_header or (self.is_open and index - self.last_event <= 2)
        if kind is Kind.EXCEPTION:
            return self.awaits_exception or self.is_open or not self.has_exception
        return True

    def add(self, index: int, event: Event, text: str) -> None:
        self.stop = index + 1
        if event.kind in (Kind.OTHER, Kind.RECORD):
            if self.awaits_exception and self.has_python_frames:
                self.source.add(index)
            return
        self.last_event = index
        self.awaits_header = event.kind is Kind.CHAIN or text.startswith(_HEADINGS)
        if event.kind is Kind.CHAIN:
            self.links.append(index)
        if event.kind in _FRAME_KINDS:
            self.frames.append(index)
        if event.kind in ERROR_KINDS:
            self.errors.append(index)
            self.is_open = event.is_open
        if event.kind in (Kind.HEADER, Kind.CHAIN, Kind.PYTHON_FRAME):
            self.is_traceback = self.awaits_exception = True
            self.has_python_frames |= event.kind is Kind.PYTHON_FRAME
        if event.kind is Kind.EXCEPTION:
            self.has_exception, self.awaits_exception = True, False


class Passage:
    """A stretch of a log, parsed."""

    def __init__(self, lines: list[Line]) -> None:
        self.lines = lines
        self.events: list[Event] = []
        self.incident_at: list[Incident | None] = []
        current: Incident | None = None
        for index, line in enumerate(lines):
            due = bool(current and current.awaits_exception and index - current.last_event <= GAP)
            event = classify(line.text, due)
            if current and not current.accepts(index, event.kind, line.text):
                current = None
            # A row of dashes may belong to an error, but tables have them too.
            is_quiet = event.kind in (Kind.OTHER, Kind.RECORD) or not line.text.strip("-")
            if current is None and not is_quiet:
                current = Incident(index)
            if current:
                current.add(index, event, line.text)
            self.events.append(event)
            self.incident_at.append(current)

    def scope(self, index: int) -> range:
        """The lines that count as "the same error" as this one."""
        incident = self.incident_at[index]
        start, stop = (incident.start, incident.stop) if incident else (index, index + 1)
        low, high = max(0, start - GAP), min(len(self.lines), stop + GAP)
        if incident and incident.is_traceback:
            low = next((i + 1 for i in range(start - 1, low - 1, -1) if self._is_rival(i)), low)
            high = next((i for i in range(stop, high) if self._is_rival(i)), high)
        return range(low, high)

    def _is_rival(self, index: int) -> bool:
        other = self.incident_at[index]
        return bool(other and other.is_traceback and index <= other.last_event)

    def telling_line(self, incident: Incident, after: int = -1) -> int | None:
        """The line that says best what failed, among the errors past `after`."""
        errors = [index for index in incident.errors if index > after]
        exceptions = [index for index in errors if self.events[index].kind is Kind.EXCEPTION]
        if exceptions:
            last = exceptions[-1]
            details = [i for i in errors if i > last and self.events[i].kind is Kind.ERROR]
            return details[0] if details and self.events[last].is_open else last
        specific = [index for index in errors if self.events[index].kind is Kind.ERROR]
        if specific or errors:
            return (specific or errors)[0]
        # A traceback that was cut off before its exception is an error all the same.
        is_cut_off = after < 0 and self.events[incident.start].kind is Kind.HEADER
        return incident.start if is_cut_off else None

    def message(self, index: int) -> str:
        """The text of a line, with the next one if it only introduces that."""
        text, incident = self.lines[index].text, self.incident_at[index]
        if self.events[index].is_open and incident:
            rest = (i for i in range(index + 1, incident.stop) if self.events[i].kind is Kind.OTHER)
            return " ".join([text, *(self.lines[i].text for i in list(rest)[:1])])
        return text

    def surroundings(self, index: int, around: int = 0) -> str:
        """A line before it is shortened, with its neighbours: what redaction must know of it."""
        before = [line.text[-_REACH:] for line in self.lines[max(0, index - 3) : index]]
        after = [line.text[:_REACH] for line in self.lines[index + 1 : index + 4]]
        text = self.lines[index].text[max(0, around - 10 * _REACH) : around + 10 * _REACH]
        return "\n".join([*before, text, *after])

    def innermost_tvm_frame(self, incident: Incident) -> str | None:
        stacks = parse_lines(line.text for line in self.lines[incident.start : incident.stop])
        frames = [
            frame.text for stack in stacks for frame in stack if _TVM_FRAME.search(frame.text)
        ]
        specific = [text for text in frames if not _PLUMBING.search(text.replace("\\", "/"))]
        return (specific or frames)[-1] if frames else None
