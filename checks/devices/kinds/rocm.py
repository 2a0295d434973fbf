"""AMD GPUs."""

import re

from tvmdoctor.checks.devices.offers import Offer, listed
from tvmdoctor.checks.probes.snapshot import Device, Snapshot

ABSENT = "rocm-no-device"
_OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def offer(snapshot: Snapshot) -> Offer | None:
    rocm = snapshot.host.rocm
    if rocm is None:
        return None
    if rocm.driver:
        devices = [_device(arch, snapshot.host.variables.get(_OVERRIDE, "")) for arch in rocm.archs]
        return listed(devices) if devices else Offer(None, "a driver")
    return Offer(
        False, f"{rocm.archs[0]}, but no access to /dev/kfd" if rocm.archs else "no driver"
    )


def _device(arch: str, override: str) -> Device:
    """ROCm loads only code for the version that the variable names, whatever the card is."""
    found = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", override.strip())
    if not found:
        return Device(name="AMD GPU", arch=arch)
    shown = "gfx{}{:x}{:x}".format(*map(int, found.groups()))
    return Device(name=f"AMD GPU {arch} under {_OVERRIDE}", arch=shown)
