"""Experiments on the user's TVM: the stages, a recorded trial, or a rule's proof."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tvmdoctor.checks.probes.questions import ask, check_timeout
from tvmdoctor.checks.process.interpreter import choose_interpreter
from tvmdoctor.checks.targets import parse_target
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.results import SEVERITIES, Report
from tvmdoctor.reproducer.experiment import Settings
from tvmdoctor.reproducer.recorded_trial import read_trial
from tvmdoctor.reproducer.stages import select_stages
from tvmdoctor.reproducer.standalone import Hide
from tvmdoctor.reproducer.summary import run_experiments

if TYPE_CHECKING:
    from tvmdoctor.services.check import Examination

QUICK_TIMEOUT, FULL_TIMEOUT = 90.0, 600.0


def reproduce(
    kb: KnowledgeBase,
    *,
    rule: str | None = None,
    python: str | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    tracker: str | None = None,
    rpc: str | None = None,
    key: str | None = None,
    record: str | Path | None = None,
    save: str | Path | None = None,
    stages: Sequence[str] = (),
    full: bool = False,
    timeout: float | None = None,
    hide: Hide = lambda data: data,
    on_step: Callable[[str], None] | None = None,
) -> Report:
    """`timeout` is the longest that a stage may go without progress, in seconds.

    `hide` redacts what the saved scripts say of the user.
    """
    interpreter = choose_interpreter(python)
    if rule is not None:
        if any((targets, needs, tracker, rpc, key, record, save, stages, full, timeout)):
            raise InputError("a rule's proof sets up its own case, so it takes only --python")
        from tvmdoctor.reproducer.proofs import prove

        return prove(kb.named(rule), interpreter, kb, on_step)
    addresses = ask(needs=needs, tracker=tracker, rpc=rpc, key=key).addresses
    _check_options(tracker, rpc, key, timeout)
    if record is not None and (full or len(targets) > 1):
        raise InputError(
            "--record rebuilds one trial: it takes one --target at most, and no --full"
        )
    if save is not None:
        _check_folder(Path(save))
    trial = None if record is None else read_trial(str(record))
    settings = Settings(
        python=interpreter.path,
        stages=select_stages(stages, remote=bool(tracker or rpc), record=bool(trial)),
        timeout=timeout or (FULL_TIMEOUT if full else QUICK_TIMEOUT),
        full=full,
        tracker=addresses["tracker"],
        server=addresses["server"],
        key=key or "",
        trial=trial,
    )
    if trial and not (targets or trial.target):
        raise InputError(f"{trial.file}:{trial.line}: the record names no target; give --target")
    texts = dict.fromkeys(targets or [trial.target if trial else "llvm"])
    parsed = [parse_target(text) for text in texts]

    @functools.cache
    def examine() -> "Examination":
        from tvmdoctor.services import check

        return check.examine(
            kb, python=settings.python, needs=needs, timeout=settings.timeout, on_step=on_step
        )

    folder = None if save is None else Path(save)
    report = run_experiments(parsed, settings, kb, examine, folder, on_step, hide)
    if needs:
        _add_needs(report, needs, examine(), kb)
    report.notes.insert(0, interpreter.describe() + ".")
    return report


def _add_needs(
    report: Report, needs: Sequence[str], found: "Examination", kb: KnowledgeBase
) -> None:
    """A feature has no stage of its own, so it is judged as `check --need` judges it."""
    steps = [step for step in found.steps if step.name in needs]
    report.steps += [replace(step, name=f"need {step.name}") for step in steps]
    if any(step.status != "passed" for step in steps):
        known = {(finding.rule, finding.title) for finding in report.findings}
        findings = conclude(found.observations, kb, found.facts)
        report.findings += [each for each in findings if (each.rule, each.title) not in known]
        report.findings.sort(key=lambda each: SEVERITIES.index(each.severity))
        report.unexplained += found.unexplained


def _check_options(
    tracker: str | None, rpc: str | None, key: str | None, timeout: float | None
) -> None:
    if tracker and rpc:
        raise InputError("give --tracker or --rpc, not both")
    if tracker and not key:
        raise InputError("--tracker needs --key; `tvmdoctor check --tracker H:P` lists the keys")
    if timeout is not None:
        check_timeout(timeout)


def _check_folder(folder: Path) -> None:
    """Before the work, so that no result is lost for want of a place to write."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"--save: {existing} is not a folder that can be written to")
