"""What the system offers of each kind of device, whatever TVM makes of it."""

from collections import Counter

from msgspec import Struct

from tvmdoctor.checks.probes.snapshot import Device


class Offer(Struct, frozen=True):
    present: bool | None  # None if the probes cannot tell.
    summary: str
    devices: tuple[Device, ...] = ()


def listed(devices: list[Device], remark: str = "") -> Offer:
    names = Counter(f"{each.name} ({each.arch})" if each.arch else each.name for each in devices)
    text = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in names.items())
    return Offer(True, text + remark, tuple(devices))
