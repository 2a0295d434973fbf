"""Vulkan devices."""

from tvmdoctor.checks.devices.offers import Offer
from tvmdoctor.checks.probes.snapshot import Snapshot

ABSENT = "vulkan-no-driver"


def offer(snapshot: Snapshot) -> Offer | None:
    vulkan = snapshot.host.vulkan
    if vulkan is None:
        return None
    if not vulkan.loader:
        return Offer(False, "no loader")
    if vulkan.drivers:
        names = sorted({name.split(".")[0].removesuffix("_icd") for name in vulkan.drivers})
        return Offer(None, f"drivers: {', '.join(names)}")
    return Offer(False if snapshot.host.os == "linux" else None, "a loader, no registered driver")
