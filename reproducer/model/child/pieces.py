"""A piece is a model file with inputs and expected outputs. Processes hand it on as files."""

import hashlib
import json
import os
import pickle
import uuid
import zipfile
from typing import Any, Dict, Iterable, List, Tuple

import numpy as np

from ....checks.child.channel import Data

Arrays = Dict[str, Any]
TYPES_KEY = "__dtypes__"  # An .npz file forgets types such as bfloat16.
# rtol and atol. Integers must be equal.
_TOLERANCES = {"float64": (1e-3, 1e-4), "float32": (1e-3, 1e-4), "float16": (1e-2, 1e-3)}


def new_stem() -> str:
    return os.path.abspath(uuid.uuid4().hex[:12])


def make_piece(
    model: str, inputs: Arrays, outputs: List[str], expected: Arrays, **more: Any
) -> Data:
    """An output that `expected` lacks is not compared."""
    stem = new_stem()
    save_arrays(stem + ".inputs.npz", inputs)
    save_arrays(stem + ".expected.npz", flatten(expected))
    sizes = {name: list(np.shape(array)) for name, array in inputs.items()}
    piece = {"model": model, "stem": stem, "sizes": sizes, "outputs": outputs, "is_open": False}
    # For the saved script, which compares one flat list with one tolerance.
    flat = list(flatten({name: expected.get(name, 0) for name in outputs}))
    floats = filter(is_float, flatten(expected).values())
    rtol, atol = max(map(tolerance_of, floats), default=_TOLERANCES["float32"])
    piece.update(more, flat_outputs=flat, tolerance={"rtol": rtol, "atol": atol})
    return piece


def tolerance_of(array: Any) -> Tuple[float, float]:
    return _TOLERANCES.get(array.dtype.name, (5e-2, 1e-2))


def read(piece: Data, part: str) -> Arrays:
    return load_arrays("{}.{}.npz".format(piece["stem"], part))


def flatten(values: Arrays) -> Arrays:
    """The members of a sequence `s` become s[0], s[1] and so on."""
    flat: Arrays = {}
    for name, value in values.items():
        if isinstance(value, (list, tuple)):
            flat.update(flatten({"{}[{}]".format(name, n): each for n, each in enumerate(value)}))
        elif value is not None and not isinstance(value, dict):
            flat[name] = np.asarray(value)
    return flat


def is_exotic(array: Any) -> bool:
    """Of a type that NumPy does not have by itself."""
    return bool(array.dtype.type.__module__ != "numpy")


def is_float(array: Any) -> bool:
    return hasattr(array, "dtype") and "float" in array.dtype.name


def save_arrays(path: str, arrays: Arrays) -> None:
    """np.savez would take an array that is named "file" for its own argument."""
    exotic = {name: array.dtype.name for name, array in arrays.items() if is_exotic(array)}
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in dict(
            arrays, **{TYPES_KEY: json.dumps(exotic)} if exotic else {}
        ).items():
            array = np.asarray(array)
            if name in exotic:
                array = array.view("u{}".format(array.itemsize))
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array)


def load_arrays(path: str) -> Arrays:
    with np.load(path) as archive:
        arrays = dict(archive)
    for name, dtype in json.loads(str(arrays.pop(TYPES_KEY, "{}"))).items():
        import ml_dtypes

        arrays[name] = arrays[name].view(getattr(ml_dtypes, dtype))
    return arrays


class Values:
    """What each node of a piece computed. They are on disk, for they can outgrow memory."""

    def __init__(self, piece: Data) -> None:
        self._folder = piece["stem"] + ".values"
        os.makedirs(self._folder, exist_ok=True)

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, hashlib.sha1(name.encode()).hexdigest())

    def __contains__(self, name: str) -> bool:
        return os.path.exists(self._path(name))

    def __getitem__(self, name: str) -> Any:
        with open(self._path(name), "rb") as file:
            return pickle.load(file)  # Only `update` writes here.

    def update(self, values: Arrays) -> None:
        for name, value in values.items():
            with open(self._path(name), "wb") as file:
                pickle.dump(value, file, protocol=4)

    def pick(self, names: Iterable[str]) -> Arrays:
        return {name: self[name] for name in names if name in self}
