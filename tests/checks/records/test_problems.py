import json

import pytest

from tests.checks.records.samples import (
    ANSOR,
    FIXTURES,
    GRAPH,
    KERNEL,
    RECORD_FILE,
    TRIALS,
    VALID,
    WORKLOAD_FILE,
    WORKLOADS,
    edited,
    in_format_0_1,
    lines_of,
    observed,
    write,
    write_database,
)
from tvmdoctor.checks.records.examination import examine_records
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Observation


@pytest.fixture
def log(tmp_path):
    return lambda *parts: write(tmp_path / "tuning.log", *parts)


def on(target, lines=VALID):
    return [edited(line, target=target) for line in lines]


@pytest.mark.parametrize("name", ["graph.log", "ansor.json", "database-0.25", "database-0.27"])
def test_healthy_files_raise_nothing(name):
    assert observed(FIXTURES / name, targets=["llvm"]) == {}


def test_the_summary_has_a_row_for_each_task(log):
    times = [None, 8e-3, 4e-3, 9e-3, 1e-3]
    lines = [edited(VALID[0], seconds=time or 1e9, error=0 if time else 4) for time in times]
    (table,) = examine_records([log(lines, KERNEL[15:17])]).tables
    assert table.rows == [
        ["conv2d_NCHWc.x86 1x8x12x12 8x8x3x3", "5", "1", "1 ms", "·█▆▆▁"],
        ["dense_pack.x86 1x2304 10x2304", "2", "2", "none", "··"],
    ]


def test_every_damaged_line_is_listed(log):
    result = examine_records([log([line + b"\n" for line in VALID * 3])])
    rows = [row for table in result.tables if "Damaged" in table.title for row in table.rows]
    assert [row[:2] for row in rows] == [[str(line), "blank line"] for line in range(2, 91, 2)]


@pytest.mark.parametrize("error", range(1, 9))
def test_the_dominant_error_of_a_failed_task_is_explained(log, kb, error):
    errors = [error % 8 + 1, error, error]
    path = log(VALID[5:], [edited(VALID[0], error=number) for number in errors])
    (finding,) = conclude(observed(path).values(), kb)
    assert (finding.rule, finding.severity) == ("task-without-valid-trial", "warning")
    assert f"({error})" in finding.causes[1]
    assert finding.evidence[0].line == 11
    assert finding.fixes


def test_a_file_without_any_valid_trial_is_an_error(log):
    assert observed(log(KERNEL[15:]))["task-without-valid-trial"].severity == "error"


def test_metaschedule_failures_and_unmeasured_workloads(tmp_path):
    index, record = json.loads(TRIALS[1])
    failed = json.dumps([index, [record[0], [1e10], *record[2:]]]).encode()
    seen = observed(write_database(tmp_path / "tune", trials=[TRIALS[0], failed]))
    assert seen["task-without-valid-trial"].values["tasks"] == "2 of 3 tasks"
    assert list(observed(write_database(tmp_path / "tune", [], []))) == ["database-empty"]


def test_format_0_1_is_a_problem_only_for_a_tvm_that_skips_it(log):
    old, tvm_0_6 = list(map(in_format_0_1, VALID)), Releases.of_version("0.6.1")
    assert observed(log(old))["record-format-too-old"].severity == "error"
    assert observed(log(old), releases=tvm_0_6) == {}
    assert observed(log(old[:1], VALID))["record-format-too-old"].severity == "warning"
    assert list(observed(log(VALID), releases=tvm_0_6)) == ["record-file-other-release"]


def test_x86_tasks_are_misplaced_on_a_gpu_and_normal_on_an_arm_cpu(log):
    assert list(observed(log(on("cuda -keys=cuda,gpu", KERNEL)))) == ["constant-folding-tasks"]
    assert observed(log(on("llvm -device=arm_cpu -mtriple=aarch64-linux-gnu"))) == {}


