"""The line to change, for causes that a log shows and a script alone cannot."""

from collections.abc import Iterator

from msgspec.structs import replace

from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.kb.results import Observation

# rule: the functions near whose calls its fix goes
_PLACES = {
    "constant-folding-tasks": ("extract_from_program", "extract_from_multiple_program"),
    "no-tuning-record": ("apply_history_best", "apply_graph_best", "ApplyHistoryBest"),
    "tracker-unreachable": ("connect_tracker", "RPCRunner", "request_remote"),
    "rpc-server-unreachable": ("connect",),
}


def find(context: Context) -> Iterator[Observation]:
    script = context.script
    for seen in {seen.rule: seen for seen in context.logged if seen.rule in _PLACES}.values():
        names = ((call, script.name(call.func) or "") for call in script.calls)
        calls = [
            call
            for call, name in names
            if name.startswith("tvm.") and name.rpartition(".")[2] in _PLACES[seen.rule]
        ]
        if calls:
            # It adds lines to the log's finding, and is no further occurrence.
            yield replace(seen, evidence=list(map(script.source.evidence, calls)), count=0)
