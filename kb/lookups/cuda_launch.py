"""Tells whether the grid and block of a failed CUDA launch are within every GPU's limits."""

import math
from collections.abc import Mapping

_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_LARGEST_BLOCK = (1024, 1024, 64)
_MOST_THREADS = 1024


def look_up(values: Mapping[str, str]) -> dict[str, str]:
    if "grid" not in values or "block" not in values:
        return {}
    grid, block = ([int(size) for size in values[name].split(",")] for name in ("grid", "block"))
    sizes = zip(grid + block, _LARGEST_GRID + _LARGEST_BLOCK, strict=True)
    legal = math.prod(block) <= _MOST_THREADS and all(0 < size <= most for size, most in sizes)
    return {"legal": "yes" if legal else "no"}
