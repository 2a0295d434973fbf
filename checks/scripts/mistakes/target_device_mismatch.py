"""A module is built for one kind of device and run on another."""

import ast
from collections.abc import Iterator

from tvmdoctor.checks.scripts import tvm_objects
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script
from tvmdoctor.kb.results import Observation

_LOGGED_AS = "wrong-device-argument"


def find(context: Context) -> Iterator[Observation]:
    script = context.script
    runs = tvm_objects.runs(script)
    # A function's own target, or a virtual device, outranks the target of the build.
    if not runs or script.source.mentions(r"""["']target["'] *[:,]|(?i:vdevice|on_device)"""):
        return
    for run in runs:
        target = tvm_objects.target_of(script, run.build)
        wanted, given = target and tvm_objects.device_kind(target.kind), run.device.kind
        if not (target and wanted and given) or wanted == given or run.device.is_remote:
            continue
        if not (context.guards.expects_failure(run.call) or _may_be_skipped(script, run)):
            lines = (run.device.made, target.written, run.call)
            yield Observation(
                # Under the log's rule, the two become one finding.
                rule=_LOGGED_AS if context.log_shows(_LOGGED_AS) else "target-device-mismatch",
                confidence=context.confidence(_LOGGED_AS),
                values={"target": target.kind, "wanted": wanted, "given": given},
                evidence=script.source.evidence_lines(lines),
            )
            return


def _may_be_skipped(script: Script, run: tvm_objects.Run) -> bool:
    """As in `if target == "opencl":`, in a script whose target the user edits."""
    around_build = set(script.bindings.ancestors(run.build))
    for branch in script.bindings.ancestors(run.call):
        if isinstance(branch, ast.If | ast.IfExp):
            names = (node for node in ast.walk(branch.test) if isinstance(node, ast.Name))
            if branch not in around_build or any(
                tvm_objects.read_target(script, at) for at in names
            ):
                return True
    return False
