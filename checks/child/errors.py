"""How child code says what went wrong: its own exceptions, and errors cut to size."""

import re

_RAISED = re.compile(r"[\w.]*(Error|Exception)\b.*?:|Compilation error:")
_BOILERPLATE = re.compile(
    r"-{10}|An error occurred during|For more information|Traceback|Stack trace"
)


class KnownFailure(Exception):
    """A failure whose rule is known here. Any other exception is left to the knowledge base."""

    def __init__(self, text: str, rule: str, **values: str) -> None:
        super().__init__(text)
        self.rule, self.values = rule, values


class Skip(Exception):
    """It cannot be tried here, for the reason given."""


def telling_line(text: str) -> str:
    """The last exception in `text`. Older TVM wraps its message in stack traces and a banner."""
    lines = [line.strip() for line in text.splitlines()]
    lines = [line for line in lines if line and not _BOILERPLATE.match(line)]
    start = max((n for n, line in enumerate(lines) if _RAISED.match(line)), default=0)
    told = lines[start : start + 3]
    end = next((n for n, line in enumerate(told) if n and not told[n - 1].endswith(":")), len(told))
    return head(" ".join(told[:end]), 300)


def head(text: str, length: int) -> str:
    """Cut between words: redaction would not know half a token."""
    return text if len(text) <= length else re.sub(r"\s?\S{0,300}\Z", "", text[:length]) + "..."


def tail(text: str, length: int) -> str:
    return text if len(text) <= length else "..." + re.sub(r"\A\S{0,300}", "", text[-length:])
