"""What an ONNX model should compute: by onnxruntime, or by the evaluator in the onnx package."""

import contextlib
import importlib.util
import re
import warnings
from typing import Any, Callable, Dict, List, Optional, Sequence, Set

import numpy as np
import onnx

from ....checks.child.channel import Data
from .compare import add_noise
from .inputs import Input, invent
from .onnx_graph import (
    build,
    describe_value,
    dims_of,
    dtype_of,
    inferred_types,
    is_fixed,
    read_model,
    reads,
    weights_of,
    writes,
)
from .pieces import Arrays, read
from .timing import measure

ENGINES = ("onnxruntime", "onnx.reference")
Run = Callable[[Arrays], Arrays]
_NO_NUMPY_TYPE = re.compile(r"bfloat|float[468]|int[24]\b")
_LACKS_OPERATOR = re.compile(
    "NOT_IMPLEMENTED|NotImplemented|RuntimeImplementationError|not a registered function"
)
_NODES_AT_ONCE = 32


def installed(engines: Sequence[str]) -> List[str]:
    return [engine for engine in engines if importlib.util.find_spec(engine)]


def time_reference(piece: Data, threads: int) -> List[float]:
    """As users run it: with all its optimizations."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    session = onnxruntime.InferenceSession(piece["model"], options, ["CPUExecutionProvider"])
    inputs = read(piece, "inputs")
    session.run(None, inputs)
    return measure(lambda: session.run(None, inputs))


def onnxruntime_options() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its optimizers would make the whole round otherwise than its nodes do.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def prepare(engine: str, model: Any) -> Run:
    """`model` may be a path. It raises if the engine cannot load the model."""
    if engine == "onnxruntime":
        import onnxruntime

        source = model if isinstance(model, str) else model.SerializeToString()
        session = onnxruntime.InferenceSession(
            source, onnxruntime_options(), ["CPUExecutionProvider"]
        )
        ends = session.get_inputs() + session.get_outputs()
        if any(_NO_NUMPY_TYPE.search(each.type) for each in ends):
            raise NotImplementedError("onnxruntime does not exchange this type with NumPy")
        names = [each.name for each in session.get_outputs()]
    else:
        from onnx.reference import ReferenceEvaluator

        session = ReferenceEvaluator(read_model(model) if isinstance(model, str) else model)
        names = session.output_names

    def run(inputs: Arrays) -> Arrays:
        feeds = {
            name: value.astype(object)
            if getattr(value, "dtype", np.dtype("f")).kind == "U"
            else value
            for name, value in inputs.items()
        }
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = session.run(None, feeds)
        return {
            name: np.asarray(value) if np.isscalar(value) else value
            for name, value in zip(names, results)
        }

    return run


def run_with_any(engines: Sequence[str], model: Any, inputs: Arrays) -> Arrays:
    """Raises NotImplementedError if none has the operators, and else what the first said."""
    errors = []
    for engine in installed(engines):
        try:
            return prepare(engine, model)(inputs)
        except Exception as error:
            errors.append(error)
    real = [error for error in errors if not lacks_operator(error)]
    raise real[0] if real else NotImplementedError(errors[0] if errors else "no reference")


def lacks_operator(error: BaseException) -> bool:
    return isinstance(error, ImportError) or bool(_LACKS_OPERATOR.search(repr(error)))


class Stepper:
    """Runs a model a few nodes at a time, so that a node without a reference stops no other."""

    def __init__(self, model: Any, engines: Sequence[str], values: Any, noise: Any = None) -> None:
        """`values` holds the inputs, and takes what each node computes."""
        self._model, self._engines, self._values, self._noise = model, engines, values, noise
        self._weights = weights_of(model.graph)
        self._types: Optional[Dict[str, Any]] = None
        self.invented: Set[str] = set()  # Outputs that stand in for those of an unknown operator.
        self.unknown_operators: List[Any] = []
        self.errors: List[Any] = []  # Each node that rejected its inputs, and why.

    def run(self) -> "Stepper":
        nodes, step = self._model.graph.node, 1 if self._noise else _NODES_AT_ONCE
        for start in range(0, len(nodes), step):
            group = nodes[start : start + step]
            try:
                self._run_nodes(group, self._engines[:1])
            except Exception:
                for node in group:
                    self._run_alone(node)
        return self

    def _run_alone(self, node: Any) -> None:
        if not all(name in self._values or name in self._weights for name in reads(node)):
            return
        try:
            self._run_nodes([node], self._engines)
        except NotImplementedError:
            self.unknown_operators.append(node)
            self._invent_outputs(node)
        except Exception as error:
            self.errors.append((node, error))

    def _run_nodes(self, nodes: Sequence[Any], engines: Sequence[str]) -> None:
        made = [name for node in nodes for name in writes(node)]
        needed = {name for node in nodes for name in reads(node)}.difference(made, self._weights)
        inputs = {name: self._values[name] for name in needed}
        declared = [describe_value(name, value) for name, value in inputs.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in made]
        model = build(self._model, nodes, declared, outputs, weights=self._weights)
        results = run_with_any(engines, model, inputs)
        if self._noise and needed:
            results = {name: add_noise(value, self._noise) for name, value in results.items()}
        self._values.update(results)

    def _invent_outputs(self, node: Any) -> None:
        """With the type that the file declares, or else with that of the first input."""
        self._types = self._types or inferred_types(self._model)
        for name in writes(node):
            info = self._types.get(name, onnx.ValueInfoProto())
            dims = dims_of(info)
            with contextlib.suppress(Exception):
                if is_fixed(dims):
                    dtype, shape = dtype_of(info), dims
                else:
                    like = self._values[node.input[0]]
                    dtype, shape = like.dtype, list(like.shape)
                random = np.random.RandomState(0)
                value = invent(Input("", dtype, shape), shape or [], random, "positive")[0]
                self._values.update({name: value})
                self.invented.add(name)
