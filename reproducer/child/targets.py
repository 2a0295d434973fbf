"""The user's target, as this TVM understands it."""

import contextlib
from typing import Any, Dict

import tvm

from .channel import announce, send
from .compat import device_of, has_function
from .job import Job
from .toolchain import is_foreign


def read_target(job: Job) -> str:
    announce("reading the target")
    if not hasattr(tvm.target, "TargetKind"):
        job.target = tvm.target.create(job.target_string)
        return ""
    with contextlib.suppress(ValueError):  # Current TVM rejects option strings.
        job.target = tvm.target.Target(job.target_text)
        return ""
    job.target = tvm.target.Target(job.target_config)
    send(respelled=True)
    return ""


def describe_target(job: Job) -> str:
    """Only TVM knows what a tag or a default host stands for."""
    target = job.target
    job.kind = str(target.kind.name if hasattr(target, "kind") else target.target_name)
    job.device_name = {"llvm": "cpu", "c": "cpu", "nvptx": "cuda"}.get(job.kind, job.kind)
    job.is_gpu = "gpu" in [str(key) for key in target.keys]
    host = getattr(target, "host", None) or (target if job.kind == "llvm" else None)
    options = dict(getattr(host, "attrs", job.target_config).items()) if host else {}
    job.triple = str(options.get("mtriple", options.get("target", "")))
    job.cpu = str(options.get("mcpu", ""))
    job.features = ",".join(str(feature) for feature in options.get("mattr", ()))
    job.is_cross = is_foreign(job.triple)
    names = ("kind", "device_name", "is_gpu", "is_cross", "triple", "cpu", "features")
    send(machine={name: getattr(job, name) for name in names})
    return ""


def has_runtime(job: Job) -> bool:
    """libinfo() cannot be trusted on this. Older TVM calls the CUDA device gpu."""
    names = ("cuda", "gpu") if job.device_name == "cuda" else (job.device_name,)
    return any(has_function("device_api." + name) for name in names)


def obstacle(job: Job) -> str:
    """Why TVM cannot run the target's code in this process, or "" if it can."""
    if job.is_cross:
        return "the code is for " + job.triple
    if not has_runtime(job):
        return "this TVM has no working {} runtime".format(job.device_name)
    if not device_of(job.device_name).exist:
        return "TVM finds no {} device".format(job.device_name)
    return "" if job.may_run_here else "the kernel does not run on this machine"


def amended_target(job: Job, defaults: Dict[str, Any]) -> Any:
    """The target, with those of `defaults` that it lacks."""
    missing = {name: value for name, value in defaults.items() if name not in job.target.attrs}
    return tvm.target.Target(dict(job.target.export(), **missing)) if missing else job.target
