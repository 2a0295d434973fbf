"""From the outcomes of an experiment to observations. No failure goes unreported."""

import os
import re
import tempfile
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from tvmdoctor.checks.environment.own_output import diagnose_own_output
from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.checks.logs.tracebacks import parse_tracebacks
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.results import Evidence, Observation, Unexplained
from tvmdoctor.reproducer.experiment import Experiment
from tvmdoctor.reproducer.launcher import Outcome

_STACK_DUMP = re.compile(r"^Timeout \(\d+:\d\d:\d\d[.\d]*\)!$", re.MULTILINE)
# What a stage was doing, and a fault of the install that breaks it.
_BROKEN_BY = (
    ("reading the target|building the kernel|rebuilding", "runtime-only-library"),
    ("building the kernel|rebuilding", "built-without-llvm"),
    (r"linking kernel\.so$|linking and loading", "compiler-missing"),
    (r"kernel\.tar$", "tar-unusable"),
    (r"kernel\.(so|tar)", "temp-dir-unusable"),
    ("^crashed .*(MetaSchedule|rebuilding)", "tvm-ffi-mismatch"),
)
# The limits of the tuners' default builders, in seconds.
_BUILD_LIMITS = {"AutoTVM": 10, "MetaSchedule": 30}


class Environment(Protocol):
    """What `check` finds. It is asked only after a failure."""

    observations: list[Observation]
    facts: dict[str, str]


Examine = Callable[[], Environment]


class Judgement(Struct):
    observations: list[Observation] = []
    unexplained: list[Unexplained] = []
    facts: dict[str, str] = {}


def judge(experiment: Experiment, kb: KnowledgeBase, examine: Examine) -> Judgement:
    judgement = Judgement(facts={"python": experiment.settings.python})
    if experiment.status("import") == "passed":
        judgement.facts["tvm_version"] = experiment.outcomes["import"].last("version")
    for outcome in experiment.outcomes.values():
        for message in outcome.all("observed"):
            seen = _observe(message["rule"], outcome, message["text"], message["values"])
            judgement.observations.append(_at_most_warning(seen, kb))
        if not outcome.broke:
            judgement.observations += _remarks(outcome, kb)
        elif outcome.stage == "control":
            judgement.observations.append(_control_failure(experiment, outcome))
        else:
            found = _judge_failure(experiment, outcome, kb, examine)
            judgement.observations += found.observations
            judgement.unexplained += found.unexplained
            judgement.facts |= found.facts
    judgement.observations += _trial_that_passes(experiment) + _ignored_temp_folder()
    return judgement


def _observe(rule: str, outcome: Outcome, text: str, values: dict[str, str]) -> Observation:
    evidence = Evidence(None, None, f"{outcome.stage}: {text}")
    return Observation(rule=rule, values=values, evidence=[evidence])


def _at_most_warning(seen: Observation, kb: KnowledgeBase) -> Observation:
    return replace(seen, severity="warning") if kb.severity_of(seen) == "error" else seen


def _diagnose(outcome: Outcome, text: str, kb: KnowledgeBase) -> Judgement:
    """The output is gone afterwards, so evidence names the stage and no line."""
    if outcome.job.get("record"):  # The kernel is the user's.
        diagnosis = diagnose_text(text, kb, name=outcome.stage, from_tvm=True)
    else:
        diagnosis = diagnose_own_output(text, kb, outcome.stage)
    for seen in diagnosis.observations:
        texts = (f"{outcome.stage}: {line.text}" for line in seen.evidence)
        seen.evidence = [Evidence(None, None, line) for line in dict.fromkeys(texts)]
    unexplained = [
        replace(error, file=None, line=None, text=f"{outcome.stage}: {error.text}")
        for error in diagnosis.unexplained
    ]
    return Judgement(diagnosis.observations, unexplained)


def _remarks(outcome: Outcome, kb: KnowledgeBase) -> list[Observation]:
    """TVM carries on after some mistakes, such as an unknown mcpu or a few failed trials."""
    errors = [trial["error"] for trial in outcome.all("trial")]
    text = "\n".join([outcome.output, *errors]).strip()
    found = _diagnose(outcome, text, kb).observations if text else []
    problems = [seen for seen in found if kb.severity_of(seen) != "info"]
    return [_at_most_warning(seen, kb) for seen in problems]


