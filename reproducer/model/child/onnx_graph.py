"""Reading ONNX graphs, and building models from some of their nodes."""

import functools
import os
from typing import Any, Dict, Iterable, Iterator, List, Optional, Sequence, Set

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .inputs import BadInput, Input
from .pieces import Arrays, new_stem

_RANDOM = "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
_MOVES_INDICES = "Cast Concat Expand Flatten Identity Reshape Slice Squeeze Transpose Unsqueeze"
_LARGEST_FILE = 1 << 30  # Protobuf ends at 2 GiB.


def read_model(path: str) -> Any:
    """Callers share the result, and must not change it."""
    return _read_model(path, os.stat(path).st_mtime_ns)


@functools.lru_cache(maxsize=3)
def _read_model(path: str, modified: int) -> Any:
    with open(path, "rb") as file:
        model = onnx.load_model_from_string(file.read())
    onnx.load_external_data_for_model(model, os.path.dirname(path))
    return model


def write_model(model: Any, path: str = "") -> str:
    """It may move the weights out of `model`."""
    path = path or new_stem() + ".onnx"
    if sum(weight.ByteSize() for weight in model.graph.initializer) > _LARGEST_FILE:
        onnx.save(
            model, path, save_as_external_data=True, location=os.path.basename(path) + ".data"
        )
    else:
        onnx.save(model, path)
    return path


def copy_of(model: Any) -> Any:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def bodies(node: Any) -> List[Any]:
    return [each.g for each in node.attribute if each.HasField("g")]


def graphs(graph: Any) -> Iterator[Any]:
    """`graph` and all within it."""
    yield graph
    for node in graph.node:
        for body in bodies(node):
            yield from graphs(body)


def all_nodes(graph: Any) -> Iterator[Any]:
    return (node for each in graphs(graph) for node in each.node)


def reads(node: Any) -> List[str]:
    """Its inputs, and what its bodies take from outside."""
    names = list(node.input)
    for body in bodies(node):
        own = {each.name for each in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in reads(inner)]
        names += [name for name in used + [each.name for each in body.output] if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def writes(node: Any) -> List[str]:
    return [name for name in node.output if name]


def name_of(node: Any) -> str:
    return str(node.name or next(iter(writes(node)), node.op_type))


def weights_of(graph: Any) -> Dict[str, Any]:
    weights = {each.values.name: each for each in graph.sparse_initializer}
    return dict(weights, **{each.name: each for each in graph.initializer})


def constants_of(graph: Any) -> Dict[str, Any]:
    """Initializers, and the tensors of Constant nodes."""
    found = {each.name: each for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            found[node.output[0]] = node.attribute[0].t
    return found


def real_inputs(graph: Any) -> List[Any]:
    weights = weights_of(graph)
    return [each for each in graph.input if each.name not in weights]


def is_random(node: Any, model: Any, known: Any) -> bool:
    """`known` holds the values of inputs or nodes, as far as there are any."""
    if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]:

        def is_off(name: str) -> bool:
            constant = constants_of(model.graph).get(name)
            if constant is not None:
                return not numpy_helper.to_array(constant).any()
            return bool(name) and name in known and not np.any(known[name])

        return not (is_off(node.input[1]) or is_off(node.input[2]))
    inner = [each for body in bodies(node) for each in body.node]
    inner += [each for function in functions_of(node, model) for each in function.node]
    return node.op_type in _RANDOM.split() or any(is_random(each, model, ()) for each in inner)


def functions_of(node: Any, model: Any) -> List[Any]:
    functions = getattr(model, "functions", ())
    return [each for each in functions if (each.domain, each.name) == (node.domain, node.op_type)]


def after_random(model: Any, nodes: Iterable[Any], known: Any) -> Set[str]:
    """The values that chance decides."""
    tainted: Set[str] = set()
    for node in nodes:
        if is_random(node, model, known) or tainted.intersection(reads(node)):
            tainted.update(writes(node))
    return tainted


def _tensor_type(info: Any) -> Any:
    is_optional = info.type.WhichOneof("value") == "optional_type"
    return (info.type.optional_type.elem_type if is_optional else info.type).tensor_type


def dims_of(info: Any) -> Optional[List[Any]]:
    tensor = _tensor_type(info)
    if not tensor.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param not in ("", "?") else None)
        for dim in tensor.shape.dim
    ]


