"""OpenCL without TVM: the registered drivers, and through pyopencl their devices."""

import ctypes
import importlib.util
import os
from typing import List

from ...child.channel import Data
from .probing import entries, listing, read, report, step


def probe(request: Data) -> None:
    with step("drivers"):
        report(drivers=[_driver(name) for name in _registered()])
    if importlib.util.find_spec("pyopencl"):
        with step("pyopencl"):
            report(devices=_devices())


def _registered() -> List[str]:
    place = os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors"
    files = [place, *(os.path.join(place, name) for name in listing(place))]
    names = [read(path).strip() for path in files if path.endswith(".icd")]
    return [name for name in names + entries("OCL_ICD_FILENAMES") if name]


def _driver(library: str) -> Data:
    try:
        ctypes.CDLL(library)
    except OSError as error:
        return {"library": library, "error": str(error)}
    return {"library": library}


def _devices() -> List[Data]:
    import pyopencl

    try:
        platforms = pyopencl.get_platforms()
    except pyopencl.Error:  # The loader reports "no platform" as an error.
        return []
    devices = []
    for platform in platforms:
        try:
            found = platform.get_devices()
        except pyopencl.Error:
            continue
        devices += [
            {
                "name": device.name.strip(),
                "max_threads": device.max_work_group_size,
                "shared_memory": device.local_mem_size,
            }
            for device in found
        ]
    return devices
