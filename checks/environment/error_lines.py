"""The line by which an error is known again, on another machine."""

import re

from tvmdoctor.kb.text import shorten

_MESSAGE = re.compile(r"(?m)^(?:  what\(\): +|[\w.]*(?:Error|Exception)\b)[^\n]*")
_FOLDERS = re.compile(r"(?:[A-Za-z]:)?(?:[/\\][^/\\\s:'\"()]+)+[/\\]")
_LONGEST = 200


def error_line(transcript: str) -> str:
    """The last message, or else the last line, without folders."""
    lines = _MESSAGE.findall(transcript) or transcript.strip().splitlines() or ["no output"]
    line = _FOLDERS.sub("", lines[-1].replace("what():", ""))
    return shorten(" ".join(line.split()), _LONGEST)
