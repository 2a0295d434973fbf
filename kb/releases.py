"""Ranges of TVM releases. Rules and logs tell them apart no finer than 0.N."""

import re
from typing import NamedTuple

Release = tuple[int, int]
FIRST: Release = (0, 0)
NEVER: Release = (999, 0)

_CLAUSE = re.compile(r"\s*(>=|<|==)\s*(\d+)\.(\d+)\s*")


class Releases(NamedTuple):
    """The releases from `start` up to, and without, `stop`."""

    start: Release = FIRST
    stop: Release = NEVER

    @classmethod
    def parse(cls, text: str | None) -> "Releases":
        """Read a range such as ">=0.7,<0.20" or "==0.9"."""
        releases = cls()
        for clause in text.split(",") if text else ():
            found = _CLAUSE.fullmatch(clause)
            if not found:
                raise ValueError(f'"{text}" is not a range like ">=0.7,<0.20" or "==0.9"')
            release = (int(found[2]), int(found[3]))
            bounds = {">=": cls(start=release), "<": cls(stop=release), "==": cls._only(release)}
            releases = releases.within(bounds[found[1]])
        return releases

    @classmethod
    def of_version(cls, version: str | None) -> "Releases":
        """The release of a version such as "0.9.dev0"; every release if it is unreadable."""
        found = re.match(r"v?(\d+)\.(\d+)", version or "")
        return cls._only((int(found[1]), int(found[2]))) if found else cls()

    @classmethod
    def _only(cls, release: Release) -> "Releases":
        return cls(release, (release[0], release[1] + 1))

    @property
    def empty(self) -> bool:
        return self.start >= self.stop

    def within(self, other: "Releases") -> "Releases":
        return Releases(max(self.start, other.start), min(self.stop, other.stop))

    def overlaps(self, other: "Releases") -> bool:
        return not self.within(other).empty

    def describe(self) -> str:
        first = "{}.{}".format(*self.start)
        last = f"{self.stop[0]}.{self.stop[1] - 1}"
        if self.stop == NEVER:
            return "any TVM" if self.start == FIRST else f"TVM {first} or newer"
        if self.start == FIRST:
            return f"TVM {last} or older"
        return f"TVM {first}" if first == last else f"TVM {first} to {last}"


ANY_RELEASE = Releases()
