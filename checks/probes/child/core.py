"""Import TVM and see what it really does. Its own build information is not to be trusted."""

import ctypes
import os
import re
import sys
from typing import Any, List

from . import kernel
from .channel import Data, listing, report, step
from .finder import prepare_import

_GENERATORS = ("llvm", "c", "nvptx", "webgpu", "hexagon")
_LLVM_SYMBOL = "_ZN4llvm11LLVMContextC1Ev"


def probe(request: Data) -> None:
    if not prepare_import(request):
        return
    before, devices = set(sys.modules), request["devices"]
    with step("import") as imported:
        import tvm
    if not imported.passed:
        return
    report(hidden=_hidden_modules(request["folders"], set(sys.modules) - before))
    with step("identify") as identified:
        runtime_only = _identify(tvm)
        backends = [kind for kind in ("cpu", *devices, "hexagon", "rpc") if has_runtime(tvm, kind)]
        generators = [kind for kind in (*_GENERATORS, *devices) if has_generator(tvm, kind)]
        report(backends=backends, generators=generators)
        if "llvm" in generators:
            _identify_llvm(tvm)
    if not identified.passed:
        return
    if "llvm" in generators:
        _compile(tvm)
    if not runtime_only:
        with step("serialize"):
            home = getattr(tvm, "ir", tvm)
            home.load_json(home.save_json(kernel.sample_ir(tvm)))
    # Last, because a driver can hang or abort.
    counts = {}
    for kind in devices:
        if kind in backends:
            with step(kind):
                counts[kind] = _count(tvm, kind)
                report(devices=counts)


def function(tvm: Any, *names: str) -> Any:
    found = (tvm.get_global_func(name, True) for name in names)
    return next((each for each in found if each is not None), None)


def has_runtime(tvm: Any, kind: str) -> bool:
    names = ["device_api." + kind] + ["device_api.gpu"] * (kind == "cuda")
    return function(tvm, *names) is not None


def has_generator(tvm: Any, kind: str) -> bool:
    return function(tvm, "target.build." + kind, "codegen.build_" + kind) is not None


def _hidden_modules(folders: List[str], imported: Any) -> List[str]:
    """The user's files that take the place of a module that TVM needs, for a script beside them."""
    homes = {
        name + ".py": getattr(sys.modules[name], "__file__", None)
        for name in imported
        if "." not in name and name != "tvm"
    }
    paths = [os.path.join(folder, name) for folder in folders for name in listing(folder)]
    return [
        path
        for path in paths
        if homes.get(os.path.basename(path)) not in (None, path)
        and os.path.dirname(path) not in sys.path
    ]


def _identify(tvm: Any) -> bool:
    base: Any = sys.modules.get("tvm.base") or sys.modules["tvm._ffi.base"]
    handles = dict(getattr(base, "_LOADED_LIBS", None) or {"tvm": base._LIB})
    main = handles.get("tvm_compiler") or next(iter(handles.values()))
    path = str(main._name)
    runtime_only = bool(getattr(base, "_RUNTIME_ONLY", "runtime" in os.path.basename(path)))
    report(
        version=str(tvm.__version__),
        library=os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)),
        runtime_only=runtime_only,
        shares_llvm=hasattr(main, _LLVM_SYMBOL),
    )
    build_information = function(tvm, "support.GetLibInfo")
    if build_information is not None:
        described = {str(name): str(value) for name, value in build_information().items()}
        report(library_version=described.get("TVM_VERSION"))
    if hasattr(base, "_LOADED_LIBS"):
        report(load_errors=_hidden_load_errors(os.path.dirname(path), handles))
    return runtime_only


def _hidden_load_errors(folder: str, loaded: Data) -> Data:
    """Current TVM says nothing when one of its libraries fails to load. Loading it again does."""
    errors = {}
    for name in listing(folder):
        found = re.fullmatch(r"(?:lib)?(tvm_(?:compiler|runtime_\w+))\.(?:so|dylib|dll)", name)
        if found and found.group(1) not in loaded and os.environ.get("TVM_USE_RUNTIME_LIB") != "1":
            try:
                ctypes.CDLL(os.path.join(folder, name))
            except OSError as error:
                errors[found.group(1)] = str(error)
    return errors


def _identify_llvm(tvm: Any) -> None:
    version = function(tvm, "target.llvm_version_major", "codegen.llvm_version_major")
    cpu = function(tvm, "target.llvm_get_system_cpu")
    report(llvm=None if version is None else int(version()))
    report(host_cpu=None if cpu is None else str(cpu()))


def _compile(tvm: Any) -> None:
    with step("build") as built:
        module = kernel.build(tvm, "llvm")
        kernel.run(tvm, module, tvm.cpu(0))
    if built.passed:
        with step("export"):
            path = os.path.abspath("kernel.dll" if os.name == "nt" else "kernel.so")
            module.export_library(path)
            load = tvm.runtime.load_module if hasattr(tvm, "runtime") else tvm.module.load
            kernel.run(tvm, load(path), tvm.cpu(0))


def _count(tvm: Any, kind: str) -> int:
    # Some runtimes say that every index exists.
    return next((i for i in range(16) if not kernel.device_of(tvm, kind, i).exist), 16)
