"""From the results of an experiment to observations. No failure goes unreported."""

import os
import re
import tempfile
from collections.abc import Callable

from msgspec.structs import replace

from tvmdoctor.checks.environment.base import observe
from tvmdoctor.checks.environment.own_output import diagnose_own_output
from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.checks.logs.tracebacks import parse_tracebacks
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.results import Evidence, Observation, Results, Unexplained
from tvmdoctor.reproducer.stages.child.state import StepId
from tvmdoctor.reproducer.stages.experiment import Experiment, StageResult

_STACK_DUMP = re.compile(r"^Timeout \(\d+:\d\d:\d\d[.\d]*\)!$", re.MULTILINE)
_BUILDS = {StepId.BUILD, StepId.REBUILD_AUTOTVM, StepId.REBUILD_META_SCHEDULE}
_USES_FILES = {StepId.LINK, StepId.CROSS_LINK, StepId.PACK, StepId.LOAD, StepId.LOAD_ARCHIVE}
# A fault of the install, and the steps that it breaks.
_BREAKS = {
    "runtime-only-library": {StepId.READ_TARGET, *_BUILDS},
    "built-without-llvm": _BUILDS,
    "compiler-missing": {StepId.LINK, StepId.LOAD_ARCHIVE},
    "tar-unusable": {StepId.PACK, StepId.LOAD_ARCHIVE},
    "temp-dir-unusable": {*_USES_FILES, StepId.UPLOAD},
}
# A mismatch of tvm-ffi shows as a crash in these.
_FFI_CRASHES = {StepId.TUNE_META_SCHEDULE, StepId.REPLAY_META_SCHEDULE, *_BUILDS - {StepId.BUILD}}
# The limits of the tuners' default builders, in seconds.
_BUILD_LIMITS = {"AutoTVM": 10, "MetaSchedule": 30}

Examine = Callable[[], Results]  # What `check` finds. It is asked only after a failure.


def diagnose(experiment: Experiment, kb: KnowledgeBase, examine: Examine) -> Results:
    found = Results(facts={"python": experiment.settings.python})
    if experiment.status("import") == "passed":
        found.facts["tvm_version"] = experiment.results["import"].reply.last("version")
    for result in experiment.results.values():
        for message in result.reply.all("observed"):
            seen = _observe(message["rule"], result, message["text"], message["values"])
            found.observations.append(_at_most_warning(seen, kb))
        if not result.broke:
            found.observations += _remarks(result, kb)
        elif result.stage == "control":
            found.observations.append(_control_failure(experiment, result))
        else:
            found.add(_diagnose_failure(experiment, result, kb, examine))
    found.observations += _trial_that_passes(experiment) + _ignored_temp_folder()
    return found


def _observe(rule: str, result: StageResult, text: str, values: dict[str, str]) -> Observation:
    evidence = Evidence(None, None, f"{result.stage}: {text}")
    return Observation(rule=rule, values=values, evidence=[evidence])


def _at_most_warning(seen: Observation, kb: KnowledgeBase) -> Observation:
    return replace(seen, severity="warning") if kb.severity_of(seen) == "error" else seen


def _diagnose(result: StageResult, text: str, kb: KnowledgeBase) -> Results:
    """The output is gone afterwards, so evidence names the stage and no line."""
    if result.settings.get("record"):  # The kernel is the user's.
        diagnosis = diagnose_text(text, kb, name=result.stage, from_tvm=True)
    else:
        diagnosis = diagnose_own_output(text, kb, result.stage)
    for seen in diagnosis.observations:
        texts = (f"{result.stage}: {line.text}" for line in seen.evidence)
        seen.evidence = [Evidence(None, None, line) for line in dict.fromkeys(texts)]
    unexplained = [
        replace(error, file=None, line=None, text=f"{result.stage}: {error.text}")
        for error in diagnosis.unexplained
    ]
    return Results(observations=diagnosis.observations, unexplained=unexplained)


def _remarks(result: StageResult, kb: KnowledgeBase) -> list[Observation]:
    """TVM carries on after some mistakes, such as an unknown mcpu or a few failed trials."""
    errors = [trial["error"] for trial in result.reply.all("trial")]
    text = "\n".join([result.reply.output, *errors]).strip()
    found = _diagnose(result, text, kb).observations if text else []
    problems = [seen for seen in found if kb.severity_of(seen) != "info"]
    return [_at_most_warning(seen, kb) for seen in problems]


