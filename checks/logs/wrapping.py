"""Rejoins lines that a terminal, rich or a forum wrapped. The rest of a line's rows go blank.

A terminal cuts at its last column, and the others break between words. Nothing marks a break, so
the rows themselves must show the width and the kind: a clean log is left as it is.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tvmdoctor.checks.logs.input.lines import without_digits
from tvmdoctor.kb.prefixes import without_prefixes

_WHOLE_BYTES = 512 << 10  # A larger log is judged by its start.
_START_BYTES = 32 << 10
_WIDTHS = range(30, 251)
_USUAL_WIDTHS = (60, 72, 80, 100, 120, 132, 160)
_MOST_BREAKS = 100  # Looked at to find the margin.
_DOUBT = 2  # The points of evidence that a margin must beat.
_SHORT_BYTES = 16 << 10
_MOST_READINGS = 4
_LONGEST_LINE = 20_000
_WIDEST_CELL = 25

# Most logs need few of these, and compiling them all would slow every start.
_NEW_LINE = (
    r"\s\s|\t|File \"|Traceback \(|During handling|The above exc|Stack trace"
    r"|\[(?:bt\]|Task | *\d+[%/])|\d{4}-\d\d-\d\d"
    r"|(?:INFO|DEBUG|WARNING|ERROR|FAILED)\b|g?make(?:\[\d+\])?: |Aborted|Segmentation"
    r"|(?:--|[$>#|E]|\d+:) +\S|[│╭╰]|[-=_*`]{3}|(?:collect2|ninja|clang|error|warning|note): "
)
# These start a line, unless the row above leads up to them.
_NEW_MESSAGE = r"[\w.]*[A-Z]\w*(?:Error|Exception|Warning)(?::|$)|\[\d\d:|\S+:\d+:(?: |\d)"
_FINISHED = r"([-=_*─~^])\1{3}$|[│|╮╯]$|%\||%\]$|call last\):?$|, line \d+,? in <?\w+>?$"
_FRAME_START = r'File "(?:[^" ]|\b \b(?=[A-Z(]))+", line \d+,? in \S'
_RICH_RECORD = r"(?:\[[^\]]{5,30}\] | {8,32})?(?=[A-Z ]{8} \S)(DEBUG|INFO|WARNING|ERROR|CRITICAL) +"
_RICH_LEVELS = (b"INFO     ", b"ERROR    ", b"WARNING  ", b"DEBUG    ", b"CRITICAL ")
_BOX_END = "╰─".encode()


class Wording(NamedTuple):
    """Text that is known to be whole, in lower case."""

    phrases: str  # The rules' messages.
    words: str  # Between blanks.


class Margin(NamedTuple):
    width: int
    cuts_words: bool


def unwrapped(
    chunks: Iterator[bytes], wording: Wording, merit: Callable[[bytes], tuple[int, ...]]
) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk with its lines rejoined, and as it was.

    A short log has too few breaks to be sure of, so its reading of most `merit` is taken.
    """
    first = next(chunks, b"")
    is_small = len(first) <= _WHOLE_BYTES
    start = first if is_small else first[: first.rfind(b"\n", 0, _START_BYTES) + 1]
    rows = _Rows(start, wording)
    has_records = any(level in start for level in _RICH_LEVELS) and rows.join_rich_records()
    margins = rows.margins()

    def read(chunk: bytes, margin: Margin | None) -> bytes:
        has_box = _BOX_END[2:3] in chunk and _BOX_END in chunk
        if not (margin or has_records or has_box):
            return chunk
        rows = _Rows(chunk, wording)
        if has_records:
            rows.join_rich_records()
        if has_box:
            rows.join_below_boxes()
        if margin:
            rows.join(range(len(rows.texts)), margin)
        return rows.as_bytes()

    margin = margins[0]
    if len(margins) > 1 and len(first) <= _SHORT_BYTES:
        margin = max(margins[:_MOST_READINGS], key=lambda margin: merit(read(first, margin)))
    chunks = itertools.chain([first] if first else [], chunks)
    return ((read(chunk, margin), chunk) for chunk in chunks)


