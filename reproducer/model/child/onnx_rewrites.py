"""Changed copies of an ONNX model: remedies, tests of precision, and one that is safe to post."""

import hashlib
import os
from typing import Any, Dict, List, Optional, Set

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from ....checks.child.channel import Data
from . import onnx_graph as graph
from .inputs import spell
from .onnx_reference import onnxruntime_options, run_with_any
from .pieces import Arrays, is_float, make_piece, new_stem, read

# Inputs, by their names in ONNX's schemas, that say what an operator does and hold no data.
_SETTINGS = set(
    """K M axes axis block_shape cond constant_value delta depth dft_length ends frame_length
    frame_step image_shape iou_threshold k limit max_output_boxes_per_class output_shape pads
    ratio repeats roi scales score_threshold shape size sizes split start starts steps
    training_mode""".split()
)
_SMALL = 16
_WIDER = {TensorProto.FLOAT16: "float32", TensorProto.BFLOAT16: "float32"}


def rewrite(piece: Data, steps: List[str], operators: List[str]) -> Optional[Data]:
    """Apply `steps`. The result is held to what the original computes. None if a step fails."""
    model, inputs = graph.copy_of(graph.read_model(piece["model"])), read(piece, "inputs")
    done = []
    for step in steps:
        name, _, argument = step.partition(" ")
        before = _fingerprint(model)
        try:
            if name == "shapes":
                text = _fix_shapes(model, inputs)
            elif name == "constants":
                text = _make_settings_constant(model, inputs)
            elif name == "fold":
                model, text = _fold(model), "fold constants with onnxruntime"
            elif name == "opset":
                model = onnx.version_converter.convert_version(model, int(argument))
                text = "convert to opset " + argument
            else:
                model, text = _decompose(model, operators if name == "decompose" else [])
        except Exception:
            return None
        if text and _fingerprint(model) != before:
            done.append(text)
    result = make_piece("", inputs, piece["outputs"], read(piece, "expected"))
    result["is_open"] = not all(graph.is_fixed(graph.dims_of(each)) for each in model.graph.input)
    digest = _fingerprint(model)
    return {"piece": dict(result, model=graph.write_model(model)), "done": done, "digest": digest}


def _fingerprint(model: Any) -> str:
    """Of what TVM would see differently. The order and the names of nodes do not count."""
    parts = sorted(
        node.op_type + " ".join(node.output) for node in graph.all_nodes(model.graph)
    ) + [str(graph.dims_of(each)) for each in graph.real_inputs(model.graph)]
    parts += [str(each.version) for each in model.opset_import if each.domain in ("", "ai.onnx")][
        :1
    ]
    return hashlib.sha1("\n".join(parts).encode()).hexdigest()


def _fix_shapes(model: Any, inputs: Arrays) -> str:
    fixed = []
    for each in graph.real_inputs(model.graph):
        if not graph.is_fixed(graph.dims_of(each)):
            each.type.CopyFrom(graph.describe_value(each.name, inputs[each.name]).type)
            fixed.append("{}={}".format(each.name, spell(list(inputs[each.name].shape))))
    if fixed:  # Exporters leave shapes here, such as -1, that contradict the inferred ones.
        del model.graph.value_info[:]
        for dim in (dim for each in model.graph.output for dim in each.type.tensor_type.shape.dim):
            if dim.dim_value <= 0:
                dim.Clear()
    return "fix the input shapes ({})".format(", ".join(fixed)) if fixed else ""


def _settings(model: Any) -> Set[str]:
    """The values from which the settings of operators are computed, other than by their shape."""
    found: Set[str] = set()
    opset = max(each.version for each in model.opset_import)
    for node in reversed(list(graph.all_nodes(model.graph))):
        if node.op_type not in ("Shape", "Size") and found.intersection(node.output):
            found.update(node.input)
        elif node.op_type == "ConstantOfShape":
            found.add(node.input[0])
        elif onnx.defs.has(node.op_type):
            try:
                formal = onnx.defs.get_schema(node.op_type, opset, "").inputs
            except Exception:
                continue
            found.update(name for name, each in zip(node.input, formal) if each.name in _SETTINGS)
    return found


