"""Placeholders in a rule's wording: `{{name}}`, `{{name|table}}`, `{{name|or:fallback}}`."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tvmdoctor.kb.table_files import read_table

LONGEST_VALUE = 200

_PLACEHOLDER = re.compile(r"\{\{([a-z_][\w.]*)(?:\|(?!or:)(\w+))?(?:\|or:([^{}]*))?\}\}")
_SHELL_SAFE = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""")


class Placeholder(NamedTuple):
    name: str
    table: str | None
    fallback: str | None


class _Unusable(Exception):
    pass


def placeholders(template: str) -> Iterator[Placeholder]:
    return (Placeholder(*found.groups()) for found in _PLACEHOLDER.finditer(template))


def fill(template: str, values: Mapping[str, str]) -> str | None:
    """Return the text, or None if it needs a value that is not known."""

    def replace(found: re.Match[str]) -> str:
        value = _value(found, values)
        return value if len(value) <= LONGEST_VALUE else value[:LONGEST_VALUE] + "..."

    try:
        return _PLACEHOLDER.sub(replace, template)
    except _Unusable:
        return None


def fill_command(template: str, values: Mapping[str, str]) -> str | None:
    """Like `fill`, but no value can become shell syntax or an option."""
    quoted = [found.span() for found in _QUOTED.finditer(template)]

    def replace(found: re.Match[str]) -> str:
        value = _value(found, values)
        if not values.get(found[1]):
            return value
        starts_word = template[: found.start()].rstrip("'\"")[-1:] in ("", " ")
        if not value.isprintable() or (starts_word and value.startswith("-")):
            raise _Unusable
        if _SHELL_SAFE.fullmatch(value):
            return value
        if any(start < found.start() < end for start, end in quoted):
            raise _Unusable
        return shlex.quote(value)

    try:
        return _PLACEHOLDER.sub(replace, template)
    except _Unusable:
        return None


def outline(template: str) -> str:
    """The wording with no case at hand, for browsing the knowledge base."""
    return _PLACEHOLDER.sub(
        lambda found: f"<{found[1].rpartition('.')[2]}>" if found[3] is None else found[3], template
    )


def _value(found: re.Match[str], values: Mapping[str, str]) -> str:
    name, table, fallback = found.groups()
    value = values.get(name)
    if value:
        return str(read_table(f"names/{table}").get(value, value)) if table else value
    if fallback is None:
        raise _Unusable
    return str(fallback)
