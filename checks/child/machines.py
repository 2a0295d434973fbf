"""Architectures and systems under one set of names, and the programs that serve them."""

import os
import platform
import re
import shutil
import struct
import sys
from typing import List, Optional

_ELF = {
    3: "x86",
    21: "ppc64",
    22: "s390x",
    40: "arm",
    62: "x86_64",
    183: "aarch64",
    258: "loongarch64",
}
_MACH_O = {7: "x86", 0x1000007: "x86_64", 0x100000C: "aarch64"}
_PE = {0x14C: "x86", 0x8664: "x86_64", 0xAA64: "aarch64"}
_NAMES = (
    ("x86_64|amd64", "x86_64"),
    ("aarch64|arm64", "aarch64"),
    ("arm|thumb", "arm"),
    ("i[3-6]86|x86", "x86"),
    ("powerpc64|ppc64", "ppc64"),
    ("riscv64", "riscv64"),
    ("riscv32", "riscv32"),
)
_SYSTEMS = (
    ("android", "android"),
    ("linux", "linux"),
    ("darwin|macos", "macos"),
    ("windows|win32|mingw", "windows"),
)


def arch_of(name: str) -> str:
    """The architecture of a triple, or of a name as uname gives it."""
    name = name.lower().split("-")[0]
    return next((arch for pattern, arch in _NAMES if re.match(pattern, name)), name)


def system_of(triple: str) -> str:
    """The operating system of a triple; "" for bare metal and the rest."""
    return next((system for pattern, system in _SYSTEMS if re.search(pattern, triple)), "")


def is_foreign(triple: str, arch: str = "", system: str = "") -> bool:
    """Whether a process of `arch` on `system`, by default this one, cannot run `triple`'s code."""
    if not triple:
        return False
    named = system_of(triple) or "".join(re.findall("-(ios|none)", triple))
    return arch_of(triple) != (arch or python_arch()) or named not in (system or this_system(), "")


def this_system() -> str:
    return system_of(sys.platform) or sys.platform


def python_arch() -> str:
    """uname names the kernel's architecture, which may run a 32-bit or an emulated Python."""
    archs = archs_of_file(sys.executable)
    return archs[0] if len(archs) == 1 else arch_of(platform.machine())


def archs_of_file(path: str) -> List[str]:
    """What an ELF, Mach-O or PE file was built for. A universal file has several answers."""
    try:
        with open(path, "rb") as file:
            return archs_of_header(file.read(4096))
    except OSError:
        return []


def archs_of_header(head: bytes) -> List[str]:
    try:
        return _archs(head)
    except (struct.error, IndexError):
        return []


def _archs(head: bytes) -> List[str]:
    if head.startswith(b"\x7fELF"):
        (machine,) = struct.unpack_from("<H" if head[5] == 1 else ">H", head, 18)
        if machine == 243:
            return ["riscv64" if head[4] == 2 else "riscv32"]
        codes, names = [machine], _ELF
    elif head.startswith((b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")):
        codes, names = list(struct.unpack_from("<I", head, 4)), _MACH_O
    elif head.startswith(b"\xca\xfe\xba\xbe"):
        count = min(struct.unpack_from(">I", head, 4)[0], 8)
        codes = [struct.unpack_from(">I", head, 8 + 20 * index)[0] for index in range(count)]
        names = _MACH_O
    elif head.startswith(b"MZ"):
        (start,) = struct.unpack_from("<I", head, 60)
        codes, names = list(struct.unpack_from("<H", head, start + 4)), _PE
    elif head[16:18] == b"\0\0":  # A Windows object starts with its machine.
        codes, names = list(struct.unpack_from("<H", head)), _PE
    else:
        return []
    return [names[code] for code in codes if code in names]


def _gnu_arch(triple: str) -> str:
    powerpc = "powerpc64le" if "64le" in triple else "powerpc64"
    return {"x86": "i686", "ppc64": powerpc}.get(arch_of(triple), arch_of(triple))


def cross_compiler_names(triple: str) -> List[str]:
    """The usual one comes first."""
    prefixes = []
    system = re.search(r"linux-(gnu|musl)\w*", triple)
    if system or triple.endswith("linux"):
        name = system.group() if system else "linux-gnu"
        prefixes = [_gnu_arch(triple) + vendor + name for vendor in ("-", "-none-", "-unknown-")]
    return [prefix + driver for prefix in [*prefixes, triple] for driver in ("-g++", "-gcc")]


def find_cross_compiler(triple: str) -> Optional[str]:
    if system_of(triple) == "android":
        return os.environ.get("TVM_NDK_CC") or None
    return next(filter(None, map(shutil.which, cross_compiler_names(triple))), None)


def find_emulator(triple: str) -> Optional[str]:
    """qemu-user runs programs for ordinary Linux only."""
    name = "qemu-" + _gnu_arch(triple).replace("i686", "i386").replace("powerpc", "ppc")
    found = shutil.which(name) or shutil.which(name + "-static")
    return found if system_of(triple) == "linux" else None
