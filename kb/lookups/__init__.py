"""Lookups add values to a match, or reject it with None. A rule names one by its function."""

import importlib
from collections.abc import Callable, Mapping

# Each lookup's module, which is imported only if a log needs it.
LOOKUPS = {
    "moved_api": "apis",
    "global_function": "functions",
    **dict.fromkeys(("mcpu", "target_attribute", "target_string"), "targets"),
    **dict.fromkeys(
        ("byte_counts", "cuda_launch", "mismatch", "tensor_types", "tuning_progress"), "captures"
    ),
}
Lookup = Callable[[Mapping[str, str]], dict[str, str] | None]


def lookup_named(name: str) -> Lookup:
    lookup: Lookup = getattr(importlib.import_module(f"{__name__}.{LOOKUPS[name]}"), name)
    return lookup
