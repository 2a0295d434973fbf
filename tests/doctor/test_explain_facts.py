"""`explain` joined with the facts of an environment, and the Python API."""

import os
import subprocess

import msgspec
import pytest

import tvmdoctor as api
from tests.support.cli import ROOT, TVMDOCTOR, advice, tvmdoctor, tvmdoctor_json
from tests.support.environments import MODERN_PYTHONS, find_python, interpreter, uv
from tests.support.logs import DAMAGED_RECORDS, EXAMPLES, NOTHING_TO_EXPORT

SNAPSHOTS = ROOT / "tests" / "checks" / "environment" / "snapshots"
OLD, NEW = SNAPSHOTS / "recorded-linux-0.9.json", SNAPSHOTS / "recorded-linux-0.27.json"
NO_CUDA = "TVMError: Check failed: (allow_missing) is false: Device API cuda is not enabled.\n"


def first_finding(log, *arguments):
    return tvmdoctor_json("explain", "-", *arguments, input=log)[1]["findings"][0]


def test_facts_choose_between_a_wheel_without_a_driver_and_a_build_without_cuda():
    wheel, build = (first_finding(NO_CUDA, "--snapshot", snapshot) for snapshot in (NEW, OLD))
    assert first_finding(NO_CUDA)["confidence"] == "likely"
    assert (wheel["confidence"], build["confidence"]) == ("confirmed", "confirmed")
    assert "NVIDIA driver" in advice(wheel) and "USE_CUDA" not in advice(wheel)
    assert "USE_CUDA" in advice(build) and "NVIDIA driver" not in advice(build)


def test_a_fault_of_the_machine_does_not_displace_the_cause_of_the_log():
    arguments = ("explain", "-", "--snapshot", OLD, "--target", "cuda")
    rules = [f["rule"] for f in tvmdoctor_json(*arguments, input=DAMAGED_RECORDS)[1]["findings"]]
    assert rules[0] == "record-file-damaged" and len(rules) > 1


def test_nor_does_an_unrelated_fault_of_a_record_file():
    files = [EXAMPLES / "records" / "kernel.log", EXAMPLES / "nothing-to-export.log"]
    rules = [finding.rule for finding in api.explain(*files).findings]
    assert rules[:2] == ["nothing-to-export", "record-file-damaged"]


def test_facts_of_another_release_are_not_applied_to_the_log():
    _, document = tvmdoctor_json(
        "explain", "-", "--snapshot", NEW, input=NOTHING_TO_EXPORT + DAMAGED_RECORDS
    )
    assert "Its facts were not applied to the log." in document["notes"][-1]


def test_explain_runs_nothing_unless_asked(tmp_path):
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    python.chmod(0o755)
    assert (
        tvmdoctor("explain", "-", input=NO_CUDA, env={"TVMDOCTOR_PYTHON": python}).returncode == 1
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_check_turns_a_bare_segfault_into_a_confirmed_cause():
    python = interpreter("0.27-ffi-too-new")
    assert first_finding("Segmentation fault\n")["confidence"] == "possible"
    finding = first_finding("Segmentation fault\n", "--check", "--python", python)
    assert (finding["rule"], finding["confidence"]) == ("tvm-ffi-mismatch", "confirmed")


def as_document(report):
    return without_times(msgspec.json.decode(msgspec.json.encode(report)))


def without_times(document):
    steps = [(step["name"], step["target"], step["status"]) for step in document["steps"]]
    return document | {"steps": steps}


def test_the_api_gives_what_the_commands_give():
    log = EXAMPLES / "nothing-to-export.log"
    for report, command in [
        (api.explain(log), ("explain", log)),
        (api.explain(str(log), snapshot=OLD), ("explain", log, "--snapshot", OLD)),
        (api.check(snapshot=NEW, targets="cuda"), ("check", "--snapshot", NEW, "--target", "cuda")),
    ]:
        code, document = tvmdoctor_json(*command)
        assert (api.exit_code(report), as_document(report)) == (code, without_times(document))
        assert report.findings


@pytest.mark.slow
def test_the_api_reproduces_a_rule_as_the_command_does():
    python = interpreter("0.9")
    report = api.reproduce("record-file-damaged", python=python)
    _, document = tvmdoctor_json("reproduce", "record-file-damaged", "--python", python)
    assert as_document(report) == without_times(document)
    assert [step.status for step in report.steps] == ["passed", "passed"]


def test_a_report_renders_as_the_command_prints_it(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    log = EXAMPLES / "graph-log-appended.log"
    report = api.explain(log)
    assert isinstance(report, api.Report)
    assert report.to_text() == tvmdoctor("explain", log).stdout
    assert report.to_json() == tvmdoctor("explain", log, "--format", "json").stdout
    hidden = tvmdoctor("explain", log, "--redact", "--verbose").stdout
    assert report.to_text(redact=True, verbose=True) == hidden
    assert "/home/user" in report.to_text() and "/home/user" not in hidden


def test_the_api_explains_an_exception_by_its_cause():
    with pytest.raises(RuntimeError) as raised:
        raise RuntimeError("deploy failed") from ModuleNotFoundError("No module named 'tvm.relay'")
    finding = api.explain(raised.value).findings[0]
    assert (finding.rule, finding.evidence[0].file) == ("api-moved", "exception")
    assert api.explain(ValueError("boom")).unexplained[0].text == "ValueError: boom"


def test_the_api_takes_text_and_raises_on_bad_input():
    assert api.explain(text=DAMAGED_RECORDS).findings[0].evidence[0].file == "text"
    with pytest.raises(api.InputError, match="No such file"):
        api.explain("no-such.log")
    with pytest.raises(api.InputError, match="text: empty"):
        api.explain(text="")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [[], ["--seed"]], ids=["uv", "pip"])
def test_the_printed_install_command_gives_a_healthy_tvm(seed, tmp_path):
    uv("venv", *seed, "--python", find_python(*MODERN_PYTHONS), tmp_path / "my env")
    check = ("check", "--python", tmp_path / "my env")
    command = tvmdoctor_json(*check)[1]["findings"][0]["fixes"][0]["command"]
    path = f"{os.path.dirname(TVMDOCTOR)}:{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})
    assert tvmdoctor(*check).returncode == 0