def _judge_failure(
    experiment: Experiment, outcome: Outcome, kb: KnowledgeBase, examine: Examine
) -> Judgement:
    if outcome.status == "timed-out":
        return Judgement([_hang(outcome)])
    found, fault = _diagnose(outcome, outcome.output, kb), outcome.last("fault")
    if fault and fault["rule"] != "all-trials-fail":
        values = fault["values"] | {"control": experiment.status("control") or ""}
        found.observations.append(_observe(fault["rule"], outcome, outcome.detail, values))
        return found
    if outcome.stage != "rpc" or not experiment.settings.remote:
        environment = examine()
        found.facts = environment.facts
        found.observations += _faults_of_the_install(outcome, environment)
    for seen in found.observations:
        if seen.rule == "illegal-instruction":
            seen.values = _cpu(experiment) | seen.values
    if not any(kb.severity_of(seen) == "error" for seen in found.observations):
        reasons = [trial["reason"] for trial in outcome.all("trial") if fault]
        nearest = next(iter(found.unexplained), Unexplained(file=None, line=None, text=""))
        text = f"{outcome.stage}: {next(iter(reasons), outcome.detail)}"
        found.unexplained = [replace(nearest, text=text)]
        if fault:
            found.observations.append(_observe(fault["rule"], outcome, outcome.detail, {}))
    elif fault or any(seen.confidence == "confirmed" for seen in found.observations):
        found.unexplained = []  # Echoes of the cause. Failed trials keep theirs in a table.
    return found


def _faults_of_the_install(outcome: Outcome, environment: Environment) -> list[Observation]:
    """Those that break the very thing that the stage was doing. It may have others."""
    doing = f"{outcome.status} {outcome.last('doing')}"
    rules = {rule for pattern, rule in _BROKEN_BY if re.search(pattern, doing)}
    adopted = []
    for seen in environment.observations:
        if seen.rule in rules:
            seen = replace(seen, severity="error") if seen.rule == "tar-unusable" else seen
        if seen.rule in rules or outcome.stage == "import":
            evidence = Evidence(None, None, f"{outcome.stage}: {outcome.detail}")
            adopted.append(replace(seen, evidence=[evidence, *seen.evidence]))
    return [seen for seen in adopted if seen.severity in (None, "error")]


def _hang(outcome: Outcome) -> Observation:
    values = {
        "stage": outcome.stage,
        "seconds": f"{outcome.job['timeout']:g}",
        "doing": outcome.last("doing") or "",
    }
    rule = "import-hangs" if outcome.stage == "import" else "stage-hangs"
    seen = _observe(rule, outcome, outcome.detail, values)
    dumps = _STACK_DUMP.split(outcome.output)[1:]
    stacks = parse_tracebacks(dumps[-1]) if dumps else []
    for frame in reversed(stacks[-1] if stacks else []):
        if frame.file and (file := re.search(r".*/(tvm/.*)", frame.file)):
            place = f"{file[1]}:{frame.line}, {frame.function}"
            seen.evidence.append(Evidence(None, None, f"It waits in {place}"))
            break
    return seen


def _control_failure(experiment: Experiment, outcome: Outcome) -> Observation:
    """If TVM's kernel ran, or is meant for a remote, only the control's library is in doubt."""
    run = experiment.status("run")
    harmless = run == "passed" or experiment.settings.remote
    values = {"library": outcome.job["library"], "tvm_ran": "yes" if run == "passed" else ""}
    seen = _observe("control-fails", outcome, outcome.detail, values)
    if outcome.detail.startswith("Illegal instruction") and not harmless:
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
    values, evidence = {"fault": "not the one chosen"}, [Evidence(None, None, text)]
    return [
        Observation(rule="temp-dir-unusable", severity="warning", values=values, evidence=evidence)
    ]


def _trial_that_passes(experiment: Experiment) -> list[Observation]:
    trial, outcomes = experiment.settings.trial, experiment.outcomes
    ran = "passed" in (experiment.status("measure"), experiment.status("rpc"))
    if not (trial and trial.error and ran) or any(each.broke for each in outcomes.values()):
        return []
    building = outcomes["build"].seconds + outcomes["export"].seconds
    calls = [seconds for each in outcomes.values() for seconds in each.all("call_seconds")]
    values = {
        "tuner": trial.tuner,
        "error": str(trial.error) if trial.error > 0 else "",
        "build_seconds": f"{building:.1f}",
        "build_limit": str(_BUILD_LIMITS[trial.tuner]),
        "call_seconds": f"{calls[-1]:.3g}",
    }
    evidence = Evidence(trial.file, trial.line, "recorded as failed; it builds and runs now")
    return [Observation(rule="failed-trial-passes-now", values=values, evidence=[evidence])]
