"""Windows PowerShell 5 turns a program's redirected errors into error records, and wraps them."""

import re

# The program, the message, then a position and a category, which quotes the message.
_RECORD = re.compile(
    rb"(?m)^\S{1,200} : (?P<message>(?:[^\n]{0,400}\n){1,20}?)"
    rb"[^\r\n]{1,400}\r?\n(?:\+ [^\r\n]{1,400}\r?\n){2}"
    rb" {0,4}\+ CategoryInfo +: (?:[^\r\n]{1,400}\r?\n){1,3}?"
    rb" {0,4}\+ FullyQualifiedErrorId : NativeCommandError"
)
_WIDTHS = (80, 120)  # The console's defaults. A word that does not fit is cut at one less.
_SHORTEST_WRAPPED = 60  # Less than the width: a first line has lost its program by then.


def is_error_stream(head: bytes) -> bool:
    return b"FullyQualifiedErrorId : NativeCommandError" in head


def as_printed(chunk: bytes) -> bytes:
    """A rejoined line keeps the number of its first part; the others are left blank."""
    chunk = _RECORD.sub(_message, chunk)
    lines: list[list[bytes]] = []
    for part in chunk.replace(b"\r\n", b"\n").split(b"\n"):
        if lines and _goes_on(lines[-1][-1], part):
            lines[-1].append(part)
        else:
            lines.append([part])
    return b"\n".join(b"".join(parts) + b"\n" * (len(parts) - 1) for parts in lines)


def _message(record: re.Match[bytes]) -> bytes:
    message = record["message"]
    return message + b"\n" * (record[0].count(b"\n") - message.count(b"\n"))


def _goes_on(part: bytes, following: bytes) -> bool:
    if not (part.strip() and following.strip()):
        return False
    if len(part) + 1 in _WIDTHS and (part.endswith(b" ") or b" " not in part):
        return True
    word = following.partition(b" ")[0]
    # A break between words keeps its blank.
    return part.endswith(b" ") and bool(word) and len(part) + len(word) >= _SHORTEST_WRAPPED
