"""Running every check on a case, and diagnosing the output of whatever failed."""

import importlib
import pkgutil
from types import ModuleType

from msgspec import Struct
from msgspec.structs import replace

from tvmdoctor.checks.environment import subjects
from tvmdoctor.checks.environment.case import Case, Failure, last_line, seen
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.results import SEVERITIES, Evidence, Observation, Step, Table, Unexplained


class Judgement(Struct):
    observations: list[Observation] = []
    unexplained: list[Unexplained] = []
    steps: list[Step] = []
    tables: list[Table] = []


def judge(case: Case, kb: KnowledgeBase) -> Judgement:
    judgement, failures = Judgement(), list[Failure]()
    for module in _checks():
        for result in module.check(case):
            if isinstance(result, Observation):
                # Of two findings, the one that was made earlier is nearer to the root.
                judgement.observations.append(replace(result, weight=-len(judgement.observations)))
            elif isinstance(result, Step):
                judgement.steps.append(result)
            elif isinstance(result, Table):
                judgement.tables.append(result)
            else:
                failures.append(result)
    raised = {observation.rule for observation in judgement.observations}
    for failure in failures:
        if raised.isdisjoint(failure.covered_by):
            _diagnose(failure, kb, judgement)
    return judgement


def _checks() -> list[ModuleType]:
    names = (module.name for module in pkgutil.iter_modules(subjects.__path__))
    modules = [importlib.import_module(f"{subjects.__name__}.{name}") for name in names]
    return sorted(modules, key=lambda module: module.ORDER)


def _diagnose(failure: Failure, kb: KnowledgeBase, judgement: Judgement) -> None:
    from tvmdoctor.checks.environment.own_output import diagnose_own_output

    diagnosis = diagnose_own_output(failure.text, kb, failure.name)
    causes = [each for each in diagnosis.observations if kb.severity_of(each) == "error"]
    for cause in causes:
        lines = [Evidence(None, None, f"{failure.name}: {line.text}") for line in cause.evidence]
        judgement.observations.append(replace(cause, severity=failure.severity, evidence=lines))
    if any(cause.confidence != "possible" for cause in causes):
        return
    unknown = next(iter(diagnosis.unexplained), None)
    line = unknown.text if unknown else last_line(failure.text) or "it ended without a message"
    text = f"{failure.name}: {line}"
    if failure.fallback:
        judgement.observations.append(failure.fallback)
    elif causes:
        return
    elif SEVERITIES.index(failure.severity):  # An unexplained error would fail the gate.
        judgement.observations.append(
            seen("probe-failed", text, severity=failure.severity, subject=failure.name)
        )
    else:
        unknown = unknown or Unexplained(file=None, line=None, text=text)
        judgement.unexplained.append(replace(unknown, file=None, line=None, text=text))
