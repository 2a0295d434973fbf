"""One target on live TVM, in a process of its own: LLVM aborts on some."""

import os
from typing import Any

from . import kernel
from .channel import Data, report, step
from .core import function, has_generator, has_runtime
from .finder import import_tvm
from .machines import arch_of, is_foreign, python_arch, system_of, this_system
from .toolchain import cross_compilers

_DEVICES = {"llvm": "cpu", "nvptx": "cuda"}
_LIMITS = ("max_num_threads", "max_threads_per_block", "max_shared_memory_per_block")


def probe(request: Data) -> None:
    tvm = import_tvm(request)
    if tvm is None:
        return
    asked = request["subject"]
    create = getattr(tvm.target, "create", None) or tvm.target.Target
    with step("parse") as parsed:
        target = create(asked["config"] if asked["is_json"] else asked["text"])
    if not parsed.passed:
        with step("respell") as parsed:
            target = create(asked["string"] if asked["is_json"] else asked["config"])
    if not parsed.passed:
        return
    with step("describe") as described:
        kind, triple = _describe(tvm, target, asked["config"])
    if described.passed and kind in ("llvm", "c", *_gpus(request)) and has_generator(tvm, kind):
        _try_kernel(tvm, target, kind, triple, request)


def _gpus(request: Data) -> Any:
    return ("nvptx", "webgpu", *request["devices"])


def _describe(tvm: Any, target: Any, config: Data) -> Any:
    """A tag's options, and the defaults, are known only now."""
    options = dict(target.attrs.items()) if hasattr(target, "attrs") else config
    kind = str(target.kind.name) if hasattr(target, "kind") else config["kind"]
    host = getattr(target, "host", None)
    # The host's options decide which machine the module is for, even under an llvm target.
    cpu_options = (
        dict(host.attrs.items()) if host is not None else options if kind == "llvm" else {}
    )
    triple = str(cpu_options.get("mtriple") or config.get("target") or "")
    shown = {name: str(options[name]) for name in ("arch", "mcpu") if name in options}
    shown.update({name: str(int(options[name])) for name in _LIMITS if name in options})
    if kind == "llvm":
        shown["num-cores"] = str(int(options.get("num-cores", 0)))
    report(kind=kind, triple=triple, options=shown)
    if kind == "llvm":
        features = [str(name)[1:] for name in options.get("mattr", ()) if str(name)[:1] == "+"]
        report(features=features)
        implied = function(tvm, "target.llvm_get_cpu_features")
        if implied is not None and "mcpu" in options and not _is_foreign(triple):
            report(features=sorted(set(features) | set(map(str, implied(target)))))
    return kind, triple


def _is_foreign(triple: str) -> bool:
    return is_foreign(triple, python_arch(), this_system())


def _try_kernel(tvm: Any, target: Any, kind: str, triple: str, request: Data) -> None:
    # TVM's CUDA compiler takes its arch from the target in scope, not from the one it is given.
    with step("build") as built, target:
        module = kernel.build(tvm, target, kind in _gpus(request))
    if not built.passed or kind == "c":
        return
    device = _DEVICES.get(kind, kind)
    if _is_foreign(triple):
        _cross_link(module, triple)
    elif has_runtime(tvm, device) and not (request["tracker"] or request["rpc"]):
        with step("run"):
            if kernel.device_of(tvm, device).exist:
                kernel.run(tvm, module, kernel.device_of(tvm, device))
                report(ran=True)


def _cross_link(module: Any, triple: str) -> None:
    if system_of(triple) == "android":
        compilers = [os.environ["TVM_NDK_CC"]] if os.environ.get("TVM_NDK_CC") else []
    else:
        compilers = [
            name
            for name in cross_compilers()
            if (arch_of(name), system_of(name)) == (arch_of(triple), system_of(triple))
        ]
        compilers.sort(key=lambda name: ("eabihf" in name) != ("eabihf" in triple))
    if compilers and system_of(triple):
        report(linker=compilers[0])
        with step("link"):
            module.export_library(os.path.abspath("kernel.so"), cc=compilers[0])
