"""Importing, compiling and running a model: with Relax, or with Relay.

A recipe says how to depart from the plain way. scripts.toml writes the same steps as a script.
"""

import contextlib
import re
from typing import Any, Callable, List

from ....checks.child import eras
from ....checks.child.channel import Data, send
from . import timing
from .torch_files import load_program


def is_torch(piece: Data) -> bool:
    return bool(piece["model"].lower().endswith(".pt2"))


def builder_for(piece: Data, setup: Data, recipe: Data) -> Any:
    return (Relay if setup["has_relay"] and not is_torch(piece) else Relax)(piece, recipe)


class Relax:
    def __init__(self, piece: Data, recipe: Data) -> None:
        self._piece, self._recipe = piece, recipe
        self.always_tuple = is_torch(piece)

    def import_model(self) -> None:
        path = self._piece["model"]
        if is_torch(self._piece):
            options = {"run_ep_decomposition": False} if "keep_operators" in self._recipe else {}
            importer = eras.tvm_module("relax.frontend.torch").from_exported_program
            self._module = importer(load_program(path), **options)
        else:
            import onnx

            importer = eras.tvm_module("relax.frontend.onnx").from_onnx
            self._module = importer(onnx.load(path), self._piece.get("shapes") or None)

    def prepare(self) -> Any:
        """The module as it goes to `tvm.compile`. Call it within the target."""
        relax, recipe = eras.tvm_module("relax"), self._recipe
        module, self._module = self._module, None
        for name in ["DecomposeOpsForInference", *recipe.get("add", ())]:
            module = getattr(relax.transform, name)()(module)
        if recipe.get("fuse"):
            module = relax.get_pipeline("zero")(module)
        elif "database" in recipe:
            module = relax.transform.LegalizeOps()(module)
        if "database" in recipe:
            module = relax.transform.MetaScheduleApplyDatabase(recipe["database"])(module)
        if recipe.get("dlight"):
            dlight = eras.tvm_module("s_tir.dlight", "dlight")
            module = dlight.ApplyDefaultSchedule(dlight.cpu.GEMV(), dlight.cpu.Reduction())(module)
        if recipe.get("tile"):
            from .tiling import tile_kernels

            module = tile_kernels(module)
        return module

    def compile(self, target: Any, watcher: Any) -> None:
        tvm, relax = eras.tvm_module(""), eras.tvm_module("relax")
        with target, tvm.transform.PassContext(instruments=[watcher]):
            module = self.prepare()
            self._scheduled = {
                str(name.name_hint)
                for name, function in module.functions.items()
                if "is_scheduled" in str(function.attrs)
            }
            self.built = self.library = getattr(tvm, "compile", relax.build)(module, target)

    def load(self, library: Any, device: Any, inputs: List[Any]) -> Callable[[], Any]:
        """`library` is the remote one, if any. Return what runs the model."""
        machine = self._machine = eras.tvm_module("relax").VirtualMachine(
            library or self.built, device
        )
        if not library:
            return lambda: machine["main"](*inputs)
        machine.set_input("main", *inputs)
        return lambda: machine.invoke_stateful("main") or machine.get_outputs("main")

    def remote_timer(self, device: Any) -> Any:
        timer = self._machine.time_evaluator("invoke_stateful", device, number=1, repeat=5)
        return timer("main")

    def profile(self, device: Any, run: Callable[[], Any]) -> List[Data]:
        return timing.profile(self._machine, device, run, self._scheduled)


class Relay:
    always_tuple = True

    def __init__(self, piece: Data, recipe: Data) -> None:
        self._piece, self._recipe = piece, recipe

    def import_model(self) -> None:
        import onnx

        model, shapes = onnx.load(self._piece["model"]), self._piece.get("shapes") or None
        self._module, self._params = eras.tvm_module("relay").frontend.from_onnx(model, shapes)

    def compile(self, target: Any, watcher: Any) -> None:
        tvm, relay = eras.tvm_module(""), eras.tvm_module("relay")
        with contextlib.ExitStack() as stack:
            stack.enter_context(tvm.transform.PassContext(opt_level=3, instruments=[watcher]))
            if "records" in self._recipe:
                autotvm = eras.tvm_module("autotvm")
                stack.enter_context(autotvm.apply_history_best(self._recipe["records"]))
            for name in [*self._recipe.get("add", ()), "InferType"]:
                self._module = getattr(relay.transform, name)()(self._module)
            # The graph executor has neither control flow nor open shapes.
            text = self._module.astext(show_meta_data=False)
            self._needs_vm = bool(re.search(r"\?|\bif \(|\blet |\bdef @(?!main)", text))
            send(needs_vm=self._needs_vm)
            build = relay.vm.compile if self._needs_vm else relay.build
            self.built = build(self._module, target, params=self._params)
        self.library = self.built.mod if self._needs_vm else self.built

    def load(self, library: Any, device: Any, inputs: List[Any]) -> Callable[[], Any]:
        used = {str(each.name_hint) for each in self._module["main"].params}
        named = {name: value for name, value in zip(self._piece["sizes"], inputs) if name in used}
        if self._needs_vm:
            machine = eras.tvm_module("runtime.vm").VirtualMachine(library or self.built, device)
            self._timed = (machine.module, "invoke_stateful", "main")
            return lambda: machine.invoke_stateful("main", **named) or machine.get_outputs()
        executor = eras.tvm_module("contrib.graph_executor", "contrib.graph_runtime")
        module = executor.GraphModule((library or self.built)["default"](device))
        module.set_input(**named)
        self._timed = (module.module, "run")  # type: ignore[assignment]
        outputs = range(module.get_num_outputs())
        return lambda: module.run() or [module.get_output(n) for n in outputs]

    def remote_timer(self, device: Any) -> Any:
        module, name, *arguments = self._timed
        return module.time_evaluator(name, device, number=1, repeat=5)(*arguments)

    def profile(self, device: Any, run: Callable[[], Any]) -> List[Data]:
        """Each kernel is timed alone, on constants, since the debug executor is often not built."""
        if self._needs_vm:
            return []
        import json

        import numpy as np

        graph, found = json.loads(self.built.get_graph_json()), {}  # type: Data, Data
        shapes, dtypes = graph["attrs"]["shape"][1], graph["attrs"]["dltype"][1]
        rows = graph["node_row_ptr"]
        for index, node in enumerate(graph["nodes"]):
            name = node.get("attrs", {}).get("func_name", "__nop")
            if name.startswith("__"):
                continue
            if name not in found:
                entries = [rows[each[0]] + each[1] for each in node["inputs"]]
                entries += range(rows[index], rows[index + 1])
                arrays = [np.full(shapes[n], "float" in dtypes[n], dtypes[n]) for n in entries]
                tensors = [eras.to_device(array, device) for array in arrays]
                took = self.built.get_lib().time_evaluator(name, device, 1, 3)(*tensors).min
                found[name] = {"name": name.replace("tvmgen_default_", ""), "each": 1000 * took}
                found[name].update(calls=0, shapes=[shapes[n] for n in entries], is_scheduled=None)
            found[name]["calls"] += 1
        kernels = [dict(each, ms=each["each"] * each["calls"]) for each in found.values()]
        return sorted(kernels, key=lambda kernel: -kernel["ms"])
