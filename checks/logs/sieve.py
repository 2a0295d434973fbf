"""Finds the few lines of a chunk that any pattern matches, at the speed of a literal search."""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import hyperscan

from tvmdoctor.checks.logs.index import Index, literal_database, scan
from tvmdoctor.kb.patterns import any_of

# A literal that fires this often in vain, such as one in every progress line, is replaced by
# the whole patterns that need it. Compiling those is slow, so it is done for these alone.
_WASTED_HITS = 3000
_MOST_PLANS = 2000
_EXACT = hyperscan.HS_FLAG_PREFILTER | hyperscan.HS_FLAG_MULTILINE

_matcher = functools.lru_cache(256)(any_of)

# (start, end, ids of the patterns that match the raw line)
Candidate = tuple[int, int, tuple[int, ...]]


class Sieve:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._databases = [index.database]
        self._users = [*index.users, *([sought] for sought in range(len(index.sought)))]
        self._plans: dict[tuple[int, ...], tuple[tuple[int, ...], Any]] = {}
        self._wasted: Counter[tuple[int, ...]] = Counter()
        self._replaced: set[int] = set()
        self._exact: dict[int, bytes] = {}
        self._settled: set[int] = set()

    def settle(self, sought: int) -> None:
        """Stop looking for a pattern whose first match is all that matters."""
        self._settled.add(sought)
        self._plans.clear()

    def candidates(self, flat: bytes) -> Iterator[Candidate]:
        """`flat` is a chunk with line feeds for its carriage returns."""
        self._replace_noisy_literals()
        hits = [hit for database in self._databases for hit in scan(database, flat)]
        hits.sort(key=itemgetter(1))
        hits.append((-1, len(flat) + 1))
        plans, wasted, find, rfind = self._plans, self._wasted, flat.find, flat.rfind
        start = end = -1
        triggers: tuple[int, ...] = ()
        # One flat loop: in a log where every line matches, this is where the time goes.
        for trigger, offset in hits:
            if offset <= end:
                if trigger not in triggers:
                    triggers += (trigger,)
                continue
            if triggers:
                ids, match = plans.get(triggers) or self._plan(triggers)
                found = match(flat[start:end]) if ids else None
                if not found:
                    wasted[triggers] += 1
                elif len(found) == len(ids):
                    yield start, end, ids
                else:
                    yield start, end, tuple(sorted(map(ids.__getitem__, found)))
            start, end = rfind(b"\n", 0, offset - 1) + 1, find(b"\n", offset - 1)
            triggers = (trigger,)

    def _plan(self, triggers: tuple[int, ...]) -> tuple[tuple[int, ...], Any]:
        if len(self._plans) > _MOST_PLANS:
            self._plans.clear()
        users = {sought for trigger in triggers for sought in self._users[trigger]}
        ids = tuple(sorted(users - self._settled))
        patterns = tuple(self._index.sought[sought].pattern for sought in ids)
        self._plans[triggers] = ids, _matcher(patterns) if ids else None
        return self._plans[triggers]

    def _replace_noisy_literals(self) -> None:
        literals = self._index.literals
        totals: Counter[int] = Counter()
        for triggers, count in self._wasted.items():
            totals.update(dict.fromkeys(triggers, count))
        if max(totals.values(), default=0) < _WASTED_HITS and len(self._wasted) < 20_000:
            return
        self._wasted.clear()
        noisy = {t for t, n in totals.items() if n > _WASTED_HITS // 20 and t < len(literals)}
        replaceable = {t for t in noisy if all(map(self._make_exact, self._users[t]))}
        obsolete = self._settled & self._exact.keys()
        if not replaceable and not obsolete:
            return
        self._replaced |= replaceable
        self._exact = {i: exact for i, exact in self._exact.items() if i not in self._settled}
        kept = {t: literal for t, literal in enumerate(literals) if t not in self._replaced}
        self._databases = [literal_database(kept)]
        if self._exact:
            exact = {len(literals) + i: pattern for i, pattern in self._exact.items()}
            self._databases.append(_pattern_database(exact))

    def _make_exact(self, sought: int) -> bool:
        if sought in self._exact or sought in self._settled:
            return True
        pattern = _for_hyperscan(self._index.sought[sought].pattern)
        try:
            _pattern_database({0: pattern})
        except hyperscan.HyperscanError:
            return False
        self._exact[sought] = pattern
        return True


def _for_hyperscan(pattern: str) -> bytes:
    """A cheaper pattern that matches wherever this one does."""
    pattern = re.sub(r"\(\?P<\w+>", "(?:", pattern)
    return re.sub(r"(?<!\\)\{[01],\d{2,}\}", "*", pattern).encode()


def _pattern_database(patterns: dict[int, bytes]) -> Any:
    database = hyperscan.Database()
    database.compile(expressions=list(patterns.values()), ids=list(patterns), flags=_EXACT)
    return database
