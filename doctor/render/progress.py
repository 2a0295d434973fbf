"""A progress line on standard error. It shows only on a terminal, and only for slow work."""

import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator

from tvmdoctor.render.plain import printable

_DELAY_SECONDS = 0.3
_BAR_WIDTH = 24


class Progress:
    """Its two methods are the callbacks that checks and reproducers take."""

    def __init__(self) -> None:
        self._label, self._fraction = "", -1.0
        self._started = time.monotonic()

    def step(self, label: str) -> None:
        self._label, self._fraction = label, -1.0

    def advance(self, label: str, done: int, total: int) -> None:
        """`total` is 0 where the size is not known."""
        if total:
            self._label, self._fraction = label, min(done / total, 1.0)
        else:
            self.step(f"{label} {done >> 20} MB")

    def line(self) -> str:
        filled = round(self._fraction * _BAR_WIDTH)
        bar = f"[{'#' * filled:-<{_BAR_WIDTH}}] {self._fraction:4.0%} " if filled >= 0 else ""
        return f"{time.monotonic() - self._started:3.0f}s {bar}{printable(self._label)}"


@contextlib.contextmanager
def show_progress(wanted: bool = True) -> Iterator[Progress]:
    progress, finished = Progress(), threading.Event()

    def draw() -> None:
        if finished.wait(_DELAY_SECONDS):
            return
        while not finished.is_set():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{progress.line()[:width]}\x1b[K", end="", file=sys.stderr, flush=True)
            finished.wait(0.1)
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    drawer = threading.Thread(target=draw, daemon=True)
    if wanted and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        drawer.start()
    try:
        yield progress
    finally:
        finished.set()
        if drawer.is_alive():
            drawer.join()
