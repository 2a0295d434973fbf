"""Taking a piece through TVM: import, compile, run, compare. Relay is used where TVM has it."""

import contextlib
import importlib
import os
import re
import traceback
from typing import Any, Iterator, List, Optional

from ....checks.child import eras
from ....checks.child.channel import Data, announce, send, show_stack_at_crash
from ....checks.child.machines import find_cross_compiler, is_foreign
from . import timing
from .builders import builder_for

_UNSUPPORTED = re.compile(r"(?:not supported for frontend ONNX:|Unsupported function types) (.*)")


def import_for_onnx() -> None:
    eras.tvm_module("")
    import onnx  # noqa: F401

    eras.tvm_module("relay.frontend.onnx", "relax.frontend.onnx")


def import_for_torch() -> None:
    import torch

    torch.set_num_threads(1)  # A fork would inherit a dead thread pool.
    # torch takes seconds to prepare its first decomposition, which each fork would repeat.
    torch.export.export(torch.nn.ReLU(), (torch.ones(1),)).run_decompositions()
    importlib.import_module("torch._export.serde.serialize")
    eras.tvm_module("relax.frontend.torch")


def describe(spellings: List[Any]) -> Data:
    """The release, the first of `spellings` that it takes, and why its code cannot run here."""
    show_stack_at_crash()
    for spelling in spellings:
        try:
            target = eras.make_target(spelling)
            break
        except ValueError:  # Current TVM rejects option strings.
            if spelling is spellings[-1]:
                raise
    kind, triple, _, _ = eras.describe_target(target, spellings[-1])
    device, lacks = eras.device_name(kind), ""
    if is_foreign(triple):
        lacks = "machine"
    elif not eras.has_runtime(device):
        lacks = "runtime"
    elif not eras.device_of(device).exist:
        lacks = "device"
    return {
        "version": eras.tvm_module("").__version__,
        "has_relay": eras.has_module("relay"),
        "target": spelling,
        "device": device,
        "triple": triple,
        "lacks": lacks,
        "compiler": find_cross_compiler(triple) if is_foreign(triple) else None,
    }


def trial(piece: Data, setup: Data, recipe: Data, tolerance: Data, remote: Optional[Data]) -> Data:
    """`setup` is from `describe`. builders.py reads `recipe`."""
    from .compare import differences
    from .pieces import flatten, read, save_arrays

    show_stack_at_crash()
    builder = builder_for(piece, setup, recipe)
    with _telling_where():
        announce("import")
        builder.import_model()
        announce("compile")
        target = eras.make_target(recipe.get("target", setup["target"]))
        builder.compile(target, _watch_passes(recipe.get("skip", [])))
        if setup["lacks"] and not remote:
            return {}
        with _loaded(builder.library, setup, remote) as (library, device):
            announce("run")
            inputs = read(piece, "inputs")
            tensors = [eras.to_device(inputs[name], device) for name in piece["sizes"]]
            run = builder.load(library, device, tensors)
            results = _to_numpy(run())
            if recipe.get("timed"):
                _time(builder, run, device, bool(remote))
    announce("compare")
    if len(piece["outputs"]) == 1 and not (builder.always_tuple and len(results) == 1):
        results = [results]
    actual = flatten(dict(zip(piece["outputs"], results)))
    wrong = differences(actual, read(piece, "expected"), tolerance)
    if wrong:
        save_arrays(piece["stem"] + ".actual.npz", actual)
    return {"wrong": wrong, "compared": len(read(piece, "expected"))}


def _time(builder: Any, run: Any, device: Any, is_remote: bool) -> None:
    if is_remote:
        send(times=[1000 * seconds for seconds in builder.remote_timer(device).results])
        return
    send(times=timing.measure(lambda: (run(), device.sync())))
    with contextlib.suppress(Exception):  # The whole's time stands without it.
        send(kernels=builder.profile(device, run))


