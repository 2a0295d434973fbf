"""Packages that are built on TVM, in one process: each is imported, then does a tiny job."""

import importlib
import os
import sys
import types
from typing import Any

from ...child.channel import Data, show_stack_at_crash
from ...child.eras import make_target
from ...child.kernel import build_kernel
from .core import has_generator
from .distributions import FFI, declared_version, ffi_symbols
from .finder import prepare_import
from .probing import report, step

# Where these packages write when they are imported, unless it is under the home folder.
_CACHES = (
    "FLASHINFER_WORKSPACE_BASE",
    "TILELANG_CACHE_DIR",
    "TILELANG_TMP_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TVM_FFI_CACHE_DIR",
    "XDG_CACHE_HOME",
)
_TORCH_ADD_ON = "tvm_ffi._optional_torch_c_dlpack"


def probe(request: Data) -> None:
    """The subject has `modules`, in order, and for one package alone its `name`."""
    modules, name = request["subject"]["modules"], request["subject"].get("name")
    _keep_to_scratch_folder()
    prepare_import(request)
    if name:
        wanted, offered = ffi_symbols(name)[0], ffi_symbols(FFI)[1]
        report(wanted=sorted(wanted), missing=sorted(wanted - offered) if offered else [])
    for module in modules:
        with step("import " + module) as imported:
            importlib.import_module(module)
        show_stack_at_crash()
        _report_loaded()
        if not imported.passed:
            return
    for module in filter(JOBS.get, modules):
        with step("use " + module) as used:
            JOBS[module](sys.modules[module])
        if not used.passed:
            return


def _keep_to_scratch_folder() -> None:
    for name in ("HOME", "USERPROFILE", *filter(os.environ.get, _CACHES)):
        os.environ[name] = os.getcwd()
    # With an empty cache, tvm-ffi would spend a minute on compiling an optional add-on for torch.
    # Its first releases have no switch for that.
    add_on: Any = types.ModuleType(_TORCH_ADD_ON)
    add_on.load_torch_c_dlpack_extension = lambda: None
    sys.modules[_TORCH_ADD_ON] = add_on


def _report_loaded() -> None:
    tvm, ffi = (getattr(sys.modules.get(name), "__file__", None) for name in ("tvm", "tvm_ffi"))
    if tvm:
        report(tvm=os.path.dirname(tvm), tvm_version=declared_version(os.path.dirname(tvm)))
    if ffi:
        report(ffi=os.path.dirname(ffi), ffi_version=declared_version(os.path.dirname(ffi)))


def _lower_kernel(tilelang: Any) -> None:
    """To CUDA source, which takes neither a GPU nor nvcc."""
    language: Any = importlib.import_module("tilelang.language")
    vector = language.Tensor((128,), "float32")

    def add_one(a: vector, b: vector):  # type: ignore[valid-type, no-untyped-def]
        with language.Kernel(1, threads=128):
            for i in language.Parallel(128):
                b[i] = a[i] + 1.0  # type: ignore[index]

    target = tilelang.tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    with target:
        source = tilelang.lower(language.prim_func(add_one), target=target).kernel_source
    if "add_one" not in source:
        raise RuntimeError("the generated source lacks the kernel")


def _compile_grammar(xgrammar: Any) -> None:
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(["a", "b"]), max_threads=1)
    matcher = xgrammar.GrammarMatcher(compiler.compile_grammar('root ::= "a" "b"'))
    if [matcher.accept_token(token) for token in (0, 0, 1)] != [True, False, True]:
        raise RuntimeError("the compiled grammar accepts the wrong tokens")


def _build_kernel(tvm: Any) -> None:
    if has_generator("llvm"):
        build_kernel(make_target("llvm"), "llvm")


JOBS = {"tilelang": _lower_kernel, "xgrammar": _compile_grammar, "tvm": _build_kernel}
