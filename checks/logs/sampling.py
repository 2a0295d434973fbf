"""Decides which matching lines are read in their context. The rest are only counted.

A week of tuning repeats a few messages millions of times. Lines are of one kind if the same
patterns match them; a kind is read again whenever its surroundings look new.
"""

from collections import Counter

ALWAYS_READ = 400  # The first matching lines of an input.
FIRST_OF_KIND = 3
CONTEXTS_PER_KIND = 30
MOST_CONTEXTS = 600
MOST_UNKNOWN_KINDS = 1000

_DIGITS = b"0123456789"

Kind = tuple[tuple[int, ...], bytes]


class Sampler:
    def __init__(self) -> None:
        self.totals: Counter[Kind] = Counter()
        self.overflowed = False
        self._contexts: dict[Kind, set[int]] = {}
        self._full: set[Kind] = set()
        self._read = self._context_count = self._unknown_kinds = 0

    def unknown_kind(self, ids: tuple[int, ...], line: bytes) -> Kind:
        """The kind of an error line that no rule matches: its text without the numbers."""
        kind = ids, line[-400:].translate(None, _DIGITS)
        if kind not in self.totals:
            if self._unknown_kinds >= MOST_UNKNOWN_KINDS:
                self.overflowed = True
                return ids, b""
            self._unknown_kinds += 1
        return kind

    def wants(self, kind: Kind, flat: bytes, start: int, end: int) -> bool:
        seen = self.totals[kind] = self.totals[kind] + 1
        if kind in self._full:
            return False
        if self._read < ALWAYS_READ or seen <= FIRST_OF_KIND:
            self._read += 1
            return True
        contexts = self._contexts.setdefault(kind, set())
        if len(contexts) >= CONTEXTS_PER_KIND or self._context_count >= MOST_CONTEXTS:
            self._full.add(kind)
            return False
        # Three lines up is the frame that raised, past its source and a row of carets.
        above = flat[max(0, start - 600) : start].translate(None, _DIGITS)
        shape = flat[start:end][:400].translate(None, _DIGITS)
        context = hash((shape, *above.rsplit(b"\n", 4)[1:]))
        if context in contexts:
            return False
        contexts.add(context)
        self._context_count += 1
        return True
