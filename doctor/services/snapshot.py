"""Taking a snapshot of an environment."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tvmdoctor import __version__
from tvmdoctor.checks.probes.collection import OnStep, collect
from tvmdoctor.checks.probes.questions import DEFAULT_TIMEOUT, Questions, check_timeout
from tvmdoctor.checks.process.interpreter import Interpreter


def take_snapshot(
    interpreter: Interpreter,
    questions: Questions,
    *,
    scripts: Sequence[Path] = (),
    timeout: float = DEFAULT_TIMEOUT,
    on_step: OnStep | None = None,
) -> dict[str, Any]:
    """Imports resolve as for `scripts`, or else as for a script in the working folder."""
    folders = [path.absolute().parent for path in scripts] or [Path.cwd()]
    request = _request(questions, list(dict.fromkeys(map(str, folders))), timeout)
    return collect(interpreter.path, request, on_step)


def probe_script(questions: Questions, timeout: float = DEFAULT_TIMEOUT) -> str:
    from tvmdoctor.checks.probes.script import standalone_script

    return standalone_script(_request(questions, [], timeout))


def as_text(snapshot: dict[str, Any]) -> str:
    """ASCII only, so that no terminal or clipboard can harm it."""
    return json.dumps(snapshot, indent=1) + "\n"


def _request(questions: Questions, folders: list[str], timeout: float) -> dict[str, Any]:
    check_timeout(timeout)
    return questions.as_request(folders, timeout, __version__)
