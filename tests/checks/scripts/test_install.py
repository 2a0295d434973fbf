"""What the examined TVM is asked about a script, checked against running the script there."""

import json
import subprocess

import pytest

from tests.support.cli import tvmdoctor_json
from tests.support.environments import interpreter
from tvmdoctor.checks.inputs import examine_inputs
from tvmdoctor.checks.scripts import install
from tvmdoctor.checks.scripts.examination import ask_install, examine_script
from tvmdoctor.checks.scripts.install import Answer, Answers, InstalledTvm
from tvmdoctor.kb.releases import Releases

pytestmark = pytest.mark.slow

VERSIONS = {"0.27": "0.27.0.post1", "0.9": "0.9.dev0"}
START = {
    "0.27": """
import numpy, onnx, tvm
from tvm import relax, te
from tvm.relax.frontend.onnx import from_onnx
from tvm.s_tir import meta_schedule as ms
A = te.placeholder((8,))
sch = tvm.s_tir.Schedule(te.create_prim_func([A, te.compute((8,), lambda i: A[i], name="B")]))
(loop,) = sch.get_loops("B")
model = onnx.parser.parse_model(
    '<ir_version: 8, opset_import: ["": 14]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
)
""",
    "0.9": "import tvm\nfrom tvm import relay, te\n",
}
# (rule, a line with {} for the mistake, the mistake, its fix)
CASES = {
    "0.27": [
        ("api-moved", "def f(x: {}): pass", "tvm.nd.NDArray", "tvm.runtime.Tensor"),
        ("api-moved", "[tvm.runtime.empty((2,))][0].{}()", "asnumpy", "numpy"),
        ("api-moved", "sch.copy().{}('B')", "get_block", "get_sblock"),
        ("api-unknown", "relax.transform.{}()", "FuseOpps", "FuseOps"),
        ("api-unknown", "from tvm.relax.{} import FuseOps", "transforms", "transform"),
        ("api-unknown", "sch.{}(loop)", "vectorise", "vectorize"),
        ("api-keyword-unknown", "te.placeholder((8,), {}='int8')", "type", "dtype"),
        ("api-keyword-unknown", "sch.get_loops({}='B')", "name", "block"),
        ("split-factors-invalid", "sch.split(loop, {})", "factor=4", "factors=[None, 4]"),
        ("relax-import-unpacked", "{} = from_onnx(model)", "mod, params", "mod"),
        ("relax-importer-called-like-relay", "from_onnx(model, {}=dict())", "shape", "shape_dict"),
        ("relax-importer-called-like-relay", "relax.frontend.{}from_onnx(model)", "", "onnx."),
        (
            "pass-option-unknown",
            "tvm.transform.PassContext(config={{'{}.disable_vectorize': True}})",
            "tir",
            "tirx",
        ),
        (
            "pass-option-unknown",
            "tvm.transform.PassContext(config={{'tirx.{}': True}})",
            "no_alias",
            "noalias",
        ),
        ("target-syntax", "tvm.target.Target('webgpu', host='llvm{}')", " -mcpu=x", ""),
        ("target-syntax", "tvm.target.Target({{'kind': 'c', 'host': 'llvm{}'}})", " -mcpu=x", ""),
        ("target-syntax", "tvm.target.Target(f'llvm{}')", " -num-cores={2}", ""),
        ("target-syntax", "ms.tune_tir(sch.mod, 'llvm{}', '.', 1)", " -num-cores=1", None),
    ],
    "0.9": [
        ("api-moved", "from tvm import {}", "relax", "topi"),
        ("api-moved", "from tvm.script import {} as R", "relax", "tir"),
        ("api-unknown", "relay.nn.{}", "conv2D", "conv2d"),
        ("api-keyword-unknown", "relay.var('x', {}=(2,))", "size", "shape"),
        (
            "pass-option-unknown",
            "tvm.transform.PassContext(config={{'{}.disable_vectorize': True}})",
            "tirx",
            "tir",
        ),
    ],
}
RUN_EACH = """
import json, sys, types
sys.modules["tvm.s_tir.tensor_intrin"] = types.ModuleType("slow to import")
outcomes = []
for program in json.load(sys.stdin):
    try:
        exec(program, {})
        outcomes.append(True)
    except Exception:
        outcomes.append(False)
print(json.dumps(outcomes))
"""


