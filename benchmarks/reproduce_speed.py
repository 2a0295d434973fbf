"""Time the default `tvmdoctor reproduce` against `import tvm`. Exits 1 above the limit.

python benchmarks/reproduce_speed.py PYTHON_WITH_TVM [--rounds N]
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

LIMIT = 15


def timed(command: list[str]) -> tuple[float, str]:
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started, done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    importing = [options.python, "-c", "import tvm"]
    tool = str(Path(sys.executable).with_name("tvmdoctor"))
    reproducing = [tool, "reproduce", "--python", options.python, "--format", "json"]
    timed(importing)  # Warms the file cache.
    imports, runs, stages = [], [], dict[str, list[float]]()
    for _ in range(options.rounds):  # Interleaved, so that a busy machine slows both alike.
        imports.append(timed(importing)[0])
        seconds, output = timed(reproducing)
        runs.append(seconds)
        for step in json.loads(output)["steps"]:
            if step["status"] != "passed":
                sys.exit(f"{step['name']} did not pass, so the time means nothing")
            stages.setdefault(step["name"], []).append(step["seconds"])
    for name, times in (stages | {"reproduce": runs, "import tvm": imports}).items():
        print(f"{name:12}{statistics.median(times):7.2f} s")
    ratio = statistics.median(runs) / statistics.median(imports)
    print(f"reproduce takes {ratio:.1f} times import tvm; the limit is {LIMIT}")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