class _Rows:
    def __init__(self, chunk: bytes, wording: Wording) -> None:
        self._text, self._wording = chunk.decode(errors="replace"), wording
        parts = re.split(r"(\r*\n|\r+)", self._text)
        rows, self._ends = parts[::2], [*parts[1::2], ""]
        # A prefix on every row came after the wrapping.
        filled = list(itertools.islice(filter(str.strip, rows), 20))
        rank = rows[0].partition(": ")[0] + ":"  # As srun prints it.
        if rank[:-1].strip().isdigit() and filled[1:] and all(r.startswith(rank) for r in filled):
            rows = [row.removeprefix(rank).removeprefix(" ") for row in rows]
        elif all(without_prefixes(row) != row for row in filled):
            rows = list(map(without_prefixes, rows))
        self.texts = list(map(str.rstrip, rows))

    def as_bytes(self) -> bytes:
        return "".join(map(str.__add__, self.texts, self._ends)).encode()

    def margins(self) -> list[Margin | None]:
        """The margins that would explain some breaks, the likeliest first. None: no wrapping."""
        # One word may be longer than the margin, or be cut at it.
        widest = max((len(text) for text in self.texts if " " in text), default=0)
        widths = sorted({widest, max(map(len, self.texts))}, reverse=True)
        is_short = len(self.texts) <= _MOST_BREAKS
        breaks = {
            without_digits(above): (above, below[: _WIDTHS.stop])
            for above, below in itertools.pairwise(self.texts)
            if 0 < len(above) < _WIDTHS.stop
            and below
            and (is_short or _is_full(above, below, widest))
        }
        points: Counter[Margin | None] = Counter({None: _DOUBT})
        for above, below in itertools.islice(breaks.values(), _MOST_BREAKS):
            if below.startswith("  ") or above[:6] == below[:6]:  # The items of a list.
                continue
            glue = self._known_glue(above, below)
            if glue == "" and len(above) < widest - 1:  # Only a part came from a terminal.
                points[Margin(len(above), True)] += _DOUBT + 1
            for width in widths:
                points.update(dict(self._evidence(above, below, glue, width)))
        ranked = (margin for margin, _ in points.most_common())
        return [margin for margin in ranked if not margin or margin.width in _WIDTHS]

    def _evidence(
        self, above: str, below: str, glue: str | None, width: int
    ) -> Iterator[tuple[Margin, int]]:
        """`glue` is what belongs between the rows, if that is known."""
        room = width - len(above)
        if _is_part_of_table_row(above, below) and 0 < room < _WIDEST_CELL:
            yield Margin(width, False), 1
            return
        if not _is_full(above, below, width) and room:
            return
        if glue is None and not _may_go_on(above, below, not room):
            return
        ends_sentence = above[-1] in ".!?" and below[0].isupper()
        points = (not ends_sentence) + _is_unfinished(above, below) + 3 * (glue is not None)
        is_spaced = glue == " " or (glue is None and self._is_between_words(above, below))
        if below[0] != " " and (glue != "" or (not room and _is_long_word(above, below, width))):
            yield Margin(width, False), points + (is_spaced and not ends_sentence)
        if not room and not is_spaced:
            yield Margin(width, True), points + (below[0] == " ") + 2 * (width in _USUAL_WIDTHS)
        elif room in (0, 1):
            yield Margin(width, True), room * (points - 1)

    def _known_glue(self, above: str, below: str) -> str | None:
        """What belongs between two rows, if the text across the break is known."""
        left, right = above[-7:].lower(), below[:7].lower()
        is_half_frame = 'File "' in above and not re.search(_FRAME_START, above)
        for glue in ("",) if below[0] == " " else (" ", ""):
            if len(left + right) >= 10 and left + glue + right in self._wording.phrases:
                return glue
            if is_half_frame and re.search(_FRAME_START, above + glue + below):
                return glue
        tail, head = _words_at(above, below)
        if tail and head and len(tail + head) > 4 and self._is_word(tail + head):
            return None if self._is_between_words(above, below) else ""
        return None

    def _is_between_words(self, above: str, below: str) -> bool:
        """Whether a blank is likelier than none: the words on both sides are whole."""
        if below[0] in " .,:;)]_" or above[-1] in "/\\([_" or above.endswith("::"):
            return False
        if above[-1] in ",;" or (above[-1] == ":" and not below[0].isdigit()):
            return True
        last = above.rpartition(" ")[2]
        words = [word for word in _words_at(above, below) if word]
        known = all(word == "a" or f" {word} " in self._wording.words for word in words)
        return known and (last.isalpha() or below.partition(" ")[0].isalpha())

    def _is_word(self, word: str) -> bool:
        return f" {word} " in self._wording.words or word in self._text[:_START_BYTES].lower()

    def join(self, places: range, margin: Margin) -> None:
        texts, head, above = self.texts, 0, ""
        for place in places:
            below = texts[place][: _WIDTHS.stop]
            glue = self._glue(texts[head], above, below, margin) if above and below else None
            if glue is None:
                head = place
            else:
                texts[head], texts[place] = texts[head] + glue + texts[place], ""
            above = below

    def _glue(self, line: str, above: str, below: str, margin: Margin) -> str | None:
        """`line` is what has been joined so far, and ends with the row `above`."""
        room = margin.width - len(above)
        if _is_part_of_table_row(above, below) and margin.width - _WIDEST_CELL < len(above):
            return " " if room else ""  # Its padding is lost.
        if room not in (0, 1) if margin.cuts_words else not _is_full(above, below, margin.width):
            return None
        goes_on = _may_go_on(above, below, margin.cuts_words and not room)
        # The search for known text is slow, and a large log has many breaks.
        is_short = len(self._text) <= _SHORT_BYTES
        known = self._known_glue(above, below) if is_short else None
        if (known is None and not goes_on) or len(line) > _LONGEST_LINE:
            return None
        if margin.cuts_words:
            return known or " " * room  # A blank in the last column is often lost.
        is_cut = not room and _is_long_word(line, below, margin.width) and above[-1] not in ",:"
        is_hyphen = above[-1] == "-" and above[-2:-1].isalnum()
        return known if known is not None else "" if is_cut or is_hyphen else " "

    def join_below_boxes(self) -> None:
        """rich prints the exception under its box, wrapped to the width of the box."""
        for place, text in enumerate(self.texts):
            if text.startswith("╰─") and (stop := place + 1) < len(self.texts):
                while stop < len(self.texts) and 0 < len(self.texts[stop]) <= len(text):
                    stop += 1
                self.join(range(place + 1, stop), Margin(len(text), False))

    def join_rich_records(self) -> bool:
        """rich's log handler prints columns: the time, the level, the message and its source."""
        texts, found = self.texts, False
        for place, text in enumerate(texts):
            if not (record := re.match(_RICH_RECORD, text)):
                continue
            stop, indent = place + 1, " " * record.end()
            while stop < len(texts) and (texts[stop].startswith(indent) or not texts[stop]):
                stop += 1
            source = re.search(r" [\w<>.-]{1,80}(?:\.py|>):\d+$", text)
            if not (source or any(texts[place + 1 : stop])):
                continue
            found = True
            texts[place] = text[: source.start()].rstrip() if source else text
            texts[place:stop] = [row[len(indent) :] for row in texts[place:stop]]
            width = source.start() - len(indent) if source else max(map(len, texts[place:stop]))
            self.join(range(place, stop), Margin(width, False))
            texts[place] = f"{record[1]}: {texts[place]}"
        return found


