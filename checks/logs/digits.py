"""Repeats of a message differ in times, addresses and sizes: compare them without digits."""

DIGITS = b"0123456789"
COMPARED_LENGTH = 400

_NO_DIGITS = dict.fromkeys(DIGITS)


def without_digits(text: str) -> str:
    return text.translate(_NO_DIGITS)
