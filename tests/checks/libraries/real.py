"""Libraries that real TVM exports, what a real load says of them, and what the tool says."""

import json
import subprocess
from pathlib import Path

import tvmdoctor

CHILD = Path(__file__).with_name("child")


def export(python, folder):
    folder.mkdir(exist_ok=True)
    done = subprocess.run([python, CHILD / "export.py"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return sorted(folder.glob("*-*.*"))


def really_works(python, libraries):
    """Also returns the errors."""
    done = subprocess.run([python, CHILD / "use.py", *libraries], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {Path(path): works for path, works in json.loads(done.stdout).items()}, done.stderr


def verdicts(libraries, snapshot):
    steps = tvmdoctor.check(*libraries, snapshot=snapshot).steps
    return dict(zip(libraries, (step for step in steps if step.name == "load"), strict=True))
