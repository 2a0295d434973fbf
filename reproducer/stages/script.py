"""A failed stage as one script that needs no tvmdoctor."""

import itertools
import re
import string
import textwrap
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from tvmdoctor.kb.errors import file_errors
from tvmdoctor.reproducer.stages.child.state import StepId
from tvmdoctor.reproducer.stages.experiment import Experiment, StageResult
from tvmdoctor.reproducer.stages.order import prerequisites

Hide = Callable[[Any], Any]  # Returns its plain data, redacted.
_HERE = Path(__file__).parent
_MODULE_FOLDERS = (_HERE / "child", _HERE.parents[1] / "checks" / "child")
_OWN_IMPORT = re.compile(r"^from \.\S* import (\([^)]*\)|.*)\n", re.MULTILINE)


class _Template(msgspec.Struct):
    code: str
    modules: list[str] = []


class _Templates(msgspec.Struct):
    frame: str
    steps: dict[StepId, _Template]


def save_script(folder: Path, experiment: Experiment, result: StageResult, hide: Hide) -> Path:
    """Never replaces a file."""
    results = [experiment.results[stage] for stage in _earlier_stages(result)] + [result]
    settings = result.settings | experiment.machine() | {"tunes_remotely": False}
    for each in experiment.results.values():
        for more in each.reply.all("settings"):
            settings |= more
    header = [f"Stage {result.stage} for {experiment.target.text}: {result.detail}"]
    if experiment.status("import") == "passed":
        header.append(f"Seen on {experiment.results['import'].detail}.")
    steps = [StepId(step) for each in results for step in each.reply.all("step")]
    if result.stage in ("tune", "replay"):  # They build kernels of their own.
        steps = [StepId.IMPORT, StepId.READ_TARGET, *steps]
    text = render_script(header, steps, settings, hide)
    with file_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = folder / f"tvm_{result.stage}_failure{f'_{number}' if number > 1 else ''}.py"
            if not path.is_symlink() and not path.exists():
                break
        path.write_text(text, encoding="utf-8")
    return path


def render_script(
    header: list[str], steps: Iterable[StepId], settings: Mapping[str, Any], hide: Hide
) -> str:
    """The user's text enters only as an escaped comment or a literal."""
    templates = msgspec.toml.decode((_HERE / "templates.toml").read_bytes(), type=_Templates)
    chosen = [templates.steps[step] for step in steps]
    code = "\n".join(template.code.rstrip() for template in chosen)
    names = dict.fromkeys(name for template in chosen for name in template.modules)
    modules = "\n\n\n".join(map(_module_source, names))
    used = {name: settings[name] for name in re.findall(r"\bstate\.(\w+)", code + modules)}
    header, shown = hide([header, used])
    if shown != used:
        header.append("Some settings below are redacted. Put your own in before you run this.")
    return string.Template(templates.frame).substitute(
        header="\n".join("# " + ascii(line)[1:-1] for line in header),
        steps=textwrap.indent(code, "    "),
        modules=modules,
        settings="\n".join(f"        {name}={value!a}," for name, value in shown.items()),
    )


def _module_source(name: str) -> str:
    path = next(filter(Path.exists, (folder / f"{name}.py" for folder in _MODULE_FOLDERS)))
    return re.sub(r"\n{3,}", "\n\n", _OWN_IMPORT.sub("", path.read_text("utf-8"))).strip()


def _earlier_stages(result: StageResult) -> list[str]:
    if result.settings["library"]:
        return []
    if result.stage in ("tune", "replay"):
        return ["tune"] if result.stage == "replay" else []
    return prerequisites(result.stage, remote=True)
