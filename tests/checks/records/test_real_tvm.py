"""Real TVM judges what repair and best write."""

import json
import shlex

import pytest

from tests.checks.records.samples import (
    ANSOR,
    GRAPH,
    KERNEL,
    RECORD_FILE,
    VALID,
    WORKLOAD_FILE,
    ask_tvm,
    edited,
    lines_of,
    observed,
    run_tvm,
    write,
    write_database,
)
from tests.support.cli import advice, tvmdoctor, tvmdoctor_json
from tvmdoctor import best_records, repair_records
from tvmdoctor.checks.logs.diagnosis import diagnose_text

pytestmark = pytest.mark.slow


def explain(folder, output, *files):
    write(folder / "error.log", output.encode())
    return tvmdoctor_json("explain", "error.log", *files, cwd=folder)


def run_repair(finding, folder):
    """Run the advised command as it is printed, and return the file that it names."""
    commands = [fix["command"] for fix in finding["fixes"] if fix["command"]]
    words = shlex.split(next(command for command in commands if "records repair" in command))
    assert tvmdoctor(*words[1:], cwd=folder).returncode == 0
    return words[words.index("-o") + 1]


def test_the_json_decode_failure_from_provocation_to_cure(tmp_path):
    cut = KERNEL[7].index(b'"sp", ') + 6
    write(tmp_path / "kernel.log", KERNEL[:7], KERNEL[7][:cut], b"\0" * 64, KERNEL[8:])
    failed = run_tvm(
        "0.9", 'from tvm import autotvm\nautotvm.apply_history_best("kernel.log")', tmp_path
    )
    assert "JSONDecodeError: Expecting value: line 1 column" in failed.stderr

    code, alone = explain(tmp_path, failed.stderr)
    finding = alone["findings"][0]
    assert (code, finding["rule"], finding["confidence"]) == (1, "record-file-damaged", "likely")
    assert "need no escaping" in advice(finding)
    (joined,) = [
        f
        for f in explain(tmp_path, failed.stderr, "kernel.log")[1]["findings"]
        if f["severity"] == "error"
    ]
    assert (joined["rule"], joined["confidence"]) == ("record-file-damaged", "confirmed")
    assert (joined["evidence"][0]["file"], joined["evidence"][0]["line"]) == ("kernel.log", 8)

    program = f"""
from tvm import autotvm
for path in {[run_repair(finding, tmp_path), run_repair(joined, tmp_path)]!r}:
    assert len(autotvm.apply_history_best(path).best_by_targetkey) == 3
    stamps = [result.timestamp for _, result in autotvm.record.load_from_file(path)]
print(stamps)
"""
    expected = [json.loads(line)["result"][3] for line in KERNEL[:7] + KERNEL[8:]]
    assert ask_tvm("0.9", program, tmp_path) == expected


def spoiled(lines):
    """Each way of damaging a file, with the positions of the lines that survive it."""
    first, second, third = lines[:3]
    return {
        "cut": (first + second[:100] + b"\n" + third, [0, 2]),
        "cut-late": (first + second[:-5] + b"\n" + third, [0, 2]),
        "resumed": (first + second[:100] + third, [0, 2]),
        "nul": (first + b"\0" * 99 + second + third, [0, 1, 2]),
        "glued": (first[:-1] + second + third, [0, 1, 2]),
        "blank": (first + b"\n" + second + third, [0, 1, 2]),
        "bom": (b"\xef\xbb\xbf" + first + second + third, [0, 1, 2]),
        "utf-16": ((first + second + third).decode().encode("utf-16"), [0, 1, 2]),
        "curly": (first + second.replace(b'"', "“".encode()) + third, [0, 1, 2]),
        "console": (first + b"Done.\n" + second + third, [0, 1, 2]),
        "indented": (first + b" " + second + third, [0, 1, 2]),
        "crlf": ((first + second + third).replace(b"\n", b"\r\n"), [0, 1, 2]),
        "comment": (b"# mine\n" + first + second + third[:-1], [0, 1, 2]),
    }


LOAD_LOGS = """
import glob, json, traceback
from tvm import auto_scheduler, autotvm
loaded = {}
for path in glob.glob("*.in") + glob.glob("*.out"):
    load = auto_scheduler.load_records if path.startswith("ansor") else autotvm.record.load_from_file
    try:
        loaded[path] = [result.all_cost for _, result in load(path)]
    except Exception:
        loaded[path] = traceback.format_exc()
print(json.dumps(loaded))
"""


def test_check_agrees_with_tvm_on_what_is_damage_and_tvm_loads_each_repair(tmp_path, kb):
    expected = {}
    for tuner, lines, key in (("autotvm", KERNEL, "result"), ("ansor", ANSOR, "r")):
        for name, (content, survivors) in spoiled(lines).items():
            repair_records(
                write(tmp_path / f"{tuner}-{name}.in", content), tmp_path / f"{tuner}-{name}.out"
            )
            expected[f"{tuner}-{name}"] = [json.loads(lines[at])[key][2] for at in survivors]
    loaded = ask_tvm("0.9", LOAD_LOGS, tmp_path)
    for name, records in expected.items():
        before = loaded[f"{name}.in"]
        assert loaded[f"{name}.out"] == records, name
        assert ("record-file-damaged" in observed(tmp_path / f"{name}.in")) == (
            before != records
        ), name
        if isinstance(before, str):
            rules = {seen.rule for seen in diagnose_text(before, kb).observations}
            assert "record-file-damaged" in rules, before


