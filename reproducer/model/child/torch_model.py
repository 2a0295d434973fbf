"""What the tool can ask about a program from torch.export. PyTorch itself is the reference."""

import functools
import operator
import shutil
import zipfile
from typing import Any, Dict, List, Optional

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree

from ....checks.child.channel import Data
from .compare import add_noise, noise_explains
from .inputs import BadInput, Choice, Input, choices, rows
from .pieces import Arrays, Values, flatten, is_exotic, is_float, make_piece, new_stem, read
from .timing import measure
from .torch_files import load_program, needed_modules

_SHAPE_OPERATORS = ("aten.sym_size", "aten.sym_numel", "aten.sym_stride")


@functools.lru_cache(maxsize=2)
def _program(path: str) -> Any:
    return load_program(path)


def _calls(program: Any) -> List[Any]:
    return [node for node in program.graph.nodes if node.op == "call_function"]


def _operator(node: Any) -> str:
    is_aten = isinstance(node.target, torch._ops.OpOverload)
    return str(node.target if is_aten else node.target.__name__)


def _user_inputs(program: Any) -> List[Any]:
    names = {s.arg.name for s in program.graph_signature.input_specs if s.kind.name == "USER_INPUT"}
    return [node for node in program.graph.nodes if node.op == "placeholder" and node.name in names]


def _weights(program: Any) -> Dict[str, Any]:
    held = dict(program.state_dict, **program.constants)
    specs = program.graph_signature.input_specs
    return {spec.arg.name: held[spec.target] for spec in specs if spec.target in held}


def _outputs(program: Any) -> List[str]:
    specs = program.graph_signature.output_specs
    return [spec.arg.name for spec in specs if spec.kind.name == "USER_OUTPUT" and spec.arg.name]


def _to_numpy(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_to_numpy(each) for each in value]
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().cpu()
    if value.dtype == torch.bfloat16:
        import ml_dtypes

        return value.contiguous().view(torch.int16).numpy().view(ml_dtypes.bfloat16).copy()
    return value.numpy().copy()


def _to_torch(array: Any) -> Any:
    if not isinstance(array, np.ndarray):
        return array
    if is_exotic(array):
        return torch.from_numpy(array.astype("float32")).to(getattr(torch, array.dtype.name))
    return torch.from_numpy(array.copy())


def _is_random(node: Any) -> bool:
    if torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ()):
        return False
    schema = node.target._schema.arguments
    given = {each.name: each.default_value for each in schema if each.has_default_value()}
    given.update(dict(zip((each.name for each in schema), node.args)), **node.kwargs)
    return all(given.get(name, 1) for name in ("train", "training", "dropout_p", "dropout", "p"))


def _run(program: Any, inputs: Arrays, values: Any = None, noise: Any = None) -> Arrays:
    """`values` takes what each node computes."""
    results, outputs = {}, _outputs(program)

    class Recorder(fx.Interpreter):  # type: ignore[misc]
        def run_node(self, node: Any) -> Any:
            result = super().run_node(node)
            is_call = node.op == "call_function"
            if noise and is_call and isinstance(result, torch.Tensor) and result._base is None:
                result.copy_(_to_torch(add_noise(_to_numpy(result), noise)))
            if values is not None and is_call:
                values.update({node.name: _to_numpy(result)})
            if node.name in outputs:
                results[node.name] = result
            return result

    # Operators that work in place must not change what the next run gets.
    changed = set(program.graph_signature.buffers)
    names = program.graph_signature.inputs_to_buffers
    known = {
        name: value.clone() if names.get(name) in changed else value
        for name, value in _weights(program).items()
    }
    known.update({name: _to_torch(array) for name, array in inputs.items()})
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    with torch.no_grad():
        arguments = [known.get(node.name, node.meta.get("val")) for node in placeholders]
        Recorder(program.graph_module).run(*arguments, enable_io_processing=False)
    return {name: _to_numpy(results[name]) for name in outputs}


def load(path: str) -> str:
    if not zipfile.is_zipfile(path):
        raise BadInput("not a program saved by torch.export.save, or cut short")
    try:
        count = len(_calls(_program(path)))
    except Exception as error:
        text = "torch {} cannot load it as a program saved by torch.export.save: {}"
        needed = ", ".join(needed_modules(path))
        reason = "it needs " + needed if needed else str(error).partition(" Please check")[0][:300]
        raise BadInput(text.format(torch.__version__, reason)) from None
    return "{:,} node{}, torch {}".format(count, "s" * (count != 1), torch.__version__)


def _declared(program: Any) -> List[Input]:
    inputs = []
    for node in _user_inputs(program):
        example = node.meta.get("val")
        if isinstance(example, torch.Tensor):
            tables = [user.args[0] for user in node.users if "embedding" in str(user.target)]
            limit = min((int(table.meta["val"].shape[0]) for table in tables), default=None)
            dims = [dim if isinstance(dim, int) else str(dim) for dim in example.shape]
            dtype = _to_numpy(torch.zeros(0, dtype=example.dtype)).dtype
            inputs.append(Input(node.name, dtype, dims, limit))
    return inputs


