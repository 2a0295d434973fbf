"""Finding every line of a log that holds a phrase, for checks that join logs with other files."""

from collections.abc import Iterator
from pathlib import Path

from tvmdoctor.checks.logs.lines import clean
from tvmdoctor.checks.logs.sources import STANDARD_INPUT, NotALog, Notes, Source, read_log
from tvmdoctor.kb.results import Evidence


def find_lines(path: Path, literal: str) -> Iterator[Evidence]:
    """Yield the cleaned lines, whole. A pipe cannot be read again, so it gives none."""
    if path == STANDARD_INPUT or not path.is_file():
        return
    try:
        for source in read_log(path, Notes()):
            yield from _lines_with(source, literal)
    except NotALog:
        return


def _lines_with(source: Source, literal: str) -> Iterator[Evidence]:
    number, needle = 1, literal.encode()
    for chunk in source.chunks:
        flat, position = chunk.replace(b"\r", b"\n"), 0
        while (hit := flat.find(needle, position)) >= 0:
            start, end = flat.rfind(b"\n", 0, hit) + 1, flat.index(b"\n", hit)
            number += chunk.count(b"\n", position, end)
            position = end
            for text in clean(flat[start:end]):
                if literal in text:
                    yield Evidence(source.name, number, text.strip())
        number += chunk.count(b"\n", position)
