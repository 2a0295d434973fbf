"""Which packages an interpreter has. Nothing is imported."""

import importlib.util
from typing import List


def find(names: List[str]) -> List[str]:
    return [name for name in names if importlib.util.find_spec(name)]
