"""The one protocol between a child and its parent.

A message is a JSON object. It travels in the child's output, in frames that are small enough for
a pipe to take whole. So it keeps its place among the printed lines, and outlives a crash.
"""

import contextlib
import faulthandler
import json
import os
import re
import sys
import threading
import time
from typing import Any, Dict, Iterator, Optional, Union

Data = Dict[str, Any]
LOADER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "loader", "tvmdoctor_child.py")
_FRAME = re.compile(rb"\0tvmdoctor:([^\0]*)\0")
_FRAME_BYTES = 480  # Every system writes 512 bytes to a pipe in one piece.


class _Channel:
    descriptor: Optional[int] = None
    deadline = quiet_timeout = 0.0
    lock = threading.Lock()


def open_channel() -> None:
    _Channel.descriptor = os.dup(1)


@contextlib.contextmanager
def watchdog(timeout: float, quiet_timeout: float) -> Iterator[None]:
    """Print Python's stack at a crash, and when the parent is about to give up waiting."""
    _Channel.deadline, _Channel.quiet_timeout = time.monotonic() + timeout, quiet_timeout
    show_stack_at_crash()
    _restart_watchdog()
    try:
        yield
    finally:
        _Channel.deadline = 0.0
        faulthandler.cancel_dump_traceback_later()


def allowed_silence() -> float:
    """The seconds for which the parent waits for the next message."""
    return _Channel.quiet_timeout


def show_stack_at_crash() -> None:
    """Call it again after importing TVM: tvm-ffi replaces the handler of SIGSEGV."""
    faulthandler.disable()
    faulthandler.enable(2, all_threads=False)


def _restart_watchdog() -> None:
    seconds = min(_Channel.deadline - time.monotonic(), _Channel.quiet_timeout)
    if seconds > 0:
        faulthandler.dump_traceback_later(seconds, file=2)


def send(**message: Any) -> None:
    """Does nothing in a process that TVM started. Keys that begin with _ are the protocol's."""
    if _Channel.descriptor is None:
        return
    data = "\n{}\n".format(json.dumps(message, default=str)).encode()
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    with _Channel.lock:
        _restart_watchdog()
        for start in range(0, len(data), _FRAME_BYTES):
            os.write(_Channel.descriptor, b"\0tvmdoctor:%s\0" % data[start : start + _FRAME_BYTES])


def announce(step: str, doing: str = "") -> None:
    """Name what comes next, in case it never returns. Code reads `step`; people read `doing`."""
    send(step=step, doing=doing)


def decode(blocks: Iterator[bytes]) -> Iterator[Union[bytes, Data]]:
    """Divide a child's output into what it printed and what it sent, in order."""
    rest, message = b"", bytearray()
    for block in blocks:
        *parts, rest = _FRAME.split(rest + block)
        for printed, frame in zip(parts[::2], parts[1::2]):
            if printed:
                yield printed
            message += frame
            if frame.endswith(b"\n"):
                # What lies before the last line is from a fork that died while it was sending.
                with contextlib.suppress(ValueError):
                    yield json.loads(message[:-1].rpartition(b"\n")[2])
                message.clear()
        start = rest.rfind(b"\0", -512)  # Of a frame whose end is in the next block.
        printed, rest = (rest, b"") if start < 0 else (rest[:start], rest[start:])
        yield printed
    yield rest
