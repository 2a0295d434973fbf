"""The command line under bad input and in awkward surroundings."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.cli import TVMDOCTOR, tvmdoctor, tvmdoctor_json
from tests.support.logs import DAMAGED_RECORDS, EXAMPLES
from tests.support.team_rules import rule_text, team_folder
from tests.support.terminal import Terminal
from tvmdoctor import __version__, cli

EXAMPLE = EXAMPLES / "record-file-damaged.log"


def test_version():
    assert tvmdoctor("--version").stdout == f"tvmdoctor {__version__}\n"


@pytest.mark.parametrize("command", [["explain"], ["records", "check"]])
@pytest.mark.parametrize("kind", ["missing", "empty", "binary", "unreadable", "empty folder"])
def test_bad_input_gets_one_line_and_exit_2(command, kind, tmp_path):
    path = tmp_path / "error.log"
    if kind == "unreadable":
        path.symlink_to("/proc/self/mem")  # Even root cannot read its start.
    elif kind == "empty folder":
        path.mkdir()
    elif kind != "missing":
        path.write_bytes(b"" if kind == "empty" else b"\x7fELF" + bytes(range(256)) * 8)
    done = tvmdoctor(*command, path, "--format", "json")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"tvmdoctor: {path}") and done.stderr.count("\n") == 1


def test_an_empty_log_beside_a_real_one_is_only_noted(tmp_path):
    (tmp_path / "stdout.log").touch()
    code, document = tvmdoctor_json("explain", tmp_path / "stdout.log", EXAMPLE)
    assert (code, document["notes"][0]) == (1, f"{tmp_path}/stdout.log: empty.")


def test_a_bug_exits_3_with_a_short_message(monkeypatch, capsys):
    monkeypatch.setattr("tvmdoctor.checks.inputs.examine_inputs", lambda *_, **__: 1 / 0)
    monkeypatch.setattr(sys, "argv", ["tvmdoctor", "explain", str(EXAMPLE)])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as ended:
        cli.main()
    message = capsys.readouterr().err
    assert (ended.value.code, message.count("\n")) == (3, 1)
    assert "ZeroDivisionError" in message and "a bug in tvmdoctor" in message


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["explain", EXAMPLE], 1), (["explain", EXAMPLE, "--fail-on=never"], 0), (["kb", "list"], 0)],
)
def test_a_closed_pipe_is_silent_and_leaves_the_verdict(arguments, code):
    outlet, inlet = os.pipe()
    os.close(outlet)
    done = subprocess.run([TVMDOCTOR, *arguments], stdout=inlet, stderr=subprocess.PIPE)
    os.close(inlet)
    assert (done.returncode, done.stderr) == (code, b"")


def test_a_full_disk_under_the_output_is_no_bug():
    with open("/dev/full", "w") as full:
        done = subprocess.run([TVMDOCTOR, "explain", EXAMPLE], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"tvmdoctor: output: No space left on device\n")


def test_a_long_scan_shows_progress_and_ctrl_c_ends_it_quietly():
    command = ["bash", "-c", f"exec {TVMDOCTOR} explain - < <(yes fine)"]
    with Terminal(command) as terminal:
        terminal.wait_for("Reading <stdin>")
        terminal.type("\x03")
        assert terminal.finish() == 130
        assert "Traceback" not in terminal.output


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal_unless_no_color(no_color, coloured):
    with Terminal([TVMDOCTOR, "explain", EXAMPLE], env={"NO_COLOR": no_color}) as terminal:
        assert terminal.finish() == 1
        assert ("\x1b[1;31m" in terminal.output) is coloured


@pytest.mark.parametrize("columns", [80, 120])
def test_text_fits_the_terminal(columns):
    logs = sorted(path.name for path in EXAMPLES.glob("*.log"))
    lines = tvmdoctor("explain", *logs, cwd=EXAMPLES, env={"COLUMNS": columns}).stdout.splitlines()
    # A command stays on one line, so that it can be pasted.
    assert columns - 15 < max(len(line) for line in lines if "$ " not in line) <= columns


def test_an_ascii_terminal():
    done = tvmdoctor(
        "explain", "-", input="ValueError: 模型 ▇\n", env={"PYTHONIOENCODING": "ascii"}
    )
    assert done.returncode == 1 and done.stdout.isascii()
    assert "ValueError: \\u6a21\\u578b" in done.stdout


def test_a_home_that_cannot_be_written(tmp_path):
    env = {"HOME": "/proc/nowhere", "XDG_CACHE_HOME": "", "TMPDIR": tmp_path}
    done = tvmdoctor("explain", "-", input=DAMAGED_RECORDS, env=env)
    assert (done.returncode, done.stderr) == (1, "")
    assert [path.name[:15] for path in tmp_path.iterdir()] == ["tvmdoctor-cache"]


def test_explain_neither_parses_rule_files_nor_imports_heavy_packages():
    tvmdoctor("explain", EXAMPLE)
    imports = tvmdoctor("explain", EXAMPLE, env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "hyperscan" in imported
    assert not imported & {"tvmdoctor.kb.rule_files", "numpy", "llvmlite", "psutil", "tvm"}
    assert not imported & {"rich.table", "rich.progress"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("tvmdoctor rep", {"report", "reproduce"}),
        ("tvmdoctor kb show nothing-to-e", {"nothing-to-export"}),
    ],
)
def test_completion_in_bash(line, offered):
    script = (
        f"source <(_TVMDOCTOR_COMPLETE=source_bash tvmdoctor); COMP_WORDS=({line}); "
        f'COMP_CWORD={line.count(" ")}; _tvmdoctor_completion tvmdoctor; echo "${{COMPREPLY[@]}}"'
    )
    path = f"{os.path.dirname(TVMDOCTOR)}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, capture_output=True
    )
    assert set(done.stdout.decode().split()) == offered


def test_kb_list_show_and_search():
    _, document = tvmdoctor_json("kb", "list")
    listed = {rule["id"]: rule for rule in document["rules"]}
    assert document["schema"] == 1 and listed["record-file-damaged"]["proof"] is True
    assert "tvmdoctor records repair" in tvmdoctor("kb", "show", "record-file-damaged").stdout
    found = json.loads(tvmdoctor("kb", "search", "cowardly", "tar", "--format", "json").stdout)
    assert found["rules"][0]["id"] == "nothing-to-export"
    assert tvmdoctor_json("kb", "search", "zzzyzx")[1]["rules"] == []
    typo = tvmdoctor("kb", "show", "record-file-damage")
    assert typo.returncode == 2 and "Did you mean record-file-damaged?" in typo.stderr


def test_kb_reference_prints_every_rule(kb):
    page = tvmdoctor("kb", "reference").stdout
    headings = [line[4:] for line in page.splitlines() if line.startswith("### ")]
    assert sorted(headings) == sorted(rule.id for rule in kb)
    section = page.partition("### record-file-damaged\n")[2].partition("\n### ")[0]
    assert "tvmdoctor records repair" in section and "Rests on: A proof" in section


def test_ctrl_c_during_start_up_exits_130_without_a_traceback(tmp_path):
    (tmp_path / "typer.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = tvmdoctor("explain", "-", env={"PYTHONPATH": tmp_path})
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize(
    ("extra", "basis", "words"),
    [
        ('[[proofs]]\nprogram = "-pass"', "proof", "A proof"),
        ('[[examples]]\norigin = "run"\nlog = "capacitor"', "log", "A real log"),
        (
            '[[examples]]\norigin = "report"\nurl = "https://a.example/1"\nlog = "x"',
            "log",
            "a.example/1",
        ),
        ('[[examples]]\norigin = "source"\nlog = "capacitor"', "source", "The source alone"),
    ],
)
def test_kb_show_says_what_a_rule_rests_on(extra, basis, words, tmp_path):
    folder = team_folder(tmp_path, flux=rule_text("text = 'capacitor'\nwording = 'tvm'") + extra)
    assert words in tvmdoctor("kb", "show", "flux", "--kb", folder).stdout.partition("Rests on")[2]
    assert tvmdoctor_json("kb", "show", "flux", "--kb", folder)[1]["rules"][0]["basis"] == basis
