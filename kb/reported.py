"""Known bugs: problems that others have reported, from known_bugs/PROJECT/*.toml."""

import datetime
import functools
import os
import re
import zlib
from typing import Literal

import msgspec

from tvmdoctor.kb.base import PACKAGE, file_stamp
from tvmdoctor.kb.cache import cached
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Finding, Fix
from tvmdoctor.kb.table_files import read_table

LAST_SURVEYED = (0, 26)  # A fix that is only on TVM's "main" came after this release.


class KnownBug(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """One report. docs/rules.md describes the keys."""

    project: str = ""  # The folder's name.
    url: str
    also: list[str] = []
    kind: Literal["bug", "unsupported", "environment", "mistake"]
    title: str
    error: str = ""
    frames: str = ""
    signature: list[str] = []
    weak: bool = False
    operator: str | None = None
    pass_name: str | None = msgspec.field(default=None, name="pass")
    cause: str | None = None
    workaround: str | None = None
    seen_in: str | None = None
    fix: str | None = None
    fixed_in: str | None = None
    fixed_on: datetime.date | None = None
    fix_is: Literal["whole", "partial", "clearer-error"] = "whole"
    rule: str | None = None

    def has_fix(self, releases: Releases, version: str | None = None) -> bool:
        """Whether the user's TVM is known to hold the fix. `version` is its exact one."""
        if self.project != "tvm" or not self.fixed_in:
            return False
        if self.fixed_in == "main":
            return releases.start > LAST_SURVEYED
        fixed = Releases.of_version(self.fixed_in).start
        # 0.23.dev0 comes before 0.23.0.
        return releases.start > fixed or (releases.start == fixed and "dev" not in (version or ""))

    def is_cured(self, releases: Releases, version: str | None = None) -> bool:
        return self.fix_is == "whole" and self.has_fix(releases, version)

    def upgrade_advice(self, releases: Releases, version: str | None = None) -> str | None:
        """None unless there is a fix that helps, and the user's release may be older."""
        if not self.fixed_in or self.fix_is == "clearer-error" or self.has_fix(releases, version):
            return None
        name = read_table("names/package")[self.project]
        where = f"on the main branch of {name}" if self.fixed_in == "main" else None
        where = where or f"in {name} {self.fixed_in}"
        where += f" (commit {self.fix[:10]})" if self.fix and self.fixed_in == "main" else ""
        where += f", on {self.fixed_on}" if self.fixed_on else ""
        if self.fix_is == "partial":
            return f"Partly fixed {where}, so a newer version may not help."
        return f"Fixed {where}. If yours is older, upgrade."


class _File(msgspec.Struct, forbid_unknown_fields=True):
    bug: list[KnownBug]


@functools.cache
def known_bugs() -> list[KnownBug]:
    files = sorted(PACKAGE.glob("known_bugs/*/*.toml"))

    def pack() -> bytes:
        bugs = [
            msgspec.structs.replace(bug, project=file.parent.name)
            for file in files
            for bug in msgspec.toml.decode(file.read_bytes(), type=_File).bug
        ]
        return msgspec.msgpack.encode(bugs)

    stamp = os.fsencode("\n".join(file_stamp(str(file)) for file in [*files, __file__]))
    name = f"known-bugs-{zlib.crc32(os.fsencode(PACKAGE)):08x}"
    return msgspec.msgpack.decode(cached(name, stamp, pack), type=list[KnownBug])


def known_bugs_in(error: str, context: str) -> list[KnownBug]:
    """Those with a part of their signature in `error`, and the rest there or in `context`.

    The most exact comes first.
    """
    both = f"{error}\n{context}"
    found = [
        bug
        for bug in known_bugs()
        if any(part in error for part in bug.signature)
        and all(_occurs(part, both) for part in bug.signature)
    ]
    return sorted(found, key=lambda bug: (bug.weak, -sum(map(len, bug.signature))))


def _occurs(part: str, text: str) -> bool:
    """As a whole word: llvm.sin is not llvm.sinh."""
    return part in text and (
        not part[-1].isalpha() or bool(re.search(re.escape(part) + "(?![a-z0-9])", text))
    )


def add_known_bug(finding: Finding, bug: KnownBug, releases: Releases, version: str | None) -> None:
    """A rule of its own keeps its advice, and gains only the link and the release with the fix."""
    upgrade = bug.upgrade_advice(releases, version)
    if finding.rule != "known-bug":
        if upgrade or not bug.fixed_in:
            finding.fixes.append(
                Fix(f"A report with the same error: {bug.url} {upgrade or ''}".strip())
            )
        return
    finding.causes[:0] = [f"In that report: {bug.cause}"] if bug.cause else []
    finding.fixes[:0] = [Fix(text) for text in (upgrade, bug.workaround) if text]
    if bug.is_cured(releases, version):
        finding.confidence = "possible"
        finding.causes.append(
            "Your TVM should have the fix, so this may be another fault with the same message."
        )


def known_bugs_about(
    *, operator: str | None = None, pass_name: str | None = None, version: str | None = None
) -> list[KnownBug]:
    """TVM's reports that name this operator or pass, without those that `version` has cured.

    The same operator does not make it the same bug. Newest first.
    """
    releases = Releases.of_version(version)

    def is_named(name: str | None, wanted: str | None) -> bool:
        return bool(name and wanted and _plain(name) == _plain(wanted))

    found = [
        bug
        for bug in known_bugs()
        if bug.project == "tvm"
        and (is_named(bug.operator, operator) or is_named(bug.pass_name, pass_name))
        and not bug.is_cured(releases, version)
    ]
    return sorted(found, key=lambda bug: -int(bug.url.rpartition("/")[2]))


def _plain(name: str) -> str:
    """aten::layer_norm, aten.layer_norm.default and LayerNorm are one name."""
    name = re.sub(r"\.(?:default|Tensor|Scalar|vec|dim|int)$", "", name)
    return re.split(r"[.:]", name)[-1].replace("_", "").lower()
