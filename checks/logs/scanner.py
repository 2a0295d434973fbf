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
from tvmdoctor.checks.logs.sampling import Kind, Sampler
from tvmdoctor.checks.logs.sieve import Sieve
from tvmdoctor.checks.logs.sources import Source
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.patterns import compiled

_MOST_POINTERS = 200
_MOST_QUOTATIONS = 300


class Scanner:
    def __init__(self, kb: KnowledgeBase) -> None:
        self.kb, self.index, self.sampler = kb, Index(kb), Sampler()
        self.cases: list[Case] = []
        self.quotations: dict[frozenset[str], Quotation] = {}  # The first of each problem.
        self.signs: dict[int, dict[str, str]] = {}  # Log-wide patterns seen, with their values.
        self.pointers: dict[str, str] = {}  # A file that a log names: the name of that log.
        self.read: Counter[Kind] = Counter()  # How many lines of each kind the cases hold.
        self._sieve = Sieve(self.index)
        self._routine: dict[tuple[int, ...], Kind] = {}  # By the patterns that a line matches.
        self._roles: dict[tuple[int, ...], tuple[tuple[int, ...], bool, list[int]]] = {}

    def scan(self, source: Source) -> None:
        before, number = b"", 1
        for chunk, after in itertools.pairwise(itertools.chain(source.chunks, [b""])):
            kinds, picked = self._sift(source.name, chunk)
            if picked:
                margin = before[-MARGIN_BYTES:]
                data = margin + chunk + after[:MARGIN_BYTES]
                first = number - margin.count(b"\n")
                for passage in passages(data, first, len(margin), picked):
                    self._read(source.name, passage, len(chunk), kinds, picked)
            # Twice as fast as bytes.count, which would be a tenth of the whole scan.
            before, number = chunk, number + len(chunk) - len(chunk.replace(b"\n", b""))

    def _sift(self, name: str, chunk: bytes) -> tuple[dict[int, Kind], dict[int, int]]:
        """Return the kind of each matching line, and the ends of those to read, by offset."""
        flat = chunk.replace(b"\r", b"\n")
        kinds: dict[int, Kind] = {}
        picked: dict[int, int] = {}
        repeats: list[Kind] = []
        sampler, roles, routine = self.sampler, self._roles, self._routine
        sampler.begin_chunk(len(chunk))
        for start, end, ids in self._sieve.candidates(flat):
            if kind := routine.get(ids):
                kinds[start] = kind
                repeats.append(kind)
                continue
            events, has_rule, signs = roles.get(ids) or self._split(ids)
            for sought in signs:
                pattern = compiled(self.index.sought[sought].pattern)
                for found in filter(None, map(pattern.search, clean(flat[start:end]))):
                    self._note_sign(name, sought, found)
            if events:
                text = b"" if has_rule else sampler.unknown_text(flat[start:end])
                kinds[start], is_wanted = sampler.count((events, text, 0), flat, start, end)
                if is_wanted:
                    picked[start] = end
                elif has_rule and not signs and sampler.is_routine(kinds[start]):
                    routine[ids] = kinds[start]
        sampler.totals.update(repeats)
        self._sieve.note_yield(len(chunk), len(kinds))
        return kinds, picked

    def _split(self, ids: tuple[int, ...]) -> tuple[tuple[int, ...], bool, list[int]]:
        roles = {sought: self.index.sought[sought].role for sought in ids}
        events = tuple(sought for sought in ids if roles[sought] in ("rule", "error"))
        self._roles[ids] = events, "rule" in roles.values(), [i for i in ids if i not in events]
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
        self, name: str, passage: Passage, size: int, kinds: dict[int, Kind], picked: dict[int, int]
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
            self.read.update(kinds[offset] for offset in fresh if offset in kinds)
            failures = failures_of(passage, group, claims) if isinstance(group, Incident) else {}
            if claims or failures:
                used = {claim.line for claim in claims}
                used.update(line for failure in failures.values() for line in failure.lines)
                owned = {i: kinds.get(offsets[i]) for i in used if 0 <= offsets[i] < size}
                is_one = isinstance(group, Incident) and (group.has_exception or group.is_traceback)
                self.cases.append(
                    Case(name, claims, failures, is_one, is_trial(passage, span[0]), owned)
                )
                problems = [claim.rule for claim in claims]
                problem = frozenset(problems or (shape(f.text) for f in failures.values()))
                if problem not in self.quotations and len(self.quotations) < _MOST_QUOTATIONS:
                    self.quotations[problem] = quote(name, passage, span)
