"""The knowledge base: every rule by id, decoded only when it is needed."""

import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from tvmdoctor.kb.cache import cached
from tvmdoctor.kb.errors import InputError, did_you_mean
from tvmdoctor.kb.results import Observation, Severity
from tvmdoctor.kb.rule import Rule

PACKAGE = Path(__file__).parent
BUILT_IN = PACKAGE / "rules"


class KnowledgeBase:
    """The built-in rules, plus those in a team's own `folders`."""

    def __init__(self, folders: Sequence[Path] = ()) -> None:
        roots = [BUILT_IN, *(folder.absolute() for folder in folders)]
        files = [file for root in roots for file in _rule_files(root)]
        formats = [str(PACKAGE / name) for name in ("rule.py", "patterns.py", "tables/eras.toml")]
        self.name = f"{zlib.crc32(os.fsencode(repr(roots))):08x}"
        self.stamp = os.fsencode("\n".join(map(file_stamp, files + formats)))
        packed = cached(f"rules-{self.name}", self.stamp, lambda: _pack(files))
        self._packed = msgspec.msgpack.decode(packed, type=dict[str, msgspec.Raw])
        self._decoded: dict[str, Rule] = {}

    def __contains__(self, rule_id: str) -> bool:
        return rule_id in self._packed

    def __getitem__(self, rule_id: str) -> Rule:
        if rule_id not in self._decoded:
            self._decoded[rule_id] = msgspec.msgpack.decode(self._packed[rule_id], type=Rule)
        return self._decoded[rule_id]

    def __iter__(self) -> Iterator[Rule]:
        return (self[rule_id] for rule_id in sorted(self._packed))

    def severity_of(self, seen: Observation) -> Severity:
        return seen.severity or self[seen.rule].severity

    def named(self, rule_id: str) -> Rule:
        """Return the rule that a user asked for."""
        if rule_id not in self:
            raise InputError(f"there is no rule {rule_id}.{did_you_mean(rule_id, self._packed)}")
        return self[rule_id]


def _rule_files(root: Path) -> list[str]:
    if not root.is_dir():
        raise InputError(f"{root}: not a folder of rules")
    return sorted(
        os.path.join(folder, name)
        for folder, _, names in os.walk(root)
        for name in names
        if name.endswith(".toml") and not name.startswith(".")
    )


def file_stamp(file: str) -> str:
    try:
        status = os.stat(file)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    return f"{file} {status.st_size} {status.st_mtime_ns}"


def _pack(files: list[str]) -> bytes:
    from tvmdoctor.kb.rule_files import read_rule

    rules: dict[str, Rule] = {}
    paths: dict[str, Path] = {}
    for path in map(Path, files):
        if path.stem in rules:
            raise InputError(f"{path}: the id {path.stem} is taken by {paths[path.stem]}")
        rules[path.stem], paths[path.stem] = read_rule(path), path
    for rule in rules.values():
        for other in (*rule.symptom_of, *rule.overrides):
            # The tests verify the built-in rules' references.
            if other not in rules and BUILT_IN not in paths[rule.id].parents:
                hint = did_you_mean(other, rules)
                raise InputError(f"{paths[rule.id]}: there is no rule {other}.{hint}")
    return msgspec.msgpack.encode(rules)
