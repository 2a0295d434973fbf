"""Examining an environment, live or from a snapshot."""

import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tvmdoctor.checks.environment.case import Case, seen, step
from tvmdoctor.checks.environment.drift import drift
from tvmdoctor.checks.environment.facts import facts_of
from tvmdoctor.checks.environment.judgement import judge
from tvmdoctor.checks.probes.collection import OnStep
from tvmdoctor.checks.probes.questions import DEFAULT_TIMEOUT, Questions, ask
from tvmdoctor.checks.probes.reading import read_snapshot, to_snapshot
from tvmdoctor.checks.probes.snapshot import Snapshot
from tvmdoctor.checks.process.interpreter import choose_interpreter
from tvmdoctor.checks.process.runner import lacks_scratch_space
from tvmdoctor.checks.scripts.install import Install
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.results import Observation, Report, Step, Table, Unexplained
from tvmdoctor.kb.table_files import read_table
from tvmdoctor.services.snapshot import take_snapshot


class Examination(Struct):
    observations: list[Observation] = []
    unexplained: list[Unexplained] = []
    facts: dict[str, str] = {}  # Those of kb/tables/facts.toml.
    steps: list[Step] = []
    tables: list[Table] = []
    notes: list[str] = []
    install: Install | None = None  # None for a snapshot.


def check(kb: KnowledgeBase, *, paths: Sequence[Path] = (), **arguments: Any) -> Report:
    """Takes the arguments of `examine`. `paths` are scripts and records to examine as well."""
    for path in paths:
        try:
            path.stat()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
    found = examine(kb, scripts=[path for path in paths if path.suffix == ".py"], **arguments)
    if paths:
        from tvmdoctor.services.inputs import examine_inputs

        targets = arguments.get("targets", ())
        inputs = examine_inputs(
            paths, kb, facts=found.facts, targets=targets, install=found.install
        )
        found.observations += inputs.observations
        found.unexplained += inputs.unexplained
        found.steps += inputs.steps
        found.tables += inputs.tables
        found.notes += inputs.notes
    return Report(
        findings=conclude(found.observations, kb, found.facts),
        unexplained=found.unexplained,
        steps=found.steps,
        tables=found.tables,
        notes=found.notes,
    )


def examine(
    kb: KnowledgeBase,
    *,
    python: str | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    tvm_range: str | None = None,
    tracker: str | None = None,
    rpc: str | None = None,
    key: str | None = None,
    snapshot: Path | None = None,
    baseline: Path | None = None,
    scripts: Sequence[Path] = (),
    timeout: float = DEFAULT_TIMEOUT,
    on_step: OnStep | None = None,
) -> Examination:
    """With `scripts`, imports resolve as they do for those files."""
    questions = ask(targets, needs, tracker, rpc, key)
    try:
        SpecifierSet(tvm_range or "")
    except InvalidSpecifier:
        raise InputError(f"{tvm_range} is not a range like >=0.25,<0.28") from None
    if snapshot and python:
        raise InputError("give --python or --snapshot, not both")
    before = read_snapshot(baseline) if baseline else None
    if snapshot:
        facts = read_snapshot(snapshot)
        questions = _with_saved_questions(questions, facts)
        note = f"Judged {snapshot}: {facts.host.python} as of {facts.taken or 'an unknown time'}"
    else:
        interpreter = choose_interpreter(python)
        note = interpreter.describe()
        try:
            facts = to_snapshot(
                take_snapshot(
                    interpreter, questions, scripts=scripts, timeout=timeout, on_step=on_step
                )
            )
        except OSError as error:
            if not lacks_scratch_space(error):
                raise
            fault = "full" if error.errno == errno.ENOSPC else "not writable"
            observation = seen("temp-dir-unusable", str(error), fault=fault)
            return Examination([observation], steps=[step("temp", "failed", "no probe could run")])

    case = Case(facts, questions, tvm_range)
    judged = judge(case, kb)
    # The steps of each target stay together, after those of the environment.
    order = [None, *(target.text for target in questions.targets)]
    steps = sorted(judged.steps, key=lambda each: order.index(each.target))
    found = Examination(
        judged.observations, judged.unexplained, facts_of(case), steps, judged.tables, [note]
    )
    if not snapshot:
        found.install = Install(interpreter.path, [path.parent for path in scripts], timeout)
    if before:
        changes = drift(Case(before, questions), case)
        if changes:
            found.observations.append(changes[0])
            found.tables.append(changes[1])
        detail = f"{'differs from' if changes else 'the same as'} {baseline}"
        found.steps.insert(0, step("baseline", not changes, detail))
    return found


def _with_saved_questions(questions: Questions, snapshot: Snapshot) -> Questions:
    """Where nothing is asked now, judge what was asked when the snapshot was taken."""
    needs = [name for name in snapshot.needs if name in read_table("needs")]
    asked = snapshot.asked
    saved = ask(list(snapshot.targets), needs)
    if not questions.remote:
        questions = replace(questions, tracker=asked.tracker, rpc=asked.rpc, key=asked.key)
    return replace(
        questions, targets=questions.targets or saved.targets, needs=questions.needs or saved.needs
    )
