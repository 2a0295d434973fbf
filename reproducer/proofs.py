"""Running a rule's proof: the mistake must fail as diagnosed, and the fix must pass."""

import difflib
import functools
import shutil
from collections.abc import Callable
from pathlib import Path

from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.checks.process.interpreter import Interpreter, not_a_python
from tvmdoctor.checks.process.runner import ChildResult, run_child, run_together
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Report, Step, Table, Unexplained
from tvmdoctor.kb.rule import Proof, Rule
from tvmdoctor.kb.text import shorten

DOES_NOT_APPLY = 77
_FACTS = Path(__file__).parent / "child" / "proof_facts.py"
_SERVICES = _FACTS.with_name("local_rpc.py")
_IMPORT_SECONDS = 120


def prove(
    rule: Rule,
    interpreter: Interpreter,
    kb: KnowledgeBase,
    on_step: Callable[[str], None] | None = None,
) -> Report:
    if not rule.proofs:
        raise InputError(
            f"{rule.id} has no proof; `tvmdoctor kb list --proofs` names those with one"
        )
    announce = on_step or (lambda label: None)
    announce("Importing TVM")
    modules = {module for proof in rule.proofs for module in proof.modules}
    probe = run_child([interpreter.path, _FACTS, *modules], timeout=_IMPORT_SECONDS)
    if not probe.messages:
        raise not_a_python(interpreter.path, probe.output, probe.timed_out)
    if "version" not in probe.messages[-1]:
        step = Step(name="import", status=probe.status, seconds=probe.seconds)
        step.detail = "The proof needs a TVM that imports"
        report = _diagnosed(probe, "import", kb, None)
        report.steps = [step, *_skipped("import failed")]
        _leave_no_failure_silent(report, step)
    else:
        version, found = probe.messages[-1]["version"], probe.messages[-1]["modules"]
        reasons = [obstacle(proof, version, found) for proof in rule.proofs]
        if None in reasons:
            announce(f"Running the proof of {rule.id}")
            report = run_proof(
                rule, rule.proofs[reasons.index(None)], interpreter.path, version, kb
            )
        else:
            reason = "; ".join(dict.fromkeys(filter(None, reasons)))
            report = Report(steps=_skipped(f"Does not apply to TVM {version}: {reason}"))
    report.notes.insert(0, interpreter.describe())
    return report


def obstacle(proof: Proof, version: str, modules: list[str]) -> str | None:
    """Say why a proof cannot run on this TVM, which has these `modules`."""
    releases = Releases.parse(proof.tvm)
    if not releases.overlaps(Releases.of_version(version)):
        return f"it is for {releases.describe()}"
    missing = [module for module in proof.modules if module not in modules]
    missing += [program for program in proof.programs if not shutil.which(program)]
    return f"it needs {', '.join(missing)}" if missing else None


def run_proof(rule: Rule, proof: Proof, python: str, version: str, kb: KnowledgeBase) -> Report:
    def run(fixed: bool) -> ChildResult:
        files = {
            "proof.py": proof.source(fixed=fixed),
            _SERVICES.name: _SERVICES.read_text("utf-8"),
        }
        return run_child([python, "proof.py"], timeout=proof.seconds, files=files)

    mistake, fix = run_together([functools.partial(run, fixed) for fixed in (False, True)])
    for result in (mistake, fix):
        if result.returncode == DOES_NOT_APPLY:
            return Report(steps=_skipped(f"Does not apply here: {_last_line(result)}"))
    before = _diagnosed(mistake, "mistake", kb, version)
    after = _diagnosed(fix, "fix", kb, version)
    report = Report(steps=[_judge_mistake(rule, mistake, before), _judge_fix(rule, fix, after)])
    for step, outcome in zip(report.steps, (before, after), strict=True):
        if step.status not in ("passed", "skipped"):
            report.findings += outcome.findings
            report.unexplained += outcome.unexplained
            _leave_no_failure_silent(report, step)
    report.tables = [_change(proof)]
    if all(step.status == "passed" for step in report.steps):
        report.notes.append(f"Proved on TVM {version}: the mistake gives {rule.id}; the fix works.")
    return report


def _diagnosed(result: ChildResult, name: str, kb: KnowledgeBase, version: str | None) -> Report:
    log = diagnose_text(result.transcript(), kb, f"{name} output", from_tvm=True)
    findings = conclude(log.observations, kb, releases=Releases.of_version(version))
    return Report(findings=findings, unexplained=log.unexplained)


def _judge_mistake(rule: Rule, result: ChildResult, outcome: Report) -> Step:
    step = Step(name="mistake", status="failed", seconds=result.seconds)
    first = outcome.findings[0] if outcome.findings else None
    if first and first.rule == rule.id:
        step.status = "passed"
        step.detail = f"Shows the fault as diagnosed: {shorten(first.evidence[0].text, 200)}"
    elif result.timed_out:
        step.status, step.detail = "timed-out", "It did not finish"
    elif result.returncode == 0 and not outcome.unexplained:
        step.status, step.detail = "skipped", "Does not apply: this TVM accepts the program"
    else:
        step.detail = f"Fails in another way: {first.rule if first else _last_line(result)}"
    return step


def _judge_fix(rule: Rule, result: ChildResult, outcome: Report) -> Step:
    step = Step(name="fix", status=result.status, seconds=result.seconds)
    if result.status != "passed":
        step.detail = f"Does not pass with the fix: {_last_line(result)}"
    elif any(finding.rule == rule.id for finding in outcome.findings):
        step.status, step.detail = "failed", "The fault still shows with the fix"
    else:
        step.detail = "Passes with the fix"
    return step


def _leave_no_failure_silent(report: Report, step: Step) -> None:
    if not report.unexplained and not any(f.severity == "error" for f in report.findings):
        report.unexplained.append(Unexplained(file=None, line=None, text=step.detail))


def _change(proof: Proof) -> Table:
    before, after = (proof.source(fixed=fixed).splitlines() for fixed in (False, True))
    changes = [line for line in difflib.ndiff(before, after) if line[0] in "+-"]
    rows = [["mistake" if line[0] == "-" else "fix", line[2:].strip()] for line in changes]
    return Table(title="What the fix changes", columns=["Version", "Line"], rows=rows)


def _skipped(reason: str) -> list[Step]:
    return [Step(name=name, status="skipped", detail=reason) for name in ("mistake", "fix")]


def _last_line(result: ChildResult) -> str:
    return shorten("".join(result.transcript().strip().splitlines()[-1:]), 300) or "no output"
