"""Windows PowerShell 5 turns a program's redirected errors into error records, and wraps them."""

import re

# The position and category that follow a record's message. The category quotes the message.
_RECORD = re.compile(
    rb"(?m)^[^\r\n]{1,400}\r?\n(?:\+ [^\r\n]{1,400}\r?\n){2}"
    rb" {0,4}\+ CategoryInfo +: (?:[^\r\n]{1,400}\r?\n){1,3}?"
    rb" {0,4}\+ FullyQualifiedErrorId : NativeCommandError"
)
_WIDTHS = (80, 120)  # The console's defaults. A word that does not fit is cut at one less.


def is_error_stream(head: bytes) -> bool:
    return b"FullyQualifiedErrorId : NativeCommandError" in head


def as_printed(chunk: bytes) -> bytes:
    """A rejoined line keeps the number of its first part; the others are left blank."""
    chunk = _RECORD.sub(lambda record: b"\n" * record[0].count(b"\n"), chunk)
    lines: list[list[bytes]] = []
    for part in chunk.replace(b"\r\n", b"\n").split(b"\n"):
        if lines and _goes_on(lines[-1][-1], part):
            lines[-1].append(part)
        else:
            lines.append([part])
    return b"\n".join(b"".join(parts) + b"\n" * (len(parts) - 1) for parts in lines)


def _goes_on(part: bytes, following: bytes) -> bool:
    word = following.partition(b" ")[0]
    if not (word and part.strip()):
        return False
    if part.endswith(b" "):  # A break between words keeps its blank.
        return len(part) + len(word) + 1 >= _WIDTHS[0]
    return len(part) + 1 in _WIDTHS and b" " not in part