def _diagnose_failure(
    experiment: Experiment, result: StageResult, kb: KnowledgeBase, examine: Examine
) -> Results:
    if result.status == "timed-out":
        return Results(observations=[_hang(result)])
    found, fault = _diagnose(result, result.reply.output, kb), result.reply.last("fault")
    if fault and fault["rule"] != "all-trials-fail":
        values = fault["values"] | {"control": experiment.status("control") or ""}
        found.observations.append(_observe(fault["rule"], result, result.detail, values))
        return found
    if result.stage != "rpc" or not experiment.settings.remote:
        environment = examine()
        found.facts = environment.facts
        found.observations += _faults_of_the_install(result, environment)
    for seen in found.observations:
        if seen.rule == "illegal-instruction":
            seen.values = _cpu(experiment) | seen.values
    if not any(kb.severity_of(seen) == "error" for seen in found.observations):
        reasons = [trial["reason"] for trial in result.reply.all("trial") if fault]
        nearest = next(iter(found.unexplained), Unexplained(file=None, line=None, text=""))
        text = f"{result.stage}: {next(iter(reasons), result.detail)}"
        found.unexplained = [replace(nearest, text=text)]
        if fault:
            found.observations.append(_observe(fault["rule"], result, result.detail, {}))
    elif fault or any(seen.confidence == "confirmed" for seen in found.observations):
        found.unexplained = []  # Echoes of the cause. Failed trials keep theirs in a table.
    return found


def _faults_of_the_install(result: StageResult, environment: Results) -> list[Observation]:
    """Those that break the very thing that the stage was doing. It may have others."""
    step = result.reply.step and StepId(result.reply.step)
    rules = {rule for rule, steps in _BREAKS.items() if step in steps}
    if result.status == "crashed" and step in _FFI_CRASHES:
        rules.add("tvm-ffi-mismatch")
    adopted = []
    for seen in environment.observations:
        if seen.rule in rules:
            seen = replace(seen, severity="error") if seen.rule == "tar-unusable" else seen
        if seen.rule in rules or result.stage == "import":
            evidence = Evidence(None, None, f"{result.stage}: {result.detail}")
            adopted.append(replace(seen, evidence=[evidence, *seen.evidence]))
    return [seen for seen in adopted if seen.severity in (None, "error")]


def _hang(result: StageResult) -> Observation:
    values = {
        "stage": result.stage,
        "seconds": f"{result.settings['timeout']:g}",
        "doing": result.reply.last("doing") or "",
    }
    rule = "import-hangs" if result.stage == "import" else "stage-hangs"
    seen = _observe(rule, result, result.detail, values)
    dumps = _STACK_DUMP.split(result.reply.output)[1:]
    stacks = parse_tracebacks(dumps[-1]) if dumps else []
    for frame in reversed(stacks[-1] if stacks else []):
        if frame.file and (file := re.search(r".*/(tvm/.*)", frame.file)):
            place = f"{file[1]}:{frame.line}, {frame.function}"
            seen.evidence.append(Evidence(None, None, f"It waits in {place}"))
            break
    return seen


def _control_failure(experiment: Experiment, result: StageResult) -> Observation:
    """If TVM's kernel ran, or is meant for a remote, only the control's library is in doubt."""
    run = experiment.status("run")
    harmless = run == "passed" or experiment.settings.remote
    values = {"library": result.settings["library"], "tvm_ran": "yes" if run == "passed" else ""}
    seen = _observe("control-fails", result, result.detail, values)
    if result.detail.startswith("Illegal instruction") and not harmless:
        return replace(seen, rule="illegal-instruction", values=_cpu(experiment))
    return replace(seen, severity="warning" if harmless else "error")


def _cpu(experiment: Experiment) -> dict[str, str]:
    cpu = experiment.machine()["cpu"]
    return {"mcpu": cpu} if cpu else {}


def _ignored_temp_folder() -> list[Observation]:
    """Python passes over a TMPDIR that it cannot write to, so no stage shows it."""
    wanted, used = os.environ.get("TMPDIR"), tempfile.gettempdir()
    if not wanted or os.path.abspath(wanted) == used:
        return []
    text = f"TMPDIR is {wanted}, which cannot be written, so Python uses {used}."
    return [observe("temp-dir-unusable", text, severity="warning", fault="not the one chosen")]


def _trial_that_passes(experiment: Experiment) -> list[Observation]:
    trial, results = experiment.settings.trial, experiment.results
    ran = "passed" in (experiment.status("measure"), experiment.status("rpc"))
    if not (trial and trial.error and ran) or any(each.broke for each in results.values()):
        return []
    building = results["build"].reply.seconds + results["export"].reply.seconds
    calls = [seconds for each in results.values() for seconds in each.reply.all("call_seconds")]
    values = {
        "tuner": trial.tuner,
        "error": str(trial.error) if trial.error > 0 else "",
        "build_seconds": f"{building:.1f}",
        "build_limit": str(_BUILD_LIMITS[trial.tuner]),
        "call_seconds": f"{calls[-1]:.3g}",
    }
    evidence = Evidence(trial.file, trial.line, "recorded as failed; it builds and runs now")
    return [Observation(rule="failed-trial-passes-now", values=values, evidence=[evidence])]
