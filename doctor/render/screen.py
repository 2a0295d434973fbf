"""Wrapped, coloured lines for a terminal. No markup is interpreted, so text stays text."""

import os
import shutil
import textwrap
from typing import TextIO

from tvmdoctor.render.plain import printable, without_workflow_commands

WIDEST = 110
_STYLES = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "1;33", "cyan": "36"}


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._colour = (
            stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        )
        self.width = max(40, min(shutil.get_terminal_size().columns, WIDEST))
        self.unicode = (getattr(stream, "encoding", None) or "utf").lower().startswith("utf")

    def line(self, *parts: str | tuple[str, str]) -> None:
        """Write one unwrapped line. A part is text, or (text, style)."""
        pairs = [(part, "") if isinstance(part, str) else part for part in parts]
        text = "".join(self._styled(printable(text), style) for text, style in pairs).rstrip(" ")
        self._stream.write(without_workflow_commands(text) + "\n")

    def paragraph(self, label: str, text: str, style: str = "", label_style: str = "") -> None:
        """Write `text` wrapped, hanging under the end of `label`."""
        lines = textwrap.wrap(
            printable(text), max(20, self.width - len(label)), break_on_hyphens=False
        )
        for index, line in enumerate(lines or [""]):
            self.line((" " * len(label) if index else label, label_style), (line, style))

    def _styled(self, text: str, style: str) -> str:
        if not self.unicode:
            text = text.translate(_ASCII).encode("ascii", "backslashreplace").decode()
        if self._colour and style and text.strip():
            return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
        return text


_ASCII = str.maketrans("▁▂▃▄▅▆▇█µ×·", "_.-:=+*#ux.")
