"""The error for bad input, and phrases that many messages share."""

import contextlib
from collections.abc import Iterable, Iterator


class InputError(Exception):
    """Misuse or unreadable input. Commands print the message on one line and exit 2."""


@contextlib.contextmanager
def file_errors(path: object) -> Iterator[None]:
    """Raise an OSError as an InputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known word, or "" if none is close."""
    import difflib

    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]}?" if close else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
