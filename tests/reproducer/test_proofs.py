"""Every proof, on each real TVM to which it applies."""

import pytest

from tests.support.cli import require_program
from tests.support.environments import ERAS, interpreter
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.releases import Releases
from tvmdoctor.reproducer.proofs import run_proof

PROOFS = [(rule, proof) for rule in KnowledgeBase() for proof in rule.proofs]


def eras_of(proof):
    return [era for era in ERAS if Releases.parse(proof.tvm).overlaps(Releases.of_version(era))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "proof", "era"),
    [
        pytest.param(rule, proof, era, id=f"{rule.area}/{rule.id}-{era}")
        for rule, proof in PROOFS
        for era in eras_of(proof)
    ],
)
def test_the_mistake_fails_as_diagnosed_and_the_fix_passes(rule, proof, era, kb):
    for program in proof.programs:
        require_program(program)
    report = run_proof(rule, proof, str(interpreter(era)), era, kb)
    assert [step.status for step in report.steps] == ["passed", "passed"], report.steps


def test_every_proof_applies_to_a_tested_era():
    assert [rule.id for rule, proof in PROOFS if not eras_of(proof)] == []
