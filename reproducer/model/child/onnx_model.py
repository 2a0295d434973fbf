"""What the tool can ask about an ONNX model. torch_model.py answers the same calls."""

import contextlib
import functools
import itertools
import re
from typing import Any, Dict, List, Optional, Sequence

import numpy as np
import onnx

from ....checks.child.channel import Data
from . import onnx_graph as graph
from .compare import add_noise, differences, noise_explains
from .inputs import BadInput, choices, is_finite, rows
from .onnx_reference import Stepper, installed, lacks_operator, prepare, time_reference
from .onnx_rewrites import rewrite, share, vary
from .pieces import Arrays, Values, flatten, make_piece, read

__all__ = ["rewrite", "share", "time_reference", "vary"]


def load(path: str) -> str:
    try:
        model = graph.read_model(path)
    except Exception as error:
        if "Decode" in type(error).__name__:
            raise BadInput("not an ONNX model, or cut short") from None
        raise BadInput("its external weights cannot be read: {}".format(error)) from None
    if not (model.ir_version and model.graph.output):
        raise BadInput("not an ONNX model: it holds no graph")
    for weight in model.graph.initializer:
        # onnx reads a short file of weights without complaint.
        if weight.HasField("raw_data") and not weight.raw_data and all(weight.dims):
            raise BadInput("the values of its weight {} are missing".format(weight.name))
    opsets = [each.version for each in model.opset_import if each.domain in ("", "ai.onnx")]
    count = sum(1 for _ in graph.all_nodes(model.graph))
    return "{:,} node{}, opset {}".format(count, "s" * (count != 1), (opsets or ["none"])[0])


def reference(path: str, shapes: Dict[str, List[int]], inputs: str, engines: List[str]) -> Data:
    """Choose inputs on which the model runs, and return it as a piece."""
    model = graph.read_model(path)
    declared = graph.describe_inputs(model)
    first = next(choices(declared, shapes, inputs))
    choice, expected, engine, answer = first, {}, "", {}  # type: Any, Arrays, str, Data
    for candidate in installed(engines):
        try:
            run = prepare(candidate, path)
        except Exception as error:
            invalid = _why_invalid(path, model, error)
            if invalid:
                return dict(invalid, inputs=rows(first))
            continue
        # The slow evaluator gets few tries, and only where onnxruntime could not load the model.
        tries = 100 if candidate == "onnxruntime" else 1 if answer else 6
        for each in itertools.islice(choices(declared, shapes, inputs), tries):
            if engine and rows(each)[0][2] != rows(choice)[0][2]:
                continue
            try:
                results = run(each.arrays)
            except Exception as error:
                answer = answer or ({} if lacks_operator(error) else {"error": str(error)})
                continue
            # Kernels may differ on NaN, so other values are better.
            if not engine or is_finite(flatten(results)):
                choice, expected, engine = each, results, candidate
            if is_finite(flatten(results)) or "positive" in each.how.values():
                break
        if engine:
            break
    lacking: List[str] = []
    if not engine and installed(engines):
        stepper = Stepper(model, installed(engines), dict(first.arrays)).run()
        lacking = sorted({node.op_type for node in stepper.unknown_operators})
        if stepper.errors and not lacking:
            node, refusal = stepper.errors[0]
            return {"error": str(refusal), "nodes": [_named(node)], "inputs": rows(first)}
    by_chance = graph.after_random(model, model.graph.node, choice.arrays)
    outputs = [each.name for each in model.graph.output]
    compared = {name: value for name, value in expected.items() if name not in by_chance}
    is_open = not all(graph.is_fixed(each.dims) for each in declared)
    piece = make_piece(path, choice.arrays, outputs, compared, is_open=is_open)
    if shapes:  # Inputs share their dimensions, so some cannot be fixed while others stay open.
        piece = with_fixed_shapes(piece)
    is_whole = bool(engine) and not by_chance
    return {
        "piece": piece,
        "inputs": rows(choice),
        "engine": engine,
        "lacking": lacking,
        "is_whole": is_whole,
    }


def _why_invalid(path: str, model: Any, refusal: Exception) -> Optional[Data]:
    """Each of the two is too strict at times. A model is invalid if the checker refuses it too."""
    try:
        onnx.checker.check_model(path)
        with contextlib.suppress(ValueError):  # It is over 2 GiB.
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except Exception as error:
        text = " ".join(str(error).split())
        if "ir_version" in text and "higher" in text:
            return None
        words = set(re.findall(r"(?:[Nn]ame:|Node:?|node) ?\(?([^\s,)]+)", text + str(refusal)))
        nodes = [_named(node) for node in graph.all_nodes(model.graph) if node.name in words]
        return {"error": text, "nodes": nodes[:1], "is_invalid": True}
    return None


def _named(node: Any) -> Data:
    return {"name": graph.name_of(node), "op": node.op_type}


