"""The empty export on real TVM 0.9: provoke it, explain the real output, apply the fix."""

import os
import subprocess

import pytest

from tests.support.cli import advice, require_program, tvmdoctor_json
from tests.support.environments import Unavailable, interpreter

pytestmark = pytest.mark.slow

SCRIPT = """
import sys

import numpy
import tvm
from tvm import te

which, output = sys.argv[1:]
A = te.placeholder((4,), name="A")
B = te.compute((4,), lambda i: A[i] + 1, name="B")
built = tvm.build(te.create_schedule(B.op), [A, B], "llvm", name="add_one")
built.export_library("first.so")
loaded = tvm.runtime.load_module("first.so")
print("type keys:", built.type_key, loaded.type_key)

{"built": built, "loaded": loaded}[which].export_library(output)

a, b = (tvm.nd.array(numpy.arange(4, dtype="float32")) for _ in range(2))
tvm.runtime.load_module(output)["add_one"](a, b)
print("result:", b.numpy().tolist())
"""


def gnu_tar():
    tar = require_program("tar")
    if "GNU tar" not in subprocess.run([tar, "--version"], capture_output=True, text=True).stdout:
        raise Unavailable("GNU tar is not installed")
    return tar


def bsd_tar():
    return require_program("bsdtar")


@pytest.fixture
def export(tmp_path):
    """Return a function that runs the script with the given program as `tar`."""
    (tmp_path / "export.py").write_text(SCRIPT)
    (tmp_path / "bin").mkdir()
    path = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def run(which, output, tar):
        link = tmp_path / "bin" / "tar"
        link.unlink(missing_ok=True)
        link.symlink_to(tar)
        return subprocess.run(
            [interpreter("0.9"), "export.py", which, output],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )

    return run


@pytest.mark.parametrize(
    ("find_tar", "output", "message"),
    [
        (gnu_tar, "second.tar", "Cowardly refusing to create an empty archive"),
        (bsd_tar, "second.tar", "no files or directories specified"),
        (gnu_tar, "second.so", "no input files"),
    ],
    ids=["gnu-tar", "bsd-tar", "shared-library"],
)
def test_exporting_a_loaded_library_is_explained_and_the_fix_works(
    export, find_tar, output, message
):
    require_program("g++")
    failed = export("loaded", output, find_tar())
    assert failed.returncode == 1
    assert message in failed.stdout
    # The advice relies on type_key telling the two modules apart.
    assert "type keys: llvm library" in failed.stdout

    status, document = tvmdoctor_json("explain", "-", input=failed.stdout)
    assert status == 1
    assert document["unexplained"] == []
    (finding,) = document["findings"]
    assert (finding["rule"], finding["confidence"]) == ("nothing-to-export", "likely")
    assert any(message in line["text"] for line in finding["evidence"])
    assert "module that the build returned" in finding["fixes"][0]["text"]
    assert ("The cause is not tar, -mcpu" in advice(finding)) == output.endswith(".tar")

    fixed = export("built", output, find_tar())
    assert fixed.returncode == 0, fixed.stdout
    assert "result: [1.0, 2.0, 3.0, 4.0]" in fixed.stdout
    status, document = tvmdoctor_json("explain", "-", input=fixed.stdout)
    assert (status, document["findings"]) == (0, [])
