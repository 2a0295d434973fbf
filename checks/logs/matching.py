"""Tests rules against a parsed passage. What needs the whole log is left to `resolution`."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

from tvmdoctor.checks.logs.events import Kind
from tvmdoctor.checks.logs.incidents import Incident, Passage
from tvmdoctor.checks.logs.index import TVM_SIGN, Index, Sought, scan
from tvmdoctor.checks.logs.lines import excerpt
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.lookups import lookup_named
from tvmdoctor.kb.patterns import compiled
from tvmdoctor.kb.rule import Match

_FORMAT_FIELD = re.compile(r"%[sdr]|\{\w*\}|\{[\w.\[\]]+\}")


class Claim(NamedTuple):
    """A match that holds in its surroundings."""

    rule: str
    place: int
    line: int  # An index into the passage.
    values: dict[str, str]
    evidence: list[tuple[int, str, str]]  # (line number, excerpt, surroundings)
    weight: int
    shows_tvm: bool | None  # None: there is no traceback to tell by.
    on_error_line: bool


class Matcher:
    def __init__(self, passage: Passage, index: Index, kb: KnowledgeBase) -> None:
        self._passage, self._index, self._kb = passage, index, kb
        self._searches: dict[tuple[str, int], Any] = {}
        self._places: dict[tuple[str, range], list[int]] = {}

    def sought_in(self, lines: list[int]) -> list[tuple[int, int, Any]]:
        """Return (line, pattern id, match) for the patterns that these lines match."""
        texts = [self._passage.lines[line].text.encode(errors="replace") for line in lines]
        pairs: set[tuple[int, int]] = set()
        place, end = -1, 0
        for literal, offset in sorted(scan(self._index.database, b"\n".join(texts)), key=_offset):
            while offset > end:
                place += 1
                end += len(texts[place]) + 1
            pairs.update((lines[place], sought) for sought in self._index.users[literal])
        return [
            (line, sought, found)
            for line, sought in sorted(pairs)
            if self._index.sought[sought].role != "error"
            and (found := self._search(self._index.sought[sought].pattern, line))
        ]

    def claims(self, matches: Iterable[tuple[int, Sought, Any]]) -> list[Claim]:
        claims = [claim for match in matches if (claim := self._claim(*match))]
        # A message is better evidence than the source line that raised it.
        printed = {claim.rule for claim in claims if not self._is_source(claim.line)}
        return [c for c in claims if c.rule not in printed or not self._is_source(c.line)]

    def _claim(self, line: int, sought: Sought, found: Any) -> Claim | None:
        passage, match = self._passage, self._kb[sought.rule].match[sought.match]
        scope, incident = passage.scope(line), passage.incident_at[line]
        if any(self._nearest(pattern, line, scope) for pattern in match.unless):
            return None
        required = [self._nearest(pattern, line, scope) for pattern in match.near]
        frame = self._frame(match.frame, incident) if match.frame else None
        if not all(required) or (match.frame and not frame):
            return None
        optional = [self._nearest(pattern, line, scope) for pattern in match.capture]
        values: dict[str, str] = {}
        for at, other in filter(None, [*optional, frame, *required, (line, found)]):
            values |= self._captured(at, other)
        looked_up = look_up(match, values | match.values)
        if looked_up is None:
            return None
        shown = dict(filter(None, [(line, found), *required]))
        evidence = [
            (
                passage.lines[at].number,
                excerpt(passage.lines[at].text, *other.span()),
                passage.surroundings(at, other.start()),
            )
            for at, other in shown.items()
        ]
        conditions = len(match.near) + len(match.anywhere) + bool(match.frame)
        weight = min(sought.strength, 60) + 40 * conditions + 20 * (match.wording == "tvm")
        # In a chain of exceptions, the first is the cause of the rest.
        weight += 1000 * sum(link > line for link in incident.links) if incident else 0
        shows_tvm = None
        if incident and incident.has_python_frames and match.wording == "generic":
            shows_tvm = bool(self._nearest(TVM_SIGN, line, scope))
        is_error = passage.events[line].kind in (Kind.EXCEPTION, Kind.ERROR, Kind.AFTERMATH)
        return Claim(
            sought.rule, sought.match, line, looked_up, evidence, weight, shows_tvm, is_error
        )

    def _captured(self, line: int, found: Any) -> dict[str, str]:
        values = {name: value.strip() for name, value in found.groupdict().items() if value}
        if self._is_source(line):
            return {name: v for name, v in values.items() if not _FORMAT_FIELD.search(v)}
        return values

    def _is_source(self, line: int) -> bool:
        incident = self._passage.incident_at[line]
        return bool(incident and line in incident.source)

    def _search(self, pattern: str, line: int) -> Any:
        if (pattern, line) not in self._searches:
            self._searches[pattern, line] = compiled(pattern).search(self._passage.lines[line].text)
        return self._searches[pattern, line]

    def _nearest(self, pattern: str, line: int, scope: range) -> tuple[int, Any] | None:
        """Printed text comes before source code."""
        if (pattern, scope) not in self._places:
            matching = [other for other in scope if self._search(pattern, other)]
            printed = [other for other in matching if not self._is_source(other)]
            self._places[pattern, scope] = printed or matching
        places = self._places[pattern, scope]
        at = bisect_left(places, line)
        nearest = min(places[max(0, at - 1) : at + 1], key=lambda i: abs(i - line), default=None)
        return None if nearest is None else (nearest, self._search(pattern, nearest))

    def _frame(self, pattern: str, incident: Incident | None) -> tuple[int, Any] | None:
        for line in reversed(incident.frames if incident else ()):
            if found := compiled(pattern).search(self._passage.events[line].frame):
                return line, found
        return None


def _offset(hit: tuple[int, int]) -> int:
    return hit[1]


def look_up(match: Match, values: dict[str, str]) -> dict[str, str] | None:
    if not match.lookup:
        return values
    added = lookup_named(match.lookup)(values)
    return None if added is None else values | added
