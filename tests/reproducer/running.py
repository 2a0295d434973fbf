"""Running `tvmdoctor reproduce`, and the broken tools that its tests set up."""

import contextlib
import json
import os
import uuid

import psutil

from tests.support.cli import tvmdoctor_json
from tests.support.environments import CACHE, interpreter

WITNESS = "TVMDOCTOR_TEST_WITNESS"


class Result:
    def __init__(self, code, document):
        self.code, self.document = code, document
        self.findings, self.unexplained = document["findings"], document["unexplained"]
        self.statuses = {step["name"]: step["status"] for step in document["steps"]}
        self.details = {step["name"]: step["detail"] for step in document["steps"]}
        self.rules = [finding["rule"] for finding in self.findings]
        self.broken = {
            name: status
            for name, status in self.statuses.items()
            if status not in ("passed", "skipped")
        }

    def __repr__(self):
        return json.dumps(self.document, indent=1)


def processes_marked(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(WITNESS) == mark:
                found.append(process)
    return found


def reproduce(folder, era, *arguments, env=None):
    """Every run also asserts that no process, and so no port, and no temporary file is left."""
    mark = uuid.uuid4().hex
    temp = folder / f"temp-{mark}"
    temp.mkdir()
    env = {"TMPDIR": temp, WITNESS: mark} | (env or {})
    result = Result(
        *tvmdoctor_json("reproduce", "--python", interpreter(era), *arguments, env=env, cwd=folder)
    )
    assert processes_marked(mark) == []
    assert list(temp.iterdir()) == []
    return result


def program(folder, name, body):
    path = folder / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def path_with(folder):
    return f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"


def at_startup(folder, code):
    """The environment in which `code` runs first in the examined interpreter and its workers."""
    (folder / "site").mkdir()
    (folder / "site" / "sitecustomize.py").write_text(
        f"import sys\nif sys.prefix.startswith({str(CACHE)!r}):\n    exec({code!r})\n"
    )
    return {"PYTHONPATH": folder / "site"}