def reference(path: str, shapes: Dict[str, List[int]], inputs: str, engines: List[str]) -> Data:
    program = _program(path)
    declared = _declared(program)
    candidates = choices(declared, shapes, inputs)
    examples = [
        each for each in _pytree.tree_leaves(program.example_inputs) if torch.is_tensor(each)
    ]
    first = None
    if len(examples) == len(declared) and not (shapes or inputs):
        arrays = {each.name: _to_numpy(example) for each, example in zip(declared, examples)}
        first = Choice(arrays, dict.fromkeys(arrays, "the example saved with the program"))
    failure: Data = {}
    for choice in filter(
        None, (first, *(next(candidates, None) for _ in range(0 if first else 8)))
    ):
        try:
            expected = _run(program, choice.arrays)
            break
        except Exception as error:
            failure = failure or {"error": str(error).partition("\n")[0], "inputs": rows(choice)}
    else:
        return failure
    by_chance = set()
    for node in _calls(program):
        if _is_random(node) or any(each.name in by_chance for each in node.all_input_nodes):
            by_chance.add(node.name)
    compared = {name: value for name, value in expected.items() if name not in by_chance}
    is_open = any(isinstance(dim, str) for each in declared for dim in each.dims or ())
    piece = make_piece(path, choice.arrays, _outputs(program), compared, is_open=is_open)
    piece["modules"], engine = needed_modules(path), "PyTorch"
    return {
        "piece": piece,
        "inputs": rows(choice),
        "engine": engine,
        "lacking": [],
        "is_whole": not by_chance,
    }


def trace(piece: Data, engines: List[str]) -> Data:
    program, values, inputs = _program(piece["model"]), Values(piece), read(piece, "inputs")
    values.update(inputs)
    _run(program, inputs, values)
    calls, nodes, weights = _calls(program), [], _weights(program)
    static = {node.name for node in program.graph.nodes} - set(inputs) - {n.name for n in calls}
    tensors = static | set(inputs)
    for node in calls:
        reads = [each.name for each in node.all_input_nodes]
        is_shape = _operator(node).startswith(_SHAPE_OPERATORS)
        if is_shape or (static.issuperset(reads) and not _is_random(node)):
            static.add(node.name)
        if isinstance(values[node.name], np.ndarray):
            tensors.add(node.name)
        known = (weights.get(name, values.pick([name]).get(name)) for name in reads)
        shapes = [list(getattr(each, "shape", ())) for each in (*known, values[node.name])]
        described = {
            "name": node.name,
            "op": _operator(node),
            "inputs": reads,
            "outputs": [node.name],
        }
        nodes.append(dict(described, is_random=_is_random(node), shapes=shapes))
    return {
        "nodes": nodes,
        "outputs": piece["outputs"],
        "static": list(static),
        "tensors": list(tensors),
    }


def cut(
    piece: Data,
    nodes: List[int],
    inputs: List[str],
    constants: List[str],
    outputs: List[str],
    unchecked: List[str],
    is_open: bool,
) -> Data:
    """A piece of `nodes`. A value among `inputs` is fed, even if one of the nodes computes it."""
    program, values = _program(piece["model"]), Values(piece)
    graph, root, calls, weights = fx.Graph(), torch.nn.Module(), _calls(program), _weights(program)
    fed, made = {name: graph.placeholder(name) for name in inputs}, {}  # type: Any, Any

    def source(node: Any) -> Any:
        if node.name not in fed and node.name not in made:
            if node.op == "get_attr":
                setattr(root, node.name, operator.attrgetter(node.target)(program.graph_module))
            elif node.name in weights or node.name in constants:
                value = weights[node.name] if node.name in weights else _to_torch(values[node.name])
                root.register_buffer(node.name, value.detach().clone())
            else:
                return node.meta["val"]
            made[node.name] = graph.get_attr(node.name)
        return fed[node.name] if node.name in fed else made[node.name]

    for node in (calls[index] for index in nodes):
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), source)
        is_in_place = getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        if is_in_place and args[0].op != "call_function":
            args = (graph.call_function(torch.ops.aten.clone.default, args[:1]), *args[1:])
        made[node.name] = graph.call_function(node.target, args, kwargs)
    results = {}
    for name in outputs:
        if isinstance(values[name], list):
            for n in range(len(values[name])):
                item = graph.call_function(operator.getitem, (made[name], n))
                results["{}[{}]".format(name, n)] = item
        else:
            results[name] = made[name]
    graph.output(tuple(results.values()))
    module = fx.GraphModule(root, graph)
    return _export(module, values.pick(inputs), list(results), unchecked, is_open)


def _export(
    module: Any, inputs: Arrays, outputs: List[str], unchecked: List[str], is_open: bool = False
) -> Data:
    def tensors() -> Any:
        return tuple(map(_to_torch, inputs.values()))

    dims = (
        tuple([torch.export.Dim.AUTO] * np.ndim(each) for each in inputs.values())
        if is_open
        else None
    )
    path = new_stem() + ".pt2"
    torch.export.save(torch.export.export(module, tensors(), dynamic_shapes=dims), path)
    with torch.no_grad():
        results = zip(outputs, _to_numpy(_pytree.tree_leaves(module(*tensors()))))
    expected = {name: each for name, each in results if name.partition("[")[0] not in unchecked}
    return make_piece(path, inputs, outputs, expected, is_open=is_open)


