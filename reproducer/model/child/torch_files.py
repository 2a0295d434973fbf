"""Loading a .pt2 file."""

import contextlib
import importlib
import re
import zipfile
from typing import Any, List

_TYPE = re.compile(r'\\"type\\": ?\\"([A-Za-z][\w.]*)\.\w+\\"')


def needed_modules(path: str) -> List[str]:
    """Those that define the classes of its inputs and outputs, as transformers does."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if re.search(r"models/.*json$", name)]
        found = {each for name in names for each in _TYPE.findall(archive.read(name).decode())}
    return sorted(name for name in found if name not in ("builtins", "collections"))


def load_program(path: str) -> Any:
    import torch

    for name in needed_modules(path):
        with contextlib.suppress(ImportError):  # The load then fails, and the caller says why.
            importlib.import_module(name)
    return torch.export.load(path)
