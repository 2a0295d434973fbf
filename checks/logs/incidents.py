"""Groups lines into incidents: one failure with its traceback, its chain and its message."""

import re

from tvmdoctor.checks.logs.events import Event, Kind, classify
from tvmdoctor.checks.logs.lines import Line
from tvmdoctor.checks.logs.tracebacks import parse_lines

GAP = 10  # Lines of prose after which an incident is over, unless its message is still open.

_REACH = 1000
_FRAMES = (Kind.PYTHON_FRAME, Kind.NATIVE_FRAME)
_ERRORS = (Kind.EXCEPTION, Kind.ERROR, Kind.AFTERMATH)
_HEADINGS = ("Exception ignored ", "Exception in thread ")
_TVM_FRAME = re.compile(r"(?i)[/\\](?:lib)?tvm(?:_ffi|_runtime)?[/\\.(]|tvm::|\"tvm/")
_PLUMBING = re.compile(r"_ffi/|tvm_ffi/|LogFatal|LogMessage|Backtrace|\(\+0x|TVMFuncCall|/ffi/")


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
        if event.kind in _FRAMES:
            self.frames.append(index)
        if event.kind in _ERRORS:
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