def _flat_module(piece: Data, dtype: Any = None) -> Any:
    """The program as a module that takes its tensors in order, and holds its weights."""
    program = _program(piece["model"])
    graph, root, weights = fx.Graph(), torch.nn.Module(), _weights(program)
    made: Dict[Any, Any] = {}
    for node in program.graph.nodes:
        if node.name in weights:
            value = weights[node.name].detach().clone()
            is_wider = dtype and value.is_floating_point()
            root.register_buffer(node.name, value.to(dtype) if is_wider else value)
            made[node] = graph.get_attr(node.name)
        elif node.op == "placeholder" and not torch.is_tensor(node.meta.get("val")):
            made[node] = node.meta.get("val")
        elif node.op == "get_attr":
            setattr(root, node.name, operator.attrgetter(node.target)(program.graph_module))
            made[node] = graph.get_attr(node.name)
        elif node.op != "output" and "assert_tensor_metadata" not in str(node.target):
            made[node] = graph.node_copy(node, made.__getitem__)
            made[node].meta = {}
    by_name = {node.name: copy for node, copy in made.items()}
    graph.output(tuple(by_name[name] for name in _outputs(program)))
    return fx.GraphModule(root, graph)


def with_fixed_shapes(piece: Data) -> Data:
    unchecked = [name for name in piece["outputs"] if name not in read(piece, "expected")]
    return _export(_flat_module(piece), read(piece, "inputs"), piece["outputs"], unchecked)


def vary(piece: Data, how: str, engines: List[str]) -> Optional[Data]:
    inputs, dtype = read(piece, "inputs"), None
    floats = {name: array for name, array in inputs.items() if is_float(array)}
    if how == "finite":
        if not any((array != array).any() for array in floats.values()):
            return None
        inputs.update({n: np.where(a != a, np.ones_like(a), a) for n, a in floats.items()})
    else:
        wider = "float32" if any(array.itemsize == 2 for array in floats.values()) else "float64"
        inputs.update({name: array.astype(wider) for name, array in floats.items()})
        dtype = getattr(torch, wider)
    return _export(_flat_module(piece, dtype), inputs, piece["outputs"], [])


def rewrite(piece: Data, steps: List[str], operators: List[str]) -> Optional[Data]:
    done, path, is_open = [], piece["model"], piece["is_open"]
    if "shapes" in steps and is_open:
        path, is_open = with_fixed_shapes(piece)["model"], False
        done.append("export with fixed shapes")
    program = _program(path)
    wanted = {node.target for node in _calls(program) if _operator(node) in operators}
    table = torch._decomp.get_decompositions(list(wanted)) if "decompose" in steps else {}
    if table:
        program, path = program.run_decompositions(table), new_stem() + ".pt2"
        torch.export.save(program, path)
        names = ", ".join(sorted(map(str, table)))
        done.append("decompose {} with torch._decomp.get_decompositions".format(names))
    expected = read(piece, "expected")
    result = make_piece(path, read(piece, "inputs"), piece["outputs"], expected, is_open=is_open)
    result["modules"] = needed_modules(path)
    return {"piece": result, "done": done, "digest": " ".join(done)}


def second_opinion(piece: Data, tolerance: Data, engines: List[str]) -> str:
    """PyTorch defines what its operators do."""
    return "reference"


def is_sensitive(piece: Data, outputs: List[str], engines: List[str]) -> bool:
    program = _program(piece["model"])
    names = [each.name for each in _declared(program)]

    def run(noise: Any) -> Arrays:
        inputs = [add_noise(array, noise) for array in read(piece, "inputs").values()]
        results = _run(program, dict(zip(names, inputs)), noise=noise)
        return flatten(dict(zip(piece["outputs"], results.values())))

    return noise_explains(piece, outputs, run)


def time_reference(piece: Data, threads: int) -> List[float]:
    torch.set_num_threads(threads)
    module, inputs = _flat_module(piece), list(map(_to_torch, read(piece, "inputs").values()))
    with torch.no_grad():
        module(*inputs)
        return measure(lambda: module(*inputs))


def control() -> Data:
    graph = fx.Graph()
    x = graph.placeholder("x")
    graph.output((graph.call_function(torch.ops.aten.add.Tensor, (x, x)),))
    module = fx.GraphModule(torch.nn.Module(), graph)
    return _export(module, {"x": np.arange(4, dtype="float32")}, ["y"], [])


def save_model(piece: Data, path: str) -> None:
    shutil.copyfile(piece["model"], path)


def share(piece: Data, with_weights: bool, engines: List[str]) -> Data:
    """The graph with its types and shapes. It holds no values."""
    module = _program(piece["model"]).graph_module
    lines = module.print_readable(print_output=False).splitlines()
    return {"text": "\n".join(line for line in lines if line.strip()[:1] not in ("", "#"))}
