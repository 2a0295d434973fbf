"""From an examination of a model to observations, steps and notes."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from tvmdoctor.checks.child.errors import telling_line
from tvmdoctor.checks.environment.own_output import diagnose_own_output
from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.checks.process.worker import Reply
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.errors import counted
from tvmdoctor.kb.reported import known_bugs_about
from tvmdoctor.kb.results import (
    Evidence,
    Node,
    Observation,
    Results,
    Status,
    Step,
    Table,
    Unexplained,
)
from tvmdoctor.reproducer.model.examination import Examination, TargetRun
from tvmdoctor.reproducer.model.faults import Fault
from tvmdoctor.reproducer.model.lab import STEPS
from tvmdoctor.reproducer.model.speed_findings import describe_times, speed_results

_NAMED = 3  # Nodes in a line of evidence. `nodes` has them all.


def results_of(
    examination: Examination, kb: KnowledgeBase, check: Callable[[], Results]
) -> Results:
    """`check` examines the install. It is called only if that is at fault."""
    request, reference = examination.request, examination.reference
    results = Results(steps=list(examination.steps), facts={"python": request.python})
    if reference.get("inputs"):
        columns = ["Name", "Type", "Shape", "Values"]
        results.tables.append(Table(title="Inputs", columns=columns, rows=reference["inputs"]))
    if package := examination.missing:
        text = f"{request.python} has no {package}, which TVM needs to import this model."
        results.observations.append(_observe("optional-package-missing", text, package=package))
    if error := reference.get("error"):
        rule = "model-invalid" if reference.get("is_invalid") else "model-does-not-run"
        nodes = [Node(**node) for node in reference.get("nodes", ())]
        seen = _observe(rule, " ".join(error.split()), nodes=_spell(nodes))
        results.observations.append(replace(seen, nodes=nodes))
    done = {step.name for step in results.steps}
    results.steps += [
        Step(name=name, status="skipped", detail=_why_skipped(examination))
        for name in ("load", "reference")
        if name not in done
    ]
    for run in examination.runs:
        results.add_apart(_results_of_run(examination, run, kb, check))
    if examination.stopped:
        text = f"Stopped after {request.timeout:g} s."
        text = text if examination.stopped == "timeout" else "Interrupted."
        results.observations.append(_observe("model-unfinished", text, why=examination.stopped))
    return results


def _observe(rule: str, text: str, **values: str) -> Observation:
    return Observation(rule=rule, values=values, evidence=[Evidence(None, None, text)])


def _results_of_run(
    examination: Examination, run: TargetRun, kb: KnowledgeBase, check: Callable[[], Results]
) -> Results:
    request, whole, setup = examination.request, run.whole, run.setup
    results = Results(steps=_steps(examination, run), facts={"python": request.python})
    if setup:
        results.facts["tvm_version"] = setup["version"]
    if run.broken_setup:
        results.add(_setup_failure(run.broken_setup, kb, check))
    for number, fault in enumerate(run.faults):
        seen = _fault(examination, run, fault, kb)
        results.observations.append(replace(seen, weight=-number))
    results.notes += _reports(run)
    if run.random:
        text = f"Not compared: {_names(run.random)}"
        seen = _observe("model-random", text, nodes=_spell(run.random))
        results.observations.append(replace(seen, nodes=run.random))
    if whole and whole.passed and whole.step == "compile":
        values = {"lacks": setup["lacks"], "backend": setup["device"], "triple": setup["triple"]}
        text = f"The model compiles for {run.target.text}, and was not run."
        seen = _observe("target-cannot-run-here", text, subject=run.target.kind, **values)
        results.observations.append(replace(seen, severity="warning"))
    elif whole and whole.passed and not examination.reference["engine"]:
        lacking = ", ".join(examination.reference["lacking"])
        text = "The model runs. Its outputs were not compared."
        results.observations.append(_observe("model-no-reference", text, operators=lacking))
    elif whole and not whole.passed and not (run.faults or run.broken_setup):
        # No time was left, or it is slow and no node hangs alone.
        fault = Fault(rule=whole.rule, nodes=[], trial=whole)
        fault.confidence = "possible" if whole.rule == "model-hangs" or whole.wrong else "confirmed"
        results.observations.append(_fault(examination, run, fault, kb))
    if request.speed:
        results.add(_speed(examination, run))
    if run.untried:
        results.notes.append(f"{counted(run.untried, 'node')} could not be tried alone.")
    if setup and not isinstance(setup["target"], str):
        results.notes.append(f"This TVM takes the target only as {run.target.as_json()}.")
    return results


def _reports(run: TargetRun) -> list[str]:
    operators = dict.fromkeys(node.op for fault in run.blamed for node in fault.nodes)
    notes = []
    for operator in operators if not run.remedy else ():
        if bugs := known_bugs_about(operator=operator, version=run.setup["version"]):
            links = " ".join(bug.url for bug in bugs[:_NAMED])
            notes.append(f"Reports about {operator}, which may be of other bugs: {links}")
    return notes


def _speed(examination: Examination, run: TargetRun) -> Results:
    step = Step(name="speed", target=run.target.text, status="skipped")
    if not (run.speed and run.speed.machine and run.speed.given.timing):
        return Results(steps=[replace(step, detail="needs a build that runs and matches")])
    engine = "PyTorch" if examination.request.is_torch else "onnxruntime"
    results = speed_results(run.speed, examination.request, engine)
    detail = describe_times(run.speed, engine) + ", after the remedy above" * bool(run.remedy)
    results.steps.append(replace(step, status="passed", detail=detail))
    return results


def _setup_failure(reply: Reply, kb: KnowledgeBase, check: Callable[[], Results]) -> Results:
    text = reply.transcript()
    logged, machine = diagnose_own_output(text, kb, "control"), check()
    # All that the child saw of a broken connection is that our relay hung up.
    found = machine.observations + (logged.observations if reply.step != "connect" else [])
    errors = [seen for seen in found if kb.severity_of(seen) == "error"]
    for seen in errors:
        seen.evidence = [replace(line, file=None, line=None) for line in seen.evidence]
    note = "TVM or the device fails on a control model too, so no node is blamed for that."
    results = Results(observations=errors, facts=machine.facts, notes=[note])
    if not errors:
        reason = "no answer in time" if reply.timed_out else telling_line(text)
        results.unexplained = [Unexplained(file=None, line=None, text=f"control: {reason}")]
    return results


def _fault(
    examination: Examination, run: TargetRun, fault: Fault, kb: KnowledgeBase
) -> Observation:
    trial = fault.trial
    values = fault.values | {
        "fault": str(id(fault)),
        "nodes": _spell(fault.nodes),
        "operator": ", ".join(dict.fromkeys(node.op for node in fault.nodes)),
        "step": trial.step,
        "pass": trial.failing_pass,
        "passes": ", ".join(fault.passes),
        "format": "torch" if examination.request.is_torch else "onnx",
    }
    if trial.reply.error:
        known = diagnose_text(trial.reply.transcript(), kb, from_tvm=True).observations
        values["known"] = " ".join(seen.rule for seen in known)
    if run.remedy:
        values["remedy" if run.remedy.trial.matched else "unrun_remedy"] = run.remedy.text
    elif run.tried is not None:
        values["tried"] = ", ".join(run.tried) or "none applies to this model"
    lines = [f"{trial.step}: {trial.text}"]
    lines += [f"Nodes: {_names(fault.nodes)}"] if len(fault.nodes) > 1 else []
    lines += [f"Target: {run.target.text}"] if len(examination.runs) > 1 else []
    seen = Observation(
        rule=fault.rule,
        confidence=fault.confidence,
        values={name: value for name, value in values.items() if value},
        evidence=[Evidence(None, None, line) for line in lines],
        nodes=fault.nodes,
    )
    # The user asked for this precision.
    is_strict = fault.rule == "model-rounding" and examination.request.tolerance
    return replace(seen, severity="warning") if is_strict else seen


def _spell(nodes: list[Node]) -> str:
    """For a title."""
    operators = " and ".join(list(dict.fromkeys(node.op for node in nodes))[:_NAMED])
    if len(nodes) < 2:
        return "".join(f"the {node.op} node {node.name}" for node in nodes)
    return f"{len(nodes):,} {operators} nodes, from {nodes[0].name} on"


def _names(nodes: list[Node]) -> str:
    more = f" and {len(nodes) - _NAMED:,} more" if len(nodes) > _NAMED else ""
    return ", ".join(node.name for node in nodes[:_NAMED]) + more


def _why_skipped(examination: Examination) -> str:
    if examination.missing:
        return f"needs {examination.missing}: python -m pip install {examination.missing}"
    return "needs reference" if "error" in examination.reference else "not reached"


def _steps(examination: Examination, run: TargetRun) -> list[Step]:
    steps, whole, reason = [], run.whole, _why_skipped(examination)
    for name in STEPS:
        status: Status = "passed"
        detail = ""
        if not whole or name not in whole.seconds:
            status, detail = "skipped", reason
            if run.broken_setup and not whole and name == "import":
                detail = "TVM or the device does not work"
        elif name == whole.step and not whole.passed:
            status = "failed" if whole.wrong else whole.reply.status
            detail, reason = re.sub(r"^\S*Error: ", "", whole.text), f"needs {name}"
            if whole.wrong and run.faults and not run.blamed and not examination.stopped:
                status, detail = "passed", "differs, through no fault of TVM's"
        elif name == "compile" and whole.step == "compile":
            reason = "this machine cannot run the code"
        elif name == "compare" and not whole.matched:
            status, detail = "skipped", "no output of the whole model can be compared"
        elif name == "import":
            is_relay = run.setup["has_relay"] and not examination.request.is_torch
            detail = f"TVM {run.setup['version']}, {'Relay' if is_relay else 'Relax'}"
        elif name == "compare":
            detail = f"{counted(whole.reply.value['compared'], 'output')}, within tolerance"
        seconds = whole.seconds.get(name, 0.0) if whole else 0.0
        steps.append(
            Step(name=name, target=run.target.text, status=status, seconds=seconds, detail=detail)
        )
    return steps
