"""The CI gate: a project's settings, from tvmdoctor.toml or [tool.tvmdoctor] in pyproject.toml,
and the exit code, which is the same for every command and format."""

import contextlib
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from tvmdoctor.checks.logs.input.documents import readings
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.errors import InputError, did_you_mean
from tvmdoctor.kb.results import SEVERITIES, Finding, Ignored, Report
from tvmdoctor.kb.text import read_text, unpaste

FailOn = Literal["error", "warning", "never"]


class Config(msgspec.Struct, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    """A project's settings."""

    targets: list[str] = []
    needs: list[str] = []
    tvm: str | None = None  # A version specifier, such as ">=0.25,<0.28".
    fail_on: FailOn = "error"
    ignore: dict[str, str] = {}  # Rule id: the reason.


def load_config(kb: KnowledgeBase, path: Path | None = None) -> Config:
    """Read `path`, or else the nearest configuration from the working folder upwards."""
    for candidate in [path] if path else _candidates():
        if path or candidate.name != "pyproject.toml" or "tvmdoctor" in read_text(candidate):
            text, document = _read(candidate)
            try:
                config = _settings(
                    document or _decode(text), kb, candidate.name == "pyproject.toml"
                )
            except InputError as error:
                raise InputError(f"{candidate}: {error}") from None
            if config is not None:
                return config
    if path:
        raise InputError(f"{path}: there is no [tool.tvmdoctor] table")
    return Config()


def _read(path: Path) -> tuple[str, dict[str, Any]]:
    """The literal text, for its error message, and the first reading that holds any settings."""
    texts = readings(path, "configuration")
    literal = next(texts)
    for text in itertools.chain([literal], texts):
        with contextlib.suppress(InputError):
            if document := _toml(text):
                return literal, document
    return literal, {}


def _candidates() -> list[Path]:
    candidates = []
    for folder in (Path.cwd(), *Path.cwd().parents):
        candidates += [folder / "tvmdoctor.toml", folder / "pyproject.toml"]
        if _exists(folder / ".git"):
            break
    return [candidate for candidate in candidates if _exists(candidate)]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return False


def parse_config(text: str, kb: KnowledgeBase, *, nested: bool = False) -> Config | None:
    """With `nested` the settings must be under [tool.tvmdoctor]; None if that is absent."""
    return _settings(_decode(text), kb, nested)


def _settings(document: dict[str, Any], kb: KnowledgeBase, nested: bool) -> Config | None:
    tool = document.get("tool")
    if isinstance(tool, dict) and "tvmdoctor" in tool:
        document = tool["tvmdoctor"]
    elif nested:
        return None
    if isinstance(document, dict) and "targets" in document:
        document = document | {"targets": _as_texts(document["targets"])}
    try:
        config = msgspec.convert(document, Config)
    except msgspec.ValidationError as error:
        raise InputError(_reworded(str(error))) from None
    _validate(config, kb)
    return config


def _as_texts(targets: Any) -> Any:
    """A target may be a table, as current TVM takes it. A lone table needs no list."""
    targets = [targets] if isinstance(targets, dict) else targets
    if not isinstance(targets, list):
        return targets
    return [
        msgspec.json.encode(each).decode() if isinstance(each, dict) else each for each in targets
    ]


def _decode(text: str) -> dict[str, Any]:
    try:
        return _toml(text)
    except InputError:
        return _toml(unpaste(text))


def _toml(text: str) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError, ValueError) as error:
        raise InputError(f"not valid TOML: {error}") from None


def _reworded(message: str) -> str:
    keys = Config.__struct_encode_fields__
    if unknown := re.search(r"unknown field `(.*)`", message):
        hint = did_you_mean(unknown[1], keys) or f" The keys are {', '.join(keys)}."
        return f"unknown key {unknown[1]}.{hint}"
    if "$.fail-on" in message:
        return 'fail-on is "error", "warning" or "never"'
    if "$.ignore" in message:
        return 'ignore is a table of rule-id = "the reason"'
    return message.replace("`$.", "`")


def _validate(config: Config, kb: KnowledgeBase) -> None:
    for rule_id, reason in config.ignore.items():
        kb.named(rule_id)
        if not reason.strip():
            raise InputError(f"give a reason for ignoring {rule_id}")
    if config.tvm is not None:
        from packaging.specifiers import InvalidSpecifier, SpecifierSet

        try:
            SpecifierSet(config.tvm)
        except InvalidSpecifier:
            raise InputError(f'tvm = "{config.tvm}" is not a range like ">=0.25,<0.28"') from None


def apply_ignores(report: Report, reasons: Mapping[str, str]) -> Report:
    """Move the findings that the project ignores to `ignored`, where they fail nothing."""
    return replace(
        report,
        findings=[finding for finding in report.findings if finding.rule not in reasons],
        ignored=[Ignored(f, reasons[f.rule]) for f in report.findings if f.rule in reasons],
    )


def fails(finding: Finding, fail_on: FailOn) -> bool:
    return fail_on != "never" and SEVERITIES.index(finding.severity) <= SEVERITIES.index(fail_on)


def exit_code(report: Report, fail_on: FailOn = "error") -> int:
    """1 if an error is unexplained or a finding is at least as severe as `fail_on`, else 0."""
    unexplained = bool(report.unexplained) and fail_on != "never"
    return int(unexplained or any(fails(finding, fail_on) for finding in report.findings))
