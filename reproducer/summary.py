"""Running an experiment for each target, and the report on them all."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tvmdoctor.checks.process.runner import lacks_scratch_space
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.results import SEVERITIES, Evidence, Finding, Observation, Report, Step, Table
from tvmdoctor.kb.text import shorten
from tvmdoctor.reproducer.experiment import Experiment, Settings
from tvmdoctor.reproducer.judgement import Examine, judge
from tvmdoctor.reproducer.launcher import open_launcher
from tvmdoctor.reproducer.standalone import Hide, save_script

_SHOWN_LINES = 60


def run_experiments(
    targets: Sequence[Target],
    settings: Settings,
    kb: KnowledgeBase,
    examine: Examine,
    save: Path | None = None,
    on_step: Callable[[str], None] | None = None,
    hide: Hide = lambda data: data,
) -> Report:
    try:
        with open_launcher(on_step) as launcher:
            experiments = [Experiment(target, settings, launcher) for target in targets]
            for experiment in experiments:
                experiment.run()
    except OSError as error:
        if not lacks_scratch_space(error):
            raise
        return _without_scratch_space(error, settings, kb)
    report, findings = Report(), dict[tuple[str, str], Finding]()
    for experiment in experiments:
        judgement = judge(experiment, kb, examine)
        # Apart for each target: one target's fault is never the symptom of another's.
        for finding in conclude(judgement.observations, kb, judgement.facts):
            findings.setdefault((finding.rule, finding.title), finding)
        report.unexplained += judgement.unexplained
        report.steps += _steps(experiment)
        report.tables += _tables(experiment)
        report.notes += _notes(experiment)
    report.findings = sorted(findings.values(), key=lambda each: SEVERITIES.index(each.severity))
    report.notes = list(dict.fromkeys(report.notes)) + (
        _save(save, experiments, hide) if save else []
    )
    return report


def _without_scratch_space(error: OSError, settings: Settings, kb: KnowledgeBase) -> Report:
    evidence = Evidence(None, None, f"No scratch folder could be written: {error}")
    reason = "there is no usable temporary folder"
    return Report(
        findings=conclude([Observation(rule="temp-dir-unusable", evidence=[evidence])], kb),
        steps=[Step(name=stage, status="skipped", detail=reason) for stage in settings.stages],
    )


def _steps(experiment: Experiment) -> Iterator[Step]:
    for outcome in experiment.outcomes.values():
        yield Step(
            name=outcome.stage,
            target=experiment.target.text,
            status=outcome.status,
            seconds=round(outcome.seconds, 3),
            detail=outcome.detail,
        )


def _tables(experiment: Experiment) -> Iterator[Table]:
    for outcome in experiment.outcomes.values():
        failed = [trial for trial in outcome.all("trial") if trial["error"]]
        if failed:
            yield Table(
                title=f"Failed trials for {experiment.target.text}",
                columns=["Tuner", "Trial", "Hidden reason"],
                rows=[[each["tuner"], str(each["number"]), each["reason"]] for each in failed],
            )
        if outcome.broke and outcome.output.strip():
            yield Table(
                title=f"Output of the {outcome.stage} stage for {experiment.target.text}",
                columns=["Last lines"],
                rows=[
                    [shorten(line, 500)]
                    for line in outcome.output.strip().splitlines()[-_SHOWN_LINES:]
                ],
                verbose=True,
            )


def _notes(experiment: Experiment) -> Iterator[str]:
    target, trial = experiment.target, experiment.settings.trial
    if trial:
        state = "failed" if trial.error else "valid"
        yield f"The trial is {trial.file}:{trial.line}, which {trial.tuner} recorded as {state}."
    if "build" in experiment.outcomes and experiment.outcomes["build"].last("respelled"):
        yield f"This TVM rejects the target as written, so it ran as {target.as_json()}."
    if "tune" in experiment.outcomes and (shortcuts := experiment.outcomes["tune"].all("shortcut")):
        yield f"The quick tune used {'; '.join(shortcuts)}. --full takes TVM's default path."


def _save(folder: Path, experiments: list[Experiment], hide: Hide) -> list[str]:
    notes = [
        f"Wrote {save_script(folder, experiment, outcome, hide)}, which repeats the failure."
        for experiment in experiments
        for outcome in experiment.outcomes.values()
        if outcome.broke and outcome.last("action")
    ]
    return notes or ["No script was saved, since no experiment failed."]
