"""A database with a file that is missing or compressed, and the names of its tasks."""

import gzip
import shlex
import subprocess

import pytest

from tests.checks.records.samples import (
    RECORD_FILE,
    TRIALS,
    WORKLOAD_FILE,
    WORKLOADS,
    ask_tvm,
    observed,
    write_database,
)
from tests.support.cli import require_program
from tvmdoctor import best_records, check_records, plot_records, repair_records
from tvmdoctor.kb.errors import InputError

RULES = {RECORD_FILE: "database-records-missing", WORKLOAD_FILE: "database-workload-missing"}


def pack(path):
    path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.mark.parametrize("opened_since", [False, True])
@pytest.mark.parametrize("name", RULES)
def test_a_compressed_file_is_named_and_the_fix_works(tmp_path, kb, name, opened_since):
    require_program("gzip")
    folder = write_database(tmp_path / "db")
    pack(folder / name)
    if opened_since:
        (folder / name).touch()
    (finding,) = check_records(folder, kb=kb).findings
    assert (finding.rule, f"{name}.gz" in finding.causes[0]) == (RULES[name], True)
    out = tmp_path / "out.png"
    for command in (best_records, repair_records, plot_records):
        with pytest.raises(InputError, match=rf"{name}\.gz: a compressed file"):
            command(folder, output=out)
    subprocess.run(shlex.split(finding.fixes[0].command), check=True)
    assert observed(folder) == {}


def test_compressed_bytes_under_the_plain_name_are_not_damage(tmp_path):
    folder = write_database(tmp_path / "db", trials=gzip.compress(b"".join(TRIALS)))
    with pytest.raises(InputError, match="a compressed file"):
        observed(folder)


@pytest.mark.parametrize("name", RULES)
def test_a_missing_file_is_named(tmp_path, name):
    folder = write_database(tmp_path / "db")
    (folder / name).unlink()
    assert list(observed(folder)) == [RULES[name]]
    with pytest.raises(InputError, match=f"{name}: this file of the database is missing"):
        best_records(folder, output=tmp_path / "out")


@pytest.mark.parametrize(
    ("workloads", "trials", "reason"),
    [(WORKLOADS, [], "it is empty"), ([], TRIALS, "lost its workload")],
)
def test_best_does_not_call_unread_records_invalid(tmp_path, workloads, trials, reason):
    with pytest.raises(InputError, match=reason):
        best_records(write_database(tmp_path / "db", workloads, trials), output=tmp_path / "out")


@pytest.mark.parametrize(
    ("workloads", "trials", "rule", "confidence"),
    [
        (WORKLOADS, TRIALS[:2], "task-without-valid-trial", "likely"),
        (WORKLOADS, [*TRIALS[:2], TRIALS[2][:99]], "task-without-valid-trial", "likely"),
        (WORKLOADS[:2], TRIALS, "database-workload-missing", "confirmed"),
    ],
)
def test_only_what_the_files_show_is_confirmed(tmp_path, workloads, trials, rule, confidence):
    found = observed(write_database(tmp_path / "db", workloads, trials))
    assert found[rule].confidence == confidence


SEARCH_SPACES = """
import sys, types, tvm
from tvm import te, topi
from tvm.s_tir import meta_schedule as ms
sys.modules["tvm.s_tir.tensor_intrin"] = types.ModuleType("slow to import")
image, weight, matrix = map(te.placeholder, [(1, 4, 8, 8), (4, 4, 3, 3), (8, 8)])
database, target = ms.database.JSONDatabase(work_dir="."), tvm.target.Target("llvm")
for tensors in [
    [image, weight, topi.nn.relu(topi.nn.conv2d_nchw(image, weight, 1, 1, 1))],
    [image, weight, topi.nn.conv2d_transpose_nchw(image, weight, (2, 2), 1, "float32", (0, 0))],
    [image, topi.nn.pool2d(image, (3, 3), (1, 1), (1, 1), (1, 1, 1, 1), "max")],
    [matrix, topi.matmul(topi.exp(matrix), topi.transpose(matrix))],
    [matrix, topi.nn.pad(matrix, (1, 1))],
]:
    module = tvm.IRModule({"main": te.create_prim_func(tensors)})
    space = ms.space_generator.PostOrderApply(
        sch_rules=[ms.schedule_rule.MultiLevelTiling("SSRSRS")], postprocs=[], mutator_probs={}
    )
    context = ms.TuneContext(module, target=target, space_generator=space, num_threads=1)
    trace, workload = context.generate_design_space()[0].trace, database.commit_workload(module)
    database.commit_tuning_record(ms.database.TuningRecord(trace, workload, [1e-5], target))
print(len(database))
"""


@pytest.mark.slow
def test_tasks_are_named_for_their_main_operation(tmp_path, kb):
    assert ask_tvm("0.27", SEARCH_SPACES, tmp_path) == 5
    (table,) = check_records(tmp_path, kb=kb).tables
    names = [row[0].partition("(")[2].rstrip(")") for row in table.rows]
    assert names == ["conv2d_nchw", "compute", "pool_max", "T_matmul", "PadInput"]
