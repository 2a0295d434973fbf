"""Decides which matching lines are read in their context. The rest are only counted.

A week of tuning repeats a few messages millions of times. Lines are of one kind if the same
patterns match them; a kind is read again whenever its surroundings look new.
"""

from collections import Counter

from tvmdoctor.checks.logs.digits import COMPARED_LENGTH, DIGITS

ALWAYS_READ = 400  # The first matching lines, unless the input has proved large by then.
LARGE_BYTES = 512 << 10
FIRST_OF_KIND = 1
FIRST_OF_MIXED_KIND = 10
CONTEXTS_PER_KIND = 30
MOST_CONTEXTS = 600
MOST_UNKNOWN_KINDS = 1000

# (the patterns that match, the text if no rule's does, a hash of the context or 0)
Kind = tuple[tuple[int, ...], bytes, int]


class Sampler:
    def __init__(self) -> None:
        self.totals: Counter[Kind] = Counter()
        self.overflowed = False
        self._contexts: Counter[Kind] = Counter()  # How many contexts each kind has had.
        self._allowance = ALWAYS_READ
        self._size = self._context_count = 0
        self._unknown_texts: set[bytes] = set()

    def begin_chunk(self, size: int) -> None:
        if self._size >= LARGE_BYTES:
            self._allowance = 0
        self._size += size

    def unknown_text(self, line: bytes) -> bytes:
        """Error lines that no rule matches are told apart by their text without the numbers."""
        text = line[-COMPARED_LENGTH:].translate(None, DIGITS)
        if text not in self._unknown_texts:
            if len(self._unknown_texts) >= MOST_UNKNOWN_KINDS:
                self.overflowed = True
                return b""
            self._unknown_texts.add(text)
        return text

    def count(self, kind: Kind, flat: bytes, start: int, end: int) -> tuple[Kind, bool]:
        """Return the line's kind with its context filled in, and whether to read the line."""
        totals = self.totals
        if kind not in totals:
            # Three lines up is the frame that raised, past its source and a row of carets.
            above = flat[max(0, start - 600) : start].translate(None, DIGITS).rsplit(b"\n", 4)
            wording = flat[start:end][:COMPARED_LENGTH].translate(None, DIGITS)
            context = hash((wording, *above[1:]))
            placed = kind[0], kind[1], context
            if placed in totals or self._admits_context(kind):
                kind = placed
        seen = totals[kind] = totals[kind] + 1
        self._allowance -= 1
        if kind[2]:
            return kind, seen <= FIRST_OF_KIND or self._allowance >= 0
        return kind, seen <= FIRST_OF_MIXED_KIND or self._reads_all()

    def is_routine(self, kind: Kind) -> bool:
        """No further line of this kind will be read, so `totals` alone needs to hear of them."""
        return not kind[2] and self.totals[kind] >= FIRST_OF_MIXED_KIND and not self._reads_all()

    def _reads_all(self) -> bool:
        return self._allowance >= 0 and self._size < LARGE_BYTES

    def _admits_context(self, kind: Kind) -> bool:
        """Once this says no, the kind's further lines are counted together, which is cheaper."""
        known = self._contexts[kind]
        if known and (known >= CONTEXTS_PER_KIND or self._context_count >= MOST_CONTEXTS):
            return False
        self._contexts[kind] += 1
        self._context_count += bool(known)
        return True
