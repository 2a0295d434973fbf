"""Lines, paragraphs and tables, drawn by rich. Users' text is never read as markup."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from tvmdoctor.render.plain import printable, without_workflow_commands

WIDEST = 110
_NARROW_COLUMN = 10
_ASCII = str.maketrans("▁▂▃▄▅▆▇█µ×·", "_.-:=+*#ux.")
# It stands for a space at which no line may break. `printable` leaves none in the text.
_HARD_SPACE = "\ue000"
# A quoted command, or a folder with spaces in its name.
_KEPT_WHOLE = re.compile(r"`\w[^`]{1,40}`|(?<=[/\\])[\w.-]{1,40}(?: [\w()-]{1,40}){1,2}(?=[/\\]\w)")
_PATH = re.compile(r"[/\\]|\w\.[a-z]")


def console_for(stream: TextIO) -> Console:
    return Console(
        file=stream,
        force_terminal=stream.isatty(),
        force_jupyter=False,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        markup=False,
        emoji=False,
        highlight=False,
    )


class Screen:
    """Text for people. A path or a URL is never broken in two, even if it does not fit."""

    def __init__(self, stream: TextIO) -> None:
        self._console = console_for(stream)
        self.width = max(40, min(self._console.width, WIDEST))

    def line(self, *parts: str | tuple[str, str]) -> None:
        """Write one unwrapped line. A part is text, or (text, style)."""
        pairs = [(part, "") if isinstance(part, str) else part for part in parts]
        self._print(Text.assemble(*((self._safe(text), style) for text, style in pairs)))

    def paragraph(self, label: str, text: str, style: str = "", label_style: str = "") -> None:
        """Write `text` wrapped, hanging under the end of `label`."""
        label = self._safe(label)
        indent = cell_len(label)
        lines = list(self._wrapped(self._safe(text), max(20, self.width - indent)))
        for index, line in enumerate(lines or [""]):
            # A long path moves left, if it then fits.
            room = self.width - cell_len(line.rstrip())
            margin = " " * (room if 0 <= room < indent else indent)
            self._print(Text.assemble(margin if index else (label, label_style), (line, style)))

    def table(self, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        from rich.table import Table

        cells = [[Text(self._safe(cell)) for cell in row] for row in (columns, *rows)]
        table, needed = Table(box=None, header_style="dim", padding=(0, 0, 0, 2)), 0
        for header, *column in zip(*cells, strict=False):
            words = (word for cell in column for word in cell.plain.split())
            longest = max(map(cell_len, filter(_PATH.search, words)), default=0)
            # rich narrows the widest columns first, unless their width is fixed.
            fixed = longest if longest + 2 > self.width // len(columns) else None
            table.add_column(header, overflow="fold", min_width=longest, width=fixed)
            needed += max(longest, _NARROW_COLUMN) + 2
        for row in cells[1:]:
            table.add_row(*row)
        # Printing the table itself would crop a row that is wider than the terminal.
        options = self._console.options.update_width(max(self.width, needed))
        line = Text()
        for segment in self._console.render(table, options):
            if segment.text == "\n":
                self._print(line)
                line = Text()
            else:
                line.append(segment.text, segment.style)

    def _wrapped(self, text: str, width: int) -> Iterator[str]:
        def is_long_path(word: str) -> bool:
            return cell_len(word) > width and bool(_PATH.search(word))

        for is_long, words in groupby(text.split(" "), is_long_path):
            if is_long:
                yield from words
            elif part := " ".join(words):
                yield from (line.plain for line in Text(part).wrap(self._console, width))

    def _safe(self, text: str) -> str:
        text = printable(text)
        if not self._console.encoding.startswith("utf"):
            text = text.translate(_ASCII).encode("ascii", "backslashreplace").decode()
        return _KEPT_WHOLE.sub(lambda found: found[0].replace(" ", _HARD_SPACE), text)

    def _print(self, line: Text) -> None:
        line.plain = line.plain.replace(_HARD_SPACE, " ")
        line.rstrip()
        line.plain = without_workflow_commands(line.plain)
        self._console.print(line, soft_wrap=True)
