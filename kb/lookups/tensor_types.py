"""Tells whether two tensor types that Relay cannot unify differ in dtype or in shape.

A match's fixed value `wants` says which its rule is about: dtype or shape.
"""

from collections.abc import Mapping


def look_up(values: Mapping[str, str]) -> dict[str, str] | None:
    left, right = values.get("left_type", ""), values.get("right_type", "")
    if values["wants"] == "dtype":
        return {"left": left, "right": right} if left != right else None
    only_dtype = left != right and values.get("left_shape") == values.get("right_shape")
    return None if only_dtype else {}
