import struct
import subprocess

import pytest

from tests.support.cli import require_program
from tests.support.environments import interpreter
from tvmdoctor.checks.child import machines
from tvmdoctor.checks.probes.child import host
from tvmdoctor.checks.probes.collection import collect
from tvmdoctor.checks.probes.questions import ask
from tvmdoctor.checks.probes.reading import to_snapshot

# A fake, for want of a GPU: the signatures and numbers are those of cuda.h.
FAKE_DRIVER = """
#include <string.h>
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Fake GPU"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
  *value = which == 1 ? 1024 : which == 75 ? 8 : which == 76 ? 6 * device : which == 8 ? 49152 : 101376;
  return 0;
}
"""


@pytest.mark.parametrize(
    ("files", "limits"),
    [
        (
            {
                "proc/self/cgroup": "0::/pod/job\n",
                "sys/fs/cgroup/pod/cpu.max": "150000 100000\n",
                "sys/fs/cgroup/pod/job/cpu.max": "max 100000\n",
                "sys/fs/cgroup/pod/memory.max": "max\n",
                "sys/fs/cgroup/pod/job/memory.max": "1073741824\n",
            },
            (1.5, 2**30),
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
            },
            (2.0, None),
        ),
        ({}, (None, None)),
    ],
    ids=["version 2", "version 1", "none"],
)
def test_container_limits(tmp_path, files, limits):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (host.cpu_quota(str(tmp_path)), host.memory_limit(str(tmp_path))) == limits


@pytest.mark.parametrize(
    ("head", "archs"),
    [
        (b"\x7fELF\1\1" + bytes(12) + struct.pack("<H", 40), ["arm"]),
        (b"\x7fELF\2\1" + bytes(12) + struct.pack("<H", 243), ["riscv64"]),
        (struct.pack("<II", 0xFEEDFACF, 0x100000C), ["aarch64"]),
        (struct.pack(">III16xI", 0xCAFEBABE, 2, 0x1000007, 0x100000C), ["x86_64", "aarch64"]),
        (b"MZ" + bytes(58) + struct.pack("<I4sH", 64, b"PE", 0x8664), ["x86_64"]),
        (b"\x7fELF", []),
        (b"#!/bin/sh", []),
    ],
)
def test_the_architecture_of_a_file(tmp_path, head, archs):
    (tmp_path / "file").write_bytes(head)
    assert machines.archs_of_file(str(tmp_path / "file")) == archs


@pytest.mark.parametrize(
    ("triple", "foreign"),
    [
        ("", False),
        ("aarch64-unknown-linux-gnu", False),
        ("arm64-apple-darwin", True),
        ("aarch64-linux-android", True),
        ("armv7l-linux-gnueabihf", True),
    ],
)
def test_what_is_foreign_to_an_arm_board(triple, foreign):
    assert machines.is_foreign(triple, "aarch64", "linux") is foreign


@pytest.mark.parametrize(("system", "foreign"), [("linux", True), ("windows", False)])
def test_mingw_code_is_for_windows(system, foreign):
    assert machines.is_foreign("x86_64-w64-mingw32", "x86_64", system) is foreign


@pytest.mark.slow
def test_devices_come_from_the_driver_library_and_the_icd_list(tmp_path, monkeypatch):
    command = [
        require_program("gcc"),
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-o",
        tmp_path / "libcuda.so.1",
    ]
    subprocess.run(command, input=FAKE_DRIVER, text=True, check=True)
    (tmp_path / "vendor.icd").write_text("libuninstalled.so\n")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    monkeypatch.setattr("tvmdoctor.checks.probes.collection._CONTROLS", {})
    snapshot = to_snapshot(collect(str(interpreter("no-tvm")), ask().as_request([], 240, "")))
    assert snapshot.cuda.driver_version == "12.4"
    found = [(each.name, each.arch, each.shared_memory) for each in snapshot.cuda.devices]
    assert found == [("Fake GPU", "sm_80", 101376), ("Fake GPU", "sm_86", 101376)]
    assert "libuninstalled.so: cannot open" in snapshot.opencl.drivers[0].error
    assert snapshot.opencl.devices is None
