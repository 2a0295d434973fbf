"""--speed on real TVM. The gains are in benchmarks/model_speed.py; nothing here is timed."""

import subprocess

import numpy as np
import onnx
import pytest

import tvmdoctor
from tests.support.environments import interpreter
from tests.support.models import Examiner
from tvmdoctor.reproducer.model import speed

pytestmark = pytest.mark.slow


@pytest.fixture
def matmul(model):
    path = model("m (float[N,256] x) => (float[N,512] y) { hot = MatMul(x, w) y = Relu(hot) }")
    loaded, weights = onnx.load(path), np.random.default_rng(0).standard_normal((256, 512))
    loaded.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype("float32"), "w"))
    onnx.save(loaded, path)
    return path


def table(report, title):
    return next(each.rows for each in report.tables if each.title.startswith(title))


def test_every_remedy_builds_matches_and_is_saved(examine, matmul, tmp_path, monkeypatch):
    # So that the path taken does not depend on the times.
    monkeypatch.setattr(speed.SpeedSearch, "is_slow", True)
    monkeypatch.setattr(speed, "_GAIN", 1e9)
    monkeypatch.setattr(speed, "_LONGEST_TUNING", 0.003)
    report = examine(matmul, speed=True, budget=600, save=tmp_path / "fast")
    (finding,) = report.findings
    assert finding.rule == "model-slow" and tvmdoctor.Node("hot", "MatMul") in finding.nodes
    assert ["matmul", "hot"] in [[row[0], row[3]] for row in table(report, "Time by kernel")]
    remedies = table(report, "Remedies")
    assert [row[0].split()[0] for row in remedies[:5]] == ["fix", "set", "fuse", "tile", "apply"]
    assert all(row[2] == "kept" for row in remedies)
    assert report.speed.tvm_ms > 0 < report.speed.reference_ms and report.steps[-1].name == "speed"
    assert not [note for note in report.notes if "failed" in note]
    script = tmp_path / "fast" / "run.py"
    printed = subprocess.check_output([interpreter("0.27-models"), script], text=True)
    assert "match the reference: 1" in printed and "tile_kernels(module)" in script.read_text()


def test_a_dropped_remedy_is_not_reported_as_part_of_the_fix(
    examine, matmul, tmp_path, monkeypatch
):
    # Fake times: only mcpu loses. The stand-in for tuning sets the target, as real tuning does.
    def tune(search):
        search._try("not tuned", "tune", {"target": {"kind": "llvm", "num-cores": 1}})

    def ms(attempt):
        return {"": 100.0, "generic mcpu": 1e12}.get(attempt.cause, 1.0)

    monkeypatch.setattr(speed.SpeedSearch, "is_slow", True)
    monkeypatch.setattr(speed.SpeedSearch, "_tune", tune)
    monkeypatch.setattr(speed.Attempt, "ms", property(ms))
    monkeypatch.setattr(speed, "_GAIN", 1e9)
    report = examine(matmul, speed=True, budget=600, save=tmp_path / "fast")
    results = {row[0].split()[0]: row[2] for row in table(report, "Remedies")}
    assert "mcpu" not in (tmp_path / "fast" / "run.py").read_text()
    assert (results["set"], results["tile"], results["tune"]) == ("no gain", "kept", "kept")
    fix = report.findings[0].fixes[0].text
    assert "tile the large reductions" in fix and "mcpu" not in fix


def test_a_model_that_is_fast_enough_gets_no_warning(examine, matmul, monkeypatch):
    monkeypatch.setattr(speed, "_SLOW", 1e9)
    report = examine(matmul, speed=True)
    assert report.findings == [] and report.speed.remedy_ms is None


def test_a_database_is_matched_to_kernels_and_left_as_it_is(examine, matmul, tmp_path):
    database = tmp_path / "database"
    database.mkdir()
    program = f"""
import onnx, tvm
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import Schedule, meta_schedule as ms
module = tvm.relax.transform.LegalizeOps()(from_onnx(onnx.load({str(matmul)!r}), {{"x": [8, 256]}}))
kernel = tvm.IRModule({{"main": module["matmul"].with_attr("global_symbol", "main")}})
schedule = Schedule(kernel)
schedule.parallel(schedule.get_loops(schedule.get_sblock("matmul"))[0])
database = ms.database.JSONDatabase(work_dir={str(database)!r})
workload = database.commit_workload(kernel)
database.commit_tuning_record(ms.database.TuningRecord(schedule.trace, workload, [1e-3], tvm.target.Target("llvm")))
"""
    subprocess.run([interpreter("0.27-models"), "-c", program], check=True)
    before = {file: file.read_bytes() for file in database.iterdir()}
    for rows, covered in ((8, "yes"), (16, "no")):
        report = examine(matmul, speed=True, budget=0, records=database, shapes={"x": [rows, 256]})
        (row,) = (row for row in table(report, "Time by kernel") if "matmul" in row[0])
        assert row[-1] == covered
    assert {file: file.read_bytes() for file in database.iterdir()} == before
    with pytest.raises(tvmdoctor.InputError, match="give a MetaSchedule database"):
        examine(matmul, speed=True, records=tmp_path)


def test_relay(matmul, monkeypatch):
    monkeypatch.setattr(speed.SpeedSearch, "is_slow", True)
    with Examiner(interpreter("0.9")) as examine:
        report = examine(matmul, speed=True, shapes={"x": [8, 256]})
    assert "hot" in [row[3][:3] for row in table(report, "Time by kernel")]
    assert report.speed.tvm_ms > 0 < report.speed.reference_ms
