"""The one way in, for Python and for the command line. Nothing here prints.

Each function imports what it needs when it is called: start-up is most of a small diagnosis.
The first paragraph of its docstring is the help of its command.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from tvmdoctor.arguments import (
    AnyPath,
    OnProgress,
    OnStep,
    Rules,
    Settings,
    as_list,
    as_path,
    as_text,
    check_one_device,
    existing_paths,
    known_tuner,
    record_paths,
    writable_folder,
)
from tvmdoctor.gate import Config, apply_ignores, load_config
from tvmdoctor.kb import results as core
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import build_report
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.releases import ANY_RELEASE, Releases
from tvmdoctor.kb.results import Results
from tvmdoctor.render import Report, public_report
from tvmdoctor.workflows import (
    NO_ERROR_IN_LOG,
    examine_machine,
    examine_model_file,
    explain_inputs,
    explain_job,
)

if TYPE_CHECKING:
    from tvmdoctor.checks.probes.questions import Questions


class Project(NamedTuple):
    """The rules and the configuration that a call works with."""

    kb: KnowledgeBase
    config: Config

    @classmethod
    def load(cls, kb: Rules = (), config: Settings = None) -> "Project":
        if not isinstance(kb, KnowledgeBase):
            folders = [kb] if isinstance(kb, str | os.PathLike) else kb
            from_variable = filter(None, os.environ.get("TVMDOCTOR_KB", "").split(os.pathsep))
            kb = KnowledgeBase([Path(folder) for folder in folders or from_variable])
        return cls(kb, config if isinstance(config, Config) else load_config(kb, as_path(config)))

    def finish(self, results: Results, redact: bool, ranked: core.Report | None = None) -> Report:
        """Rank `results`, unless the caller has, then apply the ignores, and redact."""
        ranked = apply_ignores(ranked or build_report(results, self.kb), self.config.ignore)
        report = public_report(ranked, results.surroundings)
        return report.redacted() if redact else report

    def ask(self, targets: Sequence[str], needs: Sequence[str], *remote: str | None) -> "Questions":
        """The configuration fills in what is not given. `remote` is a tracker, server and key."""
        from tvmdoctor.checks.probes.questions import ask

        return ask(
            as_list(targets) or self.config.targets, as_list(needs) or self.config.needs, *remote
        )


class RunResult(NamedTuple):
    """How a command ended, and why."""

    status: int  # Negative for a signal.
    report: Report  # Without findings if there is nothing to explain.
    output_error: OSError | None = None  # Why some of the command's output was lost.
    explain_error: Exception | None = None  # Why its output could not be explained.


def explain(
    *files: AnyPath | BaseException,
    text: str | None = None,
    check: bool = False,
    snapshot: AnyPath | None = None,
    python: AnyPath | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    timeout: float | None = None,
    kb: Rules = (),
    config: Settings = None,
    redact: bool = False,
    on_step: OnStep = None,
    on_progress: OnProgress = None,
) -> Report:
    """Name the root cause of a failure in a log, and the fix.

    It takes files, exceptions, and a log as `text`. Nothing is run unless `check` is true.
    """
    if not files and not (text or "").strip():
        raise InputError("give a file or text to explain" if text is None else "text: empty")
    if check and snapshot:
        raise InputError("give --check or --snapshot, not both")
    if (python and not check) or (needs and not (check or snapshot)):
        raise InputError("--python and --need examine an environment, so they need --check")
    project = Project.load(kb, config)
    paths = existing_paths(
        [file for file in files if not isinstance(file, BaseException)], stdin=True
    )
    logs = {} if text is None else {"text": text}
    for number, error in enumerate((file for file in files if isinstance(file, BaseException)), 1):
        import traceback

        name = "exception" if number == 1 else f"exception {number}"
        logs[name] = "".join(traceback.format_exception(error))
    machine, install = None, None
    if check or snapshot:
        questions = Project(project.kb, Config()).ask(targets, needs)
        machine, install = examine_machine(
            project.kb, questions, paths, python, snapshot, timeout, on_step
        )
    with contextlib.ExitStack() as stack:
        captured = {}
        for name, log in logs.items():
            import tempfile

            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tvmdoctor-")), name)
            path.write_bytes(log.encode(errors="replace"))
            captured[path] = name
        results, report = explain_inputs(
            project.kb, paths, captured, machine, install, as_list(targets), on_progress
        )
    return project.finish(results, redact, report)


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
    timeout: float | None = None,
    kb: Rules = (),
    config: Settings = None,
    redact: bool = False,
    on_step: OnStep = None,
) -> Report:
    """Check that this environment can build, measure and tune. Use it as a CI gate.

    `paths` are scripts, record files and exported libraries to examine as well.
    """
    from tvmdoctor.checks.libraries.library import is_library

    project, files = Project.load(kb, config), existing_paths(paths)
    questions = project.ask(targets, needs, tracker, rpc, key)
    if files and all(is_library(file, may_be_log=False) for file in files):
        questions = replace(questions, only_runs=True)
    results, install = examine_machine(
        project.kb,
        questions,
        files,
        python,
        snapshot,
        timeout,
        on_step,
        baseline,
        project.config.tvm,
    )
    if files:
        from tvmdoctor.checks.inputs import examine_inputs

        targets = as_list(targets) or project.config.targets
        results.add(
            examine_inputs(files, project.kb, facts=results.facts, targets=targets, install=install)
        )
    return project.finish(results, redact)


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
    timeout: float | None = None,
    kb: Rules = (),
    config: Settings = None,
    redact: bool = False,
    on_step: OnStep = None,
) -> Report:
    """Find the broken layer of TVM by running a tiny job through each.

    With `rule`, run that rule's proof. `timeout` is how long a stage may make no progress.
    """
    from tvmdoctor.checks.environment.examination import examine_environment
    from tvmdoctor.checks.probes.questions import ask, check_timeout
    from tvmdoctor.checks.process.interpreter import choose_interpreter
    from tvmdoctor.checks.targets import parse_target
    from tvmdoctor.render.redaction import redact_data
    from tvmdoctor.reproducer.stages import experiment
    from tvmdoctor.reproducer.stages.order import select_stages
    from tvmdoctor.reproducer.stages.recorded_trial import read_trial
    from tvmdoctor.reproducer.stages.summary import run_experiments

    project, interpreter = Project.load(kb, config), choose_interpreter(as_text(python))
    if rule is not None:
        if any((targets, needs, tracker, rpc, key, record, save, stages, full, timeout)):
            raise InputError("a rule's proof sets up its own case, so it takes only --python")
        from tvmdoctor.reproducer.proofs.proof import prove

        proved = prove(project.kb.named(rule), interpreter, project.kb, on_step)
        return project.finish(proved, redact)
    targets, needs = as_list(targets) or ([] if record else project.config.targets), as_list(needs)
    addresses = ask(needs=needs, tracker=tracker, rpc=rpc, key=key).addresses
    check_one_device(tracker, rpc, key)
    if timeout is not None:
        check_timeout(timeout)
    if record is not None and (full or len(targets) > 1):
        raise InputError(
            "--record rebuilds one trial: it takes one --target at most, and no --full"
        )
    folder = writable_folder(save)
    trial = None if record is None else read_trial(str(record))
    settings = experiment.Settings(
        python=interpreter.path,
        stages=select_stages(as_list(stages), remote=bool(tracker or rpc), record=bool(trial)),
        timeout=timeout or (600.0 if full else 90.0),
        full=full,
        tracker=addresses["tracker"],
        server=addresses["server"],
        key=key or "",
        trial=trial,
    )
    if trial and not (targets or trial.target):
        raise InputError(f"{trial.file}:{trial.line}: the record names no target; give --target")
    parsed = list(map(parse_target, dict.fromkeys(targets or [trial.target if trial else "llvm"])))

    @functools.cache
    def examine() -> Results:
        return examine_environment(
            project.kb,
            ask(needs=needs),
            python=settings.python,
            timeout=settings.timeout,
            on_step=on_step,
        )

    hide = redact_data if redact else lambda data: data
    results = run_experiments(parsed, settings, project.kb, examine, folder, on_step, hide)
    # A feature has no stage of its own, so it is checked as `check --need` checks it.
    named = {*needs, *ask(needs=needs).packages}
    steps = [step for step in examine().steps if step.name in named] if needs else []
    results.steps += [replace(step, name=f"need {step.name}") for step in steps]
    if any(step.status != "passed" for step in steps):
        results.add_apart(replace(examine(), steps=[], tables=[], notes=[]))
    results.notes.insert(0, interpreter.describe() + ".")
    return project.finish(results, redact)


def model(
    file: AnyPath,
    *,
    python: AnyPath | None = None,
    targets: Sequence[str] = (),
    shapes: Sequence[str] | Mapping[str, Sequence[int]] = (),
    inputs: AnyPath | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    speed: bool = False,
    budget: float | None = None,
    records: AnyPath | None = None,
    save: AnyPath | None = None,
    timeout: float | None = None,
    tracker: str | None = None,
    rpc: str | None = None,
    key: str | None = None,
    kb: Rules = (),
    config: Settings = None,
    redact: bool = False,
    on_step: OnStep = None,
) -> Report:
    """Find the nodes of a model on which TVM fails, and try remedies.

    `file` is an .onnx or a .pt2; loading a .pt2 can run code in it, in a child process. After
    `timeout` seconds or at Ctrl-C, it returns what it has found.
    """
    from tvmdoctor.render.redaction import redact_data
    from tvmdoctor.reproducer.model import saving

    project, folder = Project.load(kb, config), writable_folder(save)
    check_one_device(tracker, rpc, key)
    if folder:
        saving.check_folder(folder)
    tolerance = {name: each for name, each in (("rtol", rtol), ("atol", atol)) if each is not None}
    options = {"tolerance": tolerance, "speed": speed, "records": as_path(records)}
    options |= {} if budget is None else {"budget": budget}
    questions = project.ask(targets, (), tracker, rpc, key)
    with examine_model_file(
        project.kb, file, python, questions, shapes, inputs, options, timeout, on_step
    ) as (examination, results):
        if folder:
            hide = redact_data if redact else lambda data: data
            results.notes += saving.save(examination, folder, hide)
    return project.finish(results, redact)


def run(
    command: Sequence[str],
    *,
    check: bool = True,
    capture: bool = True,
    timeout: float | None = None,
    stall: float | None = None,
    stdout: int = 1,
    kb: Rules = (),
    config: Settings = None,
    redact: bool = False,
    on_step: OnStep = None,
    on_alarm: Callable[[Report], None] | None = None,
) -> RunResult:
    """Run a command, and explain it if it fails, crashes or hangs. Exits with its status.

    The command's output goes to the descriptor `stdout` and to standard error. `on_alarm` is called
    once if every tuning trial fails, and once if the job has been idle for `stall` seconds. After
    `timeout` seconds the job is ended, and the status is 124. Signals are passed on, so call this
    from the main thread. A command that cannot start raises OSError.
    """
    from tvmdoctor.checks import job

    if isinstance(command, str) or not command:
        raise InputError('give the command as a list of words, like ["python", "tune.py"]')
    for flag, seconds in (("--timeout", timeout), ("--stall", stall)):
        if seconds is not None and not 0 < seconds < float("inf"):
            raise InputError(f"{flag} is a number of seconds above 0")
    project = Project.load(kb, config)

    def alarm(results: Results, ranked: core.Report) -> None:
        report = project.finish(results, redact, ranked)
        if on_alarm and report.findings:
            on_alarm(report)

    results, report, explain_error = Results(), core.Report(), None
    with job.transcript() as output:
        ended = job.run_watched(
            project.kb,
            command,
            output,
            alarm,
            stdout=stdout,
            with_capture=capture,
            timeout=timeout,
            stall=stall,
        )
        try:
            results, report = explain_job(project.kb, command, ended, output, check, on_step)
        except Exception as error:  # No failure of ours may hide the command's status.
            explain_error = error
    notes = [note for note in report.notes if note != NO_ERROR_IN_LOG]
    report.notes = [job.describe_exit(ended), *notes]
    finished = project.finish(results, redact, report)
    return RunResult(ended.status, finished, ended.output_error, explain_error)


def explain_described(text: str, facts: Mapping[str, Any]) -> Report:
    """For the plugins: an exception of another process, as printed and as described there."""
    from tvmdoctor.checks.job import exception_results

    report = explain(text=text)
    report.tables += exception_results(facts, text).tables
    report.notes = [note for note in report.notes if note != NO_ERROR_IN_LOG]
    return report


def snapshot(
    *,
    python: AnyPath | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    tracker: str | None = None,
    rpc: str | None = None,
    key: str | None = None,
    standalone: bool = False,
    timeout: float | None = None,
    kb: Rules = (),
    config: Settings = None,
    redact: bool = False,
    on_step: OnStep = None,
) -> str:
    """Save an environment's facts, to check them elsewhere or later.

    Returns the text of the snapshot file, or with `standalone` of a script that writes one.
    """
    import json

    from tvmdoctor.checks.environment.examination import probe_request
    from tvmdoctor.checks.probes.collection import collect
    from tvmdoctor.checks.probes.script import standalone_script
    from tvmdoctor.checks.process.interpreter import choose_interpreter
    from tvmdoctor.render.redaction import redact_data

    questions = Project.load(kb, config).ask(targets, needs, tracker, rpc, key)
    if standalone:
        if python or redact:
            raise InputError("--standalone examines nothing here, so no --python or --redact")
        return standalone_script(probe_request(questions, [], timeout))
    interpreter = choose_interpreter(as_text(python))
    try:
        facts = collect(interpreter.path, probe_request(questions, [Path.cwd()], timeout), on_step)
    except OSError as error:
        raise InputError(f"the probes cannot start: {error}") from None
    # ASCII only, so that no terminal or clipboard can harm it.
    return json.dumps(redact_data(facts) if redact else facts, indent=1) + "\n"


def bug_report(
    *files: AnyPath,
    with_reproduce: bool = False,
    shapes: Sequence[str] | Mapping[str, Sequence[int]] = (),
    inputs: AnyPath | None = None,
    with_weights: bool = False,
    snapshot: AnyPath | None = None,
    python: AnyPath | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    timeout: float | None = None,
    kb: Rules = (),
    config: Settings = None,
    on_step: OnStep = None,
    on_progress: OnProgress = None,
) -> str:
    """Write a redacted bug report. It is Markdown, for TVM's forum or issue tracker."""
    from tvmdoctor.render.bug_report import format_bug_report
    from tvmdoctor.reproducer.model.request import SUFFIXES
    from tvmdoctor.reproducer.model.sharing import attachments

    if with_reproduce and snapshot:
        raise InputError("--reproduce runs on this machine, so it does not go with --snapshot")
    project, paths = Project.load(kb, config), existing_paths(files, stdin=True)
    models = [path for path in paths if path.suffix.lower() in SUFFIXES]
    if len(models) > 1 or (models and snapshot):
        raise InputError("a report takes one model, which is run here, so without --snapshot")
    if not models and (shapes or inputs or with_weights):
        raise InputError("--shape, --inputs and --with-weights need a model among the files")
    paths = [path for path in paths if path not in models]
    targets, experiment = as_list(targets) or project.config.targets, None
    questions = project.ask(targets, needs)
    machine, install = examine_machine(
        project.kb, questions, paths, python, snapshot, timeout, on_step
    )
    results, report = explain_inputs(project.kb, paths, {}, machine, install, targets, on_progress)
    if with_reproduce:
        # Maintainers need the findings that the project ignores too.
        experiment = reproduce(
            python=python,
            targets=targets,
            timeout=timeout,
            kb=project.kb,
            config=Config(),
            on_step=on_step,
        )
    shared = None
    for path in models:
        with examine_model_file(
            project.kb, path, python, questions, shapes, inputs, {}, timeout, on_step
        ) as (examination, found):
            shared = build_report(found, project.kb), attachments(examination, with_weights)
    return format_bug_report(report, replace(results, facts=machine.facts), experiment, shared)


