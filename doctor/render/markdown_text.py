"""Quoting any text in Markdown so that it stays text."""

import re
from collections.abc import Iterable

from tvmdoctor.render.plain import printable, without_workflow_commands

_SPECIAL = re.compile(
    r"[\\`*\[\]<>|~$&#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])"
    r"|^[-+=:]|(?<=^\d)[.)](?= )|(?<=^\d\d)[.)](?= )"
)
# Forums turn these into notifications and links, and no backslash stops them.
_LIVE = re.compile(r"(?<!\w)@(?=\w)|(?<=\w):(?=//)|(?<=www)\.")


def escaped(text: str) -> str:
    text = _SPECIAL.sub(r"\\\g<0>", printable(text).strip())
    return _LIVE.sub(lambda live: f"{live[0]}<!---->", text)


def code_block(lines: Iterable[str], language: str = "text") -> list[str]:
    body = [without_workflow_commands(printable(line)) for line in lines]
    longest = max((len(run) for line in body for run in re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest + 1)
    return [fence + language, *body, fence]
