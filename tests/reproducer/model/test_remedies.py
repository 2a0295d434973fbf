"""Remedies, and the saved models and scripts, which are run."""

import re
import subprocess

import numpy as np
import onnx
import pytest

from tests.support.cli import advice, tvmdoctor, tvmdoctor_json
from tests.support.environments import interpreter
from tests.support.farm import Farm
from tests.support.models import Examiner, blamed, first_failing_step

pytestmark = pytest.mark.slow
COMPUTED_PADS = """m (float[N,4] x) => (float[N,6] y)
    <int64[4] sides = {0, 1, 0, 1}, int64 low = {0}> {
    pads = Clip(sides, low)
    padded = Pad(x, pads) y = Relu(padded) }"""
WRONG = """m (float[4] x) => (bool[4] y) {
    zero = Sub(x, x) big = Reciprocal(zero) y = IsInf<detect_positive = 0>(big) }"""


def status_of(script, era="0.27-models"):
    return subprocess.run([interpreter(era), script], capture_output=True).returncode


def test_the_command_saves_a_failing_piece_and_a_fix_and_changes_nothing(model, tmp_path):
    path, saved = model(COMPUTED_PADS), tmp_path / "saved"
    before = path.read_bytes()
    python = interpreter("0.27-models")
    code, report = tvmdoctor_json("model", path, "--python", python, "--save", saved)
    (finding,) = report["findings"]
    assert code == 1 and finding["nodes"] == [{"name": "padded", "op": "Pad"}]
    assert "fold constants" in advice(finding) and path.read_bytes() == before
    fault = saved / "fault-1-Pad"
    assert "Relu" not in {node.op_type for node in onnx.load(fault / "minimal.onnx").graph.node}
    assert (fault / "inputs.npz").exists() and "tvmdoctor" not in (
        fault / "reproduce.py"
    ).read_text()
    assert status_of(fault / "reproduce.py") == 1 and status_of(saved / "run.py") == 0
    onnx.checker.check_model(saved / "fixed.onnx", full_check=True)
    again = tvmdoctor("model", path, "--python", python, "--save", saved)
    assert again.returncode == 2 and "exists already" in again.stderr


@pytest.mark.parametrize(
    ("text", "options", "remedy"),
    [
        (
            "m (float[4] x, int64[2] pads) => (float[N] y) { y = Pad(x, pads) }",
            {},
            r"make pads=\[\d, \d\] constant",
        ),
        (
            """m (float[1,1,H,W] x, float[1,1,U,V] z) => (float[1,1,A,B] y)
            <float[4] s = {1, 1, 2, 2}> { sum = Add(x, z) y = Resize(sum, , s) }""",
            {},
            r"fix the input shapes \(x=1x1x224x224, z=1x1x224x224\)",
        ),
        ("m (float[4] x) => (float[4] y) { y = Celu(x) }", {}, "decompose Celu"),
        (
            """m (float[4] x) => (float[4] y) { y = local.Own(x) }
            <domain: "local", opset_import: ["": 17]> Own (a) => (b) { b = Relu(a) }""",
            {"more_opsets": ', "local": 1'},
            "inline the model's functions",
        ),
        (
            """m (float[1,1,2,2] x) => (float[1,1,4,4] y) <float[4] s = {1, 1, 2, 2}> {
            y = Resize(x, s) }""",
            {"opset": 10},
            "convert to opset 18",
        ),
    ],
)
def test_the_cheapest_remedy_that_works_is_given(examine, model, text, options, remedy):
    (finding,) = examine(model(text, **options)).findings
    assert re.search(f"original's results: {remedy}[^,]*$", finding.fixes[0].text)


def test_a_script_fails_on_wrong_numbers_and_names_stay_text(examine, model, tmp_path):
    path = model(WRONG)
    loaded, name = onnx.load(path), '"""\'); open("x", "w") #\n../$x'
    loaded.graph.node[2].name = loaded.graph.node[2].output[0] = loaded.graph.output[0].name = name
    onnx.save(loaded, path)
    assert blamed(examine(path, save=tmp_path / "saved")) == {name: "model-wrong-numbers"}
    script = tmp_path / "saved" / "fault-1-IsInf" / "reproduce.py"
    done = subprocess.run([interpreter("0.27-models"), script], capture_output=True, text=True)
    assert done.returncode == 1 and "Mismatched elements" in done.stderr
    assert not (tmp_path / "saved" / "run.py").exists()


def test_a_report_holds_a_script_that_fails_and_no_weights(model, tmp_path):
    path = model("""m (int32[24] x) => (int32[24] y) { y = Pow(x, secret) }""")
    loaded = onnx.load(path)
    weights = np.arange(770001, 770025, dtype="int32")
    loaded.graph.initializer.append(onnx.numpy_helper.from_array(weights, "secret"))
    onnx.save(loaded, path)
    report = tvmdoctor("report", path, "--python", interpreter("0.27-models")).stdout
    assert "770012" not in report and "seen to fail in the same way" in report
    script = tmp_path / "posted.py"
    script.write_text(re.search(r'(?ms)^("""Shows a fault.*?)^```', report)[1])
    done = subprocess.run([interpreter("0.27-models"), script], capture_output=True, text=True)
    assert done.returncode == 1 and "LegalizeOps" in done.stderr + done.stdout + report


@pytest.mark.parametrize("era", ["0.9", "0.25"])
def test_older_releases_with_our_own_onnxruntime(era, model, tmp_path):
    text = """m (float[2,2] x, bool c) => (float[2,2] y, float z) <float[2,2] w = {1, 2, 3, 4}> {
        a = MatMul(x, w) y = Relu(a) z = %s(y) }"""
    with Examiner(interpreter(era)) as examine:
        report = examine(model(text % "ReduceMax<keepdims = 0>", opset=13))
        assert first_failing_step(report) == "none" and not report.findings
        assert ("Relay" if era == "0.9" else "Relax") in report.steps[2].detail
        report = examine(model(text % "Det", opset=13), save=tmp_path / "saved")
    assert blamed(report) == {"z": "model-no-converter"}
    assert status_of(tmp_path / "saved" / "fault-1-Det" / "reproduce.py", era) == 1


@pytest.mark.parametrize(("era", "tracked"), [("0.27", True), ("0.9", False)])
def test_through_rpc_and_the_server_still_serves(era, tracked, model, tmp_path):
    text = WRONG if era == "0.27" else "m (float[4] x) => (float[4] y) { y = Relu(x) }"
    with Farm(era) as farm:
        tracker = farm.start("tracker") if tracked else None
        server = farm.start("server", "board", tracker)
        remote = ["--tracker", tracker.address] if tracked else ["--rpc", server.address]
        arguments = [model(text, opset=13), "--python", interpreter(era), *remote, "--key", "board"]
        _, report = tvmdoctor_json("model", *arguments, "--save", tmp_path / "saved")
        found = [finding["rule"] for finding in report["findings"]]
        assert found == (["model-wrong-numbers"] if tracked else [])
        assert report["steps"][4]["status"] == "passed"
        if found:
            script = tmp_path / "saved" / "fault-1-IsInf" / "reproduce.py"
            assert "rpc.connect_tracker" in script.read_text()
            done = subprocess.run([interpreter(era), script], capture_output=True, text=True)
            assert (done.returncode, "Mismatched" in done.stderr) == (1, True), done.stderr
        assert farm.runs_a_kernel(tracker or server, "board", tracked)
