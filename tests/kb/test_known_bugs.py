"""Every known bug is well formed and found, and its advice is true for the user's release."""

import re

import pytest

from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.reported import known_bugs, known_bugs_about, known_bugs_in


@pytest.mark.parametrize("bug", known_bugs(), ids=lambda bug: bug.url.removeprefix("https://"))
def test_an_entry_is_complete_and_matches_its_own_error(bug, kb):
    assert all(url.startswith("https://") for url in (bug.url, *bug.also))
    assert bug.signature or bug.operator or bug.pass_name
    assert bool(bug.fix) == bool(bug.fixed_in)
    assert not bug.fix or re.fullmatch(r"[0-9a-f]{40}", bug.fix)
    assert bug.rule is None or bug.rule in kb
    assert [other.url for other in known_bugs()].count(bug.url) == 1
    if bug.signature:
        assert bug in known_bugs_in(f"{bug.frames}\n{bug.error}", "")


def first_finding(kb, log, version=None):
    facts = {"tvm_version": version} if version else {}
    finding = conclude(diagnose_text(log, kb).observations, kb, facts)[0]
    return finding, " ".join(fix.text for fix in finding.fixes)


@pytest.mark.parametrize(
    ("version", "may_be_older"),
    [(None, True), ("0.25.0", True), ("0.26.dev0", True), ("0.26.0", False), ("0.27.0", False)],
)
def test_a_fix_is_named_only_if_the_release_may_be_older(kb, version, may_be_older):
    finding, fixes = first_finding(kb, "TVMError: name 'TX' is not defined\n", version)
    assert finding.rule == "known-bug"
    assert ("Fixed in TVM 0.26.0" in fixes) == may_be_older
    assert finding.confidence == ("likely" if may_be_older else "possible")


@pytest.mark.parametrize(
    "message",
    [
        "Cannot find intrinsic declaration, possible type mismatch: llvm.sin",
        "Last output axis must contain at least one input axis",
        "Check failed: (x.dtype().is_float()) is false: power only applies to float",
    ],
)
def test_a_fix_that_does_not_make_it_work_promises_nothing(kb, message):
    assert "upgrade" not in first_finding(kb, f"TVMError: {message}\n", "0.17.0")[1].lower()


def test_a_rule_keeps_its_finding_and_gains_the_release(kb):
    log = "AssertionError: Unsupported function types ['mm.default']\n"
    finding, fixes = first_finding(kb, log)
    assert finding.rule == "operator-not-supported"
    assert "Fixed in TVM 0.22.0" in fixes


def test_the_same_message_from_other_software_is_no_known_bug(kb):
    log = 'Traceback (most recent call last):\n  File "radio.py", line 2, in <module>\n'
    assert diagnose_text(log + "NameError: name 'TX' is not defined\n", kb).observations == []


def test_bugs_are_found_by_operator_or_pass_unless_the_version_cures_them():
    old, new = (known_bugs_about(operator="Softmax", version=v) for v in ("0.9.0", "0.27.0"))
    assert old and all(bug.operator == "Softmax" for bug in old)
    assert all(bug in old and not (bug.fixed_in and bug.fix_is == "whole") for bug in new)
    assert known_bugs_about(operator="aten.layer_norm.default")
    assert known_bugs_about(pass_name="relax.transform.FuseOps")
    assert known_bugs_about() == []