def trace(piece: Data, engines: List[str]) -> Data:
    """Compute and keep every node's true outputs, and describe the graph."""
    model, values = graph.read_model(piece["model"]), Values(piece)
    values.update(read(piece, "inputs"))
    stepper = Stepper(model, installed(engines), values).run()
    refused = {graph.writes(node)[0] for node, _ in stepper.errors}
    static, nodes, tensors = set(graph.weights_of(model.graph)), [], set(piece["sizes"])
    tensors.update(static)
    shapes = {name: list(each.dims) for name, each in graph.weights_of(model.graph).items()}

    def shape_of(name: str) -> List[int]:
        if name not in shapes:
            shapes[name] = list(getattr(values[name], "shape", ())) if name in values else []
        return shapes[name]

    for node in model.graph.node:
        inputs, outputs = graph.reads(node), graph.writes(node)
        is_random = graph.is_random(node, model, values)
        is_static = node.op_type in ("Shape", "Size") or static.issuperset(inputs)
        if is_static and not is_random:
            static.update(outputs)
        tensors.update(n for n in outputs if n in values and isinstance(values[n], np.ndarray))
        nodes.append(
            dict(
                _named(node),
                inputs=inputs,
                shapes=[shape_of(name) for name in inputs + outputs[:1]],
                outputs=outputs,
                is_random=is_random,
                is_refused=not refused.isdisjoint(outputs),
                is_unknown=not stepper.invented.isdisjoint(outputs),
                has_body=node.op_type == "If" or bool(graph.functions_of(node, model)),
            )
        )
    return {
        "nodes": nodes,
        "outputs": piece["outputs"],
        "static": list(static),
        "tensors": list(tensors),
    }


@functools.lru_cache(maxsize=1)
def _open_types(path: str) -> Data:
    return graph.inferred_types(graph.read_model(path))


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
    model, values = graph.read_model(piece["model"]), Values(piece)
    types = _open_types(piece["model"]) if is_open else {}

    def declare(name: str) -> Any:
        dims = graph.dims_of(types[name]) if name in types else None
        if dims is not None and len(dims) == values[name].ndim:
            return graph.describe_value(name, values[name], [dim or None for dim in dims])
        return graph.describe_value(name, values[name])

    fed = set(inputs)
    label = {name: name + " (computed)" * (name in fed) for name in outputs}
    expected = values.pick(outputs)
    results = [graph.describe_value(label[name], expected.get(name)) for name in outputs]
    for result in results if is_open else ():
        for dim in result.type.tensor_type.shape.dim:
            dim.Clear()
    kept = [model.graph.node[index] for index in nodes]
    built = graph.build(model, kept, list(map(declare, inputs)), results, values.pick(constants))
    for node in built.graph.node:
        node.output[:] = [name + " (computed)" * (name in fed) for name in node.output]
    expected = {label[name]: value for name, value in expected.items() if name not in unchecked}
    path = graph.write_model(built)
    return make_piece(path, values.pick(inputs), list(label.values()), expected, is_open=is_open)


def open_bodies(piece: Data) -> List[Data]:
    """The last node of `piece` is an If or calls a function. Return what is in it, as pieces."""
    model, inputs = graph.read_model(piece["model"]), read(piece, "inputs")
    *before, node = model.graph.node
    opened = []
    for body in graph.bodies(node):
        weights = dict(graph.weights_of(model.graph), **graph.weights_of(body))
        nodes = before + list(body.node)
        opened.append(graph.build(model, nodes, model.graph.input, body.output, None, weights))
    if not opened:
        from onnx import inliner

        opened.append(inliner.inline_local_functions(model))
        for inner in opened[0].graph.node:
            inner.name = re.sub(r"(__\d+)+$", "", inner.name)
    names = [[each.name for each in built.graph.output] for built in opened]
    return [make_piece(graph.write_model(b), inputs, n, {}) for b, n in zip(opened, names)]


def second_opinion(piece: Data, tolerance: Data, engines: Sequence[str]) -> str:
    """Whom the other engine agrees with: "tvm", "reference" or "neither". "" if it has none."""
    expected, inputs = read(piece, "expected"), read(piece, "inputs")
    try:
        answers = [flatten(prepare(each, piece["model"])(inputs)) for each in installed(engines)]
    except Exception:
        return ""
    answers = [{name: each[name] for name in expected if name in each} for each in answers]
    if any(not differences(read(piece, "actual"), each, tolerance) for each in answers if each):
        return "tvm"
    if len(answers) < 2:
        return ""
    return "neither" if differences(answers[1], answers[0], tolerance) else "reference"


def is_sensitive(piece: Data, outputs: List[str], engines: List[str]) -> bool:
    def run(noise: Any) -> Arrays:
        values = {name: add_noise(each, noise) for name, each in read(piece, "inputs").items()}
        Stepper(graph.read_model(piece["model"]), installed(engines), values, noise).run()
        return {name: values[name] for name in piece["outputs"] if name in values}

    return noise_explains(piece, outputs, run)


def control() -> Data:
    """A model that every working TVM runs."""
    x = np.arange(4, dtype="float32")
    ends = [graph.describe_value(name, x) for name in "xy"]
    empty = onnx.ModelProto(ir_version=6, opset_import=[onnx.helper.make_opsetid("", 11)])
    model = graph.build(empty, [onnx.helper.make_node("Add", "xx", "y")], ends[:1], ends[1:])
    return make_piece(graph.write_model(model), {"x": x}, ["y"], {"y": x + x})


def with_fixed_shapes(piece: Data) -> Data:
    return dict(piece, shapes=piece["sizes"], is_open=False)


def save_model(piece: Data, path: str) -> None:
    graph.write_model(graph.copy_of(graph.read_model(piece["model"])), path)
