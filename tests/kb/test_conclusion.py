"""Wording, merging, folding and ranking."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.team_rules import rule_text, team_kb
from tvmdoctor.kb.conclusion import ALL_RULED_OUT, build_report, conclude
from tvmdoctor.kb.conditions import holds
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Evidence, Observation, Results
from tvmdoctor.kb.templates import fill, fill_command

MATCH = "text = 'capacitor is (?P<way>\\w+)'\nwording = 'tvm'"
ADVICE = """
[[causes]]
text = "No LLVM."
confirmed_by = ["fact.tvm_llvm == no"]
ruled_out_by = ["fact.tvm_llvm == yes"]
[[causes]]
text = "No compiler."
ruled_out_by = ["fact.compiler_works == yes"]
[[fixes]]
text = "Old fix."
tvm = "<0.20"
[[fixes]]
text = "New fix."
tvm = ">=0.20"
"""


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    return team_kb(
        tmp_path_factory.mktemp("kb"),
        root=rule_text(MATCH, 'severity = "warning"', ADVICE),
        middle=rule_text(MATCH, 'severity = "error"\nsymptom_of = ["root"]'),
        leaf=rule_text(MATCH, 'severity = "error"\nsymptom_of = ["middle"]'),
        apart=rule_text(MATCH, 'severity = "error"\ndistinct_by = ["way"]'),
    )


def likely(rule, **fields):
    return Observation(rule=rule, confidence="likely", **fields)


@pytest.mark.parametrize(
    ("facts", "confidence", "causes"),
    [
        ({}, "likely", ["No LLVM.", "No compiler."]),
        ({"tvm_llvm": "no"}, "confirmed", ["No LLVM."]),
        ({"tvm_llvm": "yes"}, "likely", ["No compiler."]),
        ({"tvm_llvm": "yes", "compiler_works": "yes"}, "possible", [ALL_RULED_OUT]),
    ],
)
def test_facts_confirm_and_rule_out_causes(team, facts, confidence, causes):
    (finding,) = conclude([likely("root")], team, facts)
    assert (finding.confidence, finding.causes) == (confidence, causes)


def test_fixes_fit_the_release_and_are_labelled_where_it_is_unknown(team):
    def fixes(**arguments):
        return [fix.text for fix in conclude([likely("root")], team, **arguments)[0].fixes]

    assert fixes() == ["On TVM 0.19 or older: Old fix.", "On TVM 0.20 or newer: New fix."]
    assert fixes(releases=Releases.parse(">=0.22")) == ["New fix."]
    assert fixes(facts={"tvm_version": "0.9.dev0"}) == ["Old fix."]


@given(st.permutations(["root", "middle", "leaf"]), st.booleans())
def test_symptoms_fold_under_the_root_in_any_order_and_lend_it_their_severity(team, order, gap):
    present = [rule for rule in order if not (gap and rule == "middle")]
    (finding,) = conclude(map(likely, present), team)
    assert (finding.rule, finding.severity) == ("root", "error")
    assert {symptom.rule for symptom in finding.symptoms} == set(present) - {"root"}


def test_a_guess_does_not_hide_a_likely_finding(team):
    findings = conclude([Observation(rule="middle", confidence="possible"), likely("leaf")], team)
    assert [finding.rule for finding in findings] == ["leaf", "middle"]


def test_a_file_confirms_what_the_log_suggests(team):
    in_log, in_file = Evidence("error.log", 9, "a"), Evidence("kernel.log", 7312, "b")
    observations = [likely("leaf", evidence=[in_log]), Observation(rule="leaf", evidence=[in_file])]
    (finding,) = conclude(observations, team)
    assert (finding.confidence, finding.evidence, finding.count) == (
        "confirmed",
        [in_file, in_log],
        1,
    )


def test_distinct_subjects_stay_apart_and_repeats_add_up(team):
    findings = conclude([likely("apart", values={"way": way}) for way in "aba"], team)
    assert [(f.values["way"], f.count) for f in findings] == [("a", 2), ("b", 1)]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        *[(c, True) for c in ("v", "!w", "v == 0.9", "v != 1", "v < 0.20", "v >= 0.9", "v ~ ^0")],
        *[(c, False) for c in ("w", "!v", "w != 1", "w < 1", "v >= 0.10", "v !~ 9")],
    ],
)
def test_conditions(condition, expected):
    assert holds(condition, {"v": "0.9"}) is expected


def test_values_are_decoded_and_a_missing_one_drops_the_text():
    assert fill("wants {{n|device_type}}", {"n": "4"}) == "wants opencl (4)"
    assert fill("wants {{n|device_type|or:more}}", {}) == "wants more"
    assert fill("wants {{n}}", {}) is None
    assert fill("{{a}} {{b}}", {"a": "{{b}}", "b": "x"}) == "{{b}} x"


@given(
    st.text(min_size=1) | st.sampled_from(["a b", "$(id)", "-r/etc/x", "a';id;'", "a\nb", "`id`"])
)
def test_a_value_in_a_command_is_one_inert_word_or_the_command_is_dropped(value):
    bare, quoted = (fill_command(form, {"v": value}) for form in ("ls {{v}}", 'ls "{{v}}"'))
    assert bare in (None, f"ls {shlex.quote(value)}")
    assert quoted is None or shlex.quote(value) == value
    assert bare is None or not value.startswith("-")


def test_a_fault_is_no_symptom_of_another_group(team):
    together, apart = Results(), Results()
    for rule in ("root", "leaf", "leaf"):
        together.add(Results(observations=[likely(rule)], notes=["once"]))
        apart.add_apart(Results(observations=[likely(rule)], notes=["once"]))
    assert [finding.rule for finding in build_report(together, team).findings] == ["root"]
    report = build_report(apart, team)
    assert [finding.rule for finding in report.findings] == ["leaf", "root"]
    assert report.notes == ["once"]


def test_what_the_log_shows_comes_first(team):
    results = Results(observations=[Observation(rule="apart"), likely("leaf")])
    assert build_report(results, team).findings[0].rule == "apart"
    results.logged_rules = {"leaf"}
    assert build_report(results, team).findings[0].rule == "leaf"
