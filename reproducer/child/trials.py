"""What the tuners share: the workload, where trials run, and the verdict on them."""

import os
from typing import Any, List, NamedTuple, Optional

import numpy

from .channel import announce, send
from .compat import device_of, expressions, to_device, to_numpy
from .job import Fault, Job, Skip
from .reference import verify
from .remote import request_session, upload, users_tracker
from .targets import obstacle
from .wording import telling_line

ORDER, TRIALS = 64, 3


class Trial(NamedTuple):
    seconds: Optional[float]
    error: str = ""


def matmul_of(a: Any, b: Any) -> Any:
    te = expressions()
    k = te.reduce_axis((0, a.shape[1]), name="k")
    return te.compute(a.shape, lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), name="c")


def matmul_tensors(order: int = ORDER) -> List[Any]:
    a, b = (expressions().placeholder((order, order), name=name) for name in "ab")
    return [a, b, matmul_of(a, b)]


def matmul_inputs() -> List[Any]:
    return list(numpy.random.RandomState(0).uniform(1, 2, (2, ORDER, ORDER)).astype("float32"))


def choose_place(job: Job) -> str:
    """Tune on the user's farm if it works, else here."""
    job.tunes_remotely = bool(job.tracker and job.may_use_tracker)
    if job.kind == "c" or "android" in job.triple:
        raise Skip("this target needs a builder of its own")
    if job.tunes_remotely:
        return "through the tracker, key " + users_tracker(job)[2]
    if obstacle(job):
        reason = "the tracker failed" if job.tracker else "tuners reach a remote only by --tracker"
        raise Skip("{}, and {}".format(obstacle(job), reason))
    return "on this machine, as the rpc stage failed" if job.tracker else ""


def report_trial(tuner: str, trials: List[Trial], trial: Trial) -> None:
    trials.append(trial)
    send(
        trial={
            "tuner": tuner,
            "number": len(trials),
            "error": trial.error,
            "reason": telling_line(trial.error),
        }
    )
    announce("tuning with {}, after trial {} of {}".format(tuner, len(trials), TRIALS))


def judge_trials(tuner: str, trials: List[Trial]) -> str:
    times = [trial.seconds for trial in trials if trial.seconds and trial.seconds < 1e9]
    counted = "{}: {} of {} trials valid".format(tuner, len(times), len(trials))
    if not times:
        print("\n".join(trial.error for trial in trials))
        raise Fault(counted, "all-trials-fail")
    return "{}, best {:.2f} GFLOPS".format(counted, 2 * ORDER**3 / min(times) / 1e9)


def verify_matmul(job: Job, module: Any) -> None:
    """Run a module that was built from a record, where the trials ran."""
    if job.tunes_remotely:
        path = os.path.abspath("tuned.tar")
        module.export_library(path)
        module, device = upload(job, request_session(job, *users_tracker(job)), path)
    else:
        device = device_of(job.device_name)
    announce("running the tuned kernel")
    a, b = matmul_inputs()
    tensors = [to_device(array, device) for array in (a, b, numpy.full_like(a, numpy.nan))]
    module(*tensors)
    verify(to_numpy(tensors[2]), a @ b)
