"""Which apache-tvm-ffi suits a set of packages, by tables/ffi_pairs.toml or else by inference."""

import bisect
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from tvmdoctor.kb.table_files import read_table

Basis = Literal["measured", "inferred"]
Row = dict[str, Any]


def ffi_releases() -> dict[str, Row]:
    """Oldest first."""
    releases: dict[str, Row] = read_table("ffi_pairs")["ffi"]
    return releases


def _on_offer() -> list[str]:
    return [version for version, row in ffi_releases().items() if "withdrawn" not in row]


def releases_of(package: str) -> dict[str, Row]:
    releases: dict[str, Row] = read_table("ffi_pairs")["packages"].get(package, {})
    return releases.get("releases", {})


def _parsed(version: str | None) -> Version:
    try:
        return Version(version or "0")
    except InvalidVersion:
        return Version("0")


def _place(version: str | None) -> int:
    """Its index among the releases, also for a version that is not one of them."""
    return bisect.bisect_left(list(map(Version, ffi_releases())), _parsed(version))


@functools.cache
def _lacking(version: str) -> frozenset[str]:
    """The symbols that other releases offer and this one does not."""
    rows, lacking = list(ffi_releases().values()), set[str]()
    for row in rows[: _place(version) + 1]:
        lacking = (lacking | set(row.get("dropped", ()))) - set(row.get("added", ()))
    offered = {name for row in rows[: _place(version) + 1] for name in row.get("added", ())}
    later = {name for row in rows[_place(version) + 1 :] for name in row.get("added", ())}
    return frozenset(lacking | (later - offered))


def errors_of(row: Row, ffi: str | None = None) -> list[str]:
    """The errors that were seen with `ffi`, or with any release."""
    return [error for error, cells in row.get("fails", {}).items() if not ffi or ffi in cells]


class User(Struct, frozen=True, kw_only=True):
    """A package that uses the installed apache-tvm-ffi."""

    name: str
    version: str
    installed: str | None = None  # The version of apache-tvm-ffi that it gets.
    admits: SpecifierSet = SpecifierSet()
    fits: bool | None = None  # With `installed`. None if that could not be seen.
    wanted: Sequence[str] = ()  # Symbols of libtvm_ffi.
    missing: Sequence[str] = ()  # Those that `installed` does not offer.
    lacks_name: bool = False  # It imports a name that the installed tvm_ffi does not have.

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}".strip()

    @property
    def row(self) -> Row:
        return releases_of(self.name).get(self.version, {})

    @property
    def nearest_row(self) -> tuple[str, Row]:
        """The last release up to this one that was run. A local build counts as its release."""
        own = _parsed(_parsed(self.version).public)
        rows = [(v, row) for v, row in releases_of(self.name).items() if "admits" in row]
        return next(((v, row) for v, row in reversed(rows) if Version(v) <= own), ("", {}))

    def is_admitted(self, ffi: str | None) -> bool:
        return bool(ffi) and self.admits.contains(_parsed(ffi), prereleases=True)

    def cell(self, ffi: str | None) -> tuple[bool, Basis] | None:
        """Whether the table says that the pair works, and how it knows."""
        row = self.row
        if ffi and (ffi in row.get("works", ()) or errors_of(row, ffi)):
            return ffi in row.get("works", ()), "measured"
        if ffi in (*row.get("inferred_works", ()), *row.get("inferred_fails", ())):
            return ffi in row.get("inferred_works", ()), "inferred"
        return None

    def suits(self, ffi: str) -> Basis | None:
        """None if it does not, as far as can be told."""
        if ffi == self.installed and self.fits is not None:
            return "measured" if self.fits and self.is_admitted(ffi) else None
        if not self.is_admitted(ffi):
            return None
        if cell := self.cell(ffi):
            return cell[1] if cell[0] else None
        if not _lacking(ffi).isdisjoint(self.wanted):
            return None
        if self.fits is False and self.installed:
            guess = self.guess()
            here, there = _parsed(self.installed), Version(ffi)
            if guess is None or (there > here) != (Version(guess[0]) > here):
                return None
            if there.release == here.release and not self.missing:
                return None
        return "inferred"

    def guess(self) -> tuple[str, str] | None:
        """For a package that fails: the release that it was probably made for, and why."""
        possible = [
            ffi
            for ffi in _on_offer()
            if ffi != self.installed
            and self.is_admitted(ffi)
            and _lacking(ffi).isdisjoint(self.wanted)
        ]
        ever_lacking = {name for ffi in ffi_releases() for name in _lacking(ffi)}
        if not possible or not ever_lacking.issuperset(self.missing):
            return None  # It wants a symbol that no known release has.
        closest = min(possible, key=lambda ffi: abs(_place(ffi) - _place(self.installed)))
        date, (relative, row) = self.row.get("date"), self.nearest_row
        admitted = filter(self.is_admitted, _on_offer())
        of_its_day = [ffi for ffi in admitted if date and ffi_releases()[ffi]["date"] <= date]
        of_relative = [ffi for ffi in row.get("works", ()) if ffi in possible]
        if of_its_day and of_its_day[-1] in possible:
            return of_its_day[
                -1
            ], f"is the newest admitted release as of {date}, the package's date"
        if of_relative and self.installed not in row.get("works", ()):
            return of_relative[-1], f"works with {self.name} {relative}"
        if self.missing:
            return closest, f"is the closest release that offers all the symbols of {self.name}"
        if not self.installed:
            return possible[-1], f"is the newest release that {self.name} admits"
        if not self.is_admitted(self.installed):
            return closest, f"is the closest release that {self.name} admits"
        if self.lacks_name and Version(possible[-1]) > _parsed(self.installed):
            return possible[-1], f"is the newest release that {self.name} admits"
        # A floor of 0.1.0 says nothing of what its authors tried.
        if not self.is_admitted("0.1.0") and Version(possible[0]) < _parsed(self.installed):
            return possible[0], f"is the oldest release that {self.name} admits"
        return None

    def describe_range(self) -> str:
        """Such as "tilelang 0.1.8 (0.1.2 to 0.1.9)"."""
        offered = _on_offer()
        runs = itertools.groupby(offered, lambda ffi: bool(self.suits(ffi)))
        spans = [list(versions) for suits, versions in runs if suits]
        words = ", ".join(" to ".join(dict.fromkeys((span[0], span[-1]))) for span in spans)
        inferred = ", inferred" if "inferred" in map(self.suits, offered) else ""
        return f"{self.label} ({words or 'none known'}{inferred})"