def _is_full(above: str, below: str, width: int) -> bool:
    """Whether the first word below would not have fitted above."""
    if len(above) > width:
        return " " not in above.strip()  # One word, which nothing could break.
    return len(above) + 1 + len(below.partition(" ")[0]) > width


def _may_go_on(above: str, below: str, is_cut: bool = False) -> bool:
    if _is_part_of_table_row(above, below) or (above[-1] == "," and below[0].isdigit()):
        return True
    if re.match(_NEW_LINE, below):
        return False
    # A row that was cut in a function's name looks like a whole frame.
    if re.search(_FINISHED, above[-120:]) and not (is_cut and re.match(r"\w+$", below)):
        return False
    return above.endswith((":", "]")) or not re.match(_NEW_MESSAGE, below)


def _is_part_of_table_row(above: str, below: str) -> bool:
    """The whole rows of a table have as many bars as one another."""
    bars = below.count("|")
    is_rest = " | " in below or (len(below.split()) <= 2 and below[-1] != "-")
    return is_rest and above.count(" | ") > max(2, bars) and "Progress" not in above


def _is_unfinished(above: str, below: str) -> bool:
    """An open quote or bracket that the next row closes, or a sentence that goes on."""
    if any(above.count(mark) % 2 and below.count(mark) for mark in "\"'`"):
        return True
    if any(above.count(a) > above.count(b) and b in below for a, b in ("()", "[]", "<>")):
        return True
    if above[-1].islower() and below[0] in "'\"(":
        return True
    return above[-1] not in ".!?)]}'\";`" and bool(re.match(r" ?[a-z]+(?:[ .,]|$)", below))


def _is_long_word(above: str, below: str, width: int) -> bool:
    return len(above.rpartition(" ")[2] + below.partition(" ")[0]) > width


def _words_at(above: str, below: str) -> tuple[str, str]:
    tail, head = (re.split("[^a-z]", text.lower())[0] for text in (above[:-40:-1], below[:40]))
    return tail[::-1], head