def _make_settings_constant(model: Any, inputs: Arrays) -> str:
    names = sorted(_settings(model).intersection(inputs))
    names = [name for name in names if inputs[name].ndim < 2 and inputs[name].size <= _SMALL]
    if not names or len(names) == len(inputs):  # A model without inputs would be of no use.
        return ""
    values = {name: inputs.pop(name) for name in names}
    model.ir_version = max(model.ir_version, 4)
    model.graph.initializer.extend(numpy_helper.from_array(values[name], name) for name in names)
    _keep_inputs(model, inputs)
    return "make {} constant".format(", ".join(n + "=" + str(values[n].tolist()) for n in names))


def _keep_inputs(model: Any, names: Any) -> None:
    for index in reversed(range(len(model.graph.input))):
        if model.graph.input[index].name not in names:
            del model.graph.input[index]


def _fold(model: Any) -> Any:
    """At this level onnxruntime writes standard operators only."""
    import onnxruntime

    # A weight that is listed as an input may be overridden, so it would not be folded.
    model.ir_version = max(model.ir_version, 4)
    _keep_inputs(model, {each.name for each in graph.real_inputs(model.graph)})
    options = onnxruntime_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = path = new_stem() + ".onnx"
    onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    folded = onnx.load(path)
    os.remove(path)
    used = {node.domain for node in graph.all_nodes(folded.graph)} | {"", "ai.onnx"}
    opsets = [(each.domain, each.version) for each in folded.opset_import if each.domain in used]
    del folded.opset_import[:]
    folded.opset_import.extend(onnx.helper.make_opsetid(*each) for each in opsets)
    return folded


def _decompose(model: Any, operators: List[str]) -> Any:
    """Inline the model's functions, and those by which ONNX defines `operators`."""
    if not (operators or getattr(model, "functions", [])):
        return model, ""
    from onnx import inliner

    if not operators:
        return inliner.inline_local_functions(model), "inline the model's functions"
    model = inliner.inline_selected_functions(
        onnx.shape_inference.infer_shapes(model),
        [("", name) for name in operators],
        inline_schema_functions=True,
    )
    gone = sorted(set(operators) - {node.op_type for node in graph.all_nodes(model.graph)})
    return model, "decompose {} into simpler operators".format(", ".join(gone)) if gone else ""


def vary(piece: Data, how: str, engines: List[str]) -> Optional[Data]:
    """The piece with "wider" floats, or with "finite" inputs. None if that changes nothing."""
    model, inputs = graph.copy_of(graph.read_model(piece["model"])), read(piece, "inputs")
    floats = {name: array for name, array in inputs.items() if is_float(array)}
    if how == "finite":
        if not any(np.isnan(array.astype("float64")).any() for array in floats.values()):
            return None
        for name, array in floats.items():
            inputs[name] = np.where(array != array, np.ones_like(array), array)
    else:
        is_half = any(array.itemsize == 2 for array in floats.values())
        wider = np.dtype("float32" if is_half else "float64")
        inputs.update({name: array.astype(wider) for name, array in floats.items()})
        _widen(model, list(_WIDER) if is_half else [TensorProto.FLOAT], wider)
    path = graph.write_model(model)
    try:
        expected = run_with_any(engines, path, inputs)
    except Exception:
        return None
    return make_piece(path, inputs, piece["outputs"], expected)


def _widen(model: Any, narrow: List[int], wider: Any) -> None:
    code, settings = numpy_helper.from_array(np.zeros(0, wider)).data_type, _settings(model)
    for each in graph.graphs(model.graph):
        del each.value_info[:]
        for info in (*each.input, *each.output):
            if info.type.tensor_type.elem_type in narrow:
                info.type.tensor_type.elem_type = code
        for name, tensor in graph.constants_of(each).items():
            if tensor.data_type in narrow and name not in settings:
                array = numpy_helper.to_array(tensor).astype(wider)
                tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        for attribute in (attribute for node in each.node for attribute in node.attribute):
            if attribute.name == "to" and attribute.i in narrow:
                attribute.i = code


