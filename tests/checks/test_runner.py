"""The child runner: every way in which a child can end is a result, and nothing is left."""

import os
import sys
import threading

import psutil
import pytest

from tvmdoctor.checks.child import channel
from tvmdoctor.checks.child.process import KEPT_BYTES
from tvmdoctor.checks.process.command_line import identify
from tvmdoctor.checks.process.interpreter import choose_interpreter
from tvmdoctor.checks.process.runner import run_child, run_together, start_child
from tvmdoctor.kb.errors import InputError

PRELUDE = f"""
import os, runpy, subprocess, sys, time
channel = runpy.run_path({channel.__file__!r})
channel["open_channel"]()
emit = channel["send"]
"""


def child(code, timeout=60, quiet_timeout=60, on_message=None):
    with start_child([sys.executable, "-c", PRELUDE + code]) as process:
        return process.wait(timeout, quiet_timeout, on_message)


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_results_before_a_crash_are_kept():
    result = child("emit(a=1); print('hello'); os.kill(os.getpid(), 11)")
    assert (result.status, result.messages) == ("crashed", [{"a": 1}])
    assert result.transcript().split() == ["hello", "Segmentation", "fault"]


def test_a_hang_is_a_result():
    assert child("time.sleep(600)", timeout=0.3).status == "timed-out"
    assert child("time.sleep(600)", quiet_timeout=0.3).status == "timed-out"


def test_a_program_that_cannot_start_is_a_result():
    result = run_child(["/no/such/program"], timeout=5)
    assert (result.status, result.output) == (
        "failed",
        "/no/such/program: No such file or directory",
    )


def test_input_is_closed_and_output_is_bounded():
    result = child("print('first', repr(sys.stdin.read())); print('x' * 9_000_000); print('last')")
    assert result.output.startswith("first ''") and result.output.endswith("last\n")
    assert len(result.output) < 3 * KEPT_BYTES


def test_an_orphan_in_its_own_session_is_ended_and_the_scratch_folder_removed():
    result = child(
        "import tempfile; orphan = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "emit(pid=orphan.pid, paths=[os.getcwd(), tempfile.mkdtemp()])"
    )
    assert result.status == "passed"
    assert is_gone(result.messages[0]["pid"])
    assert not any(map(os.path.exists, result.messages[0]["paths"]))


def test_an_error_in_one_job_ends_the_children_of_the_others():
    pids, started = [], threading.Event()

    def fail():
        started.wait(60)
        raise KeyboardInterrupt

    def note(message):
        pids.append(message["pid"])
        started.set()

    with pytest.raises(KeyboardInterrupt):
        run_together(
            [fail, lambda: child("emit(pid=os.getpid()); time.sleep(600)", on_message=note)]
        )
    assert is_gone(pids[0])


def test_a_relative_search_path_resolves_as_it_does_for_the_user(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "flux.py").write_text("print('found')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "lib")
    assert child("import flux").output == "found\n"


def test_the_interpreter_is_chosen_in_the_documented_order(tmp_path, monkeypatch):
    for name in ("flag", "variable", "venv", "conda", "path"):
        (tmp_path / name / "bin").mkdir(parents=True)
        (tmp_path / name / "bin" / "python").symlink_to(sys.executable)
    (tmp_path / "path" / "bin" / "python3").symlink_to(sys.executable)
    monkeypatch.setenv("PATH", str(tmp_path / "path" / "bin"))
    variables = {"TVMDOCTOR_PYTHON": "variable", "VIRTUAL_ENV": "venv", "CONDA_PREFIX": "conda"}
    for variable, name in variables.items():
        monkeypatch.setenv(variable, str(tmp_path / name))
    assert choose_interpreter(str(tmp_path / "flag")).path == str(tmp_path / "flag/bin/python")
    for variable, name in variables.items():
        assert choose_interpreter().path == str(tmp_path / name / "bin/python")
        monkeypatch.delenv(variable)
    assert choose_interpreter().path == str(tmp_path / "path/bin/python3")
    with pytest.raises(InputError, match="--python: nowhere is not an interpreter"):
        choose_interpreter("nowhere")


def test_a_command_line_gives_away_its_interpreter_and_script(tmp_path):
    script, tool = tmp_path / "tune.py", tmp_path / "tvmc"
    script.touch()
    tool.write_text(f"#!{sys.executable}\n")
    tool.chmod(0o755)
    python = sys.executable
    assert identify([python, "-u", "-X", "faulthandler", str(script)]) == (python, script)
    assert identify(["timeout", "5", python, str(script)]) == (python, script)
    assert identify([python, "-m", "pytest", str(script)]) == (python, None)
    assert identify([str(tool), "tune"]) == (python, None)
    assert identify(["env", "PYTHONPATH=x", python, str(script)]) == (None, None)
