"""The driver of the generated script: the tool's runner, as far as a bare Python allows."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Callable, List, Sequence

from .channel import Data, entries, read
from .plan import Job, section_of, take_snapshot

_SEARCH_PATHS = ("PYTHONPATH", "TVM_LIBRARY_PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PATH")
_DEATHS = {"SIGSEGV": "Segmentation fault", "SIGILL": "Illegal instruction", "SIGABRT": "Aborted"}


def main(request: Data) -> None:
    request["folders"] = [os.getcwd()]
    # An orderly exit, so that RPC sessions are closed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    print("Probing {} ...".format(sys.executable), file=sys.stderr)
    print(json.dumps(take_snapshot(request, _run_job, _run_together), indent=1))


def _run_together(jobs: Sequence[Callable[[], Data]]) -> List[Data]:
    with ThreadPoolExecutor(3) as pool:  # Boards have little memory.
        return list(pool.map(lambda job: job(), jobs))


def _run_job(job: Job) -> Data:
    started = time.time()
    with tempfile.TemporaryDirectory(prefix="tvmdoctor-") as folder:
        results, output = os.path.join(folder, "results"), os.path.join(folder, "output")
        with open(os.path.join(folder, "request.json"), "w") as file:
            json.dump(job.request, file)
        env = dict(os.environ, TVMDOCTOR_RESULTS=results, TOPHUB_LOCATION="NONE")
        for name in filter(entries, _SEARCH_PATHS):
            env[name] = os.pathsep.join(map(os.path.abspath, entries(name)))
        with open(output, "wb") as sink:
            process = subprocess.Popen(
                [sys.executable, "-u", os.path.dirname(__file__) + "/launch.py", job.probe],
                cwd=folder,
                env=dict(env, **job.env),
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        status = _wait(process, results, job.request["timeout"])
        text = read(output)
        if status == "crashed":
            text += "\n" + _DEATHS.get(signal.Signals(-process.returncode).name, "Killed") + "\n"
        messages = [json.loads(line) for line in read(results).split("\n")[:-1]]
    return section_of(messages, status, text, time.time() - started)


def _wait(process: "subprocess.Popen[bytes]", results: str, timeout: float) -> str:
    size, deadline = 0, time.time() + timeout
    while process.poll() is None and time.time() < deadline:
        time.sleep(0.05)
        if os.path.exists(results) and os.path.getsize(results) != size:
            size, deadline = os.path.getsize(results), time.time() + timeout
    code = process.poll()
    with contextlib.suppress(OSError, AttributeError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()
    if code is None:
        return "timed-out"
    return "passed" if code == 0 else "crashed" if code < 0 else "failed"
