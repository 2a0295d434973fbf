"""Choosing the library that runs a kernel without TVM."""

import importlib.util
from typing import Callable, List

from .channel import send
from .job import Job, Skip


def control_actions(job: Job) -> List[Callable[[Job], str]]:
    for package in (str(job.library), "numpy"):
        if not importlib.util.find_spec(package):
            send(absent=package)
            raise Skip("{} is not installed".format(package))
    from .control_kernels import run_with_cupy, run_with_llvmlite, run_with_pyopencl

    runners = {"llvmlite": run_with_llvmlite, "cupy": run_with_cupy, "pyopencl": run_with_pyopencl}
    return [runners[str(job.library)]]