@pytest.mark.parametrize(
    ("one", "other", "severity"),
    [
        ("llvm -mcpu=skylake", "llvm -mcpu=znver3", "warning"),
        ("llvm", "llvm -device=arm_cpu", "warning"),
        ("llvm", "hexagon", "info"),
        ("llvm -model=xeon", "llvm -model=epyc", None),
        ("llvm -keys=cpu -link-params=0 -mcpu=skylake", "llvm -mcpu=skylake", None),
    ],
)
def test_mixed_targets_matter_where_they_compete(log, one, other, severity):
    seen = observed(log(on(one), on(other))).get("record-targets-mixed")
    assert (seen and seen.severity) == severity


@pytest.mark.parametrize(
    ("tuned", "wanted", "severity"),
    [
        ("llvm", ["cuda"], "error"),
        ("llvm", ["cuda", "llvm"], None),
        ("llvm", ["llvm -mtriple=aarch64-linux-gnu"], "warning"),
        ("llvm -keys=arm_cpu,cpu -mtriple=aarch64-linux-gnu", ["llvm"], None),
        ("cuda -arch=sm_72", ['{"kind": "cuda", "arch": "sm_86"}'], "warning"),
        ("cuda -keys=cuda,gpu -arch=sm_72 -model=unknown", ["cuda"], None),
        ("opencl -device=mali", ["opencl"], "warning"),
        ("llvm", ["nvidia/jetson-nano"], None),
    ],
)
def test_records_are_compared_with_the_targets(log, tuned, wanted, severity):
    seen = observed(log(on(tuned)), targets=wanted).get("record-target-mismatch")
    assert (seen and seen.severity) == severity


def test_one_tuners_records_where_anothers_are_expected(log, tmp_path):
    rule = "record-file-wrong-tuner"
    assert observed(log(ANSOR), tuner="autotvm")[rule].values["wrote"] == "auto-scheduler"
    assert [line.line for line in observed(log(VALID, ANSOR[:2]))[rule].evidence] == [16, 17]
    assert rule in observed(write_database(tmp_path / "tune", trials=VALID))


def test_an_appended_graph_log_is_a_warning_until_an_assertion_confirms_it(log):
    path, asserted = log(GRAPH * 3), [Observation(rule="graph-log-appended", confidence="likely")]
    alone = observed(path)["graph-log-appended"]
    joined = observed(path, log_observations=asserted)["graph-log-appended"]
    assert (alone.severity, alone.evidence[0].line) == ("warning", 3)
    assert (joined.severity, joined.confidence) == ("error", "confirmed")


def test_a_run_with_other_choices_and_repeated_layers_is_still_a_run(log):
    path = log([VALID[line] for line in (0, 0, 5, 10, 1, 1, 6, 11)])
    assert observed(path)["graph-log-appended"].evidence[0].line == 5


@pytest.mark.parametrize("lines", [VALID * 2, VALID[:4], [*GRAPH, *GRAPH, GRAPH[0]]], ids=len)
def test_kernel_logs_and_partial_repeats_are_not_appended_runs(log, lines):
    assert observed(log(lines)) == {}


def test_records_whose_workload_is_missing(tmp_path):
    folder = write_database(tmp_path / "tune", WORKLOADS[:2])
    seen = observed(folder)["database-workload-missing"]
    assert (seen.values["orphans"], seen.evidence[0].line) == ("3 records", 3)
    (folder / WORKLOAD_FILE).unlink()
    assert observed(folder / RECORD_FILE)["database-workload-missing"].values["no_file"]


def test_a_database_of_another_release(tmp_path):
    def severity(path, version=None):
        seen = observed(path, releases=Releases.of_version(version)).get("database-other-release")
        return seen and seen.severity

    older = FIXTURES / "database-0.25"
    assert [severity(older, tvm) for tvm in ("0.25.0", "0.26", "0.27")] == [
        None,
        "warning",
        "error",
    ]
    mixed = [*WORKLOADS[:2], lines_of(f"database-0.25/{WORKLOAD_FILE}")[2]]
    assert severity(write_database(tmp_path / "tune", mixed)) == "error"


def test_constant_folding_is_only_inferred_from_an_x86_task_under_cuda(tmp_path):
    log = write(tmp_path / "kernel.log", edited(KERNEL[0], target="cuda -keys=cuda,gpu"))
    assert observed(log)["constant-folding-tasks"].confidence == "likely"
