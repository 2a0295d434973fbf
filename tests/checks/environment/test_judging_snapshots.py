"""Machines that are not at hand. docs/contributing.md says which fixtures were recorded."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.checks.environment.clones import assert_first, check, examine, rules, statuses, wording
from tvmdoctor.checks.environment import own_output
from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.table_files import read_table

SNAPSHOTS = Path(__file__).parent / "snapshots"
WHEEL, OLD = "recorded-linux-0.27", "recorded-linux-0.9"
H100, JETSON, MAC, RADEON = (
    "written-h100",
    "written-jetson-nano",
    "written-mac-rosetta",
    "written-radeon",
)
NOT_ENABLED = (
    "InternalError: Check failed: (allow_missing) is false: Device API cuda is not enabled."
)


def failed(error):
    return {"status": "failed", "error": error}


def altered(name, changes=None):
    """Write a fixture into the working folder, with `changes` such as {"host/cores": 4}."""
    document = json.loads((SNAPSHOTS / f"{name}.json").read_text())
    for path, value in (changes or {}).items():
        *parents, key = path.split("/")
        place = document
        for parent in parents:
            place = place[parent] if isinstance(place, dict) else place[int(parent)]
        place[key] = value
    Path("altered.json").write_text(json.dumps(document))
    return Path("altered.json")


@pytest.mark.parametrize("path", sorted(SNAPSHOTS.glob("*.json")), ids=lambda path: path.stem)
def test_what_was_not_asked_for_is_no_error(kb, path):
    report = check(kb, snapshot=path)
    assert rules(report) == (["macos-architecture-mix"] if path.stem == MAC else [])
    assert (rules(report, "error"), report.unexplained) == ([], [])
    assert set(examine(kb, snapshot=path).facts) <= set(read_table("facts"))


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("recorded-h100", "cuda"),
        (H100, "cuda"),
        (MAC, "metal"),
        (RADEON, "rocm"),
        (RADEON, "vulkan"),
        (OLD, "llvm"),
    ],
)
def test_a_plain_target_needs_no_live_tvm(kb, name, target):
    report = check(kb, snapshot=altered(name), targets=[target])
    assert rules(report, "error") == []
    assert set(statuses(report, target).values()) == {"passed"}


def test_a_question_that_was_not_asked_is_skipped(kb):
    target = "llvm -mcpu=anything"
    report = check(kb, snapshot=altered(OLD), targets=[target], needs=["tuning"], rpc="board:9090")
    assert statuses(report, target) == {"kernel": "skipped"}
    assert (statuses(report)["tuning"], statuses(report)["remote"]) == ("skipped", "skipped")


@pytest.mark.parametrize(
    ("name", "changes", "target", "rule", "words"),
    [
        (JETSON, {}, "cuda", "nvcc-not-found", "/usr/local/cuda/bin/nvcc"),
        (JETSON, {"toolchain/nvcc": {"version": "10.2"}}, "cuda -arch=sm_72", "target-exceeds-device", "arch=sm_53"),
        (JETSON, {"toolchain/nvcc": {"version": "10.2"}, "cuda/devices/0/arch": "sm_87"}, "cuda", "cuda-arch-unsupported", "not sm_87"),
        (H100, {"cuda/driver_version": "12.4"}, "cuda", "cuda-driver-too-old", "12.4"),
        (H100, {"cuda/devices/0/arch": "sm_70"}, "cuda", "cuda-arch-unsupported", "not sm_70"),
        (H100, {"nvrtc": {"bindings": False}}, "cuda", "nvrtc-bindings-missing", "cuda-bindings"),
        (H100, {}, '{"kind": "cuda", "arch": "sm_80"}', "target-exceeds-device", "arch=sm_90"),
        (H100, {}, '{"kind": "cuda", "max_shared_memory_per_block": 300000}', "target-exceeds-device", "232448"),
        (H100, {"cuda/devices": [], "tvm/devices/cuda": 0, "host/variables": {"CUDA_VISIBLE_DEVICES": "7"}}, "cuda", "cuda-no-device", "is 7"),
        (H100, {"tvm/backends": ["cpu"], "tvm/devices": {}, "tvm/load_errors": {"tvm_runtime_cuda": "libcudart.so.13: cannot open shared object file"}}, "cuda", "device-api-not-enabled", "Install the CUDA toolkit"),
        (RADEON, {}, "rocm -mcpu=gfx906", "target-exceeds-device", "mcpu=gfx1100"),
        (RADEON, {"host/rocm/driver": False, "tvm/devices/rocm": 0}, "rocm", "rocm-no-device", "/dev/kfd"),
        (RADEON, {"host/vulkan/drivers": [], "tvm/devices/vulkan": 0}, "vulkan", "vulkan-no-driver", "no registered driver"),
        (RADEON, {}, "cuda", "backend-not-built", "USE_CUDA"),
        (WHEEL, {}, "cuda", "device-api-not-enabled", "do not rebuild"),
        (OLD, {"tvm/backends": ["cpu", "opencl"], "opencl/devices": []}, "opencl", "opencl-no-device", "no device"),
        (OLD, {"tvm/backends": ["cpu", "metal"]}, "metal", "metal-unavailable", "macOS only"),
    ],
)  # fmt: skip
def test_a_target_that_cannot_work(kb, name, changes, target, rule, words):
    report = check(kb, snapshot=altered(name, changes), targets=[target])
    assert_first(report, rule, words)
    assert "failed" in statuses(report, target).values()


NVCC = {"host/variables": {"TVM_CUDA_COMPILE_MODE": "nvcc"}, "toolchain/nvcc": {"version": "13.0"}}
SM_86 = NVCC | {"cuda/devices/0/arch": "sm_86"}
GFX_1031 = {"host/rocm/archs": ["gfx1031"]}
AS_GFX_1030 = GFX_1031 | {"host/variables": {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}}


@pytest.mark.parametrize(
    ("name", "changes", "target", "runs"),
    [
        (H100, SM_86, "cuda -arch=sm_75", False),
        (H100, SM_86, "cuda -arch=sm_80", True),
        (H100, SM_86, "cuda -arch=sm_89", False),
        (H100, SM_86, "nvptx -mcpu=sm_75", True),
        (H100, SM_86, "nvptx -mcpu=sm_89", False),
        (JETSON, {"toolchain/nvcc": {"version": "10.2"}}, "cuda -arch=sm_35", True),  # 0.8: PTX.
        (RADEON, GFX_1031, "rocm -mcpu=gfx1030", False),
        (RADEON, AS_GFX_1030, "rocm -mcpu=gfx1030", True),
        (RADEON, AS_GFX_1030, "rocm -mcpu=gfx1031", False),
    ],
)
def test_which_architectures_a_gpu_runs(kb, name, changes, target, runs):
    report = check(kb, snapshot=altered(name, changes), targets=[target])
    assert ("target-exceeds-device" not in rules(report)) == runs


@pytest.mark.parametrize(
    ("name", "need", "target", "refused"),
    [
        (WHEEL, "tuning", "llvm", True),
        (WHEEL, "tuning", '{"kind": "llvm", "num-cores": 4}', False),
        (WHEEL, "tuning", "raspberry-pi/4b-aarch64", False),
        (WHEEL, "relax", "llvm", False),
        (OLD, "tuning", "llvm", False),  # AutoTVM does without.
        (RADEON, "meta-schedule", "llvm", True),
    ],
)
def test_metaschedule_needs_num_cores(kb, name, need, target, refused):
    report = check(kb, snapshot=altered(name), targets=[target], needs=[need])
    assert ("target-lacks-num-cores" in rules(report, "error")) == refused


@pytest.mark.parametrize(
    "error",
    [
        "TVMError: Cannot run module, architecture mismatch  module=aarch64-linux-gnu system=x86_64",
        "AttributeError: module 'tvm' has no attribute 'nd'",
    ],
)
def test_the_user_is_not_blamed_for_our_own_kernel(kb, error):
    report = check(kb, snapshot=altered(WHEEL, {"tvm/steps/build": failed(error)}))
    assert rules(report) == ["probe-failed"]
    assert_first(report, "probe-failed", "tvmdoctor's own test program", error[-20:])


def test_the_rules_that_are_kept_from_our_own_output_exist(kb):
    assert [
        rule for rule in own_output._CODE_RULES | own_output._INSTALL_RULES if rule not in kb
    ] == []


@pytest.mark.parametrize(
    ("name", "said", "unsaid"), [(WHEEL, "NVIDIA driver", "USE_CUDA"), (OLD, "USE_CUDA", "driver")]
)
def test_one_error_gets_different_advice_on_a_wheel_and_on_a_build(kb, name, said, unsaid):
    facts = examine(kb, snapshot=altered(name)).facts
    (finding,) = conclude(diagnose_text(NOT_ENABLED, kb).observations, kb, facts)
    assert finding.confidence == "confirmed"
    assert said in wording(finding)
    assert unsaid not in wording(finding)


def test_an_arm_library_under_an_intel_python(kb):
    error = "OSError: dlopen(/home/user/tvm/build/libtvm.dylib, 0x000A): incompatible architecture"
    changes = {
        "install/libraries/0/archs": ["aarch64"],
        "tvm": {"steps": {"import": failed(error)}},
    }
    assert_first(
        check(kb, snapshot=altered(MAC, changes)), "macos-architecture-mix", "built for aarch64"
    )


def test_numpy_2_is_blamed_only_where_the_import_fails_on_it(kb):
    changes = {"install/packages/numpy": "2.1.0"}
    assert rules(check(kb, snapshot=altered(RADEON, changes))) == []
    assert rules(check(kb, snapshot=altered(OLD, changes))) == []
    error = 'File "numpy/__init__.py", line 1\nAttributeError: `np.float_` was removed'
    changes["tvm"] = {"steps": {"import": failed(error)}}
    assert_first(check(kb, snapshot=altered(OLD, changes)), "numpy-incompatible", "numpy<2")


def test_xgboost_and_quotas_matter_only_for_tuning(kb):
    changes = {"install/packages/xgboost": "1.7.6", "host/cores": 64, "host/cpu_quota": 2.0}
    path = altered(OLD, changes | {"host/allowed_cores": 64, "host/memory_limit": 2**31})
    assert rules(check(kb, snapshot=path)) == []
    report = check(kb, snapshot=path, needs=["autotvm"])
    assert rules(report) == ["xgboost-incompatible", *["container-limits-tight"] * 2]
    assert "TVM_NUM_THREADS=2" in wording(report.findings[1])


def test_an_ffi_outside_the_table_that_behaves_is_not_blamed(kb):
    assert (
        rules(check(kb, snapshot=altered(WHEEL, {"install/packages/apache-tvm-ffi": "0.2.0"})))
        == []
    )


def test_a_library_of_another_version(kb):
    report = check(kb, snapshot=altered(RADEON, {"tvm/library_version": "0.15.dev0"}))
    assert_first(report, "python-library-mismatch", "0.15.dev0", severity="warning")


def test_two_distributions_in_one_folder(kb):
    folder = "/home/user/venv/lib/python3.11/site-packages"
    both = [{"name": name, "version": "1", "folder": folder} for name in ("apache-tvm", "a-fork")]
    report = check(kb, snapshot=altered(WHEEL, {"install/providers": both}))
    assert_first(report, "several-tvm-copies", "overwrite", severity="warning")


@pytest.mark.parametrize(
    ("name", "allowed", "inside"),
    [
        (WHEEL, ">=0.25,<0.28", True),
        (WHEEL, "<0.27", False),
        (OLD, ">=0.9,<0.10", True),
        (OLD, "<0.9", False),
    ],
)
def test_the_projects_range_of_versions(kb, name, allowed, inside):
    report = check(kb, snapshot=altered(name), tvm_range=allowed)
    assert rules(report) == ([] if inside else ["tvm-version-out-of-range"])


def test_the_suggested_cpu_is_one_that_this_llvm_knows(kb):
    facts = examine(kb, snapshot=altered(OLD, {"cpu/name": "znver5"})).facts
    assert facts["host_target"] == "llvm -mtriple=x86_64-linux-gnu -mcpu=core-avx2 -num-cores=2"


@pytest.mark.parametrize("status", ["crashed", "timed-out"])
def test_a_driver_that_dies_fails_the_gate_only_when_it_is_asked_for(kb, status):
    path = altered(
        RADEON, {"tvm/status": status, "tvm/steps/vulkan": {"status": status}, "tvm/devices": {}}
    )
    unasked, asked = (check(kb, snapshot=path, targets=targets) for targets in ([], ["vulkan"]))
    assert (rules(unasked), rules(unasked, "info"), unasked.unexplained) == (
        [],
        ["probe-failed"],
        [],
    )
    assert rules(asked, "error") or asked.unexplained
    assert "passed" not in statuses(asked, "vulkan").values()


def test_a_probe_that_dies_before_its_first_step_is_reported(kb):
    report = check(kb, snapshot=altered(WHEEL, {"tvm": {"status": "crashed", "output": "Killed"}}))
    assert_first(report, "probe-failed", "Killed")


def test_drift(kb):
    baseline = SNAPSHOTS / f"{WHEEL}.json"
    assert (
        rules(check(kb, snapshot=altered(WHEEL, {"host/temp/free": 2**33}), baseline=baseline))
        == []
    )
    changes = {"install/packages/numpy": "9.0", "host/variables": {"CXX": "clang++"}}
    report = check(kb, snapshot=altered(WHEEL, changes), baseline=baseline)
    assert rules(report, "warning") == ["environment-drifted"]
    assert report.tables[-1].rows == [["numpy", "2.4.6", "9.0"], ["$CXX", "(none)", "clang++"]]


def paths_in(data, prefix=""):
    for key, value in data.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from paths_in(value, f"{prefix}{key}/")


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(list(paths_in(json.loads((SNAPSHOTS / f"{H100}.json").read_text())))),
    st.sampled_from([None, "", "x", "failed", "timed-out", 0, -1, 10**30, 1e308, False, [], {}]),
)
def test_any_edit_gives_a_report_or_a_refusal(kb, path, value):
    try:
        report = check(
            kb, snapshot=altered(H100, {path: value}), targets=["cuda", "llvm"], tvm_range=">=0.9"
        )
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert report.steps
