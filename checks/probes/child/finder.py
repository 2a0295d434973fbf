"""Which package `import tvm` would find for the user's script, without running any of it."""

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any, List, Optional

from ...child.channel import Data
from .probing import step


def describe(spec: Optional[importlib.machinery.ModuleSpec]) -> Optional[Data]:
    """`kind` is tvm, other (a package or module that is not TVM), or folder (no __init__.py)."""
    if spec is None:
        return None
    folders = list(spec.submodule_search_locations or ())
    if not spec.has_location:
        return {"path": folders[0] if folders else "", "kind": "folder"}
    path = os.path.dirname(str(spec.origin)) if folders else str(spec.origin)
    return {"path": path, "kind": "tvm" if is_tvm(path) else "other"}


def is_tvm(folder: str) -> bool:
    marks = ("_ffi/libinfo.py", "libinfo.py")
    return any(os.path.isfile(os.path.join(folder, mark)) for mark in marks)


def find(folders: List[str]) -> Optional[Data]:
    """As for a script in one of `folders`."""
    usual = sys.path[:]
    sys.path[:0] = folders
    try:
        return describe(importlib.util.find_spec("tvm"))
    finally:
        sys.path[:] = usual


def importable(folders: List[str]) -> Optional[Data]:
    """The real TVM to examine: the script's, or else the one that the script's folder hides."""
    found = (find(folders), find([]))
    return next((place for place in found if place and place["kind"] == "tvm"), None)


def prepare_import(request: Data) -> bool:
    """Return whether `import tvm` will now give a real TVM."""
    place = importable(request["folders"])
    if place and place != find([]):
        sys.path.insert(0, os.path.dirname(place["path"]))
    return place is not None


def import_tvm(request: Data) -> Any:
    """Import it as the step "import". None if there is no TVM, or it fails."""
    if prepare_import(request):
        with step("import"):
            import tvm

            return tvm
    return None
