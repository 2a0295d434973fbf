"""Apple's GPUs."""

from tvmdoctor.checks.devices.offers import Offer
from tvmdoctor.checks.probes.snapshot import Snapshot

ABSENT = "metal-unavailable"


def offer(snapshot: Snapshot) -> Offer | None:
    if snapshot.host.metal is None:
        return None
    return Offer(True, "part of macOS") if snapshot.host.metal else Offer(False, "macOS only")
