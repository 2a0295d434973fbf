"""From the outcomes of an experiment to observations. No failure goes unreported."""

import re

from msgspec import Struct
from msgspec.structs import replace

from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.results import Evidence, Observation, Severity, Unexplained
from tvmdoctor.reproducer.experiment import Experiment
from tvmdoctor.reproducer.launcher import Outcome

_STACK_DUMP = re.compile(r"^Timeout \(\d+:\d\d:\d\d[.\d]*\)!$", re.MULTILINE)
_TVM_FRAME = re.compile(r'File "[^"]*[/\\](tvm[/\\][^"]*)", line (\d+) in (\w+)')
# The limits of the tuners' default builders and runners, in seconds.
_BUILD_LIMITS = {"AutoTVM": 10, "MetaSchedule": 30}


class Judgement(Struct):
    observations: list[Observation] = []
    unexplained: list[Unexplained] = []
    facts: dict[str, str] = {}


def judge(experiment: Experiment, kb: KnowledgeBase) -> Judgement:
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
            _judge_failure(experiment, outcome, kb, judgement)
    judgement.observations += _trial_that_passes(experiment)
    return judgement


def _observe(rule: str, outcome: Outcome, text: str, values: dict[str, str]) -> Observation:
    evidence = Evidence(None, None, f"{outcome.stage}: {text}")
    return Observation(rule=rule, values=values, evidence=[evidence])


def _at_most_warning(seen: Observation, kb: KnowledgeBase) -> Observation:
    severity: Severity = seen.severity or kb[seen.rule].severity
    return replace(seen, severity="warning") if severity == "error" else seen


def _diagnose(outcome: Outcome, text: str, kb: KnowledgeBase) -> Judgement:
    """The output is gone afterwards, so evidence names the stage and no line."""
    diagnosis = diagnose_text(text, kb, name=outcome.stage, from_tvm=True)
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
    problems = [seen for seen in found if (seen.severity or kb[seen.rule].severity) != "info"]
    return [_at_most_warning(seen, kb) for seen in problems]


def _judge_failure(
    experiment: Experiment, outcome: Outcome, kb: KnowledgeBase, judgement: Judgement
) -> None:
    if outcome.status == "timed-out":
        judgement.observations.append(_hang(outcome))
        return
    found = _diagnose(outcome, outcome.output, kb)
    explained = any(
        (seen.severity or kb[seen.rule].severity) == "error" for seen in found.observations
    )
    fault = outcome.last("fault")
    if fault and not (explained and fault["rule"] == "all-trials-fail"):
        values = fault["values"] | {"control": experiment.status("control") or ""}
        seen = _observe(fault["rule"], outcome, outcome.detail, values)
        found.observations.append(replace(seen, severity="error"))
    elif not explained:
        text = f"{outcome.stage}: {outcome.detail}"
        frame = next((error.frame for error in found.unexplained), None)
        guesses = next((error.guesses for error in found.unexplained), [])
        error = Unexplained(file=None, line=None, text=text, frame=frame, guesses=guesses)
        found.unexplained = [error]
    judgement.observations += found.observations
    judgement.unexplained += found.unexplained


def _hang(outcome: Outcome) -> Observation:
    values = {
        "stage": outcome.stage,
        "seconds": f"{outcome.job['timeout']:g}",
        "doing": outcome.last("doing") or "",
    }
    rule = "import-hangs" if outcome.stage == "import" else "stage-hangs"
    seen = _observe(rule, outcome, outcome.detail, values)
    # The main thread's stack comes last, with its innermost frame first.
    stack = _STACK_DUMP.split(outcome.output)[-1].rpartition("Thread 0x")[2]
    if frame := _TVM_FRAME.search(stack):
        seen.evidence.append(Evidence(None, None, "It waits in {}:{}, {}".format(*frame.groups())))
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
