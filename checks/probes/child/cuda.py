"""CUDA without TVM: through cupy, else the driver's library, else nvidia-smi."""

import ctypes
import importlib.util
import re
import shutil
from typing import Any, List

from ...child.channel import Data
from ...child.machines import this_system
from .probing import report, run, step

# CUdevice_attribute numbers, from cuda.h.
_MAX_THREADS, _MAJOR, _MINOR, _SHARED, _SHARED_OPT_IN = 1, 75, 76, 8, 97


def probe(request: Data) -> None:
    with step("driver"):
        try:
            driver = ctypes.CDLL("nvcuda.dll" if this_system() == "windows" else "libcuda.so.1")
        except OSError as error:
            report(driver=False, error=str(error), devices=[])
            _ask_nvidia_smi()
        else:
            report(driver=True)
            _ask_driver(driver)


def _ask_driver(driver: Any) -> None:
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) == 0:
        report(driver_version="{}.{}".format(version.value // 1000, version.value % 1000 // 10))
    code = driver.cuInit(0)
    if code:
        name = ctypes.c_char_p()
        driver.cuGetErrorName(code, ctypes.byref(name))
        report(devices=[], error="cuInit: " + (name.value or b"error %d" % code).decode())
        return
    report(devices=_driver_devices(driver), source="driver")
    if importlib.util.find_spec("cupy"):
        with step("cupy"):
            report(devices=_cupy_devices(), source="cupy")


def _driver_devices(driver: Any) -> List[Data]:
    def number(function: Any, *arguments: int) -> int:
        value = ctypes.c_int()
        function(ctypes.byref(value), *arguments)
        return value.value

    devices = []
    for index in range(number(driver.cuDeviceGetCount)):
        device, name = number(driver.cuDeviceGet, index), ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, 256, device)
        threads, major, minor, shared, opt_in = (
            number(driver.cuDeviceGetAttribute, attribute, device)
            for attribute in (_MAX_THREADS, _MAJOR, _MINOR, _SHARED, _SHARED_OPT_IN)
        )
        devices.append(_device(name.value, major, minor, threads, max(shared, opt_in)))
    return devices


def _cupy_devices() -> List[Data]:
    from cupy.cuda import runtime

    return [
        _device(
            found["name"],
            found["major"],
            found["minor"],
            found["maxThreadsPerBlock"],
            max(found["sharedMemPerBlock"], found.get("sharedMemPerBlockOptin", 0)),
        )
        for found in map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    ]


def _device(name: bytes, major: int, minor: int, threads: int, shared: int) -> Data:
    return {
        "name": name.decode("utf-8", "replace"),
        "arch": "sm_{}{}".format(major, minor),
        "max_threads": threads,
        "shared_memory": shared,
    }


def _ask_nvidia_smi() -> None:
    """A container can have nvidia-smi and its GPUs, yet no libcuda."""
    if not shutil.which("nvidia-smi"):
        return
    works, output = run(["nvidia-smi", "-L"])
    names = re.findall(r"(?m)^GPU \d+: (.+?)(?: \(UUID.*)?$", output) if works else []
    report(devices=[{"name": name} for name in names], source="nvidia-smi")
