"""Running a job under `run`. Its line that ends in `# here` is the one to be blamed."""

import ctypes
import json
import platform
import struct
import subprocess
from pathlib import Path

from tests.support.cli import ROOT, tvmdoctor
from tests.support.environments import Unavailable

JOB_ENVIRONMENT = {
    "PYTHONPATH": f"{Path(__file__).with_name('child')}:{ROOT / 'checks' / 'child'}",
    "PYTHONDONTWRITEBYTECODE": "1",
    "TVM_NUM_THREADS": "2",
    "COLUMNS": "200",
}


def write_job(folder, code):
    """Returns the number of the line to be blamed."""
    (folder / "job.py").write_text(code)
    return next((n for n, line in enumerate(code.split("\n"), 1) if line.endswith("# here")), None)


def run_job(folder, python, *flags, **options):
    """Returns the finished process and the report on `job.py`."""
    command = ["run", "--no-check", "--format", "json", *flags, "--", python, "job.py"]
    done = tvmdoctor(*command, cwd=folder, env=JOB_ENVIRONMENT, **options)
    report = json.loads(done.stdout)
    if "preexec_fn" not in options and any("not allow tracing" in n for n in report["notes"]):
        raise Unavailable("this system does not allow tracing")
    return done, report


def blamed(report):
    finding = report["findings"][0]
    return (
        finding["rule"],
        Path(finding["evidence"][0]["file"]).name,
        finding["evidence"][0]["line"],
    )


def table_text(report):
    return "\n".join(" ".join(row) for table in report["tables"] for row in table["rows"])


def forbid_tracing():
    """As a container's seccomp profile does: ptrace and process_vm_readv fail with EPERM."""
    first, second = {"x86_64": (101, 310), "aarch64": (117, 270)}[platform.machine()]
    load, jump_if, give = 0x20, 0x15, 0x06
    steps = [(load, 0, 0, 0), (jump_if, 2, 0, first), (jump_if, 1, 0, second)]
    steps += [(give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x50001)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program, libc = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None)
    if libc.prctl(38, 1, 0, 0, 0) or libc.prctl(22, 2, program, 0, 0):
        raise subprocess.SubprocessError("no seccomp")
