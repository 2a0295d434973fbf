"""Logs that are written as JSON: one object on each line, or a notebook."""

import re
from typing import Any

import msgspec

_MESSAGE_KEYS = re.compile(
    r"(?i)log|msg|message|text|textPayload|line|output|event|stdout|stderr|err|error|data|body"
    r"|exception|exc_info|exc_text|traceback|stack|stack_?trace|stack_info|record|jsonPayload"
)
_LEVEL_KEYS = ("level", "levelname", "severity", "log.level")
_NOTEBOOK = re.compile(rb'\s*\{\s*"(?:cells|nbformat|nbformat_minor|metadata)"\s*:')
_DEEPEST = 4


def is_notebook(name: str, head: bytes) -> bool:
    has_cells = b'"cell_type"' in head or b'"nbformat"' in head
    return bool(_NOTEBOOK.match(head)) and (has_cells or name.endswith(".ipynb"))


def is_json_lines(head: bytes) -> bool:
    return any(_messages(_decoded(line)) for line in head.split(b"\n", 20)[:20])


def unwrap_json_lines(chunk: bytes) -> bytes:
    """Replace each object with its messages. Lines of any other kind stay as they are."""
    return b"\n".join(map(_unwrapped, chunk.split(b"\n")))


def _unwrapped(line: bytes) -> bytes:
    entry = _decoded(line)
    messages = _messages(entry)
    if not messages:
        return line
    text = "\r".join(messages).replace("\n", "\r")
    level = next((str(entry[key]).upper() for key in _LEVEL_KEYS if key in entry), "")
    if level in ("ERROR", "CRITICAL", "FATAL") and not re.search("Traceback|Error|File ", text):
        text = f"ERROR: {text}"
    return text.encode(errors="replace")


def _decoded(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line) if line.startswith(b'{"') else None
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def _messages(entry: Any, depth: int = 0) -> list[str]:
    if isinstance(entry, str):
        return [entry]
    if depth > _DEEPEST or not isinstance(entry, dict | list):
        return []
    if isinstance(entry, dict):
        entry = [value for key, value in entry.items() if _MESSAGE_KEYS.fullmatch(key)]
    return [message for value in entry for message in _messages(value, depth + 1)]
