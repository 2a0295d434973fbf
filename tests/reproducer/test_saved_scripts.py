"""The templates of `--save`, tested by running them. test_faults.py runs those of real failures."""

import ast
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.cli import require_program
from tests.support.environments import find_python, interpreter
from tests.support.farm import Farm, free, until
from tvmdoctor.checks.process.runner import run_child
from tvmdoctor.checks.targets import parse_target
from tvmdoctor.reproducer.stages.child.state import StepId
from tvmdoctor.reproducer.stages.experiment import Experiment, Settings
from tvmdoctor.reproducer.stages.order import select_stages
from tvmdoctor.reproducer.stages.script import render_script, save_script


def unchanged(data):
    return data


def script_of(steps, text="llvm"):
    class Everything(dict):
        def __missing__(self, name):
            return text

    return render_script([text], steps, Everything(), unchanged)


def test_every_step_has_a_template_and_no_two_modules_define_one_name():
    body = ast.parse(script_of(StepId)).body
    names = Counter(node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef))
    assert {"main", "build_kernel", "emulate"} < set(names) and max(names.values()) == 1


def test_the_users_text_stays_text():
    text = '\'"""\nraise SystemExit(3)\r$steps é\\'
    script = script_of([StepId.CONNECT], text)
    assert script.isascii()
    nodes = list(ast.walk(ast.parse(script)))
    assert not any(isinstance(node, ast.Raise) for node in nodes)
    assert text in [node.value for node in nodes if isinstance(node, ast.Constant)]


@pytest.mark.slow
def test_the_templates_are_python_3_6():
    check = "import sys; compile(sys.stdin.read(), 'saved', 'exec')"
    subprocess.run(
        [find_python("3.6"), "-c", check], input=script_of(StepId), text=True, check=True
    )


def assert_scripts_pass(folder, python, target, stages, **options):
    """Where a stage passes, so must its script."""
    selected = select_stages(stages, remote=bool(options), record=False)
    settings = Settings(python=str(python), stages=selected, timeout=240, **options)
    experiment = Experiment(parse_target(target), settings, None)
    experiment.run()
    for stage in stages:
        result = experiment.results[stage]
        assert result.status == "passed", result
        reply = run_child([python, save_script(folder, experiment, result, unchanged)], timeout=600)
        assert reply.status == "passed", reply.output


@pytest.mark.slow
@pytest.mark.parametrize("era", ["0.9", "0.27"])
def test_the_scripts_of_local_stages(tmp_path, era):
    assert_scripts_pass(tmp_path, interpreter(era), "llvm", ["measure", "rpc", "replay"])


@pytest.mark.slow
@pytest.mark.parametrize("era", ["0.9", "0.27"])
def test_the_scripts_that_use_a_tracker(tmp_path, era):
    with Farm(era) as farm:
        tracker = farm.start("tracker")
        farm.start("server", "board", tracker)
        until(lambda: free(tracker, "board"))
        host, port = tracker.address.split(":")
        options = {"tracker": (host, int(port)), "key": "board"}
        assert_scripts_pass(tmp_path, interpreter(era), "llvm", ["rpc", "replay"], **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "target", "stage"),
    [
        ("qemu-aarch64", "llvm -mtriple=aarch64-linux-gnu", "run"),
        ("nvcc", "cuda -arch=sm_86", "build"),
    ],
)
def test_the_scripts_for_other_machines(tmp_path, program, target, stage):
    require_program(program)
    assert_scripts_pass(tmp_path, interpreter("0.27"), target, [stage])


@pytest.mark.slow
def test_the_script_of_a_control(tmp_path):
    assert_scripts_pass(tmp_path, sys.executable, "llvm", ["control"])
