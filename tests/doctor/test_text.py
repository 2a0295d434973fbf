"""Text output: paths stay whole, and many findings stay short."""

import subprocess
import sys

import pytest

import tvmdoctor as api
from tests.support.logs import EXAMPLES

PATHS = [
    "/opt/my-team/" + "long-folder-name/" * 3 + "lib.so",
    "/opt/" + "deep/" * 22 + "lib.so",
    r"C:\Program Files\NVIDIA GPU Computing\CUDA\bin\nvcc.exe",
    "https://github.com/apache/tvm/blob/main/python/tvm/contrib/cc.py",
]


@pytest.mark.parametrize("columns", [40, 61, 80, 120])
@pytest.mark.parametrize("path", PATHS)
def test_a_path_is_never_broken_in_two(path, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(columns))
    for lead in range(0, 30, 3):
        text = f"{'word ' * lead}{path} and more"
        report = api.Report(
            unexplained=[api.Unexplained(file="a.log", line=1, text=text)],
            steps=[api.Step(name="import", status="failed", detail=text)],
            tables=[api.Table(title="Files", columns=["name", "value"], rows=[["library", text]])],
            notes=[text],
        )
        assert report.to_text().count(path) == 4


def test_a_script_with_many_findings_gets_about_a_line_for_each(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "110")
    monkeypatch.chdir(tmp_path)
    names = "relay gpu context nd tir dlight meta_schedule module target.create".split()
    (tmp_path / "old.py").write_text("import tvm\n" + "".join(f"tvm.{n}\n" for n in names))
    snapshot = EXAMPLES.parent / "tests/checks/environment/snapshots/recorded-linux-0.27.json"
    report = api.Report(findings=api.check("old.py", snapshot=snapshot).findings)
    text, first = report.to_text(), api.Report(findings=report.findings[:1]).to_text()
    assert len(report.findings) == len(names)
    assert all(finding.title in text for finding in report.findings)
    assert text.count("\n") - first.count("\n") <= 2 * len(names)
    assert report.to_text(verbose=True).count("api-moved (") == len(names)


def test_json_output_does_not_import_rich():
    program = "import sys, tvmdoctor; tvmdoctor.explain(sys.argv[1]).to_json(); print(*sys.modules)"
    command = [sys.executable, "-c", program, EXAMPLES / "nothing-to-export.log"]
    assert "rich" not in subprocess.check_output(command, text=True).split()
