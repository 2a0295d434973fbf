"""Whether each target states the limits on which MetaSchedule insists."""

from tvmdoctor.checks.devices import GPU_KINDS
from tvmdoctor.checks.environment import machine
from tvmdoctor.checks.environment.case import Case, Results, number_in, seen, step
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.lookups.target_string import advice_for
from tvmdoctor.kb.results import Observation, Severity

ORDER = 72
_GPU_LIMITS = ("max_threads_per_block", "max_shared_memory_per_block")


def check(case: Case) -> Results:
    if not _uses_meta_schedule(case):
        return
    for target in case.questions.targets:
        if fault := _missing_cores(case, target) or _missing_gpu_limit(case, target):
            yield fault
            if fault.severity != "info":
                yield step("tuning", "failed", "MetaSchedule refuses this target", target.text)


def _uses_meta_schedule(case: Case) -> bool:
    """The need `tuning` means AutoTVM where TVM has it."""
    needs = case.questions.needs
    if "tuning" in needs and (feature := case.snapshot.needs.get("tuning")) and feature.module:
        tuning = "meta_schedule" in feature.module
    else:
        tuning = "tuning" in needs and case.is_release(">=0.20")
    return case.imports and (tuning or ("meta-schedule" in needs and case.is_release(">=0.9")))


def _missing_cores(case: Case, target: Target) -> Observation | None:
    # Only TVM knows what a tag holds, and older snapshots do not say.
    cores = case.options(target).get("num-cores", None if target.tag else "0")
    if case.kind(target) != "llvm" or cores is None or number_in(cores):
        return None
    trial = case.trial(target)
    elsewhere = case.questions.remote or (trial is not None and case.is_foreign(trial))
    count = None if elsewhere else machine.physical_cores(case.snapshot)
    advice = advice_for(target.as_config() | {"num-cores": count}) if count else {}
    line = f"{target.text} has no num-cores."
    return seen("target-lacks-num-cores", line, dictionary=advice.get("dictionary", ""))


def _missing_gpu_limit(case: Case, target: Target) -> Observation | None:
    trial = case.trial(target)  # Some kinds have defaults.
    if trial is None or trial.kind not in GPU_KINDS:
        return None
    name = next((name for name in _GPU_LIMITS if name not in trial.options), None)
    if name is None:
        return None
    # A bare kind, which is also what `--need cuda` means, asks only whether the device works.
    severity: Severity = "error" if target.options or target.tag else "info"
    line = f"{target.text} has no {name}."
    return seen("target-lacks-gpu-limits", line, severity=severity, name=name)
