"""Streams logs through the sieve, and parses the passages around the lines that it picks."""

import itertools
from collections import Counter
from typing import Any

from tvmdoctor.checks.logs.cases import Case, Quotation, failures_of, is_trial, quote, shape
from tvmdoctor.checks.logs.incidents import Incident, Passage
from tvmdoctor.checks.logs.index import Index
from tvmdoctor.checks.logs.lines import clean
from tvmdoctor.checks.logs.matching import Matcher
from tvmdoctor.checks.logs.passages import MARGIN_BYTES, passages
from tvmdoctor.checks.logs.sampling import Sampler
from tvmdoctor.checks.logs.sieve import Sieve
from tvmdoctor.checks.logs.situations import LineType, MatchingLine, Situation, situations
from tvmdoctor.checks.logs.sources import Source
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.patterns import compiled

_MOST_POINTERS = 200
_MOST_QUOTATIONS = 300
_FAR = 1 << 28


class Scanner:
    def __init__(self, kb: KnowledgeBase) -> None:
        self.kb, self.index, self.sampler = kb, Index(kb), Sampler()
        self.cases: list[Case] = []
        self.quotations: dict[frozenset[str], Quotation] = {}  # The first of each problem.
        self.signs: dict[int, dict[str, str]] = {}  # Log-wide patterns seen, with their values.
        self.pointers: dict[str, str] = {}  # A file that a log names: the name of that log.
        self.read: Counter[Situation] = Counter()  # How many lines of each the cases hold.
        self._sieve = Sieve(self.index)
        self._types: dict[tuple[int, ...], LineType] = {}  # By the patterns of rules and errors.
        self._roles: dict[tuple[int, ...], tuple[LineType | None, list[int]]] = {}

    def scan(self, source: Source) -> None:
        nothing = (-_FAR, -_FAR, LineType((), self.index, self.kb))
        before, flat_before, above, number = b"", b"", nothing, 1
        sifted = (self._sift(source.name, chunk) for chunk in source.chunks)
        for (chunk, flat, lines), (after, flat_after, later) in itertools.pairwise(
            itertools.chain(sifted, [(b"", b"", [])])
        ):
            size, base = len(chunk), min(len(before), MARGIN_BYTES)
            if lines:
                below = _moved(later[0], size) if later else _moved(nothing, 2 * _FAR)
                found = situations(
                    _joined(flat_before, flat, flat_after), base, lines, above, below
                )
                if picked := self.sampler.pick(flat, lines, found):
                    at = {line[0]: situation for line, situation in zip(lines, found, strict=True)}
                    data = _joined(before, chunk, after)
                    for passage in passages(
                        data, number - data.count(b"\n", 0, base), base, picked
                    ):
                        self._read(source.name, passage, size, at, picked)
            above = _moved(lines[-1], -size) if lines else nothing
            # Twice as fast as bytes.count, which would be a tenth of the whole scan.
            number += size - len(chunk.replace(b"\n", b""))
            before, flat_before = chunk[-MARGIN_BYTES:], flat[-MARGIN_BYTES:]

    def _sift(self, name: str, chunk: bytes) -> tuple[bytes, bytes, list[MatchingLine]]:
        """Return the chunk, the same without carriage returns, and its matching lines."""
        flat, roles = chunk.replace(b"\r", b"\n"), self._roles
        lines: list[MatchingLine] = []
        for start, end, ids in self._sieve.candidates(flat):
            type, signs = roles.get(ids) or self._split(ids)
            for sought in signs:
                pattern = compiled(self.index.sought[sought].pattern)
                for found in filter(None, map(pattern.search, clean(flat[start:end]))):
                    self._note_sign(name, sought, found)
            if type:
                lines.append((start, end, type))
        self._sieve.note_yield(len(chunk), len(lines))
        return chunk, flat, lines

    def _split(self, ids: tuple[int, ...]) -> tuple[LineType | None, list[int]]:
        events = tuple(i for i in ids if self.index.sought[i].role in ("rule", "error"))
        if events and events not in self._types:
            self._types[events] = LineType(events, self.index, self.kb)
        self._roles[ids] = self._types.get(events), [i for i in ids if i not in events]
        return self._roles[ids]

    def _note_sign(self, name: str, sought: int, found: Any) -> None:
        if self.index.sought[sought].role == "pointer":
            self.pointers.setdefault(found["path"], name)
            if len(self.pointers) < _MOST_POINTERS:
                return
        if sought not in self.signs:
            self.signs[sought] = {key: value for key, value in found.groupdict().items() if value}
            self._sieve.settle(sought)

    def _read(
        self,
        name: str,
        passage: Passage,
        size: int,
        at: dict[int, Situation],
        picked: dict[int, int],
    ) -> None:
        """Only incidents with a picked line are judged: the others may be cut off at an edge."""
        groups: dict[Incident | int, range] = {}
        for index, line in enumerate(passage.lines):
            if line.offset in picked:
                incident = passage.incident_at[index]
                span = range(incident.start, incident.stop) if incident else range(index, index + 1)
                groups[incident or index] = span
        matcher = Matcher(passage, self.index, self.kb)
        counted: set[int] = set()
        for group, span in groups.items():
            matches = []
            for index, sought, found in matcher.sought_in(list(span)):
                if self.index.sought[sought].role == "rule":
                    matches.append((index, self.index.sought[sought], found))
                else:
                    self._note_sign(name, sought, found)
            claims = matcher.claims(matches)
            offsets = {index: passage.lines[index].offset for index in span}
            fresh = set(offsets.values()) - counted
            counted |= fresh
            self.read.update(at[offset] for offset in fresh if offset in at)
            failures = failures_of(passage, group, claims) if isinstance(group, Incident) else {}
            if claims or failures:
                used = {claim.line for claim in claims}
                used.update(line for failure in failures.values() for line in failure.lines)
                owned = {i: at.get(offsets[i]) for i in used if 0 <= offsets[i] < size}
                is_one = isinstance(group, Incident) and (group.has_exception or group.is_traceback)
                self.cases.append(
                    Case(name, claims, failures, is_one, is_trial(passage, span[0]), owned)
                )
                problems = [claim.rule for claim in claims]
                problem = frozenset(problems or (shape(f.text) for f in failures.values()))
                if problem not in self.quotations and len(self.quotations) < _MOST_QUOTATIONS:
                    self.quotations[problem] = quote(name, passage, span)


def _joined(margin: bytes, chunk: bytes, after: bytes) -> bytes:
    return b"".join([margin, chunk, memoryview(after)[:MARGIN_BYTES]])


def _moved(line: MatchingLine, distance: int) -> MatchingLine:
    return line[0] + distance, line[1] + distance, line[2]