class Pin(Struct, frozen=True):
    """The release of apache-tvm-ffi to install."""

    version: str
    unmeasured: list[str]  # The packages that were never run with it.

    @property
    def basis(self) -> Basis:
        return "inferred" if self.unmeasured else "measured"


def choose_pin(users: Sequence[User]) -> Pin | None:
    """What was run comes first, then what is near each guess, the installed one, the newest."""
    unknown = [user for user in users if user.fits is False and "admits" not in user.row]
    guesses = [_place(guess[0]) for user in unknown if (guess := user.guess())]
    pins = [
        Pin(ffi, [user.label for user in users if user.suits(ffi) == "inferred"])
        for ffi in _on_offer()
        if all(user.suits(ffi) for user in users)
    ]

    def rank(pin: Pin) -> tuple[int, int, bool, int]:
        place, is_new = _place(pin.version), all(user.installed != pin.version for user in users)
        return len(pin.unmeasured), sum(abs(place - at) for at in guesses), is_new, -place

    return min(pins, key=rank, default=None)


def conflict(users: Sequence[User]) -> Sequence[User]:
    """The fewest packages that no release suits, where each has some release that suits it."""
    if not all(choose_pin([user]) for user in users):
        return ()
    pairs = itertools.combinations(users, 2)
    return next((group for group in (*pairs, users) if not choose_pin(group)), ())


def upgrade(users: Sequence[User]) -> tuple[User, Pin] | None:
    """The first newer release of one package with which a pin exists. Broken ones come first."""
    for user in sorted(users, key=lambda user: user.fits is not False):
        others = [other for other in users if other is not user]
        for version, row in releases_of(user.name).items():
            if "admits" in row and Version(version) > _parsed(user.version) and user.version:
                newer = User(name=user.name, version=version, admits=SpecifierSet(row["admits"]))
                if pin := choose_pin([newer, *others]):
                    return newer, pin
    return None


def is_same_error(one: str, other: str) -> bool:
    """Numbers such as a type's index change from release to release."""
    return re.sub(r"\d+", "0", one)[:100] == re.sub(r"\d+", "0", other)[:100]
