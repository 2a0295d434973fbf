"""Comparing results, and telling how far rounding can move them."""

from typing import Any, Callable, List, Optional

import numpy as np

from ....checks.child.channel import Data
from .pieces import Arrays, flatten, is_float, read, tolerance_of

_EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_NOISY_RUNS = 4


def differences(actual: Arrays, expected: Arrays, tolerance: Data) -> List[Data]:
    found = (_differ(name, actual.get(name), want, tolerance) for name, want in expected.items())
    return [difference for difference in found if difference]


def _differ(name: str, got: Any, want: Any, tolerance: Data) -> Optional[Data]:
    if got is None or got.shape != want.shape:
        shape = "nothing" if got is None else "the shape " + _shape(got)
        text = "{} has {}, and should have the shape {}".format(name, shape, _shape(want))
        return {"output": name, "kind": "shape", "text": text}
    relative = None
    if is_float(want):
        rtol, atol = tolerance_of(want)
        rtol, atol = tolerance.get("rtol", rtol), tolerance.get("atol", atol)
        least = tolerance.get("epsilons", 0) * _EPSILON.get(want.dtype.name, 0)
        rtol, atol = max(rtol, least), max(atol, least)
        got, want = got.astype("float64"), want.astype("float64")
        wrong = ~np.isclose(got, want, rtol, atol, equal_nan=True)
    else:
        wrong = np.asarray(got != want)
    if not wrong.any():
        return None
    error = np.where(wrong, _distance(got, want), -1)
    worst = np.unravel_index(np.argmax(error), want.shape) if want.shape else ()
    if is_float(want):
        sizes = np.abs(want[np.isfinite(want) & (want != 0)])
        typical = np.maximum(np.median(sizes) if sizes.size else 1e-30, _finite(np.abs(want)))
        relative = min(float(np.max(error / typical)), 1e30)
    text = "{}: {:,} of {:,} values differ; at {} TVM gives {}, and should give {}".format(
        name,
        wrong.sum(),
        want.size,
        list(map(int, worst)),
        *map(_number, (got[worst], want[worst])),
    )
    return {"output": name, "kind": "numbers", "text": text, "relative": relative}


def _distance(got: Any, want: Any) -> Any:
    if want.dtype.kind in "USO":
        return (got != want) * 1.0
    got, want = got.astype("float64"), want.astype("float64")
    with np.errstate(all="ignore"):
        distance = np.abs(got - want)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    return np.where(same, 0, np.where(np.isfinite(distance), distance, 1e30))


def _finite(array: Any) -> Any:
    return np.where(np.isfinite(array), array, 0)


def _shape(array: Any) -> str:
    return "x".join(map(str, array.shape)) or "of a scalar"


def _number(value: Any) -> str:
    return "{:.6g}".format(value) if is_float(value) else str(value)


def add_noise(value: Any, random: Any) -> Any:
    """Round as another correct kernel might. Small whole numbers are taken to be exact."""
    if not is_float(value) or value.dtype.name not in _EPSILON:
        return value
    steps = 8 if value.itemsize > 2 else 1
    factor = 1 + random.uniform(-1, 1, value.shape) * steps * _EPSILON[value.dtype.name]
    wide = value.astype("float64")
    return np.where(wide == np.round(wide.clip(-4096, 4096)), wide, wide * factor).astype(
        value.dtype
    )


def noise_explains(piece: Data, outputs: List[str], run: Callable[[Any], Arrays]) -> bool:
    """Whether noise in the last digits of each node moves `outputs` about as far as TVM is off."""
    expected, actual = read(piece, "expected"), read(piece, "actual")

    def off(results: Arrays, name: str) -> float:
        if name not in results or results[name].shape != expected[name].shape:
            return float("inf")
        return float(_distance(results[name], expected[name]).sum())

    pending = set(outputs)
    for seed in range(_NOISY_RUNS):
        noisy = flatten(run(np.random.RandomState(seed)))
        pending -= {
            name for name in pending & set(noisy) if off(actual, name) <= 10 * off(noisy, name)
        }
        if not pending:
            return True
    return False
