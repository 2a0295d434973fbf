"""Which machine a triple means, and the programs that link and emulate code for it."""

import os
import platform
import re
import shutil
import struct
import sys
from typing import List, Optional

ELF_MACHINES = {
    3: "i686",
    40: "arm",
    62: "x86_64",
    183: "aarch64",
    243: "riscv",
    258: "loongarch64",
}


def architecture(triple: str) -> str:
    name = triple.split("-")[0].lower()
    name = {"arm64": "aarch64", "amd64": "x86_64", "ppc64le": "powerpc64le"}.get(name, name)
    return re.sub(r"^i[3-6]86$", "i686", re.sub(r"^(arm|thumb).*", "arm", name))


def binary_architecture(path: str) -> Optional[str]:
    """None unless it is an ELF file for a machine that is known here."""
    with open(path, "rb") as binary:
        header = binary.read(20)
    if len(header) < 20 or header[:4] != b"\x7fELF":
        return None
    name = ELF_MACHINES.get(struct.unpack("<H" if header[5] == 1 else ">H", header[18:])[0])
    return "riscv{}".format(32 * header[4]) if name == "riscv" else name


def is_foreign(triple: str) -> bool:
    """Whether this process cannot load code that is built for `triple`."""
    if not triple:
        return False
    # A 32-bit Python on a 64-bit kernel reports the kernel's machine.
    native = binary_architecture(sys.executable) or architecture(platform.machine())
    system = re.search(r"android|linux(?!-android)|darwin|macos|ios|windows|none(?!-linux)", triple)
    own = {"darwin": "darwin macos", "win32": "windows"}.get(sys.platform, sys.platform)
    other_system = system is not None and system.group() not in own.split()
    return architecture(triple) != native or other_system


def cross_compiler_names(triple: str) -> List[str]:
    prefixes = [triple]
    system = re.search(r"linux-(gnu|musl)\w*", triple)
    if system or triple.endswith("linux"):
        name = system.group() if system else "linux-gnu"
        prefixes = [architecture(triple) + vendor + name for vendor in ("-", "-none-", "-unknown-")]
    return [prefix + driver for prefix in [*prefixes, triple] for driver in ("-g++", "-gcc")]


def find_cross_compiler(triple: str) -> Optional[str]:
    if "android" in triple:
        return os.environ.get("TVM_NDK_CC") or None
    return next(filter(None, map(shutil.which, cross_compiler_names(triple))), None)


def find_emulator(triple: str) -> Optional[str]:
    """qemu-user runs programs for ordinary Linux only."""
    if "linux" not in triple or "android" in triple:
        return None
    name = architecture(triple)
    name = "qemu-" + {"i686": "i386", "powerpc64le": "ppc64le"}.get(name, name)
    return shutil.which(name) or shutil.which(name + "-static")
