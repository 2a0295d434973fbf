"""Runs the job's stages in order, up to the first that fails."""

import faulthandler
import json
import os
import sys
import time
import traceback
from typing import Callable, Iterable

from .channel import announce, send, watch
from .job import Fault, Job, Skip
from .wording import telling_line

MARKER = "\n--- tvmdoctor stage: {} ---\n"  # Divides the output among the stages.


def import_tvm(job: Job) -> str:
    announce("importing TVM")
    import tvm

    faulthandler.disable()  # tvm-ffi has replaced its handler.
    faulthandler.enable(all_threads=False)
    version = str(getattr(tvm, "__version__", "of unknown version"))
    send(version=version)
    if not hasattr(tvm, "get_global_func"):
        raise ImportError("{} is not Apache TVM".format(tvm))
    return "TVM " + version


def actions_of(stage: str, job: Job) -> Iterable[Callable[[Job], str]]:
    """Nothing is imported before its stage, so that a failing import is that stage's result."""
    if job.library:
        from .controls import control_actions

        return control_actions(job)
    if stage == "import":
        return [import_tvm]
    from .plan import tvm_actions

    return tvm_actions(stage, job)


def run_stage(stage: str, job: Job) -> str:
    sys.stderr.write(MARKER.format(stage))
    send(started=stage)
    started, details = time.monotonic(), []
    status, fault = "passed", None
    try:
        for action in actions_of(stage, job):
            send(action=action.__name__)
            details.append(action(job))
    except Skip as reason:
        status, details = "skipped", [str(reason)]
    except Fault as error:
        status, details = "failed", [str(error)]
        fault = {"rule": error.rule, "values": error.values}
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        status, details = "failed", [telling_line("{}: {}".format(type(error).__name__, error))]
    detail = "; ".join(filter(None, details))
    send(status=status, detail=detail, fault=fault, seconds=time.monotonic() - started)
    return status


def run_job() -> None:
    with open("job.json", encoding="utf-8") as settings:
        job = Job(own_farm=None, **json.load(settings))
    watch(job.timeout)
    for stage in job.stages:
        status = run_stage(stage, job)
        if status == "failed" or (stage, status) == ("tune", "skipped"):
            break
    sys.stdout.flush()
    os._exit(0)  # TVM's servers and workers can hang at exit. The tool ends them.
