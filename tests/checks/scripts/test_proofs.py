"""The script checks against the knowledge base's proofs, which are known to run on real TVM."""

import pytest

from tests.checks.scripts.support import examine, rules
from tests.support.environments import ERAS
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.releases import Releases

PC = {"os": "linux", "python_arch": "x86_64", "python_version": "3.11.9"}
PROOFS = [
    pytest.param(rule, proof, era, id=f"{rule.id}-{place}-{era}")
    for rule in KnowledgeBase()
    for place, proof in enumerate(rule.proofs)
    for era in ERAS
    if Releases.parse(proof.tvm).overlaps(Releases.of_version(era))
]
# The rule of a proof, and what its script raises without a log
FOUND_AS = {
    "api-moved": "api-moved",
    "cross-compiler-needed": "cross-compiler-needed",
    "graph-log-appended": "graph-log-appended",
    "missing-main-guard": "missing-main-guard",
    "nothing-to-export": "nothing-to-export",
    "rpc-local-function-remote-arrays": "rpc-local-function-remote-arrays",
    "target-syntax": "target-syntax",
}


@pytest.mark.parametrize(("rule", "proof", "era"), PROOFS)
def test_a_fixed_proof_raises_nothing(rule, proof, era, tmp_path):
    assert examine(tmp_path, proof.source(fixed=True), era, **PC) == []


@pytest.mark.parametrize(
    ("rule", "proof", "era"), [p for p in PROOFS if p.values[0].id in FOUND_AS]
)
def test_the_mistake_of_a_proof_is_found(rule, proof, era, tmp_path):
    found = rules(examine(tmp_path, proof.source(fixed=False), era, **PC))
    # Before 0.24 that proof shows a malformed string, which only TVM's parser can judge.
    is_malformed = rule.id == "target-syntax" and era == "0.9"
    assert (FOUND_AS[rule.id] in found) != is_malformed


def test_each_of_those_rules_has_a_proof(kb):
    assert [rule for rule in FOUND_AS if not kb[rule].proofs] == []
