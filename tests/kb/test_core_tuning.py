"""Tuning and RPC failures, provoked on real TVM 0.9, explained, and mended as advised."""

import os
import shutil
import subprocess

import pytest

from tests.support.cli import advice, tvmdoctor, tvmdoctor_json
from tests.support.environments import interpreter
from tvmdoctor.checks.child import local_rpc

pytestmark = pytest.mark.slow

# LocalRunner would listen on every interface, so this starts a tracker and a server of its own.
TUNING = """
import sys
from tvm import autotvm, te
from local_rpc import start_server, start_tracker

@autotvm.template("demo/add")
def add(n):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] + 1, name="B")
    cfg = autotvm.get_config()
    cfg.define_knob("variant", [0, 1])
    if REJECT_FIRST and cfg["variant"].val == 0:
        cfg.raise_error("Too large factor for unrolling")
    return te.create_schedule(B.op), [A, B]

tracker = start_tracker(silent=True)
server = start_server(key="board", tracker_addr=("127.0.0.1", tracker.port), silent=True)
runner = autotvm.RPCRunner("board", "127.0.0.1", tracker.port, n_parallel=1, repeat=1, **RUNNER)
option = autotvm.measure_option(autotvm.LocalBuilder(timeout=60, n_parallel=1), runner)
tuner = autotvm.tuner.GridSearchTuner(autotvm.task.create("demo/add", (65536,), "llvm"))
tuner.tune(2, option, callbacks=[autotvm.callback.progress_bar(2, prefix="[Task  1/ 1]")])
sys.exit(0 if tuner.best_flops else 3)
"""


def run(folder, program):
    """Return the program's exit status. Its output is in output.log."""
    (folder / "program.py").write_text(program)
    shutil.copy(local_rpc.__file__, folder)
    # A file, not a pipe: an RPC server's worker can outlive the program and hold a pipe open.
    with open(folder / "output.log", "w") as log:
        return subprocess.run(
            [interpreter("0.9"), "program.py"],
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            timeout=600,
        ).returncode


def explain(folder):
    return tvmdoctor_json("explain", "output.log", cwd=folder)[1]


def problems(folder):
    document = explain(folder)
    findings = [finding for finding in document["findings"] if finding["severity"] != "info"]
    return findings + document["unexplained"]


def test_a_local_function_with_remote_arrays(kb, tmp_path):
    proof = kb["rpc-local-function-remote-arrays"].proofs[0]
    assert run(tmp_path, proof.source(fixed=False)) != 0
    first = explain(tmp_path)["findings"][0]
    assert (first["rule"], first["confidence"]) == ("rpc-local-function-remote-arrays", "likely")
    assert 'func = remote.load_module("lib.so")' in advice(first)

    assert run(tmp_path, proof.source(fixed=True)) == 0
    assert problems(tmp_path) == []


def test_a_graph_log_that_a_second_run_appended_to(kb, tmp_path):
    proof = kb["graph-log-appended"].proofs[0]
    assert run(tmp_path, proof.source(fixed=False)) != 0
    assert "run 1 compiled" in (tmp_path / "output.log").read_text()
    first = explain(tmp_path)["findings"][0]
    assert (first["rule"], first["confidence"]) == ("graph-log-appended", "likely")
    assert "installation are not the cause" in advice(first)

    repair = next(fix["command"] for fix in first["fixes"] if "repair" in (fix["command"] or ""))
    tvmdoctor(*repair.split()[1:], cwd=tmp_path)
    model = proof.source(fixed=False).partition("for run in")[0]
    build = (
        "with autotvm.apply_graph_best({!r}), tvm.transform.PassContext(opt_level=3):\n"
        "    relay.build(tvm.IRModule.from_expr(func), 'llvm')\n"
    )
    assert run(tmp_path, model + build.format("graph_opt.log")) != 0
    assert run(tmp_path, model + build.format(repair.split()[-1])) == 0

    assert run(tmp_path, proof.source(fixed=True)) == 0
    assert "run 2 compiled" in (tmp_path / "output.log").read_text()


def test_x86_tasks_under_a_cuda_target(kb, tmp_path):
    proof = kb["constant-folding-tasks"].proofs[0]
    build_first_task = (
        "with tasks[0].target:\n"
        "    tvm.build(*tasks[0].instantiate(tasks[0].config_space.get(0)))\n"
    )
    assert run(tmp_path, proof.source(fixed=False) + build_first_task) != 0
    assert "directly accessed by host memory" in (tmp_path / "output.log").read_text()
    first = explain(tmp_path)["findings"][0]
    assert (first["rule"], first["severity"]) == ("constant-folding-tasks", "error")

    drop = first["fixes"][0]["text"].partition(": ")[2]
    dropping = proof.source(fixed=False).replace("assert tasks", f"{drop}\nassert tasks")
    for mended in (dropping, proof.source(fixed=True)):
        assert run(tmp_path, mended) == 0
        output = (tmp_path / "output.log").read_text()
        assert "dense_small_batch.gpu" in output
        assert ".x86" not in output


def test_a_tuning_run_with_one_failed_trial_is_healthy(tmp_path):
    settings = (
        "import logging; logging.basicConfig(); logging.getLogger('autotvm').setLevel('DEBUG')\n"
        "REJECT_FIRST, RUNNER = True, dict(timeout=60)\n"
    )
    assert run(tmp_path, settings + TUNING) == 0
    assert "Too large factor" in (tmp_path / "output.log").read_text()
    assert problems(tmp_path) == []


def test_the_cause_of_zero_gflops_comes_from_the_file_that_the_log_names(tmp_path):
    settings = "REJECT_FIRST, RUNNER = False, dict(timeout=2, min_repeat_ms=30000)\n"
    assert run(tmp_path, settings + TUNING) == 3
    first = explain(tmp_path)["findings"][0]
    assert first["rule"] in ("measure-run-timeout", "rpc-server-died")
    assert "timeout" in advice(first)
    assert "tvm_tuning_errors_" in first["evidence"][0]["file"]

    for errors in tmp_path.glob("tvm_tuning_errors_*"):
        errors.unlink()
    assert explain(tmp_path)["findings"][0]["rule"] == "all-trials-fail"
