"""The CPU features that a library's code uses. TVM does not record its target in a library,
so they are read from the instructions. Features have the names of Linux's /proc/cpuinfo."""

import re
import struct
from collections.abc import Iterable, Iterator

from tvmdoctor.checks.libraries.library import Library

MOST_CODE = 4 << 20
# The feature that each name belongs to, as a target's mattr spells it.
MATTR = {"asimddp": "dotprod", "asimdhp": "fullfp16", "avx512_vnni": "avx512vnni"}
_ASKS, _UNREAD = "asks", "unread"
# Feature, mask and value, from the encoding index of Arm's A64 manual.
_A64 = (
    ("sve", 0x1E000000, 0x04000000),
    ("asimddp", 0x9FE0FC00, 0x0E809400),  # sdot, udot
    ("asimddp", 0x9FC0F400, 0x0F80E000),  # The same, by element
    ("i8mm", 0xDFE0FC00, 0x4E80A400),  # smmla, ummla
    ("i8mm", 0xFFE0FC00, 0x4E80AC00),  # usmmla
    ("i8mm", 0xBFE0FC00, 0x0E809C00),  # usdot
    ("asimdhp", 0x9F60C400, 0x0E400400),  # Arithmetic on vectors of float16
    (_ASKS, 0xFFFFF000, 0xD5380000),  # mrs of an ID register
)
_AVX_ON_YMM = re.compile(r"vpermil|vperm2f128|vptest")
_AVX2 = re.compile(r"vpbroadcast|v(?:insert|extract|broadcast)i128|vp?gather|vps(?:ll|rl|ra)v")


def add_features(library: Library, pieces: Iterable[memoryview]) -> bool:
    """Return whether all of the code was understood."""
    decode = {"x86_64": _x86_64, "aarch64": _aarch64}.get(library.archs[0])
    if decode is None or library.variant:
        return False
    left, whole = MOST_CODE, True
    for code in pieces:
        if (left := left - len(code)) < 0:
            return False
        for feature in set(decode(bytes(code))):
            if feature == _ASKS:
                library.asks_cpu = True
            elif feature == _UNREAD:
                whole = False
            else:
                library.features.add(feature)
    return whole


def _aarch64(code: bytes) -> Iterator[str]:
    for word in set(struct.unpack_from(f"<{len(code) // 4}I", code)):
        yield from (feature for feature, mask, value in _A64 if word & mask == value)


def _x86_64(code: bytes) -> Iterator[str]:
    import capstone

    end = 0
    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    for at, size, name, operands in decoder.disasm_lite(code, 0):
        end = at + size
        if code[at] == 0x62:  # The EVEX prefix.
            yield "avx512f"
            if name.startswith(("vpdpbusd", "vpdpwssd")):
                yield "avx512_vnni"
        elif code[at] in (0xC4, 0xC5) and name[0] == "v":  # VEX.
            yield _vex_feature(name, operands)
        elif name == "cpuid":
            yield _ASKS
    if end < len(code):  # Capstone lacks some new instructions, and what follows cannot be found.
        yield _UNREAD
        if code[end] == 0x62:
            yield "avx512f"


def _vex_feature(name: str, operands: str) -> str:
    if re.match(r"vfn?m(?:add|sub)+\d", name):
        return "fma"
    if name in ("vcvtph2ps", "vcvtps2ph"):
        return "f16c"
    on_integers = name.startswith("vp") and "ymm" in operands and not _AVX_ON_YMM.match(name)
    from_register = name.startswith("vbroadcasts") and "[" not in operands
    return "avx2" if on_integers or from_register or _AVX2.match(name) else "avx"