def test_best_agrees_with_tvms_own_choice(tmp_path):
    tie = edited(VALID[1], seconds=1e-7), edited(VALID[2], seconds=1e-7)
    slow_board = [
        edited(line, target="llvm -device=arm_cpu -model=pi", seconds=9 - at / 4)
        for at, line in enumerate(VALID)
    ]
    halves = {
        "kernel": ([*KERNEL, tie[0]], [*slow_board, tie[1]]),
        "ansor": (ANSOR[::2], ANSOR[1::2]),
    }
    for name, (one, other) in halves.items():
        write(tmp_path / f"{name}.all", one, other)
        best_records(
            write(tmp_path / "one", one),
            write(tmp_path / "other", other),
            output=tmp_path / f"{name}.best",
        )
    program = """
import json
from tvm import auto_scheduler, autotvm
autotvm.record.pick_best("kernel.all", "kernel.picked")
auto_scheduler.measure_record.distill_record_file("ansor.all", "ansor.picked")
def choices(path):
    context = autotvm.apply_history_best(path)
    tables = (context.best_by_targetkey, context.best_by_model)
    return {str(key): result.timestamp for table in tables for key, (_, result) in table.items()}
print(json.dumps([choices("kernel.all"), choices("kernel.best")]))
"""
    from_all, from_best = ask_tvm("0.9", program, tmp_path)
    assert from_best == from_all
    for name, keys, count in (("kernel", ("config",), 6), ("ansor", ("i", "r"), 2)):
        ours, theirs = (
            sorted(
                str([json.loads(row)[key] for key in keys])
                for row in (tmp_path / f"{name}.{end}").read_text().splitlines()
            )
            for end in ("best", "picked")
        )
        assert (ours, len(ours)) == (theirs, count)


BUILD = """
import logging
import tvm
from network import network
from tvm import autotvm, relay
logging.getLogger("autotvm").addHandler(logging.StreamHandler())
logging.getLogger("autotvm").setLevel(logging.DEBUG)
with autotvm.{}, tvm.transform.PassContext(opt_level=3):
    relay.build(network({}), "llvm")
"""


def test_an_appended_graph_log_is_confirmed_and_its_last_run_builds(tmp_path):
    write(tmp_path / "graph.log", GRAPH * 2)
    failed = run_tvm("0.9", BUILD.format("apply_graph_best('graph.log')", 1), tmp_path)
    finding = explain(tmp_path, failed.stderr, "graph.log")[1]["findings"][0]
    assert (finding["rule"], finding["confidence"]) == ("graph-log-appended", "confirmed")
    mended = run_repair(finding, tmp_path)
    assert (
        run_tvm("0.9", BUILD.format(f"apply_graph_best({mended!r})", 1), tmp_path).returncode == 0
    )


def test_a_build_with_another_batch_size_is_told_why_it_is_no_faster(tmp_path):
    write(tmp_path / "kernel.log", VALID)
    built = run_tvm("0.9", BUILD.format("apply_history_best('kernel.log')", 2), tmp_path)
    finding = explain(tmp_path, built.stderr, "kernel.log")[1]["findings"][0]
    assert finding["rule"] == "record-shape-mismatch"
    assert "tuned with 1x8x12x12 float32, built with 2x8x12x12 float32" in advice(finding)


LOAD_DATABASES = """
import glob, json
from make_database import double, ms, tvm
loaded = {}
for folder in glob.glob("*.out") + ["whole"]:
    database = ms.database.JSONDatabase(work_dir=folder, allow_missing=False)
    loaded[folder] = {
        size: [[float(time) for time in record.run_secs] for record in database.get_top_k(database.commit_workload(double(size)), 9)]
        for size in (256, 512, 1024) if database.has_workload(double(size))
    }
print(json.dumps(loaded))
"""


@pytest.mark.parametrize("release", ["0.25", "0.27"])
def test_tvm_finds_each_repaired_or_merged_record_under_its_own_workload(tmp_path, release):
    workloads, trials = (
        lines_of(f"database-{release}/{name}") for name in (WORKLOAD_FILE, RECORD_FILE)
    )
    sizes = ["256", "512", "1024"]
    write_database(tmp_path / "whole", workloads, trials)
    cases = spoiled(workloads) | {"deleted": (workloads[0] + workloads[2], [0, 2])}
    for name, (content, _) in cases.items():
        folder = write_database(
            tmp_path / name, [content], [*trials[:4], b"\n", trials[0][:80], *trials[4:]]
        )
        repair_records(folder, tmp_path / f"{name}.out")
    # The second database numbers the same workloads the other way round.
    reversed_trials = [b"[%d" % (2 - json.loads(line)[0]) + line[2:] for line in trials[3:]]
    halves = [
        write_database(tmp_path / "one", workloads, trials[:3]),
        write_database(tmp_path / "other", workloads[::-1], reversed_trials),
    ]
    best_records(*halves, output=tmp_path / "best.out")

    loaded = ask_tvm(release, LOAD_DATABASES, tmp_path)
    whole = loaded["whole"]
    assert [len(whole[size]) for size in sizes] == [3, 3, 3]
    for name, (_, survivors) in cases.items():
        assert loaded[f"{name}.out"] == {sizes[at]: whole[sizes[at]] for at in survivors}, name
    assert loaded["best.out"] == {size: whole[size][:1] for size in sizes}


def test_a_real_database_of_another_release_is_named_with_its_version(tmp_path):
    write_database(
        tmp_path / "tune",
        *(lines_of(f"database-0.25/{name}") for name in (WORKLOAD_FILE, RECORD_FILE)),
    )
    failed = run_tvm(
        "0.27", "from make_database import ms\nms.database.JSONDatabase(work_dir='tune')", tmp_path
    )
    (finding,) = explain(tmp_path, failed.stderr, "tune")[1]["findings"]
    assert finding["rule"] == "database-other-release"
    assert "TVM 0.25" in advice(finding)
