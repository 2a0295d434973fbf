"""Finds what was meant by a target attribute that TVM does not know."""

import difflib
import re
from collections.abc import Mapping

RENAMED = {"target": "mtriple"}
NO_LONGER_IN_TARGET = {
    "system-lib",
    "link-params",
    "runtime",
    "executor",
    "interface-api",
    "unpacked-api",
    "workspace-byte-alignment",
}


def look_up(values: Mapping[str, str]) -> dict[str, str]:
    name = values["name"]
    if name in NO_LONGER_IN_TARGET:
        return {"moved": "yes"}
    if name in RENAMED:
        return {"meant": RENAMED[name]}
    known = re.findall(r"[\w-]+", values.get("known", "").partition(". ")[0])
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.85)
    return {"meant": close[0]} if close else {}
