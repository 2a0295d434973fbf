"""NVIDIA GPUs."""

from tvmdoctor.checks.devices.offers import Offer, listed
from tvmdoctor.checks.probes.snapshot import Snapshot

ABSENT = "cuda-no-device"


def offer(snapshot: Snapshot) -> Offer | None:
    cuda = snapshot.cuda
    if cuda.devices is None:
        return None
    if not cuda.driver:
        named = f"nvidia-smi lists {cuda.devices[0].name}, but " if cuda.devices else ""
        return Offer(False, f"{named}no driver library")
    if cuda.devices:
        return listed(cuda.devices, f", CUDA {cuda.driver_version}")
    return Offer(False, f"a driver, but no device ({cuda.error or 'none is visible'})")
