"""Real records from the fixtures, and ways to vary them."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.environments import interpreter
from tvmdoctor.checks.records.examination import examine_records

FIXTURES = Path(__file__).parent / "fixtures"
WORKLOAD_FILE, RECORD_FILE = "database_workload.json", "database_tuning_record.json"


def lines_of(name):
    return (FIXTURES / name).read_bytes().splitlines(keepends=True)


KERNEL, GRAPH, ANSOR = lines_of("kernel.log"), lines_of("graph.log"), lines_of("ansor.json")
VALID = KERNEL[:15]  # Three tasks of five trials. The last five all failed.
WORKLOADS = lines_of(f"database-0.27/{WORKLOAD_FILE}")
TRIALS = lines_of(f"database-0.27/{RECORD_FILE}")  # For workloads 0, 1, 2, 0, 1, 2, ...


def write(path, *parts):
    path.write_bytes(b"".join(p if isinstance(p, bytes) else b"".join(p) for p in parts))
    return path


def write_database(folder, workloads=WORKLOADS, trials=TRIALS):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write(folder / WORKLOAD_FILE, workloads)
    write(folder / RECORD_FILE, trials)
    return folder


def edited(line, *, target=None, seconds=None, error=None):
    """An AutoTVM record with other values."""
    record = json.loads(line)
    record["input"][0] = target or record["input"][0]
    record["result"][0] = [seconds] if seconds else record["result"][0]
    record["result"][1] = record["result"][1] if error is None else error
    return json.dumps(record).encode() + b"\n"


def in_format_0_1(line):
    """A record laid out as TVM 0.6's encode does."""
    record = json.loads(line)
    target, name, arguments, keywords = record["input"]
    config = {"i": 1, "c": None, "e": record["config"]["entity"], "t": "direct"}
    old = [target, "topi_nn_conv2d", arguments, keywords, [name.split("_")[0], *arguments], config]
    return json.dumps({"r": record["result"], "i": old, "v": 0.1}).encode() + b"\n"


def observed(*paths, **options):
    return {seen.rule: seen for seen in examine_records(paths, **options).observations}


def run_tvm(release, program, folder):
    """Run `program` on real TVM. It can import the fixtures' scripts."""
    preamble = f"import sys; sys.dont_write_bytecode = True; sys.path.append({str(FIXTURES)!r})\n"
    write(folder / "program.py", (preamble + program).encode())
    command = [interpreter(release), "program.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)


def ask_tvm(release, program, folder):
    """What `program` prints as JSON on its last line."""
    done = run_tvm(release, program, folder)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
