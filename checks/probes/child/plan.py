"""Which probes run, and how their messages become a snapshot.

The tool and the standalone script share this, and differ only in how they start processes.
"""

import functools
import os
import time
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

from .channel import Data, head, tail
from .relay import Relay
from .rpc import remotes_of

FORMAT = 1
_KEPT_CHARACTERS = 8000  # Of the start of a text, and as many of its end.
_PROBES = ("core", "host", "install", "toolchain", "cpu", "cuda", "nvrtc", "opencl")
# Distributions that can bring an LLVM into the process, and the module that loads it.
_OTHER_LLVMS = {
    "jaxlib": "jax",
    "llvmlite": "llvmlite.binding",
    "pyopencl": "pyopencl",
    "tensorflow": "tensorflow",
    "torch": "torch",
    "triton": "triton",
}


class Job(NamedTuple):
    probe: str
    request: Data
    env: Dict[str, str]


RunJob = Callable[[Job], Data]
RunTogether = Callable[[Sequence[Callable[[], Data]]], List[Data]]


def take_snapshot(request: Data, run_job: RunJob, run_together: RunTogether) -> Data:
    """`request` holds timeout, folders, targets, needs, addresses, tracker, rpc, key and tool."""
    snapshot: Data = {
        "tvmdoctor_snapshot": FORMAT,
        "tool": request["tool"],
        "taken": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "asked": {name: request[name] for name in ("timeout", "tracker", "rpc", "key")},
    }

    def job(probe: str, subject: Any = None) -> Job:
        return Job(probe, dict(request, subject=subject), {})

    def run_all(jobs: Dict[Any, Job]) -> None:
        sections = run_together([functools.partial(run_job, each) for each in jobs.values()])
        for (group, name), section in zip(jobs, sections):
            (snapshot.setdefault(group, {}) if group else snapshot)[name] = section

    jobs: Dict[Any, Job] = {("", "tvm" if name == "core" else name): job(name) for name in _PROBES}
    jobs.update({("targets", each["text"]): job("target", each) for each in request["targets"]})
    jobs.update({("needs", name): job("need", each) for name, each in request["needs"].items()})
    if request["tracker"] or request["rpc"]:
        asked = request["addresses"]
        with Relay(asked["tracker"], asked["server"], request["timeout"] / 12, priority=0) as relay:
            jobs["", "rpc"] = job("rpc", dict(asked, relay=relay.address))
            run_all(jobs)
        snapshot["rpc"]["remotes"] = remotes_of(relay.visits, snapshot["rpc"].pop("sessions", {}))
    else:
        run_all(jobs)

    # Experiments that only the first results can call for.
    jobs = {}
    own = _overridden_folder(snapshot)
    if own:
        jobs["", "own_library"] = Job("core", request, {"TVM_LIBRARY_PATH": own})
    for name, module in _OTHER_LLVMS.items():
        if snapshot["tvm"].get("shares_llvm") and name in snapshot["install"].get("packages", ()):
            for order in ([module], ["tvm", module], [module, "tvm"]):
                jobs["imports", " ".join(order)] = job("clash", order)
    run_all(jobs)
    return snapshot


def _overridden_folder(snapshot: Data) -> Optional[str]:
    """The folder of TVM's own library, if TVM fails while a search path offers another."""
    libraries = snapshot["install"].get("libraries", ())
    own = [library["path"] for library in libraries if not library["via"]]
    steps = snapshot["tvm"]["steps"].values()
    failed = any(step["status"] in ("failed", "crashed") for step in steps)
    return os.path.dirname(own[0]) if failed and 0 < len(own) < len(libraries) else None


def section_of(messages: List[Data], status: str, output: str, seconds: float) -> Data:
    """A step that began and never ended takes the status of its process."""
    section: Data = {}
    steps: Data = {}
    for message in messages:
        section.update(message.get("facts", {}))
        if "begin" in message:
            steps[message["begin"]] = {"status": "failed" if status == "passed" else status}
        elif "end" in message:
            steps[message["end"]] = {"status": "passed", "seconds": round(message["seconds"], 3)}
            if message["error"]:
                steps[message["end"]].update(status="failed", error=_clipped(message["error"]))
    section.update(status=status, seconds=round(seconds, 3), steps=steps, output=_clipped(output))
    return section


def _clipped(text: str) -> str:
    if len(text) <= 2 * _KEPT_CHARACTERS:
        return text
    return head(text, _KEPT_CHARACTERS) + "\n[output left out]\n" + tail(text, _KEPT_CHARACTERS)
