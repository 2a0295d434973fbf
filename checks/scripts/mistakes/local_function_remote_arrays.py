"""A module that was built here is run with the arrays or the device of an RPC session."""

from collections.abc import Iterator

from tvmdoctor.checks.scripts import tvm_objects
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.kb.results import Observation

RULE = "rpc-local-function-remote-arrays"


def find(context: Context) -> Iterator[Observation]:
    source = context.script.source
    mistaken = [
        run
        for run in tvm_objects.runs(context.script)
        if run.device.is_remote and not context.guards.expects_failure(run.call)
    ]
    if mistaken:
        lines = (node for run in mistaken for node in (run.call, run.build, run.device.made))
        yield Observation(
            rule=RULE,
            confidence=context.confidence(RULE, "wrong-device-argument"),
            evidence=source.evidence_lines(lines),
        )
