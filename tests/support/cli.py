"""Running the installed command as a user does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.environments import Unavailable

TVMDOCTOR = str(Path(sys.executable).with_name("tvmdoctor"))
ROOT = Path(__file__).parents[2]


def tvmdoctor(*arguments, env=None, timeout=600, **options):
    """Return the finished process. `env` adds to the environment."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run(
        [TVMDOCTOR, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        **options,
    )


def tvmdoctor_json(*arguments, **options):
    """Return (exit code, document)."""
    done = tvmdoctor(*arguments, "--format", "json", **options)
    assert done.returncode in (0, 1), done.stderr
    return done.returncode, json.loads(done.stdout)


def advice(finding):
    """All the wording of a finding in a JSON document."""
    fixes = [f"{fix['text']} {fix['command'] or ''}" for fix in finding["fixes"]]
    return " ".join([finding["title"], *finding["causes"], *fixes])


def require_program(name):
    path = shutil.which(name)
    if not path:
        raise Unavailable(f"{name} is not installed")
    return path
