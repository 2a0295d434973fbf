"""What a user would write: import, compile, run and compare. It is the yardstick of `model`.

plain_model.py MODEL.onnx INPUTS.npz    against onnxruntime
plain_model.py --cases FOLDER...        against expected.npz; writes the first failing step
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx


def read(path):
    import ml_dtypes

    arrays = dict(np.load(path))
    for name, dtype in json.loads(str(arrays.pop("__dtypes__", "{}"))).items():
        arrays[name] = arrays[name].view(getattr(ml_dtypes, dtype))
    return arrays


def check(path, inputs, expected, rtol=1e-3, atol=1e-4, step=lambda name: None):
    step("import")
    module = from_onnx(onnx.load(path), {name: array.shape for name, array in inputs.items()})
    step("compile")
    built = tvm.compile(relax.transform.DecomposeOpsForInference()(module), "llvm")
    step("run")
    results = relax.VirtualMachine(built, tvm.cpu())["main"](
        *map(tvm.runtime.tensor, inputs.values())
    )
    step("compare")
    for got, want in zip([results] if len(expected) == 1 else results, expected):
        got = got.numpy() if hasattr(got, "numpy") else np.array(got)
        assert got.shape == want.shape
        assert np.allclose(got.astype("float64"), want.astype("float64"), rtol, atol, True)
    step("none")


if sys.argv[1] == "--cases":
    for folder in map(Path, sys.argv[2:]):
        if not os.fork():
            try:
                expected = list(read(folder / "expected.npz").values())
                tolerance = json.loads((folder / "tolerance").read_text())
                note = (folder / "step").write_text
                check(
                    folder / "model.onnx", read(folder / "inputs.npz"), expected, *tolerance, note
                )
            finally:
                os._exit(0)
        os.wait()
else:
    import onnxruntime

    data = read(sys.argv[2])
    reference = onnxruntime.InferenceSession(sys.argv[1]).run(None, data)
    try:
        check(sys.argv[1], data, reference)
    except AssertionError:
        sys.exit(1)
