"""Lines, paragraphs and tables. Users' text is never read as markup.

rich draws colours, tables and wide characters. Importing it takes longer than diagnosing a small
log, so plain text for a pipe or a file is written without it.
"""

import contextlib
import functools
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, TextIO

from tvmdoctor.render.plain import printable, without_workflow_commands

if TYPE_CHECKING:
    from rich.console import Console

WIDEST = 110
_NARROW_COLUMN = 10
_ASCII = str.maketrans("▁▂▃▄▅▆▇█µ×·", "_.-:=+*#ux.")
# It stands for a space at which no line may break. `printable` leaves none in the text.
_HARD_SPACE = "\ue000"
# A quoted command, or a folder with spaces in its name.
_KEPT_WHOLE = re.compile(r"`\w[^`]{1,40}`|(?<=[/\\])[\w.-]{1,40}(?: [\w()-]{1,40}){1,2}(?=[/\\]\w)")
_PATH = re.compile(r"[/\\]|\w\.[a-z]")


def console_for(stream: TextIO) -> "Console":
    from rich.console import Console

    return Console(
        file=stream,
        force_terminal=stream.isatty(),
        force_jupyter=False,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )


def _columns() -> int:
    """As rich finds it: the terminal's width counts even while the output goes to a pager."""
    if os.environ.get("COLUMNS", "").isdigit():
        return int(os.environ["COLUMNS"])
    for descriptor in range(3):
        with contextlib.suppress(OSError, ValueError):
            return os.get_terminal_size(descriptor).columns or 80
    return 80


def _is_narrow(text: str) -> bool:
    return text.replace(_HARD_SPACE, " ").isascii()


def _cells(text: str) -> int:
    if _is_narrow(text):
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


class Screen:
    """Text for people. A path or a URL is never broken in two, even if it does not fit."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_terminal = stream, stream.isatty()
        self._is_unicode = (getattr(stream, "encoding", None) or "utf").lower().startswith("utf")
        self.width = max(40, min(self._console.width if self._is_terminal else _columns(), WIDEST))

    @functools.cached_property
    def _console(self) -> "Console":
        return console_for(self._stream)

    def line(self, *parts: str | tuple[str, str]) -> None:
        """Write one unwrapped line. A part is text, or (text, style)."""
        pairs = [(part, "") if isinstance(part, str) else part for part in parts]
        self._print(*((self._safe(text), style) for text, style in pairs))

    def paragraph(self, label: str, text: str, style: str = "", label_style: str = "") -> None:
        """Write `text` wrapped, hanging under the end of `label`."""
        label = self._safe(label)
        indent = _cells(label)
        lines = list(self._wrapped(self._safe(text), max(20, self.width - indent)))
        for index, line in enumerate(lines or [""]):
            # A long path moves left, if it then fits.
            room = self.width - _cells(line.rstrip())
            margin = " " * (room if 0 <= room < indent else indent)
            self._print((margin, "") if index else (label, label_style), (line, style))

    def table(self, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        from rich.table import Table
        from rich.text import Text

        cells = [[Text(self._safe(cell)) for cell in row] for row in (columns, *rows)]
        table, needed = Table(box=None, header_style="dim", padding=(0, 0, 0, 2)), 0
        for header, *column in zip(*cells, strict=False):
            words = (word for cell in column for word in cell.plain.split())
            longest = max(map(_cells, filter(_PATH.search, words)), default=0)
            # rich narrows the widest columns first, unless their width is fixed.
            fixed = longest if longest + 2 > self.width // len(columns) else None
            table.add_column(header, overflow="fold", min_width=longest, width=fixed)
            needed += max(longest, _NARROW_COLUMN) + 2
        for row in cells[1:]:
            table.add_row(*row)
        # Printing the table itself would crop a row that is wider than the terminal.
        options = self._console.options.update_width(max(self.width, needed))
        line: list[tuple[str, str]] = []
        for segment in self._console.render(table, options):
            if segment.text == "\n":
                self._print(*line)
                line = []
            else:
                line.append((segment.text, str(segment.style or "")))

    def _wrapped(self, text: str, width: int) -> Iterator[str]:
        def is_long_path(word: str) -> bool:
            return _cells(word) > width and bool(_PATH.search(word))

        for is_long, words in groupby(text.split(" "), is_long_path):
            if is_long:
                yield from words
            elif _is_narrow(part := " ".join(words)):
                yield from textwrap.wrap(part, width, break_on_hyphens=False)
            else:
                from rich.text import Text

                yield from (line.plain for line in Text(part).wrap(self._console, width))

    def _safe(self, text: str) -> str:
        text = printable(text)
        if not self._is_unicode:
            text = text.translate(_ASCII).encode("ascii", "backslashreplace").decode()
        return _KEPT_WHOLE.sub(lambda found: found[0].replace(" ", _HARD_SPACE), text)

    def _print(self, *parts: tuple[str, str]) -> None:
        plain = "".join(text for text, _ in parts).replace(_HARD_SPACE, " ")
        plain = without_workflow_commands(plain.rstrip())
        if not self._is_terminal:
            self._stream.write(f"{plain}\n")
            return
        from rich.text import Text

        line = Text.assemble(*parts)
        line.plain = plain
        self._console.print(line, soft_wrap=True)
