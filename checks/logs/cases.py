"""What is kept of an incident, or of a lone matching line, once its passage is gone."""

import re
from typing import NamedTuple

from tvmdoctor.checks.logs.digits import COMPARED_LENGTH, without_digits
from tvmdoctor.checks.logs.events import Kind
from tvmdoctor.checks.logs.incidents import Incident, Passage
from tvmdoctor.checks.logs.lines import LONGEST_EVIDENCE, excerpt
from tvmdoctor.checks.logs.matching import Claim
from tvmdoctor.checks.logs.situations import Situation
from tvmdoctor.kb.results import Quotation as Quotation
from tvmdoctor.kb.text import shorten

_QUOTED_HEAD, _QUOTED_TAIL = 20, 40
_ANNOUNCEMENT = re.compile(r"Error in (?:building|running):$")
_TRIAL_RESULT = re.compile(r"GFLOPS: [\d.]+/[\d.]+\s+result: |error_type:\w+Error")


class Failure(NamedTuple):
    """What to show if no rule explains the incident."""

    lines: list[int]  # The telling line and, outside a traceback, its repeats.
    number: int
    text: str
    frame: str | None
    surroundings: str
    is_aftermath: bool  # It says only that something failed, so any other error outranks it.


class Case(NamedTuple):
    file: str
    claims: list[Claim]
    # The failure that remains once the errors up to a line are known to be harmless; -1: none are.
    failures: dict[int, Failure]
    is_one_failure: bool  # A traceback counts once, however many of its lines match.
    is_trial: bool  # It is the result of one tuning trial.
    # The lines that this case counts, with their situations. Another chunk counts the others.
    owned: dict[int, Situation | None]


def failures_of(passage: Passage, incident: Incident, claims: list[Claim]) -> dict[int, Failure]:
    failures = {}
    marks = sorted({claim.line for claim in claims if claim.on_error_line})
    for after in [-1, *marks[:10], *marks[-10:]]:
        # Python reports an exception in a destructor and carries on: the heading covers all of it.
        if after >= 0 and passage.lines[after].text.startswith("Exception ignored"):
            continue
        line = passage.telling_line(incident, after)
        if line is None:
            continue
        text, frame = passage.lines[line].text, passage.innermost_tvm_frame(incident)
        repeats = [i for i in incident.errors if shape(passage.lines[i].text) == shape(text)]
        failures[after] = Failure(
            lines=[line] if incident.has_exception or not repeats else repeats,
            number=passage.lines[line].number,
            text=excerpt(passage.message(line)),
            frame=frame and shorten(frame, LONGEST_EVIDENCE),
            surroundings=passage.surroundings(line),
            is_aftermath=passage.events[line].kind in (Kind.AFTERMATH, Kind.HEADER),
        )
    return failures


def is_trial(passage: Passage, start: int) -> bool:
    """MetaSchedule announces a trial's error a line or two above it; the others on its line."""
    above = passage.lines[max(0, start - 2) : start]
    is_announced = any(_ANNOUNCEMENT.search(line.text[-60:]) for line in above)
    if is_announced or _TRIAL_RESULT.search(passage.lines[start].text, 0, 400):
        return True
    # AutoTVM then prints the start of the error's own message: a native backtrace.
    previous = passage.incident_at[start - 1] if start else None
    kinds = [event.kind for event in passage.events[start : start + 2]]
    is_echo = kinds == [Kind.HEADER, Kind.NATIVE_FRAME]
    return bool(previous and is_echo and _TRIAL_RESULT.search(passage.lines[previous.start].text))


def quote(file: str, passage: Passage, span: range) -> Quotation:
    incident = passage.incident_at[span[0]]
    indents = dict.fromkeys(incident.source, "    ") if incident else {}
    indents |= dict.fromkeys(incident.frames, "  ") if incident else {}
    lines = [
        indents.get(index, "") + shorten(passage.lines[index].text, LONGEST_EVIDENCE)
        for index in span
    ]
    shown = {*span[:_QUOTED_HEAD], *span[-_QUOTED_TAIL:]}
    if len(lines) > _QUOTED_HEAD + _QUOTED_TAIL:
        gap = f"[{len(lines) - _QUOTED_HEAD - _QUOTED_TAIL} lines left out]"
        lines = [*lines[:_QUOTED_HEAD], gap, *lines[-_QUOTED_TAIL:]]
    first, last = passage.lines[span[0]], passage.lines[span[-1]]
    return Quotation(
        file, range(first.number, last.number + 1), lines, [*map(passage.surroundings, shown)]
    )


def shape(text: str) -> str:
    """What the repeats of a message have in common."""
    return without_digits(text[:COMPARED_LENGTH])
