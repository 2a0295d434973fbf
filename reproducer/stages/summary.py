"""Running an experiment for each target, and the report on them all."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tvmdoctor.checks.process.runner import lacks_scratch_space
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.results import Evidence, Observation, Results, Step, Table
from tvmdoctor.kb.text import shorten
from tvmdoctor.reproducer.stages.diagnosis import Examine, diagnose
from tvmdoctor.reproducer.stages.experiment import Experiment, Settings
from tvmdoctor.reproducer.stages.script import Hide, save_script

_SHOWN_LINES = 60


def run_experiments(
    targets: Sequence[Target],
    settings: Settings,
    kb: KnowledgeBase,
    examine: Examine,
    save: Path | None = None,
    on_step: Callable[[str], None] | None = None,
    hide: Hide = lambda data: data,
) -> Results:
    experiments = [Experiment(target, settings, on_step) for target in targets]
    try:
        for experiment in experiments:
            experiment.run()
    except OSError as error:
        if not lacks_scratch_space(error):
            raise
        return _without_scratch_space(error, settings)
    results = Results()
    for experiment in experiments:
        found = diagnose(experiment, kb, examine)
        found.steps += _steps(experiment)
        found.tables += _tables(experiment)
        found.notes += _notes(experiment)
        results.add_apart(found)  # One target's fault is never the symptom of another's.
    results.notes += _save(save, experiments, hide) if save else []
    return results


def _without_scratch_space(error: OSError, settings: Settings) -> Results:
    evidence = Evidence(None, None, f"No scratch folder could be written: {error}")
    reason = "there is no usable temporary folder"
    return Results(
        observations=[Observation(rule="temp-dir-unusable", evidence=[evidence])],
        steps=[Step(name=stage, status="skipped", detail=reason) for stage in settings.stages],
    )


def _steps(experiment: Experiment) -> Iterator[Step]:
    for result in experiment.results.values():
        yield Step(
            name=result.stage,
            target=experiment.target.text,
            status=result.status,
            seconds=round(result.reply.seconds, 3),
            detail=result.detail,
        )


def _tables(experiment: Experiment) -> Iterator[Table]:
    for result in experiment.results.values():
        failed = [trial for trial in result.reply.all("trial") if trial["error"]]
        if failed:
            yield Table(
                title=f"Failed trials for {experiment.target.text}",
                columns=["Tuner", "Trial", "Hidden reason"],
                rows=[[each["tuner"], str(each["number"]), each["reason"]] for each in failed],
            )
        if result.broke and result.reply.output.strip():
            yield Table(
                title=f"Output of the {result.stage} stage for {experiment.target.text}",
                columns=["Last lines"],
                rows=[
                    [shorten(line, 500)]
                    for line in result.reply.output.strip().splitlines()[-_SHOWN_LINES:]
                ],
                verbose=True,
            )


def _notes(experiment: Experiment) -> Iterator[str]:
    target, trial = experiment.target, experiment.settings.trial
    if trial:
        state = "failed" if trial.error else "valid"
        yield f"The trial is {trial.file}:{trial.line}, which {trial.tuner} recorded as {state}."
    if "build" in experiment.results and experiment.results["build"].reply.last("respelled"):
        yield f"This TVM rejects the target as written, so it ran as {target.as_json()}."
    if "tune" in experiment.results and (
        shortcuts := experiment.results["tune"].reply.all("shortcut")
    ):
        yield f"The quick tune used {'; '.join(shortcuts)}. --full takes TVM's default path."


def _save(folder: Path, experiments: list[Experiment], hide: Hide) -> list[str]:
    notes = [
        f"Wrote {save_script(folder, experiment, result, hide)}, which repeats the failure."
        for experiment in experiments
        for result in experiment.results.values()
        if result.broke and result.reply.step
    ]
    return notes or ["No script was saved, since no experiment failed."]
