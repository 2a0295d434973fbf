"""Which TVM releases have a Python name, from tables/api/releases/ and keywords.toml.

A set of releases holds their minor numbers: {19, 20} is TVM 0.19 and 0.20.
"""

import functools
import os
from collections.abc import Mapping

from tvmdoctor.kb.releases import FIRST, NEVER, Releases
from tvmdoctor.kb.table_files import FOLDER, read_table

OLDEST, NEWEST = 6, 27

ReleaseSet = frozenset[int]
EVERY: ReleaseSet = frozenset(range(OLDEST, NEWEST + 1))
NONE: ReleaseSet = frozenset()


def surveyed(releases: Releases) -> ReleaseSet:
    """A release outside the survey counts as the nearest one inside it."""
    if releases.empty:
        return NONE
    inside = frozenset(minor for minor in EVERY if releases.start <= (0, minor) < releases.stop)
    return inside or frozenset([OLDEST if releases.start < (0, OLDEST) else NEWEST])


@functools.cache
def parse(text: str) -> ReleaseSet:
    """Read ranges such as "<0.8 or >=0.16"."""
    return NONE.union(*(surveyed(Releases.parse(part)) for part in text.split(" or ")))


def as_text(releases: ReleaseSet) -> str:
    """The reverse of `parse`."""

    def clauses(span: Releases) -> list[str]:
        start = [f">=0.{span.start[1]}"] if span.start != FIRST else []
        stop = [f"<0.{span.stop[1]}"] if span.stop != NEVER else []
        return start + stop or [f">=0.{OLDEST}"]

    return " or ".join(",".join(clauses(span)) for span in _spans(releases))


def describe(releases: ReleaseSet) -> str:
    return ", and ".join(span.describe() for span in _spans(releases)).replace("and TVM ", "and ")


def _spans(releases: ReleaseSet) -> list[Releases]:
    ordered = sorted(releases)
    starts = [FIRST if at == OLDEST else (0, at) for at in ordered if at - 1 not in releases]
    stops = [NEVER if at == NEWEST else (0, at + 1) for at in ordered if at + 1 not in releases]
    return [Releases(start, stop) for start, stop in zip(starts, stops, strict=True)]


def members(module: str) -> Mapping[str, ReleaseSet]:
    """The names that `module` ever had; none if the survey leaves it out."""
    return _section("names", module)


def releases_with(name: str) -> ReleaseSet | None:
    """None if the survey does not know the name."""
    module, _, last = name.rpartition(".")
    return EVERY if name == "tvm" else members(module).get(last)


def releases_needing_import(name: str) -> ReleaseSet:
    """Where `name` is a submodule that is no attribute until it is imported itself."""
    module, _, last = name.rpartition(".")
    return _section("not_imported", module).get(last, NONE)


def changed_keywords(function: str) -> Mapping[str, ReleaseSet]:
    """The keyword arguments that only some of a function's releases take."""
    return _by_name(read_table("api/keywords").get(function, {}))


@functools.cache
def _files() -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(FOLDER / "api" / "releases"))


@functools.lru_cache(maxsize=1024)
def _section(kind: str, module: str) -> dict[str, ReleaseSet]:
    """Each large subpackage has a file of its own, so that a look-up parses little."""
    subpackage = [*module.split("."), ""][1]
    table = read_table(f"api/releases/{subpackage if subpackage in _files() else 'tvm'}")
    return _by_name(table.get(kind, {}).get(module, {}))


def _by_name(groups: Mapping[str, str]) -> dict[str, ReleaseSet]:
    return {name: parse(text) for text, names in groups.items() for name in names.split()}
