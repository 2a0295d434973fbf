"""The ways in which a log's lines get wrapped, and a count of the answers that this changes."""

import io
import logging
import random
import textwrap
from collections import Counter

from rich.console import Console
from rich.logging import RichHandler

from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.kb.conclusion import build_report


def by_terminal(text, width):
    """As copied from the screen, which drops the blanks at the end of a row."""
    lines = text.expandtabs().splitlines()
    rows = (line[at : at + width] for line in lines for at in range(0, len(line) or 1, width))
    return "".join(f"{row.rstrip()}\n" for row in rows)


def by_forum(text, width):
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "".join(f"{wrapper.fill(line)}\n" for line in text.splitlines())


def by_rich(text, width):
    console = Console(file=io.StringIO(), width=width, markup=False, emoji=False, highlight=False)
    console.print(text, end="")
    return console.file.getvalue()


def by_rich_handler(text, width):
    """The job's own logger passes on what a child printed."""
    console = Console(file=io.StringIO(), width=width + 40)
    record = logging.LogRecord("job", logging.INFO, "job.py", 14, f"output:\n{text}", (), None)
    RichHandler(console=console).emit(record)
    return console.file.getvalue()


WRAPPERS = (by_terminal, by_forum, by_rich, by_rich_handler)


def answer(text, kb):
    report = build_report(diagnose_text(text, kb), kb)
    return [(f.rule, f.confidence, f.title) for f in report.findings], len(report.unexplained)


def changed_answers(kb, widths, examples=None):
    """Return the tries of each wrapper that broke a line, and those that changed the answer."""
    logs = [(rule.id, example.log) for rule in kb for example in rule.examples]
    tries, changed = Counter(), []
    for rule, log in random.Random(0).sample(logs, examples) if examples else logs:
        clean, longest = answer(log, kb), max(map(len, log.splitlines()))
        for width in (width for width in widths if width < longest):
            for wrap in WRAPPERS:
                tries[wrap.__name__] += 1
                if answer(wrap(log, width), kb) != clean:
                    changed.append((wrap.__name__, rule, width, log))
    return tries, changed
