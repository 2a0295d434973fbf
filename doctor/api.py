"""The Python API. Each function gives the result of the command of its name."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tvmdoctor.gate.config import Config, load_config
from tvmdoctor.gate.verdict import set_aside
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.results import Report

AnyPath = str | os.PathLike[str]


def explain(
    *files: AnyPath,
    text: str | None = None,
    check: bool = False,
    snapshot: AnyPath | None = None,
    python: AnyPath | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    kb: Sequence[AnyPath] = (),
    config: AnyPath | None = None,
) -> Report:
    """Diagnose `files`, and a log given as `text`. Nothing is run unless `check` is true."""
    from tvmdoctor.services import explain as service

    if not files and not (text or "").strip():
        raise InputError("give a file or text to explain" if text is None else "text: empty")
    rules, settings = _load(kb, config)
    environment = service.environment_for(check, _path(snapshot), _text(python), _list(needs))
    with tempfile.TemporaryDirectory(prefix="tvmdoctor-") as folder:
        log = Path(folder, "text")
        log.write_bytes((text or "").encode(errors="replace"))
        explanation = service.explain(
            rules,
            [Path(file) for file in files],
            environment=environment,
            targets=_list(targets),
            captured={} if text is None else {log: "text"},
        )
    return set_aside(explanation.report, settings.ignore)


def check(
    *paths: AnyPath,
    python: AnyPath | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    tracker: str | None = None,
    rpc: str | None = None,
    key: str | None = None,
    snapshot: AnyPath | None = None,
    baseline: AnyPath | None = None,
    kb: Sequence[AnyPath] = (),
    config: AnyPath | None = None,
) -> Report:
    """Examine an environment, and any scripts and record files in `paths`."""
    from tvmdoctor.services import check as service

    rules, settings = _load(kb, config)
    report = service.check(
        rules,
        paths=[Path(path) for path in paths],
        python=_text(python),
        targets=_list(targets) or settings.targets,
        needs=_list(needs) or settings.needs,
        tvm_range=settings.tvm,
        tracker=tracker,
        rpc=rpc,
        key=key,
        snapshot=_path(snapshot),
        baseline=_path(baseline),
    )
    return set_aside(report, settings.ignore)


def reproduce(
    rule: str | None = None,
    *,
    python: AnyPath | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    tracker: str | None = None,
    rpc: str | None = None,
    key: str | None = None,
    record: str | None = None,
    save: AnyPath | None = None,
    stages: Sequence[str] = (),
    full: bool = False,
    kb: Sequence[AnyPath] = (),
    config: AnyPath | None = None,
) -> Report:
    """Run the stages on each target, or the proof of `rule`."""
    from tvmdoctor.services import reproduce as service

    rules, settings = _load(kb, config)
    report = service.reproduce(
        rules,
        rule=rule,
        python=_text(python),
        targets=_list(targets) or (() if rule or record else settings.targets),
        needs=_list(needs),
        tracker=tracker,
        rpc=rpc,
        key=key,
        record=record,
        save=_path(save),
        stages=_list(stages),
        full=full,
    )
    return set_aside(report, settings.ignore)


def _load(kb: Sequence[AnyPath], config: AnyPath | None) -> tuple[KnowledgeBase, Config]:
    folders = [kb] if isinstance(kb, str | os.PathLike) else kb
    from_environment = filter(None, os.environ.get("TVMDOCTOR_KB", "").split(os.pathsep))
    rules = KnowledgeBase([Path(folder) for folder in folders or from_environment])
    return rules, load_config(rules, _path(config))


def _list(values: Sequence[str]) -> list[str]:
    """A lone string is a sequence of strings too, but not the one that was meant."""
    return [values] if isinstance(values, str) else list(values)


def _path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def _text(path: AnyPath | None) -> str | None:
    return None if path is None else os.fspath(path)
