"""Taking a piece through TVM: import, compile, run, compare. Relay is used where TVM has it."""

import contextlib
import importlib
import os
import re
import traceback
from typing import Any, Callable, Iterator, List, Optional

from ....checks.child import eras
from ....checks.child.channel import Data, announce, send, show_stack_at_crash
from ....checks.child.machines import find_cross_compiler, is_foreign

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


def trial(piece: Data, setup: Data, passes: Data, tolerance: Data, remote: Optional[Data]) -> Data:
    """`setup` is from `describe`. `passes` may name passes to "add", and to "skip"."""
    from .compare import differences
    from .pieces import flatten, read, save_arrays

    show_stack_at_crash()
    tvm, is_torch = eras.tvm_module(""), _is_torch(piece)
    runner = _Relay() if setup["has_relay"] and not is_torch else _Relax()
    with _telling_where():
        announce("import")
        runner.import_model(piece, passes)
        announce("compile")
        target = eras.make_target(setup["target"])
        watcher = _watch_passes(tvm, passes.get("skip", []))
        runner.compile(target, passes.get("add", []), watcher)
        if setup["lacks"] and not remote:
            return {}
        with _loaded(runner.library(), setup, remote) as (library, device):
            announce("run")
            inputs = read(piece, "inputs")
            tensors = [eras.to_device(inputs[name], device) for name in piece["sizes"]]
            results = _to_numpy(runner.run(library, device, tensors, bool(remote)))
    announce("compare")
    if len(piece["outputs"]) == 1 and not (runner.always_tuple and len(results) == 1):
        results = [results]
    actual = flatten(dict(zip(piece["outputs"], results)))
    wrong = differences(actual, read(piece, "expected"), tolerance)
    if wrong:
        save_arrays(piece["stem"] + ".actual.npz", actual)
    return {"wrong": wrong, "compared": len(read(piece, "expected"))}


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


def _watch_passes(tvm: Any, skipped: List[str]) -> Any:
    """Each pass is named before it runs, in case it never returns."""
    running = [""]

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


def _is_torch(piece: Data) -> bool:
    return bool(piece["model"].lower().endswith(".pt2"))


def _shapes(piece: Data) -> Optional[Data]:
    return piece.get("shapes") or None


class _Relax:
    always_tuple = False

    def import_model(self, piece: Data, passes: Data) -> None:
        if _is_torch(piece):
            import torch

            options = {"run_ep_decomposition": False} if passes.get("keep_operators") else {}
            importer = eras.tvm_module("relax.frontend.torch").from_exported_program
            self._module = importer(torch.export.load(piece["model"]), **options)
            self.always_tuple = True
        else:
            import onnx

            importer = eras.tvm_module("relax.frontend.onnx").from_onnx
            self._module = importer(onnx.load(piece["model"]), _shapes(piece))

    def compile(self, target: Any, added: List[str], watcher: Any) -> None:
        tvm, relax = eras.tvm_module(""), eras.tvm_module("relax")
        with target, tvm.transform.PassContext(instruments=[watcher]):
            for name in ["DecomposeOpsForInference", *added]:
                self._module = getattr(relax.transform, name)()(self._module)
            self._built = getattr(tvm, "compile", relax.build)(self._module, target)
        del self._module

    def library(self) -> Any:
        return self._built

    def run(self, library: Any, device: Any, inputs: List[Any], is_remote: bool) -> Any:
        machine = eras.tvm_module("relax").VirtualMachine(library or self._built, device)
        if not is_remote:
            return machine["main"](*inputs)
        machine.set_input("main", *inputs)
        machine.invoke_stateful("main")
        return machine.get_outputs("main")


class _Relay:
    always_tuple = True

    def import_model(self, piece: Data, passes: Data) -> None:
        import onnx

        model, self._names = onnx.load(piece["model"]), list(piece["sizes"])
        relay = eras.tvm_module("relay")
        self._module, self._params = relay.frontend.from_onnx(model, _shapes(piece))

    def compile(self, target: Any, added: List[str], watcher: Any) -> None:
        tvm, relay = eras.tvm_module(""), eras.tvm_module("relay")
        with tvm.transform.PassContext(opt_level=3, instruments=[watcher]):
            for name in [*added, "InferType"]:
                self._module = getattr(relay.transform, name)()(self._module)
            # The graph executor has neither control flow nor open shapes.
            text = self._module.astext(show_meta_data=False)
            self._needs_vm = bool(re.search(r"\?|\bif \(|\blet |\bdef @(?!main)", text))
            send(needs_vm=self._needs_vm)
            build: Callable[..., Any] = relay.vm.compile if self._needs_vm else relay.build
            self._built = build(self._module, target, params=self._params)

    def library(self) -> Any:
        return self._built.mod if self._needs_vm else self._built

    def run(self, library: Any, device: Any, inputs: List[Any], is_remote: bool) -> Any:
        used = {str(each.name_hint) for each in self._module["main"].params}
        named = {name: value for name, value in zip(self._names, inputs) if name in used}
        if self._needs_vm:
            machine = eras.tvm_module("runtime.vm").VirtualMachine(library or self._built, device)
            machine.invoke_stateful("main", **named)
            return machine.get_outputs()
        executor = eras.tvm_module("contrib.graph_executor", "contrib.graph_runtime")
        module = executor.GraphModule((library or self._built)["default"](device))
        module.run(**named)
        return [module.get_output(n) for n in range(module.get_num_outputs())]