def share(piece: Data, with_weights: bool, engines: List[str]) -> Data:
    """The piece as text, with expressions for its inputs. Weights and data become random inputs."""
    model, inputs = graph.copy_of(graph.read_model(piece["model"])), read(piece, "inputs")
    settings = _settings(model)

    def is_private(name: str, array: Any) -> bool:
        is_setting = name in settings or array.dtype.name in ("int32", "int64", "bool")
        return array.size > 1 and not (is_setting and array.ndim < 2 and array.size <= _SMALL)

    if not with_weights:
        _lift_weights(model, inputs, is_private)
    names = _rename(model)
    recipes, random = {}, np.random.RandomState(0)
    for name, array in list(inputs.items()):
        del inputs[name]
        dtype, shape = array.dtype.name.replace("object", "str"), array.shape
        if is_float(array) and is_private(name, array):
            low = 0.1 if (array.astype("float64") > 0).all() else -1
            array, text = (
                random.uniform(low, 1, shape),
                "random.uniform({}, 1, {})".format(low, shape),
            )
        elif array.dtype.kind in "US":
            array, text, dtype = (
                np.full(shape, "text"),
                'np.full({}, "text")'.format(shape),
                "object",
            )
        elif is_private(name, array):
            ends = int(array.min()), int(array.max()) + 1
            array, text = (
                random.randint(*ends, shape),
                "random.randint({}, {}, {})".format(*ends, shape),
            )
        else:
            text = "np.reshape({}, {})".format(array.ravel().tolist(), shape)
        inputs[names[name]] = array.astype(dtype)
        recipes[names[name]] = '{}.astype("{}")'.format(text, dtype)
    printer = getattr(onnx, "printer", None)
    text = printer.to_text(model) if printer else onnx.helper.printable_graph(model.graph)
    path, outputs = graph.write_model(model), [each.name for each in model.graph.output]
    try:
        expected = run_with_any(engines, path, inputs)
    except Exception:
        expected = {}
    shared = make_piece(path, inputs, outputs, expected, is_open=piece["is_open"])
    return {"text": text, "inputs": recipes, "piece": shared}


def _lift_weights(model: Any, inputs: Arrays, is_private: Any) -> None:
    for each in list(graph.graphs(model.graph)):
        del each.sparse_initializer[:]
        for name, tensor in graph.constants_of(each).items():
            array = numpy_helper.to_array(tensor)
            if is_private(name, array):
                inputs[name] = array
                model.graph.input.append(graph.describe_value(name, array))
        for index in reversed(range(len(each.initializer))):
            if each.initializer[index].name in inputs:
                del each.initializer[index]
        for index in reversed(range(len(each.node))):
            if each.node[index].op_type == "Constant" and each.node[index].output[0] in inputs:
                del each.node[index]
        # Some operators, such as trees, keep what they have learnt in attributes.
        for node in each.node:
            for attribute in node.attribute:
                if node.domain not in ("", "ai.onnx") or node.op_type == "Constant":
                    attribute.floats[:] = [0.0] * len(attribute.floats)
                    attribute.strings[:] = [b""] * len(attribute.strings)
                    if node.op_type != "Constant" and attribute.HasField("t"):
                        attribute.t.CopyFrom(numpy_helper.from_array(np.zeros(0, "float32")))
    model.ClearField("functions")


def _rename(model: Any) -> Dict[str, str]:
    """Names may be private too, and ONNX's text form takes only identifiers."""
    names: Dict[str, str] = {"": ""}

    def new(name: str) -> str:
        return names.setdefault(name, "v{}".format(len(names)))

    for each in graph.graphs(model.graph):
        each.name = "piece"
        del each.value_info[:]
        for named in (*each.input, *each.initializer, *each.output):
            named.name = new(named.name)
        for node in each.node:
            node.input[:], node.output[:] = list(map(new, node.input)), list(map(new, node.output))
            for field in ("name", "doc_string"):
                node.ClearField(field)
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    attribute.t.ClearField("name")
    return names