def is_fixed(dims: Optional[List[Any]]) -> bool:
    return dims is not None and all(isinstance(dim, int) for dim in dims)


def dtype_of(info: Any) -> Any:
    code = _tensor_type(info).elem_type
    if hasattr(helper, "tensor_dtype_to_np_dtype"):
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    return np.dtype(onnx.mapping.TENSOR_TYPE_TO_NP_TYPE[code])


def describe_value(name: str, value: Any, dims: Optional[List[Any]] = None) -> Any:
    if isinstance(value, list) and value:
        code = describe_value(name, value[0]).type.tensor_type.elem_type
        return helper.make_tensor_sequence_value_info(name, code, None)
    if not isinstance(value, np.ndarray):
        return onnx.ValueInfoProto(name=name)
    dtype = object if value.dtype.kind == "U" else value.dtype
    code = numpy_helper.from_array(np.zeros(0, dtype)).data_type
    return helper.make_tensor_value_info(name, code, value.shape if dims is None else dims)


def inferred_types(model: Any) -> Dict[str, Any]:
    """What the file declares, and what follows from it."""
    try:
        graph = onnx.shape_inference.infer_shapes(model).graph
    except Exception:
        graph = model.graph
    return {each.name: each for each in (*graph.value_info, *graph.output, *graph.input)}


def describe_inputs(model: Any) -> List[Input]:
    inputs, nodes = [], list(all_nodes(model.graph))
    declared = {each.name: dims_of(each) for each in (*model.graph.input, *model.graph.output)}
    sizes = dict(declared)
    for graph in graphs(model.graph):
        sizes.update({name: list(each.dims) for name, each in constants_of(graph).items()})
    for each in real_inputs(model.graph):
        if not _tensor_type(each).elem_type:
            raise BadInput("its input {} is not a tensor, and TVM takes no other".format(each.name))
        names, limits, value = {each.name}, [], None
        for node in nodes if "int" in dtype_of(each).name else ():
            if node.op_type in _MOVES_INDICES.split() and node.input[0] in names:
                names.update(node.output)
            elif node.op_type.startswith(("Gather", "Scatter")) and node.input[1] in names:
                axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
                size = (sizes.get(node.input[0]) or [None])[axis:][:1]
                limits.append(size[0] if size and isinstance(size[0], int) else 2)
            elif node.op_type in ("Reshape", "Expand", "Resize") and node.input[-1] == each.name:
                shape = declared.get(node.output[0])
                value = shape if is_fixed(shape) else value
        limit = min(limits) if limits else None
        inputs.append(Input(each.name, dtype_of(each), dims_of(each), limit, value))
    return inputs


def build(
    model: Any,
    nodes: Sequence[Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    constants: Optional[Arrays] = None,
    weights: Optional[Dict[str, Any]] = None,
) -> Any:
    """A model of `nodes`, with the weights, functions and operator sets that they use."""
    weights = weights_of(model.graph) if weights is None else weights
    built = onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
    graph = built.graph
    graph.name = "piece"
    graph.node.extend(nodes)
    graph.input.extend(inputs)
    graph.output.extend(outputs)
    used = [name for node in nodes for name in reads(node)] + [each.name for each in outputs]
    for weight in (weights[name] for name in dict.fromkeys(used) if name in weights):
        is_dense = isinstance(weight, onnx.TensorProto)
        (graph.initializer if is_dense else graph.sparse_initializer).add().CopyFrom(weight)
    for name, value in (constants or {}).items():
        graph.initializer.append(numpy_helper.from_array(value, name))
    if any(functions_of(node, model) for node in all_nodes(graph)):
        built.functions.extend(model.functions)
    return built
