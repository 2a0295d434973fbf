"""One feature on live TVM: whether its module and its packages import."""

import importlib
from typing import List

from ...child.channel import Data
from ...child.eras import global_function
from .finder import import_tvm
from .probing import report, step


def probe(request: Data) -> None:
    if import_tvm(request) is None:
        return
    absent: List[str] = []
    need = request["subject"]
    report(registered=global_function(*need.get("functions", ())) is not None)
    for variant in need.get("variants", ()):
        if _is_present(variant["module"], absent):
            report(module=variant["module"])
            for package in variant.get("packages", ()):
                _is_present(package, absent)
            break
    report(absent=absent)


def _is_present(module: str, absent: List[str]) -> bool:
    """A module that is there but fails to import is present, and its step has the error."""
    with step(module):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not (module + ".").startswith(str(error.name) + "."):
                raise
            absent.append(module)
    return module not in absent
