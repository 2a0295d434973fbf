"""What `run` costs a job: python benchmarks/run_overhead.py PYTHON_WITH_TVM_0_27 [ROUNDS]

The job imports TVM, compiles kernels and runs them, and prints as it goes. CPU time is that of the
whole process tree. The job also reports its own, which leaves out tvmdoctor's start and end.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import TVMDOCTOR, machine

JOB = """
import time
import numpy as np, tvm
from tvm import te
for size in range(200, 400):
    a, k = te.placeholder((size, size)), te.reduce_axis((0, size))
    b = te.compute((size, size), lambda i, j: te.sum(a[i, k] * a[k, j], k))
    square = tvm.compile(te.create_prim_func([a, b]), "llvm")
    arrays = [tvm.runtime.tensor(np.ones((size, size), "float32")) for _ in "ab"]
    for step in range(4):
        square(*arrays)
        print("size", size, "step", step, flush=True)
print(time.process_time())
"""
WAYS = {
    "alone": [],
    "run --no-capture": [TVMDOCTOR, "run", "--no-capture", "--"],
    "run": [TVMDOCTOR, "run", "--"],
    "run --stall 60": [TVMDOCTOR, "run", "--stall", "60", "--"],
}


def measure(command: list[str]) -> tuple[float, float, float]:
    """The CPU seconds of the job and of all processes, and the seconds on the clock."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    output = subprocess.check_output(command, text=True)
    after, seconds = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - started
    return float(output.split()[-1]), sum(after[:2]) - sum(before[:2]), seconds


def compare(python: str, code: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (job := Path(folder, "job.py")).write_text(code)
        commands = [[*prefix, python, str(job)] for prefix in WAYS.values()]
        runs = [[measure(command) for command in commands] for _ in range(rounds)]
    print(f"{'':18}{'job CPU':>10}{'all CPU':>10}{'clock':>10}{'added CPU':>22}")
    for way, costs in zip(WAYS, zip(*runs, strict=True), strict=True):
        job_cpu, all_cpu, clock = map(statistics.median, zip(*costs, strict=True))
        # Within one run, so that a machine whose speed drifts does not blur it.
        added = statistics.median(everything - own for own, everything, _ in costs)
        share = f"{added:.3f} s, {added / job_cpu:.1%}" if job_cpu > 1 else f"{added:.3f} s"
        print(f"{way:18}{job_cpu:10.4f}{all_cpu:10.3f}{clock:10.3f}{share:>22}")


if __name__ == "__main__":
    print(machine(), "\n\nA job that does nothing")
    compare(sys.argv[1], "import time; print(time.process_time())", 20)
    print("\nA job that compiles and runs kernels")
    compare(sys.argv[1], JOB, int(sys.argv[2]) if sys.argv[2:] else 5)
