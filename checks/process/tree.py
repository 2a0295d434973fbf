"""Ending a child and everything that it started, and nothing else."""

import contextlib
import os
import signal
import subprocess

import psutil

# Descendants inherit this variable, so even one that left its parent and its group is found.
MARK_VARIABLE = "TVMDOCTOR_CHILD"


def end_tree(process: "subprocess.Popen[bytes]", mark: str) -> None:
    """`process` must lead its own session and carry `mark` in its environment."""
    descendants: list[psutil.Process] = []
    if process.poll() is None:
        with contextlib.suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
    for _ in range(100):
        survivors = [other for other in {*descendants, *_marked(mark)} if _kill(other)]
        if not survivors:
            return
        psutil.wait_procs(survivors, timeout=0.02)


def _marked(mark: str) -> list[psutil.Process]:
    marked = []
    for pid in psutil.pids():
        # On macOS, psutil raises SystemError for some processes whose environment is hidden.
        with contextlib.suppress(psutil.Error, OSError, SystemError):
            other = psutil.Process(pid)
            if other.environ().get(MARK_VARIABLE) == mark:
                marked.append(other)
    return marked


def _kill(process: psutil.Process) -> bool:
    """Return whether it was still alive."""
    try:
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        process.kill()
    except psutil.Error:
        return False
    return True
