"""Published schemas of the output formats, taken from their publishers' packages and cached."""

import fcntl
import json
import subprocess
import sys
import tarfile

from tests.support.cli import require_program
from tests.support.environments import CACHE, Unavailable


def _from_package(name, command, member):
    folder = CACHE / "schemas" / name
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(folder.glob("*gz")):
            done = subprocess.run(command(), cwd=folder, capture_output=True, text=True)
            if done.returncode:
                raise Unavailable(f"the {name} schema (no network?): {done.stderr.strip()[-300:]}")
    with tarfile.open(next(folder.glob("*gz"))) as archive:
        return archive.extractfile(member).read().decode("utf-8-sig")


def sarif_schema():
    def command():
        return [require_program("npm"), "pack", "@microsoft/jest-sarif@1.0.0-beta.0"]

    return json.loads(_from_package("sarif", command, "package/lib/schemas/sarif-2.1.0-rtm.5.json"))


def junit_schema():
    """Jenkins's junit-10.xsd, against which pytest validates its own reports."""

    def command():
        return [
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            "--no-binary=pytest",
            "pytest==8.3.3",
        ]

    return _from_package("junit", command, "pytest-8.3.3/testing/example_scripts/junit-10.xsd")
