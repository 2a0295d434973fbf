"""Healthy TVM, on each kind of target."""

import json
import os
import shutil

import pytest

from tests.reproducer.running import reproduce
from tests.support.cli import require_program
from tests.support.environments import ERAS
from tvmdoctor.reproducer.stages.order import STAGES

pytestmark = pytest.mark.slow
OLD_AND_NEW = ("0.9", "0.27")


@pytest.mark.parametrize("era", ERAS)
def test_every_stage_passes_for_llvm(tmp_path, era):
    result = reproduce(tmp_path, era, "--save", "bug")
    assert list(result.statuses.items()) == [(stage, "passed") for stage in STAGES], result
    assert result.code == 0
    assert [each for each in result.findings if "XGBTuner" not in json.dumps(each)] == []
    tuners = ["AutoTVM", "auto-scheduler"] if era == "0.9" else ["MetaSchedule"]
    assert all(f"{tuner}: 3 of 3 trials valid" in result.details["tune"] for tuner in tuners)
    assert ("Relay" if era == "0.9" else "Relax") in result.details["replay"]
    assert any("--full" in note for note in result.document["notes"])
    assert not (tmp_path / "bug").exists()


@pytest.mark.parametrize("era", OLD_AND_NEW)
def test_either_spelling_of_a_target_works_in_either_era(tmp_path, era):
    targets = ["llvm -mcpu=generic -num-cores 2", json.dumps({"kind": "llvm", "opt-level": 1}), "c"]
    result = reproduce(tmp_path, era, "--stage", "run", *(f"--target={text}" for text in targets))
    ran = [
        step["target"]
        for step in result.document["steps"]
        if (step["name"], step["status"]) == ("run", "passed")
    ]
    assert ran == targets, result


@pytest.mark.parametrize("era", OLD_AND_NEW)
def test_the_opencl_kernel_runs_through_pyopencl(tmp_path, era):
    result = reproduce(tmp_path, era, "--target", "opencl")
    assert (result.statuses["control"], result.statuses["run"]) == ("passed", "passed"), result
    assert "generated kernel, through pyopencl" in result.details["run"]
    assert result.statuses["tune"] == "skipped"
    assert (result.code, result.rules) == (0, ["kernel-ran-without-tvm"])


def test_opencl_without_a_device_cannot_run(tmp_path):
    result = reproduce(tmp_path, "0.9", "--target", "opencl", env={"OCL_ICD_VENDORS": tmp_path})
    assert (result.code, result.broken) == (1, {"run": "failed"}), result
    assert result.rules == ["target-cannot-run-here"]
    assert result.statuses["control"] == "skipped"


@pytest.mark.parametrize("era", OLD_AND_NEW)
def test_the_aarch64_kernel_runs_under_qemu(tmp_path, era):
    require_program("aarch64-linux-gnu-g++"), require_program("qemu-aarch64")
    result = reproduce(tmp_path, era, "--target", "llvm -mtriple=aarch64-linux-gnu -mattr=+neon")
    assert (result.code, result.rules) == (0, ["kernel-emulated"]), result
    assert "is a library for aarch64" in result.details["export"]
    assert "matches numpy under qemu-aarch64" in result.details["run"]
    assert "matches numpy under qemu-aarch64" in result.details["control"]
    assert result.statuses["measure"] == "skipped"


def test_a_cross_target_without_an_emulator_cannot_run(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("aarch64-linux-gnu-g++", "tar", "gzip"):
        os.symlink(require_program(name), tmp_path / "bin" / name)
    result = reproduce(
        tmp_path,
        "0.9",
        "--target",
        "llvm -mtriple=aarch64-linux-gnu",
        env={"PATH": tmp_path / "bin"},
    )
    assert (result.code, result.broken) == (1, {"run": "failed"}), result
    assert "qemu-user" in result.findings[0]["fixes"][0]["text"]


@pytest.mark.parametrize(
    ("target", "said"), [("cuda -arch=sm_86", "for sm_86"), ("cuda", "names no arch")]
)
def test_cuda_compiles_with_nvcc_and_does_not_run_without_a_gpu(tmp_path, target, said):
    require_program("nvcc")
    if shutil.which("nvidia-smi"):
        pytest.skip("this is the path for a machine without an NVIDIA driver")
    result = reproduce(tmp_path, "0.27", "--target", target)
    assert "nvcc compiled the generated CUDA" in result.details["build"], result
    assert said in result.details["build"]
    assert (result.code, result.broken) == (1, {"run": "failed"})
    assert result.rules[0] == "target-cannot-run-here"
