"""The failing case as one script, cut from the very code that ran."""

import ast
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tvmdoctor.kb.errors import InputError
from tvmdoctor.reproducer.excerpts import definitions_for, job_fields
from tvmdoctor.reproducer.experiment import Experiment
from tvmdoctor.reproducer.launcher import Outcome
from tvmdoctor.reproducer.stages import prerequisites

Hide = Callable[[Any], Any]  # Returns its plain data, redacted.
# Earlier actions that no later one needs. The script states the target's properties as constants.
_LEFT_OUT = ("describe_target", "import_tvm", "run_here", "run_emulated")


def save_script(folder: Path, experiment: Experiment, outcome: Outcome, hide: Hide) -> Path:
    """Never replaces a file."""
    text = script_for(experiment, outcome, hide)
    for number in itertools.count(1):
        path = folder / f"tvm_{outcome.stage}_failure{f'_{number}' if number > 1 else ''}.py"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not path.is_symlink() and not path.exists():
                path.write_text(text, encoding="utf-8")
                break
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror or error}") from None
    return path


def script_for(experiment: Experiment, outcome: Outcome, hide: Hide = lambda data: data) -> str:
    actions = _actions(experiment, outcome)
    known = outcome.job | experiment.machine() | {"relay": None}
    definitions = definitions_for(actions, known)
    used = {field for definition in definitions for field in job_fields(definition)}
    lines: dict[type, list[str]] = {ast.Import: [], ast.ImportFrom: [], ast.Assign: []}
    blocks: list[str] = []
    for definition in definitions:
        lines.get(type(definition), blocks).append(ast.unparse(definition))
    imports = sorted({*lines[ast.Import], "import os", "import tempfile"})
    imports += sorted({*lines[ast.ImportFrom], "from types import SimpleNamespace"})
    header = [f"Stage {outcome.stage} for {experiment.target.text}: {outcome.detail}"]
    if experiment.status("import") == "passed":
        header.append(f"Seen on {experiment.outcomes['import'].detail}.")
    settings = {name: value for name, value in (known | {"own_farm": None}).items() if name in used}
    hidden = hide([header, settings])
    if hidden[1] != settings:
        hidden[0].append("Some settings below are redacted. Put your own in before you run this.")
    header, settings = hidden
    main = [
        'if __name__ == "__main__":',
        "job = SimpleNamespace(",
        *(f"    {name}={value!a}," for name, value in settings.items()),
        ")",
        'os.environ.setdefault("TOPHUB_LOCATION", "NONE")',
        "with tempfile.TemporaryDirectory() as folder:",
        "    os.chdir(folder)",
    ]
    calls = [f"    print({name}(job), flush=True)" for name in actions]
    if "own_farm" in used:  # TVM cannot stop its servers once Python is shutting down.
        stop = ["    for server in job.own_farm or ():", "        server.terminate()"]
        calls = ["    try:", *(f"    {line}" for line in calls), "    finally:"]
        calls += [f"    {line}" for line in stop]
    main += calls
    comments = ["# " + ascii(line)[1:-1] for line in header]
    parts = ["\n".join(comments), "\n".join(imports), "\n".join(lines[ast.Assign]), *blocks]
    return "\n\n".join([*filter(None, parts), "\n    ".join(main)]) + "\n"


def _actions(experiment: Experiment, outcome: Outcome) -> list[str]:
    own: list[str] = outcome.all("action")
    if outcome.job.get("library") or outcome.stage == "import":
        return own
    if outcome.stage in ("tune", "replay"):
        tuning = experiment.outcomes["tune"].all("action") if outcome.stage == "replay" else []
        return ["read_target", *tuning, *own]
    earlier = prerequisites(outcome.stage, remote=True)
    names = [name for stage in earlier for name in experiment.outcomes[stage].all("action")]
    return [name for name in names if name not in _LEFT_OUT] + [
        name for name in own if name != "describe_target" or name == own[-1]
    ]