@pytest.mark.parametrize("release", CASES)
def test_a_line_is_reported_if_and_only_if_tvm_refuses_it(release, tmp_path):
    expected = {}
    for rule, line, mistake, fix in CASES[release]:
        expected[line.format(mistake)] = [rule]
        expected |= {} if fix is None else {line.format(fix): []}
    programs = [START[release] + line for line in expected]
    python, version = interpreter(release), VERSIONS[release]
    ran = subprocess.run(
        [python, "-c", RUN_EACH],
        input=json.dumps(programs),
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=600,
    )
    runs = dict(zip(expected, json.loads(ran.stdout.splitlines()[-1]), strict=True))
    assert runs == {line: not rules for line, rules in expected.items()}

    paths = [tmp_path / f"job{at}.py" for at in range(len(programs))]
    for path, program in zip(paths, programs, strict=True):
        path.write_text(program)
    known = {
        "releases": Releases.of_version(version),
        "facts": {"tvm_version": version, "python_version": "3.11.7"},
        "answers": ask_install(paths, InstalledTvm(str(python), timeout=300), version),
    }
    found = [[seen.rule for seen in examine_script(path, **known)] for path in paths]
    assert dict(zip(expected, found, strict=True)) == expected


def test_check_asks_the_install_and_runs_nothing_of_the_users(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    (tmp_path / "helper.py").write_text(trap)
    (tmp_path / "job.py").write_text(f"{trap}import helper, tvm\ntvm.te.placehoder((8,))\n")
    code, report = tvmdoctor_json("check", "job.py", "--python", interpreter("0.27"), cwd=tmp_path)
    (finding,) = report["findings"]
    assert (code, finding["rule"], finding["values"]["close"]) == (1, "api-unknown", "placeholder")
    assert not (tmp_path / "ran").exists()


def test_a_file_named_like_a_package_that_tvm_imports_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "onnx.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    (tmp_path / "job.py").write_text("from tvm.relax.frontend.onnx import from_onnx\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    asked = InstalledTvm(str(interpreter("0.27")), [tmp_path], 300)
    answers = ask_install([tmp_path / "job.py"], asked, VERSIONS["0.27"])
    assert answers.has("tvm.relax.frontend.onnx.from_onnx(shape_dict=)")
    assert not (tmp_path / "ran").exists()


def test_no_child_starts_for_a_script_without_tvm(tmp_path, kb, monkeypatch):
    monkeypatch.setattr(install, "start_child", lambda *_, **__: pytest.fail("a child started"))
    (tmp_path / "job.py").write_text("import numpy")
    found = examine_inputs(
        [tmp_path], kb, facts={"tvm_version": "0.27.0"}, install=InstalledTvm("x")
    )
    assert found.observations == found.steps == []


def test_the_tables_answer_when_the_install_cannot(tmp_path, kb):
    (tmp_path / "job.py").write_text("from tvm import relay, vendor")
    gone = InstalledTvm(str(tmp_path / "python"))
    found = examine_inputs([tmp_path], kb, facts={"tvm_version": "0.27.0"}, install=gone)
    assert [seen.values["api"] for seen in found.observations] == ["tvm.relay"]
    assert [step.status for step in found.steps] == ["skipped"]


@pytest.mark.parametrize(
    "program",
    [
        "from tvm import relay",
        "import tvm\ntvm.npu = shim\ntvm.npu.run()",
        "import tvm\nif hasattr(tvm, 'npu'):\n  tvm.npu.run()",
        "import tilelang, tvm\ntvm.npu.run()",
    ],
)
def test_silent_on_what_a_fork_has_or_the_script_looks_after(tmp_path, program):
    (tmp_path / "job.py").write_text(program)
    lacking = Answer(missing="tvm.npu")
    answers = Answers({"tvm.relay": Answer(present=True), "tvm.npu.run": lacking})
    releases = Releases.of_version("0.27")
    assert examine_script(tmp_path / "job.py", releases=releases, answers=answers) == []


def test_methods_are_not_looked_up_inside_tvmscript(tmp_path):
    path = tmp_path / "job.py"
    answers = Answers({name: Answer(missing=name) for name in ["tvm.script.tirx.meta_var().load"]})
    for head, count in (("@T.prim_func", 0), ("", 1)):
        path.write_text(f"from tvm.script import tirx as T\n{head}\ndef f(): T.meta_var(x).load()")
        assert (
            len(examine_script(path, releases=Releases.of_version("0.25"), answers=answers))
            == count
        )


def test_names_that_setattr_or_the_old_tvmscript_parser_supply(tmp_path):
    path = tmp_path / "job.py"
    path.write_text(
        "from tvm import relay\nrelay.prelude.Prelude().id(x)\n"
        "from tvm.script import tir as T\ndef parsed_later():\n  T.grid(4)"
    )
    answers = ask_install(
        [path], InstalledTvm(str(interpreter("0.9")), timeout=300), VERSIONS["0.9"]
    )
    assert answers.names
    assert examine_script(path, releases=Releases.of_version("0.9"), answers=answers) == []
