"""What the system has of each kind of GPU, whatever TVM makes of it."""

import re
from collections import Counter

from msgspec import Struct

from tvmdoctor.checks.probes.snapshot import Device, Snapshot

_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


class DeviceStatus(Struct, frozen=True):
    """Whether the system has a kind of device, and what it has in words."""

    present: bool | None  # None if the probes cannot tell.
    summary: str
    devices: tuple[Device, ...] = ()


def _listed(devices: list[Device], remark: str = "") -> DeviceStatus:
    names = Counter(f"{each.name} ({each.arch})" if each.arch else each.name for each in devices)
    text = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in names.items())
    return DeviceStatus(True, text + remark, tuple(devices))


def _cuda(snapshot: Snapshot) -> DeviceStatus | None:
    cuda = snapshot.cuda
    if cuda.devices is None:
        return None
    if not cuda.driver:
        named = f"nvidia-smi lists {cuda.devices[0].name}, but " if cuda.devices else ""
        return DeviceStatus(False, f"{named}no driver library")
    if cuda.devices:
        return _listed(cuda.devices, f", CUDA {cuda.driver_version}")
    return DeviceStatus(False, f"a driver, but no device ({cuda.error or 'none is visible'})")


def _metal(snapshot: Snapshot) -> DeviceStatus | None:
    if snapshot.host.metal is None:
        return None
    return (
        DeviceStatus(True, "part of macOS")
        if snapshot.host.metal
        else DeviceStatus(False, "macOS only")
    )


def _opencl(snapshot: Snapshot) -> DeviceStatus | None:
    opencl = snapshot.opencl
    if opencl.devices:
        return _listed(opencl.devices)
    if opencl.drivers is None:
        return None
    working = [driver.library for driver in opencl.drivers if not driver.error]
    if opencl.drivers and not working:
        return DeviceStatus(False, f"the driver failed to load: {opencl.drivers[0].error}")
    if opencl.devices is not None:
        return DeviceStatus(False, "a driver, but no device" if working else "no driver")
    if working:
        return DeviceStatus(None, f"driver {', '.join(working)}; pyopencl would list its devices")
    # macOS and Windows keep no such list, and a board's libOpenCL may be the driver itself.
    is_pc = (snapshot.host.os, snapshot.host.python_arch) == ("linux", "x86_64")
    return DeviceStatus(False if is_pc else None, "no registered driver")


def _rocm(snapshot: Snapshot) -> DeviceStatus | None:
    rocm = snapshot.host.rocm
    if rocm is None:
        return None
    if rocm.driver:
        devices = [
            _amd_device(arch, snapshot.host.variables.get(_OVERRIDE, "")) for arch in rocm.archs
        ]
        return _listed(devices) if devices else DeviceStatus(None, "a driver")
    return DeviceStatus(
        False, f"{rocm.archs[0]}, but no access to /dev/kfd" if rocm.archs else "no driver"
    )


def _amd_device(arch: str, override: str) -> Device:
    """ROCm loads only code for the version that the variable names, whatever the card is."""
    found = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", override.strip())
    if not found:
        return Device(name="AMD GPU", arch=arch)
    shown = "gfx{}{:x}{:x}".format(*map(int, found.groups()))
    return Device(name=f"AMD GPU {arch} under {_OVERRIDE}", arch=shown)


def _vulkan(snapshot: Snapshot) -> DeviceStatus | None:
    vulkan = snapshot.host.vulkan
    if vulkan is None:
        return None
    if not vulkan.loader:
        return DeviceStatus(False, "no loader")
    if vulkan.drivers:
        names = sorted({name.split(".")[0].removesuffix("_icd") for name in vulkan.drivers})
        return DeviceStatus(None, f"drivers: {', '.join(names)}")
    return DeviceStatus(
        False if snapshot.host.os == "linux" else None, "a loader, no registered driver"
    )


# Each kind, as tvm.device names it: how to read its status, and the rule for a missing device.
_KINDS = {
    "cuda": (_cuda, "cuda-no-device"),
    "metal": (_metal, "metal-unavailable"),
    "opencl": (_opencl, "opencl-no-device"),
    "rocm": (_rocm, "rocm-no-device"),
    "vulkan": (_vulkan, "vulkan-no-driver"),
}
GPU_KINDS = tuple(_KINDS)


def device_status(snapshot: Snapshot, kind: str) -> DeviceStatus:
    return _KINDS[kind][0](snapshot) or DeviceStatus(None, "not known")


def rule_for_absent(kind: str) -> str:
    return _KINDS[kind][1]
