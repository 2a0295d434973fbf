"""Installs broken pairs, runs the command that `check` prints, and checks again.

    python benchmarks/ffi_advice.py FOLDER

FOLDER gets a virtual environment, as for ffi_pairs.py. Exits 1 if a command does not cure its case.
"""

import os
import subprocess
import sys
from pathlib import Path

from ffi_pairs import FFI, PACKAGES, Bench

import tvmdoctor

CASES = (
    ("tilelang==0.1.8", "0.1.16"),
    ("tilelang==0.1.8", "0.1.11"),  # It imports, and cannot lower a kernel.
    ("tilelang==0.1.9", "0.1.12"),
    ("tilelang==0.1.10", "0.1.14.post1"),
    ("tilelang==0.1.11", "0.1.16"),
    ("tilelang==0.1.12", "0.1.10"),  # Too old.
    ("tilelang==0.1.16", "0.1.16"),  # Not admitted, so not in the table.
    ("apache-tvm==0.26.0", "0.1.16"),
    ("apache-tvm==0.25.0.post1 xgrammar==0.2.9", "0.1.16"),
    ("tilelang==0.1.9 xgrammar==0.2.9", "0.1.16"),
    ("tilelang==0.1.8 xgrammar==0.2.9", "0.1.16"),  # No release suits both: one is upgraded.
)


def is_cured(bench: Bench, requirements: str, ffi: str) -> bool:
    bench.uv("uninstall", *PACKAGES)
    for name, version in (each.split("==") for each in requirements.split()):
        bench.uv("install", "typing-extensions", *PACKAGES[name].beside)
        bench.swap(name, version)
    bench.swap(FFI, ffi)
    first = tvmdoctor.check(python=bench.python, timeout=300).findings[0]
    command = next(fix.command for fix in first.fixes if fix.command)
    subprocess.run(command, shell=True, check=True, capture_output=True)
    after = tvmdoctor.check(python=bench.python, timeout=300)
    left = [each.rule for each in after.findings if each.severity != "info"]
    left += [step.name for step in after.steps if step.status not in ("passed", "skipped")]
    print(
        f"{requirements} with {ffi}: {first.rule} ({first.confidence}), "
        f"{command.partition(' -m ')[2]}: {', '.join(left) or 'works'}",
        flush=True,
    )
    return not left


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    bench = Bench(Path(sys.argv[1]).absolute())
    sys.exit(not all([is_cured(bench, *case) for case in CASES]))  # noqa: C419
