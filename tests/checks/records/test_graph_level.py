"""A graph-level log is read by position, so no command may shorten one without saying so."""

import pytest

from tests.checks.records.samples import ANSOR, GRAPH, KERNEL, ask_tvm, edited, write
from tests.support.cli import tvmdoctor
from tvmdoctor import best_records, repair_records
from tvmdoctor.kb.errors import InputError

FIRST, SECOND = GRAPH
OTHER_LAYOUT = KERNEL[0] if b"[8, 8, 3, 3]" in KERNEL[0] else KERNEL[5]


@pytest.mark.parametrize(
    "records",
    [[FIRST, FIRST, SECOND], [FIRST, SECOND, FIRST.rstrip()], GRAPH * 2, [FIRST] * 30],
    ids=["adjacent", "no-final-newline", "two-runs", "one-layer"],
)
def test_best_refuses_repeated_layers(tmp_path, records):
    with pytest.raises(InputError, match=r"apply_graph_best.*--kernel-level"):
        best_records(write(tmp_path / "net.log", records), output=tmp_path / "out.log")
    assert [path.name for path in tmp_path.iterdir()] == ["net.log"]


@pytest.mark.parametrize(
    "logs",
    [[[FIRST, OTHER_LAYOUT, SECOND]], [GRAPH, [edited(FIRST, seconds=1e-9)]]],
    ids=["a-layer-with-two-schedules", "merged"],
)
def test_best_says_so_where_the_log_may_be_graph_level(tmp_path, logs):
    paths = [write(tmp_path / f"{at}.log", records) for at, records in enumerate(logs)]
    (note,) = best_records(*paths, output=tmp_path / "out.log").notes
    assert "apply_graph_best" in note
    assert str(paths[0]) in note


@pytest.mark.parametrize(
    "records", [GRAPH, KERNEL, KERNEL * 2, ANSOR * 2], ids=["all-kept", "search", "twice", "ansor"]
)
def test_best_is_silent_on_other_logs(tmp_path, records):
    notes = best_records(write(tmp_path / "in.log", records), output=tmp_path / "out.log").notes
    assert "graph" not in "".join(notes)


def test_repair_says_when_a_layer_may_be_lost(tmp_path):
    def notes(*parts, **options):
        log = write(tmp_path / "net.log", *parts)
        return "".join(repair_records(log, tmp_path / "out", force=True, **options).notes)

    assert "may lack a layer" in notes(FIRST, SECOND[:90] + b"\n", FIRST)
    assert "--run-length" in notes(GRAPH, GRAPH, last_run=True)
    assert notes(FIRST, b"\n", SECOND) == notes(KERNEL, FIRST[:90]) == ""


@pytest.mark.slow
def test_tvm_needs_the_repeated_layer(tmp_path):
    write(tmp_path / "net.log", FIRST, FIRST, SECOND)
    assert tvmdoctor("records", "best", "net.log", "-o", "out.log", cwd=tmp_path).returncode == 2
    forced = ("records", "best", "net.log", "-o", "out.log", "--kernel-level")
    assert tvmdoctor(*forced, cwd=tmp_path).returncode == 0
    program = """
import json
from tvm import autotvm
layers = [given for given, _ in autotvm.record.load_from_file("net.log")]
def serves(context):
    try:
        return all(context._query_inside(at.target, at.task.workload) is not None for at in layers)
    except AssertionError:
        return False
graph, history = autotvm.apply_graph_best, autotvm.apply_history_best
print(json.dumps([serves(graph("net.log")), serves(graph("out.log")), serves(history("out.log"))]))
"""
    assert ask_tvm("0.9", program, tmp_path) == [True, False, True]