def describe_machine() -> Data:
    """What bears on speed. It starts TVM's thread pool, so call it in a fork."""
    threads, cpu = map(eras.global_function, ("runtime.NumThreads", "target.llvm_get_system_cpu"))
    build_type = ""
    with contextlib.suppress(OSError, StopIteration):
        with open("/proc/self/maps") as maps:
            library = next(
                line.split(None, 5)[5] for line in maps if re.search("libtvm(?!_ffi)", line)
            )
        folder = os.path.dirname(library)
        caches = (os.path.join(at, "CMakeCache.txt") for at in (folder, os.path.dirname(folder)))
        with open(next(filter(os.path.exists, caches))) as cache:
            build_type = "".join(re.findall(r"CMAKE_BUILD_TYPE:\w+=(\w*)", cache.read()))
    return {
        "threads": int(threads() if threads else os.environ.get("TVM_NUM_THREADS", 0))
        or max(1, (os.cpu_count() or 1) // 2),
        "cpu": str(cpu()) if cpu else "",
        "is_debug": build_type.lower() == "debug",
    }


def tune(
    piece: Data, setup: Data, recipe: Data, hot: List[str], folder: str, seconds: float
) -> None:
    from . import tuning
    from .tiling import tile_kernels

    builder = builder_for(piece, setup, {"fuse": recipe.get("fuse"), "add": ["LegalizeOps"]})
    builder.import_model()
    target = eras.make_target(recipe["target"])
    with target:
        module = builder.prepare()
    tiled = tile_kernels(module) if setup["device"] == "cpu" else None
    tuning.tune(module, tiled, target, eras.device_of(setup["device"]), hot, folder, seconds)


@contextlib.contextmanager
def _telling_where() -> Iterator[None]:
    """An importer's message seldom names its node, but its stack holds it."""
    try:
        yield
    except Exception as error:
        nodes, site = [], ""
        for frame, line in traceback.walk_tb(error.__traceback__):
            site = "{}:{}".format(os.path.basename(frame.f_code.co_filename), line)
            node = frame.f_locals.get("node") if "frontend" in frame.f_code.co_filename else None
            if node is not None and hasattr(node, "op_type"):
                key = next(filter(None, node.output), "")
                nodes.append({"name": node.name or key, "op": node.op_type, "output": key})
        unsupported = _UNSUPPORTED.search(str(error))
        operators = re.findall(r"[^\s,'\[\]]+", unsupported.group(1)) if unsupported else []
        if nodes and re.search(r"Operator \S+ not implemented", str(error)):
            operators = [nodes[-1]["op"]]
        send(site=site, unsupported=operators, nodes=[] if unsupported else nodes)
        raise


def _watch_passes(skipped: List[str]) -> Any:
    """Each pass is named before it runs, in case it never returns."""
    tvm, running = eras.tvm_module(""), [""]

    @tvm.ir.instrument.pass_instrument
    class Watcher:
        def should_run(self, module: Any, info: Any) -> bool:
            return str(info.name) not in skipped

        def run_before_pass(self, module: Any, info: Any) -> None:
            running.append(str(info.name))
            send(running=running[-1])

        def run_after_pass(self, module: Any, info: Any) -> None:
            running.pop()
            send(running=running[-1])

    return Watcher()


@contextlib.contextmanager
def _loaded(library: Any, setup: Data, remote: Optional[Data]) -> Iterator[Any]:
    if not remote:
        yield None, eras.device_of(setup["device"])
        return
    announce("export")
    # Without a cross compiler, the device links the objects itself.
    is_linked = setup["compiler"] or not is_foreign(setup["triple"])
    name = "model-{}{}".format(os.getpid(), ".so" if is_linked else ".tar")
    library.export_library(name, **{"cc": setup["compiler"]} if setup["compiler"] else {})
    announce("connect")
    rpc, (host, port) = eras.tvm_module("rpc"), remote["relay"]
    if remote["is_tracker"]:
        tracker = rpc.connect_tracker(host, port)
        session = tracker.request(remote["key"], session_timeout=remote["seconds"], max_retry=1)
    else:
        session = rpc.connect(host, port, "direct#" + remote["key"], remote["seconds"])
    device = eras.device_of(setup["device"], session)
    if not device.exist:
        raise RuntimeError("the RPC server has no {} device".format(setup["device"]))
    session.upload(name)
    os.remove(name)
    announce("export")
    yield session.load_module(name), device


def _to_numpy(result: Any) -> Any:
    import numpy as np

    if hasattr(result, "numpy") or hasattr(result, "asnumpy"):
        return eras.to_numpy(result)
    if type(result).__name__.startswith("Shape"):
        return np.array(list(result), "int64")
    if result is None or isinstance(result, (int, float)):
        return result
    return [_to_numpy(each) for each in result]
