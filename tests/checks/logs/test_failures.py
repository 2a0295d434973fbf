"""A failure never passes, a passing run raises no alarm, and the quoted line is the telling one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.logs import UNKNOWN, explain_bytes, rules
from tvmdoctor import exit_code, explain
from tvmdoctor.checks.logs.diagnosis import diagnose_files

PASSING = sorted(Path(__file__).with_name("passing").glob("*.log"))  # The output of real runs.
FILLER = "step 1 took 3 ms\n" * 100
FRAMES = (
    '  File "/w/site-packages/tvm/rpc/client.py", line 7 in request\n'
    '  File "/w/site-packages/tvm/autotvm/measure.py", line 9 in run\n'
    '  File "/w/tune.py", line 3 in <module>\n'
)
FAILURES = """\
UNREACHABLE executed at /src/llvm/lib/IR/ValueTypes.cpp:285!
Stack dump:
free(): double free detected in tcache 2
malloc(): corrupted top size
munmap_chunk(): invalid pointer
*** stack smashing detected ***: terminated
zsh: abort      python tune.py
[1]    4711 segmentation fault  python tune.py
[1]+  Killed                  nohup python tune.py
段错误 (核心已转储)
已杀死
Speicherzugriffsfehler (Speicherabzug geschrieben)
Thread 1 "python" received signal SIGSEGV, Segmentation fault.
Process finished with exit code 137
The kernel appears to have died. It will restart automatically.
a.cc:120:9: runtime error: signed integer overflow: 2147483647 + 1 cannot be represented
========= ERROR SUMMARY: 32 errors
/usr/bin/ld: final link failed: No space left on device
/usr/bin/ld: cannot find -lflux
ld: library not found for -lflux
a.cc:3:1: internal compiler error: in flux, at expr.c:1
make: No rule to make target 'flux'
FAILED: CMakeFiles/flux.dir/a.cc.o
libgomp: Thread creation failed: Resource temporarily unavailable
python: can't open file '/w/tune.py': [Errno 2] No such file or directory
FAILED tests/test_a.py::test_x - assert 1 == 2
1 failed in 0.02s
===== 2 failed, 7 passed in 0.02s =====
FAILED (failures=1)
Tensor-likes are not close!
Mismatched elements: 2 / 4096 (0.0488%)
Timeout (0:00:10)!
""".splitlines()


def unexplained(kb, folder, text):
    (folder / "a.log").write_text(text, encoding="utf-8")
    results = diagnose_files([folder / "a.log"], kb, triage=False)
    assert results.observations == []
    return results.unexplained


@pytest.mark.parametrize("line", FAILURES)
def test_a_failure_never_passes_in_a_log_of_any_length(line, kb, tmp_path):
    for text in (line, f"{FILLER}{line}\n{FILLER}"):
        report = explain_bytes(kb, tmp_path, text)
        assert report.unexplained or report.findings


def test_numpys_own_report_of_a_mismatch(kb, tmp_path):
    with pytest.raises(AssertionError) as caught:
        np.testing.assert_allclose([1.0, 2.0], [1.0, 3.0])
    assert exit_code(explain_bytes(kb, tmp_path, f"{FILLER}{caught.value}\n{FILLER}")) == 1


@pytest.mark.parametrize(
    "message",
    [
        "Argument flux mismatch: expected R.Tensor, given R.Flux",
        "Do NOT know how to handle flux code 15",
        "FluxLower expects bound value to be a capacitor",
        "the flux capacitor is upside down",
        "CUDNN_STATUS_BAD_FLUX",
    ],
)
def test_a_bare_message_is_an_error(message, kb, tmp_path):
    (error,) = unexplained(kb, tmp_path, f"using tvm 0.27.0\n{message}\n")
    assert (error.line, error.text) == (2, message)
    assert explain(text=message, kb=kb).unexplained[0].text == message


def test_a_bare_message_gets_the_rule_that_asks_for_its_exception(kb):
    (finding,) = explain(text="No tasks to tune.", kb=kb).findings
    assert (finding.rule, finding.evidence[0].text) == ("no-tasks-to-tune", "No tasks to tune.")


def test_a_note_in_a_folder_is_no_message(kb, tmp_path):
    (tmp_path / "notes.txt").write_text("do not forget the flux\n")
    assert exit_code(explain(tmp_path, kb=kb)) == 0


@pytest.mark.parametrize(
    "text",
    [
        "all is well",
        "using tvm 0.27.0",
        "matmul matches numpy",
        "0 errors, 0 failed",
        "max abs error: 1e-07",
        "Mean inference time (std dev): 3.20 ms (0.10 ms)",
        "cache not found, building it\nDone",
        "==1== ERROR SUMMARY: 0 errors from 0 contexts",
        "x.py:3: UserWarning: flux is missing\nIt cannot be used.",
        "raise ImportError(\"No module named 'tvm.relay'\")",
        "+ echo 'fatal: Segmentation fault'",
        "SKIPPED [1] test_a.py:9: could not import 'tornado': No module named 'tornado'",
    ],
)
def test_a_short_healthy_input_passes(text, kb, tmp_path):
    assert unexplained(kb, tmp_path, text) == []


@pytest.mark.parametrize("log", PASSING, ids=lambda log: log.stem)
def test_a_passing_run_passes_and_so_does_its_end(log, kb, tmp_path):
    lines = log.read_text().strip().splitlines()
    for part in (lines, lines[-3:], lines[-1:]):
        assert unexplained(kb, tmp_path, "\n".join(part)) == []


def test_what_a_passing_test_printed_is_no_error(kb, tmp_path):
    (tmp_path / "test_it.py").write_text(f"def test_it():\n    print({UNKNOWN!r})\n")
    command = [sys.executable, "-m", "pytest", "-rA", "test_it.py"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "upside down" in output and unexplained(kb, tmp_path, output) == []


@pytest.mark.parametrize(
    "traceback",
    [
        'Traceback (most recent call last):\n  File "r.py", line 6, in job\n'
        "    require(odd(), \"No module named 'tvm.relay'\")\n",
        "╭──────────── Traceback (most recent call last) ────────────╮\n"
        "│ /w/r.py:6 in job                                          │\n"
        "│                                                           │\n"
        "│    4 │   raise ImportError(\"No module named 'tvm.relay'\") │\n"
        "│ ❱  6 │   odd()                                            │\n"
        "╰───────────────────────────────────────────────────────────╯\n",
    ],
)
def test_a_message_in_echoed_source_was_never_printed(traceback, kb, tmp_path):
    (error,) = unexplained(kb, tmp_path, f"{traceback}RuntimeError: something odd\n")
    assert error.text == "RuntimeError: something odd"


@pytest.mark.parametrize(
    ("log", "quoted"),
    [
        (
            "terminate called after throwing an instance of 'Flux'\n  what():  upside down\n"
            "Aborted (core dumped)\n",
            "what():  upside down",
        ),
        (
            "terminate called after throwing an instance of 'Flux'\n  what():  [10:00:00] a.cc:1: \n"
            "  Check failed: flux > 0\nAborted\n",
            "Check failed: flux > 0",
        ),
        ("flux: no capacitor\nAborted\n", "flux: no capacitor ... Aborted"),
        ("flux is missing\nbye\nzsh: abort      python a.py\n", "flux is missing ... zsh: abort"),
        (
            "TVMError: Traceback (most recent call last):\n  1: tvm::A()\n  0: tvm::B()\nupside down\n",
            "upside down",
        ),
        (UNKNOWN.rpartition("ValueError")[0], 'File "/home/user/tvm/python/tvm/_ffi/_ctypes/'),
        (f"ERROR:root:the job stopped\n{UNKNOWN}", "ValueError: the flux capacitor"),
        (" ".join(UNKNOWN.split()), "ValueError: the flux capacitor"),
    ],
)
def test_an_unexplained_error_quotes_its_message(log, quoted, kb, tmp_path):
    (error,) = unexplained(kb, tmp_path, FILLER + log)
    assert error.text.startswith(quoted)


@pytest.mark.parametrize(
    "dump",
    [
        f"{FILLER}Timeout (0:00:10)!\nThread 0x00007f01 (most recent call first):\n{FRAMES}",
        f"{FILLER}Current thread 0x00007f01 (most recent call first):\n{FRAMES}",
        f"{FILLER}Fatal Python error: flux\n\nCurrent thread 0x7f01 (most recent call first):\n"
        f"{FRAMES}Aborted\n",
        f'{FILLER}Thread 4711 (idle): "MainThread"\n    request (tvm/rpc/client.py:7)\n'
        "    run (tvm/autotvm/measure.py:9)\n    <module> (tune.py:3)\n",
        FRAMES,
    ],
    ids=["timeout", "signal", "abort", "py-spy", "bare"],
)
def test_a_dump_of_stacks_gives_its_innermost_frame(dump, kb, tmp_path):
    (error,) = unexplained(kb, tmp_path, dump)
    assert error.frame.endswith('client.py", line 7 in request')
    assert "most recent call" not in error.text


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "standard output last"])
def test_a_converters_failure_shows_once_with_its_message(order, kb, tmp_path):
    traceback = (
        "Traceback (most recent call last):\n"
        '  File "/v/site-packages/tvm/relax/frontend/onnx/onnx_frontend.py", line 9, in _impl_v1\n'
        "ValueError: the flux is upside down\n"
    )
    parts = ["Error converting operator Flux, with inputs: [x]\n", traceback]
    report = explain_bytes(kb, tmp_path, "".join(parts[::order]))
    assert (rules(report), report.unexplained) == (["onnx-node-conversion-failed"], [])
    assert report.findings[0].evidence[-1].text == "ValueError: the flux is upside down"


def test_the_finding_for_an_abort_quotes_the_line_before_it(kb, tmp_path):
    (finding,) = explain_bytes(kb, tmp_path, "flux: no capacitor\nAborted (core dumped)\n").findings
    assert finding.evidence[0].text == "flux: no capacitor ... Aborted (core dumped)"


def test_curly_quotes_in_the_code_page_of_windows(kb, tmp_path):
    line = "ModuleNotFoundError: No module named \u2018tvm.relay\u2019\n"
    assert rules(explain_bytes(kb, tmp_path, line.encode("cp1252"))) == ["api-moved"]


@pytest.mark.parametrize(
    "message",
    [
        "indices_or_sections need to be able to divide input.shape[axis]",
        'no operator "+" matches these operands, volatile half + volatile half',
        "Command '['git', 'clone']' returned non-zero exit status 128.",
        "assert isinstance(config.conv_template, Conversation) AssertionError",
    ],
)
def test_a_bare_message_is_not_matched_by_an_added_name_and_is_not_silent(message):

    report = explain(text=message)
    assert exit_code(report) == 1
    assert "task-flop-unknown" not in [finding.rule for finding in report.findings]
