"""The rules whose patterns share the most telling words with an unexplained error."""

import math
import re
from collections import Counter

from tvmdoctor.checks.logs.index import Index
from tvmdoctor.kb.results import Unexplained

MOST_GUESSES = 2
_GUESSED_ERRORS = 20
_NOISE = re.compile(r"\(\?P<\w+>|\\[a-zA-Z]|\[[^\]]{0,40}\]")
_WORD = re.compile(r"[a-z_]{3,}")
_COMMON = frozenset("the and for not with that this has was are but check failed error".split())


def add_guesses(errors: list[Unexplained], index: Index) -> None:
    patterns = [
        (sought.rule, _words(_NOISE.sub(" ", sought.pattern)))
        for sought in index.sought
        if sought.role == "rule"
    ]
    spread = Counter(word for _, words in patterns for word in words)
    rarity = {word: math.log(1 + len(patterns) / count) for word, count in spread.items()}
    for error in errors[:_GUESSED_ERRORS]:
        message = _words(error.text)
        scores: dict[str, float] = {}
        for rule, words in patterns:
            shared = sum(rarity[word] for word in words & message)
            if len(words & message) >= 2 and shared >= 0.4 * sum(map(rarity.__getitem__, words)):
                scores[rule] = max(scores.get(rule, 0), shared)
        error.guesses = sorted(scores, key=lambda rule: (-scores[rule], rule))[:MOST_GUESSES]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower())) - _COMMON
