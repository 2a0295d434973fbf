"""These run wherever an NVIDIA GPU is found, and skip elsewhere."""

import shutil
import subprocess

import pytest

from tests.reproducer.running import reproduce
from tests.support.cli import require_program
from tests.support.environments import interpreter, site_packages

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def gpu():
    if (
        not shutil.which("nvidia-smi")
        or b"GPU 0" not in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
    ):
        pytest.skip("there is no NVIDIA GPU")
    pytest.importorskip("cupy")


def test_the_cupy_control(tmp_path):
    result = reproduce(tmp_path, "no-tvm", "--target", "cuda", "--stage", "control")
    assert result.statuses == {"control": "passed"}, result
    assert "on a GPU of sm_" in result.details["control"]


def test_cupy_runs_the_kernel_that_tvm_generates(tmp_path):
    """The wheel without its CUDA runtime library is a TVM that can only generate CUDA."""
    package = site_packages(interpreter("0.27")) / "tvm"
    shutil.copytree(
        package,
        tmp_path / "overlay" / "tvm",
        ignore=shutil.ignore_patterns("libtvm_runtime_cuda.*"),
    )
    result = reproduce(
        tmp_path,
        "0.27",
        "--target",
        "cuda",
        "--stage",
        "run",
        env={"PYTHONPATH": tmp_path / "overlay"},
    )
    assert result.statuses["run"] == "passed", result
    assert "generated kernel, through cupy" in result.details["run"]


def test_every_stage_passes_for_cuda(tmp_path):
    require_program("nvcc")
    result = reproduce(tmp_path, "0.27", "--target", "cuda", env={"TVM_CUDA_COMPILE_MODE": "nvcc"})
    assert set(result.statuses.values()) == {"passed"}, result
