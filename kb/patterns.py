"""Rules' patterns. They run on RE2, so none can take more than linear time."""

import functools
import re
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import re2

SHORTEST_LITERAL = 5
MOST_LITERALS = 64

_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|[$^]")
_DIGIT_TOKEN = re.compile(
    rf"(?P<kept>\{{\d+(?:,\d*)?\}}|\(\?P<\w+>)|\\x(?:\{{\w+\}}|..)|\\\d{{1,3}}|{_TOKEN.pattern}|\d"
)
_WIDER = dict.fromkeys(("^", r"\A"), r"(?:^|\W)") | {"$": r"(?:\s*$)"}

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False


@functools.cache
def compiled(pattern: str | bytes) -> Any:
    try:
        return re2.compile(pattern, _OPTIONS)
    except re2.error as error:
        reason = error.args[0]
        reason = reason.decode(errors="replace") if isinstance(reason, bytes) else reason
        raise ValueError(f"{pattern!r} is not an RE2 pattern: {reason}") from None


def any_of(patterns: Iterable[str]) -> Callable[[bytes], list[int] | None]:
    """Return a function from a line to the places of the patterns that it matches."""
    together = re2.Set.SearchSet(_OPTIONS)
    for pattern in patterns:
        together.Add(pattern.encode())
    together.Compile()
    match: Callable[[bytes], list[int] | None] = together.Match
    return match


def for_raw_lines(pattern: str) -> str:
    """Widen the anchors: a line as it was saved may have a prefix before it and blanks after it."""
    return _TOKEN.sub(lambda token: _WIDER.get(token[0], token[0]), pattern)


def blind_to_digits(pattern: str, *, wider: bool) -> str:
    """Return a pattern that takes all digits alike, and matches more than `pattern`, or less."""

    def blinded(token: re.Match[str]) -> str:
        if token["kept"] or not re.search(r"\d|\\x", token[0]):
            return token[0]
        return rf"(?:{token[0]}|\d)" if wider else r"[^\s\S]"

    return _DIGIT_TOKEN.sub(blinded, pattern)


def required_literals(pattern: str) -> list[str]:
    """Return lower-case strings of which every match of `pattern` contains at least one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Python's parser only reads the pattern's structure; it never runs it.
        parser = getattr(re, "_parser", None) or __import__("sre_parse")
        try:
            literals = _best_literals(parser.parse(pattern))
        except re.error as error:
            raise ValueError(f"{pattern!r} uses syntax that is not supported: {error}") from None
    if _strength(literals) < SHORTEST_LITERAL:
        raise ValueError(
            f"{pattern!r} needs {SHORTEST_LITERAL} plain characters in a row, in every alternative"
        )
    return sorted(set(literals))


def _strength(literals: list[str]) -> int:
    return min(map(len, literals), default=0) if len(literals) <= MOST_LITERALS else 0


def _best_literals(sequence: Any) -> list[str]:
    choices: list[list[str]] = []
    run = ""
    for place, (kind, argument) in enumerate(sequence):
        if kind.name == "LITERAL" and argument < 128:
            run += chr(argument).lower()
            continue
        choices.append([run])
        if kind.name == "SUBPATTERN":
            choices.append(_best_literals(argument[3]))
        elif kind.name == "BRANCH":
            # The parser moves a prefix that the alternatives share in front of them.
            prefix = sequence[place - len(run) : place]
            branches = [_best_literals([*prefix, *branch]) for branch in argument[1]]
            choices.append([literal for branch in branches for literal in branch])
        elif kind.name in ("MAX_REPEAT", "MIN_REPEAT") and argument[0] > 0:
            choices.append(_best_literals(argument[2]))
        run = ""
    return max([*choices, [run]], key=_strength)
