"""The three ways in which TVM's runtime has found functions and modules in a library.

The names are those of include/tvm/runtime/module.h, and of tvm-ffi's extra/module.h.
"""

import re
import struct
from collections.abc import Collection

from tvmdoctor.kb.releases import Releases

RELEASES = {
    "packed": Releases.parse("<0.21"),
    "early-ffi": Releases.parse("==0.21"),
    "ffi": Releases.parse(">=0.22"),
}
BLOBS = ("__tvm_ffi__library_bin", "__tvm_ffi_library_bin", "__tvm_dev_mblob")
_PREFIX = "__tvm_ffi_"
_EARLY = ("__tvm_ffi_library_bin", "__tvm_ffi_library_ctx")
_PACKED = re.compile(
    r"__tvm_(?:main__|dev_mblob|module_ctx)|__TVM(?:APISetLastError|FuncCall|Backend\w+)"
    r"|TVMBackendRegisterSystemLibSymbol"
)
_KINDS = """
    _lib _import_tree AotExecutorFactory GraphExecutorFactory GraphRuntimeFactory VMExecutable
    relax.Executable relax.VMExecutable const_loader metadata metadata_module static_library
    cuda opencl metal vulkan hip hexagon tensorrt coreml clml nnapi arm_compute_lib ethos-n
    bnns_json cublas_json cudnn_json dnnl_json hipblas_json
""".split()
_STRINGS = b"|".join(re.escape(struct.pack("<Q", len(kind)) + kind.encode()) for kind in _KINDS)
_NAME = re.compile(rb"[\w.-]{1,64}")
_MOST_MODULES = 10_000


def interface_of(symbols: Collection[str]) -> str | None:
    """None if TVM did not write these symbols."""
    is_system_library = "TVMFFIEnvModRegisterSystemLibSymbol" in symbols
    if is_system_library or any(s.startswith(_PREFIX) and s not in _EARLY for s in symbols):
        return "ffi"
    is_packed = any(map(_PACKED.fullmatch, symbols))
    uses_ffi = any(name.lstrip("_").startswith("TVMFFI") for name in symbols)
    if any(name in symbols for name in _EARLY) or (is_packed and uses_ffi):
        return "early-ffi"
    return "packed" if is_packed else None


def entry_points(functions: Collection[str], interface: str | None) -> list[str]:
    """The names that a module's functions are asked for by."""
    if interface == "ffi":
        functions = [name.removeprefix(_PREFIX) for name in functions if name.startswith(_PREFIX)]
        # __tvm_ffi_main is also the alias of the entry function.
        functions = [name for name in functions if name != "main"] or functions
    return sorted({name for name in functions if not name.startswith("_")})


def modules_in(symbol: str, blob: memoryview) -> tuple[list[str], bool]:
    """The kinds of the modules in the blob named `symbol`, and whether those are all."""
    try:
        kinds, whole = (_sized if symbol.endswith(BLOBS[0]) else _unsized)(blob)
    except (struct.error, ValueError, OverflowError):
        return [], False
    return [kind for kind in dict.fromkeys(kinds) if kind[0] != "_"], whole


def _sized(blob: memoryview) -> tuple[list[str], bool]:
    """Its size, the import tree as two vectors, then each module's kind and sized bytes."""
    count = _number(blob, 8) - 1
    at = 16 + 8 * (count + 1)
    at += 8 + 8 * _number(blob, at)
    kinds = []
    for _ in range(min(count, _MOST_MODULES)):
        kinds.append(_name(blob, at))
        at += 8 + len(kinds[-1])
        at += 0 if kinds[-1] == "_lib" else 8 + _number(blob, at)
    return kinds, at == 8 + _number(blob, 0)


def _unsized(blob: memoryview) -> tuple[list[str], bool]:
    """Its size, a count, then each module's kind and bytes. Only a module's own loader knows where
    those end. So later kinds are searched for, and believed only if they add up to the count."""
    count = _number(blob, 8)
    kinds = [_name(blob, 16)]
    end = 24 + len(kinds[0])
    for found in re.compile(_STRINGS).finditer(blob, end):
        kind = found[0][8:].decode()
        # A device module starts with its format, which may have the name of its kind.
        if (found.start(), kind) != (end, kinds[-1]):
            kinds.append(kind)
        end = found.end()
        if len(kinds) > min(count, _MOST_MODULES):
            break
    return (kinds, True) if len(kinds) == count else (kinds[:1], False)


def _number(blob: memoryview, at: int) -> int:
    return int(struct.unpack_from("<Q", blob, at)[0])


def _name(blob: memoryview, at: int) -> str:
    name = bytes(blob[at + 8 : at + 8 + min(_number(blob, at), 65)])
    if not _NAME.fullmatch(name):
        raise ValueError("not the kind of a module")
    return name.decode()
