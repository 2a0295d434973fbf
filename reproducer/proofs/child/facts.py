"""What decides whether a proof applies."""

import importlib.util
from typing import List

from ....checks.child.channel import Data


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except Exception:
        return False


def describe(modules: List[str]) -> Data:
    import tvm

    return {"version": tvm.__version__, "modules": list(filter(_is_installed, modules))}
