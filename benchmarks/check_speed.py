"""Plain `tvmdoctor check` against the examined interpreter's own `import tvm`.

    python benchmarks/check_speed.py PYTHON [ROUNDS]

The probes run in parallel, so the ratio needs two idle cores. Exits 1 above the limit.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

LIMIT = 1.5


def measure(command: list[str], folder: str) -> tuple[float, float]:
    """Return wall-clock and CPU seconds."""
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(python: str, rounds: str = "7") -> int:
    python = os.path.abspath(python)
    tool = os.path.join(os.path.dirname(sys.executable), "tvmdoctor")
    commands = {
        "import tvm": [python, "-c", "import tvm"],
        "tvmdoctor check": [tool, "check", "--python", python],
    }
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, median of {rounds}")
    with tempfile.TemporaryDirectory() as folder:
        # They alternate, so a change of load falls on both. The first round warms the caches.
        timings = [
            [measure(command, folder) for command in commands.values()]
            for _ in range(int(rounds) + 1)
        ][1:]
    walls = []
    for name, runs in zip(commands, zip(*timings, strict=True), strict=True):
        wall, cpu = map(statistics.median, zip(*runs, strict=True))
        walls.append(wall)
        print(f"{name:16} {wall:5.2f} s wall {cpu:5.2f} s CPU")
    print(f"ratio {walls[1] / walls[0]:.2f} (limit {LIMIT})")
    return int(walls[1] > LIMIT * walls[0])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else __doc__)
