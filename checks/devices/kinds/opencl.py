"""OpenCL devices."""

from tvmdoctor.checks.devices.offers import Offer, listed
from tvmdoctor.checks.probes.snapshot import Snapshot

ABSENT = "opencl-no-device"


def offer(snapshot: Snapshot) -> Offer | None:
    opencl = snapshot.opencl
    if opencl.devices:
        return listed(opencl.devices)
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
