"""The steps that several functions of the API share: examining, and explaining with its facts."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tvmdoctor.arguments import (
    AnyPath,
    OnProgress,
    OnStep,
    as_path,
    as_text,
)
from tvmdoctor.kb import results as core
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import build_report
from tvmdoctor.kb.releases import ANY_RELEASE, Releases
from tvmdoctor.kb.results import Results, Unexplained

if TYPE_CHECKING:
    from tvmdoctor.checks.job import Ended, Transcript
    from tvmdoctor.checks.probes.questions import Questions
    from tvmdoctor.checks.scripts.install import InstalledTvm
    from tvmdoctor.reproducer.model.examination import Examination

NO_ERROR_IN_LOG = (
    "No line of the log looks like an error. If the job did fail, make sure that the log holds "
    "its standard error (2>&1), or run it under `tvmdoctor run`."
)


def examine_machine(
    kb: KnowledgeBase,
    questions: "Questions",
    paths: Sequence[Path],
    python: AnyPath | None,
    snapshot: AnyPath | None,
    timeout: float | None,
    on_step: OnStep,
    baseline: AnyPath | None = None,
    tvm_range: str | None = None,
) -> tuple[Results, "InstalledTvm | None"]:
    """The results, and the TVM that can be asked about the scripts among `paths`, if it is here."""
    from tvmdoctor.checks.environment.examination import examine_environment
    from tvmdoctor.checks.probes.questions import DEFAULT_TIMEOUT
    from tvmdoctor.checks.process.interpreter import choose_interpreter
    from tvmdoctor.checks.scripts.install import InstalledTvm

    scripts = [path for path in paths if path.suffix == ".py"]
    results = examine_environment(
        kb,
        questions,
        python=as_text(python),
        snapshot=as_path(snapshot),
        baseline=as_path(baseline),
        tvm_range=tvm_range,
        scripts=scripts,
        timeout=timeout,
        on_step=on_step,
    )
    if snapshot:
        return results, None
    folders = [path.parent for path in scripts]
    interpreter = choose_interpreter(as_text(python)).path
    return results, InstalledTvm(interpreter, folders, timeout or DEFAULT_TIMEOUT)


@contextlib.contextmanager
def examine_model_file(
    kb: KnowledgeBase,
    file: AnyPath,
    python: AnyPath | None,
    questions: "Questions",
    shapes: Sequence[str] | Mapping[str, Sequence[int]],
    inputs: AnyPath | None,
    options: Mapping[str, Any],
    timeout: float | None,
    on_step: OnStep,
) -> Iterator[tuple["Examination", Results]]:
    from tvmdoctor.checks.probes.questions import check_timeout
    from tvmdoctor.checks.process.interpreter import choose_interpreter
    from tvmdoctor.checks.targets import parse_target
    from tvmdoctor.reproducer.model.examination import examine_model
    from tvmdoctor.reproducer.model.findings import results_of
    from tvmdoctor.reproducer.model.request import DEFAULT_TIMEOUT, Request, parse_shapes

    interpreter, addresses = choose_interpreter(as_text(python)), questions.addresses
    if timeout is not None:
        check_timeout(timeout)
    request = Request(
        path=Path(file),
        python=interpreter.path,
        shapes=parse_shapes(shapes),
        inputs=as_path(inputs),
        timeout=timeout or DEFAULT_TIMEOUT,
        tracker=addresses["tracker"],
        server=addresses["server"],
        key=questions.key or "",
        **options,
    )
    check = functools.cache(
        lambda: examine_machine(kb, questions, [], python, None, None, on_step)[0]
    )
    with examine_model(request, questions.targets or [parse_target("llvm")], on_step) as examined:
        results = results_of(examined, kb, check)
        results.notes.insert(0, interpreter.describe() + ".")
        yield examined, results


def explain_inputs(
    kb: KnowledgeBase,
    paths: Sequence[Path],
    captured: Mapping[Path, str],
    machine: Results | None = None,
    install: "InstalledTvm | None" = None,
    targets: Sequence[str] = (),
    on_progress: OnProgress = None,
    live: Results | None = None,
) -> tuple[Results, core.Report]:
    """`captured` holds logs in temporary files, each with the name to show. `live` is what `run`
    saw of the job itself."""
    from tvmdoctor.checks.inputs import examine_inputs

    results = examine_inputs(
        paths,
        kb,
        facts=machine.facts if machine else {},
        targets=targets,
        with_logs=True,
        captured=captured,
        on_progress=on_progress,
        install=install,
    )
    if live:
        results.add(live)
    has_unexplained = bool(results.unexplained)
    has_anything = has_unexplained or bool(results.observations)
    if results.files and not has_anything:
        results.notes.append(NO_ERROR_IN_LOG)
    if machine:
        _add_machine(results, machine)
    elif has_anything and results.releases != ANY_RELEASE:
        results.notes.append(f"The log looks like {results.releases.describe()}.")
    report = build_report(results, kb)
    if install and "tvm_path" in results.facts:
        from tvmdoctor.checks.logs.source_lines import add_source_lines

        add_source_lines(report, Path(results.facts["tvm_path"]), results.quotations)
    if has_unexplained and not _has_error(report):
        # The first finding is read as the root cause. Of a failure that no rule knows, a mere
        # warning in the same log is no more than a guess.
        for finding in report.findings:
            if finding.confidence == "likely":
                finding.confidence = "possible"
    return results, report


def _add_machine(results: Results, machine: Results) -> None:
    examined = Releases.of_version(machine.facts.get("tvm_version"))
    results.steps[:0], results.notes[:0] = machine.steps, machine.notes
    tables = [replace(table, verbose=True) for table in machine.tables]
    rest = replace(machine, steps=[], tables=tables)
    if results.releases.overlaps(examined):
        results.add(rest)
    else:
        results.add_apart(rest)
        results.notes.append(
            f"The log comes from {results.releases.describe()}, but the examined environment has "
            f"{examined.describe()}. Its facts were not applied to the log."
        )


def explain_job(
    kb: KnowledgeBase,
    command: Sequence[str],
    ended: "Ended",
    output: "Transcript",
    check: bool,
    on_step: OnStep,
) -> tuple[Results, core.Report]:
    from tvmdoctor.checks import job
    from tvmdoctor.checks.probes.questions import Questions
    from tvmdoctor.checks.process.command_line import identify

    status, live = ended.status, job.captured_results(ended, output)
    captured = {output.path: "output"} if output.has_text else {}
    if hidden := job.hidden_error(ended, output):
        path = output.path.with_name("exception")
        path.write_bytes(hidden.encode(errors="replace"))
        captured[path] = "exception"
    if status == 0 or job.was_stopped(status):
        results, report = explain_inputs(kb, [], captured, live=live)
        # Tuning that measured nothing still exits 0.
        if not ((status and _has_error(report)) or any(map(job.measures_nothing, report.findings))):
            crashed = {seen.rule for seen in live.observations}
            report.findings = [
                finding
                for finding in report.findings
                if status == 0 and (finding.rule in crashed or job.costs_the_user(finding))
            ]
        return results, replace(report, unexplained=[]) if report.findings else core.Report()
    python, script = identify(command)
    paths = [script] if script and captured else []
    machine, install = None, None
    if check and python and not ended.timed_out:  # Whoever set a limit wants the answer now.
        machine, install = examine_machine(kb, Questions(), paths, python, None, None, on_step)
    results, report = explain_inputs(kb, paths, captured, machine, install, live=live)
    # A job that needed a missing TVM has said so. Otherwise that is not why it failed.
    missing = (finding for finding in report.findings if finding.rule == "tvm-not-installed")
    if any(not any(line.file for line in finding.evidence) for finding in missing):
        results, report = explain_inputs(kb, paths, captured, live=live)
    report.steps = [step for step in report.steps if step.status not in ("passed", "skipped")]
    if hidden:  # It is no longer hidden.
        rest = replace(report, findings=[f for f in report.findings if f.rule != job.HIDDEN_ERROR])
        report = rest if rest.unexplained or _has_error(rest) else report
    if not (report.unexplained or _has_error(report)):
        report.unexplained = [Unexplained(file=None, line=None, text=job.describe_exit(ended))]
    return results, report


def _has_error(report: core.Report) -> bool:
    return any(finding.severity == "error" for finding in report.findings)
