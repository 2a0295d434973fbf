"""tvmdoctor model"""

import signal
import sys
from pathlib import Path

import typer

from tvmdoctor import api
from tvmdoctor.commands import Call, argument, calls, option
from tvmdoctor.gate import FailOn, exit_code
from tvmdoctor.render import Presentation, write_report

_FILE = "An .onnx file, or a .pt2 from torch.export. Loading a .pt2 can run code in it."
_TIMEOUT = "The limit for it all. A step that is silent for a quarter of it hangs. Default: 1200."


@calls(
    api.model,
    file=argument(Path, "FILE", _FILE),
    rtol=option(float | None, "--rtol", "R", "Relative tolerance. Default: 0.001 for float32."),
    atol=option(float | None, "--atol", "A", "Absolute tolerance. Default: 0.0001 for float32."),
    speed=option(bool, "--speed", None, "Time it by kernel, and try to make it faster."),
    budget=option(float | None, "--budget", "SECONDS", "The time for faster builds. Default: 90."),
    records=option(Path | None, "--records", "PATH", "Your MetaSchedule database or AutoTVM log."),
    save=option(Path | None, "--save", "DIR", "Write each fault's smallest model, and the fix."),
    timeout=option(float | None, "--timeout", "SECONDS", _TIMEOUT),
)
def command(
    call: Call, format: str = "text", fail_on: FailOn | None = None, verbose: bool = False
) -> None:
    report, fail_on = call(), fail_on or call.config.fail_on
    write_report(report, Presentation(format, fail_on, verbose), sys.stdout)
    was_interrupted = any(finding.values.get("why") == "interrupt" for finding in report.findings)
    raise typer.Exit(128 + signal.SIGINT if was_interrupted else exit_code(report, fail_on))
