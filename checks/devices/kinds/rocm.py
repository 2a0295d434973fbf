"""AMD GPUs."""

from tvmdoctor.checks.devices.offers import Offer, listed
from tvmdoctor.checks.probes.snapshot import Device, Snapshot

ABSENT = "rocm-no-device"


def offer(snapshot: Snapshot) -> Offer | None:
    rocm = snapshot.host.rocm
    if rocm is None:
        return None
    if rocm.driver:
        devices = [Device(name="AMD GPU", arch=arch) for arch in rocm.archs]
        return listed(devices) if devices else Offer(None, "a driver")
    return Offer(
        False, f"{rocm.archs[0]}, but no access to /dev/kfd" if rocm.archs else "no driver"
    )
