"""Explaining logs, together with any scripts, records and facts that come with them."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from tvmdoctor.checks.logs.cases import Quotation
from tvmdoctor.checks.logs.diagnosis import STANDARD_INPUT
from tvmdoctor.checks.logs.sources import OnProgress
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.releases import ANY_RELEASE, Releases
from tvmdoctor.kb.results import SEVERITIES, Finding, Report
from tvmdoctor.services.inputs import InputFindings, examine_inputs

if TYPE_CHECKING:
    from tvmdoctor.checks.scripts.install import Install

NOTHING_RECOGNISED = (
    "No line of the log looks like an error. If the job did fail, make sure that the log holds "
    "its standard error (2>&1), or run it under `tvmdoctor run`."
)


class Environment(NamedTuple):
    """Where the facts come from: a snapshot, or else a look at an interpreter."""

    python: str | None = None
    snapshot: Path | None = None
    needs: Sequence[str] = ()


def environment_for(
    check: bool, snapshot: Path | None, python: str | None, needs: Sequence[str]
) -> Environment | None:
    if check and snapshot:
        raise InputError("give --check or --snapshot, not both")
    if (python and not check) or (needs and not (check or snapshot)):
        raise InputError("--python and --need examine an environment, so they need --check")
    return Environment(python, snapshot, needs) if check or snapshot else None


class Explanation(NamedTuple):
    report: Report
    facts: Mapping[str, str]
    quotations: list[Quotation]
    surroundings: list[str]


def explain(
    kb: KnowledgeBase,
    paths: Sequence[Path],
    *,
    environment: Environment | None = None,
    targets: Sequence[str] = (),
    captured: Mapping[Path, str] | None = None,
    on_step: Callable[[str], None] | None = None,
    on_progress: OnProgress | None = None,
) -> Explanation:
    """Nothing is run unless an `environment` without a snapshot is given."""

    def read(facts: Mapping[str, str], install: "Install | None" = None) -> InputFindings:
        return examine_inputs(
            paths,
            kb,
            facts=facts,
            targets=targets,
            with_logs=True,
            captured=captured,
            on_progress=on_progress,
            install=install,
        )

    for path in paths:
        if path != STANDARD_INPUT and not os.path.lexists(path):
            raise InputError(f"{path}: No such file or directory")
    if environment is None:
        inputs = read({})
        report = _report(inputs, conclude(inputs.observations, kb, releases=inputs.releases))
        if inputs.releases != ANY_RELEASE and (report.findings or report.unexplained):
            report.notes.append(f"The log looks like {inputs.releases.describe()}.")
        return Explanation(report, {}, inputs.quotations, inputs.surroundings)

    from tvmdoctor.services.check import examine

    machine = examine(
        kb,
        python=environment.python,
        snapshot=environment.snapshot,
        needs=environment.needs,
        targets=targets,
        scripts=[path for path in paths if path.suffix == ".py"],
        on_step=on_step,
    )
    inputs = read(machine.facts, machine.install)
    examined = Releases.of_version(machine.facts.get("tvm_version"))
    if inputs.releases.overlaps(examined):
        both = [*inputs.observations, *machine.observations]
        findings = conclude(both, kb, machine.facts, inputs.releases)
    else:
        findings = conclude(inputs.observations, kb, releases=inputs.releases)
        findings += conclude(machine.observations, kb, machine.facts)
        inputs.notes.append(
            f"The log comes from {inputs.releases.describe()}, but the examined environment has "
            f"{examined.describe()}. Its facts were not applied to the log."
        )
    report = _report(inputs, findings)
    report.unexplained += machine.unexplained
    report.steps = [*machine.steps, *report.steps]
    report.tables += [replace(table, verbose=True) for table in machine.tables]
    report.notes = [*machine.notes, *report.notes]
    return Explanation(report, machine.facts, inputs.quotations, inputs.surroundings)


def _report(inputs: InputFindings, findings: list[Finding]) -> Report:
    if inputs.unexplained and not any(finding.severity == "error" for finding in findings):
        # The first finding is read as the root cause. Of a failure that no rule knows, a mere
        # warning in the same log is no more than a guess.
        for finding in findings:
            if finding.confidence == "likely":
                finding.confidence = "possible"
    if inputs.logs_read and not (inputs.observations or inputs.unexplained):
        inputs.notes.append(NOTHING_RECOGNISED)
    return Report(
        findings=_logged_first(findings, inputs.logged_rules),
        unexplained=inputs.unexplained,
        steps=inputs.steps,
        tables=inputs.tables,
        notes=inputs.notes,
    )


def _logged_first(findings: list[Finding], logged: set[str]) -> list[Finding]:
    """A fault of the machine or a file that the log does not show must not pass for its cause."""

    def rank(finding: Finding) -> tuple[int, bool]:
        rules = {finding.rule, *(symptom.rule for symptom in finding.symptoms)}
        return SEVERITIES.index(finding.severity), not rules & logged

    return sorted(findings, key=rank)