def check_records(
    *paths: AnyPath,
    targets: Sequence[str] = (),
    tuner: str | None = None,
    tvm: str | None = None,
    kb: Rules = (),
    config: Settings = None,
    redact: bool = False,
    on_progress: OnProgress = None,
) -> Report:
    """Find damaged lines, and records that TVM would load but not use.

    `tuner` and `tvm` are the tuner and the TVM version that will load the records.
    """
    from tvmdoctor.checks.records.examination import examine_records

    project, releases = Project.load(kb, config), Releases.of_version(tvm)
    if tvm is not None and releases == ANY_RELEASE:
        raise InputError(f"--tvm {tvm}: not a version like 0.27")
    results = examine_records(
        record_paths(paths),
        targets=as_list(targets) or project.config.targets,
        tuner=known_tuner(tuner),
        releases=releases,
        on_progress=on_progress,
    )
    return project.finish(results, redact)


def repair_records(
    path: AnyPath,
    output: AnyPath,
    *,
    last_run: bool = False,
    run_length: int | None = None,
    tuner: str | None = None,
    force: bool = False,
    on_progress: OnProgress = None,
) -> Report:
    """Write a copy with every whole record. The rest goes to OUT.dropped.

    `tuner` says whose records to keep from a log that two tuners wrote.
    """
    from tvmdoctor.checks.records.repair import repair_file

    if run_length is not None and run_length < 1:
        raise InputError("--run-length is a number of records, 1 or more")
    results = repair_file(
        Path(path), Path(output), force, last_run, run_length, known_tuner(tuner), on_progress
    )
    return Project.load(config=Config()).finish(results, redact=False)


def best_records(
    *paths: AnyPath,
    output: AnyPath,
    kernel_level: bool = False,
    force: bool = False,
    on_progress: OnProgress = None,
) -> Report:
    """Merge records, keeping the best of each task and target."""
    from tvmdoctor.checks.records.best import keep_best

    results = keep_best(record_paths(paths), Path(output), force, kernel_level, on_progress)
    return Project.load(config=Config()).finish(results, redact=False)


def plot_records(
    path: AnyPath,
    output: AnyPath,
    *,
    task: str | None = None,
    force: bool = False,
    on_progress: OnProgress = None,
) -> Report:
    """Draw each task's best time against the trial, with failures marked."""
    from tvmdoctor.checks.records.plot import plot_file

    results = plot_file(Path(path), Path(output), task, force, on_progress)
    return Project.load(config=Config()).finish(results, redact=False)
