"""Decides which matching lines are read in their context. The rest are only counted.

A week of tuning repeats a few messages millions of times. One line of each situation is read.
"""

from collections import Counter

from tvmdoctor.checks.logs.digits import COMPARED_LENGTH, DIGITS
from tvmdoctor.checks.logs.situations import LineType, MatchingLine, Situation

ALWAYS_READ = 400  # The first matching lines, unless the input is large.
LARGE_BYTES = 512 << 10
WORDINGS_PER_TYPE = 12  # Read for the sake of varied evidence.
MOST_SITUATIONS_PER_TYPE = 5000
MOST_SITUATIONS = 20_000
MOST_UNKNOWN_KINDS = 1000
_PAST_A_LIMIT = "past a limit"


class Sampler:
    def __init__(self) -> None:
        self.totals: Counter[Situation] = Counter()
        self.has_too_many_kinds = self.has_too_many_situations = False
        self._situations: Counter[LineType] = Counter()
        self._wordings: dict[LineType, set[bytes]] = {}
        self._unknown_texts: set[object] = set()
        self._allowance, self._size = ALWAYS_READ, 0

    def pick(
        self, flat: bytes, lines: list[MatchingLine], found: list[Situation]
    ) -> dict[int, int]:
        """Count the lines of a chunk. Return the ends of those to read, by their starts.

        Past a limit, a line's entry in `found` is replaced by a less exact one.
        """
        self._size += len(flat)
        places = set(range(min(len(lines), self._allowance if self._size < LARGE_BYTES else 0)))
        self._allowance -= len(places)
        counts = Counter(found)
        if not counts.keys() <= self.totals.keys():
            for place, situation in enumerate(found):
                if situation not in self.totals:
                    found[place] = situation = self._admitted(situation)
                    if situation not in self.totals:
                        self.totals[situation] = 0
                        places.add(place)
            counts = Counter(found)
        self.totals.update(counts)
        places.update(self._with_new_wordings(flat, lines[: 4 * WORDINGS_PER_TYPE]))
        return {lines[place][0]: lines[place][1] for place in sorted(places)}

    def _admitted(self, situation: Situation) -> Situation:
        type, _, _, subject, _ = situation
        if not type.has_rule and subject not in self._unknown_texts:
            if len(self._unknown_texts) >= MOST_UNKNOWN_KINDS:
                self.has_too_many_kinds = True
                return type, None, None, None, _PAST_A_LIMIT
            self._unknown_texts.add(subject)
        known = self._situations[type]
        if known >= MOST_SITUATIONS_PER_TYPE or (known and len(self.totals) >= MOST_SITUATIONS):
            self.has_too_many_situations = True
            rough = subject[0] if subject and type.has_rule else subject
            return type, None, None, rough, _PAST_A_LIMIT
        self._situations[type] += 1
        return situation

    def _with_new_wordings(self, flat: bytes, lines: list[MatchingLine]) -> list[int]:
        places = []
        for place, (start, end, type) in enumerate(lines):
            known = self._wordings.setdefault(type, set())
            if type.has_rule and len(known) < WORDINGS_PER_TYPE:
                wording = flat[start:end][:COMPARED_LENGTH].translate(None, DIGITS)
                if wording not in known:
                    known.add(wording)
                    places.append(place)
        return places
