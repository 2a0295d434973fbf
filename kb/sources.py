"""What the sources of TVM and its relatives hold, from the tables of scripts/survey-sources."""

import functools
import re
import zlib

import msgspec

from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.table_files import FOLDER

_SHORTEST_CONDITION = 14  # Any program may check "it != end()".


@functools.cache
def _rows(name: str) -> dict[str, str]:
    table = msgspec.json.decode((FOLDER / "sources" / f"{name}.json").read_bytes())
    return {key: f" {words} " for key, words in table["rows"].items()}


def _row_with(name: str, word: str) -> str | None:
    return next((key for key, words in _rows(name).items() if f" {word} " in words), None)


def check_key(condition: str) -> str | None:
    """A short name for a check's condition, whatever its spaces and brackets."""
    bare = re.sub(r"[\s()\\]", "", condition).encode(errors="replace")
    return f"{zlib.crc32(bare):08x}" if len(bare) >= _SHORTEST_CONDITION else None


def home_of_check(condition: str) -> tuple[str, str] | None:
    """The package and the file, if only one file checks this condition."""
    key = check_key(condition)
    package, _, path = ((key and _row_with("checks", key)) or "").partition(":")
    return (package, path) if path else None


def releases_with_function(name: str) -> Releases | None:
    """None if no release registers the name as such. Some names are put together by macros."""
    if not (row := _row_with("functions", name)):
        return None
    first, last = (Releases.of_version(version) for version in row.split("-"))
    return Releases(first.start, last.stop)


def foreign_folder(path: str) -> str | None:
    """The first folder of a path in TVM's tree that Apache TVM never had."""
    folders, parts = _rows("folders"), path.split("/")[:-1]
    for depth in range(2 + path.startswith(("python/", "include/")), len(parts) + 1):
        folder, parent = "/".join(parts[:depth]), "/".join(parts[: depth - 1])
        is_parent = any(f"{known}/".startswith(f"{folder}/") for known in folders)
        if not is_parent and f" {parts[depth - 1]} " not in folders.get(parent, ""):
            return folder
    return None
