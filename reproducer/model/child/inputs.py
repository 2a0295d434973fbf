"""Inputs for a model: the user's, checked, or ones that are likely to be valid."""

import re
import zipfile
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

import numpy as np

from .pieces import Arrays, is_float, load_arrays

# For open dimensions, tried in turn until the model runs: tokens, images, then audio.
_SIZES = (32, 224, 48, 64, 128, 256, 512, 576, 640, 80, 16, 8, 3, 2, 1, 16000)
_MOST_VALUES = 1 << 28
_SAMPLE_RATE = re.compile(r"^sr$|sampl\w*_?rate", re.I)
_STYLES = ("signed", "positive", "ones", "zeros")


class BadInput(Exception):
    """The user must change a file or an option."""


class Input(NamedTuple):
    name: str
    dtype: Any
    dims: Optional[List[Any]]  # A number, a symbol, or None. No list if the rank is open too.
    limit: Optional[int] = None  # It holds indices into a table of this size.
    value: Any = None  # A value that the model itself suggests.


class Choice(NamedTuple):
    arrays: Arrays
    how: Dict[str, str]


def choices(inputs: List[Input], shapes: Dict[str, List[int]], path: str) -> Iterator[Choice]:
    """The likeliest first. There is at least one."""
    given = _read_given(inputs, path) if path else {}
    for name, array in given.items():
        if list(array.shape) != shapes.get(name, list(array.shape)):
            raise BadInput("--shape and --inputs give {} different shapes".format(name))
    known = dict(shapes, **{name: list(array.shape) for name, array in given.items()})
    symbols = _bind(inputs, known, given)
    all_shapes: List[Dict[str, List[int]]] = []
    is_image = any(
        len(each.dims or ()) == 4 and is_float(np.zeros(0, each.dtype)) for each in inputs
    )
    is_audio = any(_SAMPLE_RATE.search(each.name) for each in inputs)
    is_text = any(each.limit for each in inputs)
    # An inner axis without a name is most often a batch, as in the state of an LSTM.
    is_named = any(isinstance(dim, str) for each in inputs for dim in (each.dims or ())[1:-1])
    for size in (32 if is_text else 224 if is_image else 512 if is_audio else 32, *_SIZES):
        for inner in (size, 1) if is_named or is_image else (1, size):
            chosen = _choose_shapes(inputs, known, dict(symbols), size, inner)
            largest = max([np.prod(shape, dtype=float) for shape in chosen.values()] or [0])
            if largest > _MOST_VALUES and not all_shapes and not given:
                raise BadInput("an input would have over {:,} values".format(_MOST_VALUES))
            if chosen not in all_shapes and (largest < 1 << 24 or not all_shapes):
                all_shapes.append(chosen)
    for style in _STYLES if len(given) < len(inputs) else _STYLES[:1]:
        for chosen in all_shapes:
            random, choice = np.random.RandomState(0), Choice({}, {})
            for each in inputs:
                choice.arrays[each.name], choice.how[each.name] = (
                    (given[each.name], "from --inputs")
                    if each.name in given
                    else invent(each, chosen[each.name], random, style)
                )
            yield choice


def _read_given(inputs: List[Input], path: str) -> Arrays:
    try:
        if not zipfile.is_zipfile(path):
            raise ValueError("write it with numpy.savez(file, NAME=array)")
        arrays = load_arrays(path)
    except Exception as error:
        raise BadInput("--inputs is not an .npz file of arrays: {}".format(error)) from None
    if list(arrays) == ["arr_{}".format(n) for n in range(len(inputs))]:
        arrays = {each.name: array for each, array in zip(inputs, arrays.values())}
    for each in inputs:
        array = arrays.get(each.name)
        if array is None or array.dtype == each.dtype:
            continue
        fits = array.dtype.kind in ("US" if each.dtype == object else "biuf")
        converted = array.astype(each.dtype) if fits else None
        if converted is None or not (is_float(converted) or (converted == array).all()):
            text = "--inputs: {} holds {}, but the model takes {}"
            raise BadInput(text.format(each.name, array.dtype, each.dtype))
        arrays[each.name] = converted
    return arrays


