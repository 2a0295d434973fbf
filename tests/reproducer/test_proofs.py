"""Every proof, on each real TVM to which it applies."""

import contextlib
import functools
import re
import sys

import pytest

from tests.support.cli import require_program, tvmdoctor_json
from tests.support.environments import ERAS, interpreter
from tests.support.team_rules import rule_text, team_kb
from tests.support.warm_python import can_start_warm, warm_python
from tvmdoctor import exit_code
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import build_report
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.rule import Proof
from tvmdoctor.reproducer.proofs.proof import run_proof

PROOFS = [(rule, proof) for rule in KnowledgeBase() for proof in rule.proofs]


def eras_of(proof):
    return [era for era in ERAS if Releases.parse(proof.tvm).overlaps(Releases.of_version(era))]


@pytest.fixture(scope="session")
def warm():
    with contextlib.ExitStack() as servers:
        yield functools.cache(lambda era: servers.enter_context(warm_python(interpreter(era))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "proof", "era"),
    [
        pytest.param(rule, proof, era, id=f"{rule.area}/{rule.id}-{era}")
        for rule, proof in PROOFS
        for era in eras_of(proof)
    ],
)
def test_the_mistake_fails_as_diagnosed_and_the_fix_passes(rule, proof, era, kb, warm):
    for program in proof.programs:
        require_program(program)
    is_warm = all(can_start_warm(proof.source(fixed=fixed)) for fixed in (False, True))
    report = run_proof(rule, proof, str(warm(era) if is_warm else interpreter(era)), era, kb)
    assert [step.status for step in report.steps] == ["passed", "passed"], report.steps


def test_no_proof_starts_a_service_on_tvms_shared_ports():
    """Both versions run at once, beside the user's own servers. local_rpc finds a free port."""
    starts = re.compile(r"\b(Server|Tracker|Proxy|LocalRPCMeasureContext|autotvm\.LocalRunner)\(")
    assert [rule.id for rule, proof in PROOFS if starts.search(proof.source(fixed=True))] == []


def test_every_proof_applies_to_a_tested_era():
    assert [rule.id for rule, proof in PROOFS if not eras_of(proof)] == []


@pytest.mark.slow
def test_a_proof_of_another_era_says_that_it_does_not_apply():
    code, document = tvmdoctor_json(
        "reproduce", "graph-log-appended", "--python", interpreter("0.27")
    )
    assert (code, {step["status"] for step in document["steps"]}) == (0, {"skipped"})
    assert document["steps"][0]["detail"].startswith("Does not apply to TVM 0.27")


@pytest.mark.slow
def test_a_proof_without_tvm_says_how_to_install_it():
    code, document = tvmdoctor_json(
        "reproduce", "nothing-to-export", "--python", interpreter("no-tvm")
    )
    assert (code, document["findings"][0]["rule"]) == (1, "tvm-not-installed")


@pytest.mark.parametrize(
    ("program", "statuses", "code"),
    [
        ("-raise OSError('capacitor')\n+pass", ["passed", "passed"], 0),
        ("-raise OSError('other')\n+pass", ["failed", "passed"], 1),
        ("-raise OSError('capacitor')\n+raise SystemExit(4)", ["passed", "failed"], 1),
        ("print('capacitor')\n+pass", ["passed", "failed"], 1),
        ("-pass", ["skipped", "passed"], 0),
        ("print('no GPU')\n-raise SystemExit(77)", ["skipped", "skipped"], 0),
    ],
)
def test_only_a_true_proof_passes(program, statuses, code, tmp_path_factory):
    team = flux_kb(tmp_path_factory.getbasetemp())
    results = run_proof(team["flux"], Proof(program=program), sys.executable, "0.27", team)
    report = build_report(results, team)
    assert ([step.status for step in report.steps], exit_code(report)) == (statuses, code)


@functools.cache
def flux_kb(folder):
    return team_kb(folder, flux=rule_text("text = 'capacitor'\nwording = 'tvm'"))
