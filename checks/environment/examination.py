"""Examining an environment, live or from a snapshot: every check, then whatever failed."""

import errno
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tvmdoctor import __version__
from tvmdoctor.checks.environment.base import Environment, ErrorOutput, last_line, observe, step
from tvmdoctor.checks.environment.facts import drift, facts_of
from tvmdoctor.checks.environment.subjects import (
    dependents,
    devices,
    host,
    install,
    needs,
    rpc,
    targets,
    toolchain,
)
from tvmdoctor.checks.probes.collection import OnStep, collect
from tvmdoctor.checks.probes.questions import DEFAULT_TIMEOUT, Questions, ask, check_timeout
from tvmdoctor.checks.probes.reading import read_snapshot, to_snapshot
from tvmdoctor.checks.probes.snapshot import Snapshot
from tvmdoctor.checks.process.interpreter import choose_interpreter
from tvmdoctor.checks.process.runner import lacks_scratch_space
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.results import (
    SEVERITIES,
    Evidence,
    Observation,
    Results,
    Step,
    Table,
    Unexplained,
)
from tvmdoctor.kb.table_files import read_table

# Of two findings, the one from the earlier check is nearer to the root cause.
CHECKS = (
    install.check_package,
    host.check_system,
    host.check_resources,
    host.check_temp,
    install.check_library_origin,
    install.check_import,
    install.check_library,
    install.check_copies,
    install.check_search_paths,
    install.check_version_range,
    install.check_serialization,
    install.check_dependencies,
    dependents.check_dependents,
    dependents.check_together,
    toolchain.check_llvm,
    toolchain.check_llvm_clash,
    toolchain.check_compiler,
    toolchain.check_tar,
    toolchain.check_ndk,
    devices.list_devices,
    rpc.check_remotes,
    needs.check_needs,
    devices.check_target_devices,
    toolchain.check_cuda_toolkit,
    targets.check_cpu,
    targets.check_kernels,
    targets.check_tuning,
    needs.check_probes,
)


def examine_environment(
    kb: KnowledgeBase,
    questions: Questions,
    *,
    python: str | None = None,
    snapshot: Path | None = None,
    baseline: Path | None = None,
    tvm_range: str | None = None,
    scripts: Sequence[Path] = (),
    timeout: float | None = None,
    on_step: OnStep | None = None,
) -> Results:
    """Imports resolve as for `scripts`, or else as for a script in the working folder."""
    if snapshot and python:
        raise InputError("give --python or --snapshot, not both")
    before = read_snapshot(baseline) if baseline else None
    if snapshot:
        facts = read_snapshot(snapshot)
        questions = _with_saved_questions(questions, facts)
        note = f"Examined {snapshot}: {facts.host.python} as of {facts.taken or 'an unknown time'}"
    else:
        interpreter = choose_interpreter(python)
        note = interpreter.describe()
        folders = [path.absolute().parent for path in scripts] or [Path.cwd()]
        try:
            request = probe_request(questions, folders, timeout)
            facts = to_snapshot(collect(interpreter.path, request, on_step))
        except OSError as error:
            if not lacks_scratch_space(error):
                raise
            fault = "full" if error.errno == errno.ENOSPC else "not writable"
            return Results(
                observations=[observe("temp-dir-unusable", str(error), fault=fault)],
                steps=[step("temp", "failed", "no probe could run")],
            )
    env = Environment(facts, questions, tvm_range)
    results = _run_checks(env, kb)
    results.notes.append(note)
    if before:
        changes = drift(Environment(before, questions), env)
        if changes:
            results.observations.append(changes[0])
            results.tables.append(changes[1])
        detail = f"{'differs from' if changes else 'the same as'} {baseline}"
        results.steps.insert(0, step("baseline", not changes, detail))
    return results


def probe_request(
    questions: Questions, folders: Sequence[Path], timeout: float | None
) -> dict[str, Any]:
    timeout = DEFAULT_TIMEOUT if timeout is None else timeout
    check_timeout(timeout)
    return questions.as_request(list(dict.fromkeys(map(str, folders))), timeout, __version__)


def _with_saved_questions(questions: Questions, snapshot: Snapshot) -> Questions:
    """Where nothing is asked now, judge what was asked when the snapshot was taken."""
    names = [name for name in snapshot.needs if name in read_table("needs")]
    asked = snapshot.asked
    saved = ask(list(snapshot.targets), names)
    if not (questions.needs or questions.packages):
        questions = replace(questions, needs=saved.needs, packages=tuple(asked.packages))
    if not questions.remote:
        questions = replace(questions, tracker=asked.tracker, rpc=asked.rpc, key=asked.key)
    return replace(questions, targets=questions.targets or saved.targets)


def _run_checks(env: Environment, kb: KnowledgeBase) -> Results:
    results, failures = Results(facts=facts_of(env)), list[ErrorOutput]()
    for item in (item for check in CHECKS for item in check(env)):
        if isinstance(item, Observation):
            results.observations.append(replace(item, weight=-len(results.observations)))
        elif isinstance(item, Step):
            results.steps.append(item)
        elif isinstance(item, Table):
            results.tables.append(item)
        else:
            failures.append(item)
    raised = {observation.rule for observation in results.observations}
    for failure in failures:
        if raised.isdisjoint(failure.covered_by):
            _diagnose(failure, kb, results)
    # The steps of each target stay together, after those of the environment.
    order = [None, *(target.text for target in env.questions.targets)]
    results.steps.sort(key=lambda each: order.index(each.target))
    return results


def _diagnose(failure: ErrorOutput, kb: KnowledgeBase, results: Results) -> None:
    from tvmdoctor.checks.environment.own_output import diagnose_own_output

    diagnosis = diagnose_own_output(failure.text, kb, failure.name)
    causes = [each for each in diagnosis.observations if kb.severity_of(each) == "error"]
    for cause in causes:
        lines = [Evidence(None, None, f"{failure.name}: {line.text}") for line in cause.evidence]
        results.observations.append(replace(cause, severity=failure.severity, evidence=lines))
    if any(cause.confidence != "possible" for cause in causes):
        return
    unknown = next(iter(diagnosis.unexplained), None)
    line = unknown.text if unknown else last_line(failure.text) or "it ended without a message"
    text = f"{failure.name}: {line}"
    if failure.fallback:
        results.observations.append(failure.fallback)
    elif causes:
        return
    elif SEVERITIES.index(failure.severity):  # An unexplained error would fail the gate.
        results.observations.append(
            observe("probe-failed", text, severity=failure.severity, subject=failure.name)
        )
    else:
        unknown = unknown or Unexplained(file=None, line=None, text=text)
        results.unexplained.append(replace(unknown, file=None, line=None, text=text))