def _bind(inputs: List[Input], known: Dict[str, List[int]], given: Arrays) -> Dict[str, int]:
    """Check the shapes that the user gave, and return the size of each symbol in them."""
    by_name, symbols = {each.name: each for each in inputs}, {}  # type: Any, Dict[str, int]
    for name, shape in known.items():
        option = "--inputs" if name in given else "--shape"
        if name not in by_name:
            text = "{}: the model has no input {}. Its inputs: {}"
            raise BadInput(text.format(option, name, ", ".join(by_name) or "none"))
        dims = by_name[name].dims
        if dims is not None and (
            len(dims) != len(shape)
            or any(isinstance(dim, int) and dim != size for dim, size in zip(dims, shape))
        ):
            text = "{}: {} is {}, but the model takes {}"
            raise BadInput(text.format(option, name, spell(shape), spell(dims)))
        symbols.update({dim: size for dim, size in zip(dims or (), shape) if isinstance(dim, str)})
    return symbols


def spell(dims: List[Any]) -> str:
    separator = " x " if any(isinstance(dim, str) for dim in dims) else "x"
    return separator.join("?" if dim is None else str(dim) for dim in dims) or "a scalar"


def _choose_shapes(
    inputs: List[Input], known: Dict[str, List[int]], symbols: Dict[str, int], size: int, inner: int
) -> Dict[str, List[int]]:
    """The last axes get `size`, and others that are no batch get `inner`."""

    def choose(dim: Any, axis: int, rank: int) -> int:
        if isinstance(dim, int):
            return dim
        if re.search("batch", dim or "", re.I) or (axis == 0 and rank > 1):
            guess = 1
        elif re.search(r"total|\+", dim or ""):  # The cached tokens and the new ones.
            guess = 2 * size
        elif rank == 4 and axis == 1:
            guess = 3 if inner > 1 else 1
        else:
            guess = size if axis >= rank - (2 if rank > 3 else 1) else inner
        return symbols.setdefault(dim, guess) if dim else guess

    def shape(dims: List[Any]) -> List[int]:
        return [choose(dim, axis, len(dims)) for axis, dim in enumerate(dims)]

    return {
        each.name: known[each.name]
        if each.name in known
        else shape([None, None] if each.dims is None else each.dims)
        for each in inputs
    }


def invent(each: Input, shape: List[int], random: Any, style: str = "signed") -> Tuple[Any, str]:
    """An array, and how it was chosen."""

    def filled(value: Any, how: str) -> Tuple[Any, str]:
        return np.array(np.broadcast_to(value, shape), order="C").astype(each.dtype), how

    name, kind = each.name.lower(), each.dtype.name
    if each.value is not None and list(np.shape(each.value)) == shape:
        return filled(each.value, "from the model")
    if each.dtype == object:
        return filled("text", "a word")
    if "mask" in name:
        return filled(1, "ones: nothing is masked")
    if _SAMPLE_RATE.search(name):
        return filled(16000, "16000, a sample rate")
    if style == "zeros" or ("int" in kind and re.search("token_type|segment", name)):
        return filled(0, "zeros")
    if style == "ones":
        return filled(1, "ones")
    if kind == "bool":
        return filled(random.randint(0, 2, shape), "random")
    if "int" not in kind:
        if style == "positive":
            return filled(random.uniform(0.1, 0.9, shape), "random, 0.1 to 0.9")
        return filled(random.standard_normal(shape), "random, around 0")
    if "position" in name and shape:
        return filled(np.arange(shape[-1]) % (each.limit or 1 << 30), "positions from 0")
    low, high = (0, each.limit) if each.limit else (0, 256) if kind == "uint8" else (1, 5)
    return filled(random.randint(low, high, shape), "random, {} to {}".format(low, high - 1))


def rows(choice: Choice) -> List[List[str]]:
    return [
        [name, array.dtype.name, spell(list(array.shape)), choice.how[name]]
        for name, array in choice.arrays.items()
    ]


def is_finite(arrays: Arrays) -> bool:
    return all(
        np.isfinite(each.astype("float64")).all() for each in arrays.values() if is_float(each)
    )
