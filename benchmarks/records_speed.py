"""`tvmdoctor records check` against AutoTVM's own loader, as whole processes.

Run it from the repository's root: python -m benchmarks.records_speed
"""

import argparse
import json
import random
import subprocess
import tempfile
from pathlib import Path

from benchmarks.measure import TVMDOCTOR, machine, side_by_side
from tests.checks.records.samples import KERNEL
from tests.support.environments import interpreter

TASKS = 150
LOAD = """
import sys
from tvm import autotvm
print(sum(1 for _ in autotvm.record.load_from_file(sys.argv[1])))
"""


def write_log(path, records):
    """Real conv2d records, varied in shape, configuration and time. One trial in ten fails."""
    chance = random.Random(0)
    with path.open("w") as file:
        for number in range(records):
            record = json.loads(KERNEL[number % 5])
            record["input"][2][1][1][0] = 8 * (1 + number * TASKS // records)
            record["config"]["index"] = chance.randrange(10**6)
            failed = chance.random() < 0.1
            costs = [1e9] if failed else [chance.uniform(1e-5, 1e-3) for _ in range(3)]
            record["result"] = [costs, 4 * failed, chance.uniform(0.1, 5), 1.7e9 + number / 7]
            file.write(json.dumps(record) + "\n")


def verified(command, expected):
    """`command`, once it has been seen to read every record. A failure must never be timed."""
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if expected not in " ".join(output.split()):
        raise SystemExit(f"{command[0]} did not report {expected}:\n{output}")
    return command


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=150_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    size = options.records
    with tempfile.TemporaryDirectory() as folder:
        log, large_log = Path(folder, "kernel.log"), Path(folder, "large.log")
        write_log(log, size)
        write_log(large_log, 10 * size)
        theirs, ours, large = side_by_side(
            verified([interpreter("0.9"), "-c", LOAD, log], str(size)),
            verified([TVMDOCTOR, "records", "check", log], f"{size:,} records"),
            verified([TVMDOCTOR, "records", "check", large_log], f"{10 * size:,} records"),
            rounds=options.rounds,
        )
    print(f"{machine()}\n{'':32}{'records':>11}{'seconds':>9}{'peak MB':>9}")
    for label, records, cost in (
        ("autotvm.record.load_from_file", size, theirs),
        ("tvmdoctor records check", size, ours),
        ("tvmdoctor records check", 10 * size, large),
    ):
        print(f"{label:32}{records:>11,}{cost.seconds:9.2f}{cost.megabytes:9.0f}")
    print(
        f"\n{theirs.seconds / ours.seconds:.1f} times as fast as TVM 0.9. Ten times the records "
        f"take {large.seconds / ours.seconds:.1f} times as long, "
        f"in {large.megabytes / ours.megabytes:.2f} times the memory."
    )


if __name__ == "__main__":
    main()
