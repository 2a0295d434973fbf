"""Messages to the tool."""

import faulthandler
import json
import os
from typing import Any

_patience = [0.0]


def watch(seconds: float) -> None:
    """From now on, show where this process is whenever it has been silent for `seconds`."""
    faulthandler.enable(all_threads=False)
    _patience[0] = seconds


def send(**message: Any) -> None:
    with open(os.environ["TVMDOCTOR_RESULTS"], "a", encoding="utf-8") as results:
        results.write(json.dumps(message) + "\n")
    if _patience[0]:
        faulthandler.dump_traceback_later(_patience[0])


def announce(doing: str) -> None:
    """Name what comes next, for the progress line and in case it never returns."""
    send(doing=doing)
