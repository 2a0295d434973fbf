"""What the system offers of each kind of device, whatever TVM makes of it."""

from collections import Counter

from msgspec import Struct

from tvmdoctor.checks.probes.snapshot import Device, Snapshot

GPU_KINDS = ("cuda", "opencl", "vulkan", "metal", "rocm")


class Offer(Struct, frozen=True):
    present: bool | None  # None if the probes cannot tell.
    summary: str
    devices: tuple[Device, ...] = ()


def offer(snapshot: Snapshot, kind: str) -> Offer:
    found = {"cuda": _cuda, "opencl": _opencl, "vulkan": _vulkan, "metal": _metal, "rocm": _rocm}
    return found[kind](snapshot) or Offer(None, "not known")


def _listed(devices: list[Device], remark: str = "") -> Offer:
    names = Counter(f"{each.name} ({each.arch})" if each.arch else each.name for each in devices)
    text = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in names.items())
    return Offer(True, text + remark, tuple(devices))


def _cuda(snapshot: Snapshot) -> Offer | None:
    cuda = snapshot.cuda
    if cuda.devices is None:
        return None
    if not cuda.driver:
        named = f"nvidia-smi lists {cuda.devices[0].name}, but " if cuda.devices else ""
        return Offer(False, f"{named}no driver library")
    if cuda.devices:
        return _listed(cuda.devices, f", CUDA {cuda.driver_version}")
    return Offer(False, f"a driver, but no device ({cuda.error or 'none is visible'})")


def _opencl(snapshot: Snapshot) -> Offer | None:
    opencl = snapshot.opencl
    if opencl.devices:
        return _listed(opencl.devices)
    if opencl.drivers is None:
        return None
    working = [driver.library for driver in opencl.drivers if not driver.error]
    if opencl.drivers and not working:
        return Offer(False, f"a driver that does not load: {opencl.drivers[0].error}")
    if opencl.devices is not None:
        return Offer(False, "a driver, but no device" if working else "no driver")
    if working:
        return Offer(None, f"driver {', '.join(working)}; pyopencl would list its devices")
    # macOS and Windows keep no such list, and a board's libOpenCL may be the driver itself.
    is_pc = (snapshot.host.os, snapshot.host.python_arch) == ("linux", "x86_64")
    return Offer(False if is_pc else None, "no registered driver")


def _vulkan(snapshot: Snapshot) -> Offer | None:
    vulkan = snapshot.host.vulkan
    if vulkan is None:
        return None
    if not vulkan.loader:
        return Offer(False, "no loader")
    if vulkan.drivers:
        names = sorted({name.split(".")[0].removesuffix("_icd") for name in vulkan.drivers})
        return Offer(None, f"drivers: {', '.join(names)}")
    return Offer(False if snapshot.host.os == "linux" else None, "a loader, no registered driver")


def _metal(snapshot: Snapshot) -> Offer | None:
    if snapshot.host.metal is None:
        return None
    return Offer(True, "part of macOS") if snapshot.host.metal else Offer(False, "macOS only")


def _rocm(snapshot: Snapshot) -> Offer | None:
    rocm = snapshot.host.rocm
    if rocm is None:
        return None
    if rocm.driver:
        devices = [Device(name="AMD GPU", arch=arch) for arch in rocm.archs]
        return _listed(devices) if devices else Offer(None, "a driver")
    return Offer(
        False, f"{rocm.archs[0]}, but no access to /dev/kfd" if rocm.archs else "no driver"
    )
