"""The records commands, run as a user runs them."""

import gzip
import resource
import signal
import subprocess
import sys
import time

import pytest

from tests.checks.records.samples import (
    ANSOR,
    FIXTURES,
    KERNEL,
    RECORD_FILE,
    TRIALS,
    VALID,
    write,
    write_database,
)
from tests.support.cli import TVMDOCTOR, tvmdoctor, tvmdoctor_json
from tvmdoctor import best_records, check_records, plot_records, repair_records
from tvmdoctor.checks.records.formats import AUTOTVM_LOG
from tvmdoctor.checks.records.plot import draw
from tvmdoctor.checks.records.scan import scan_file
from tvmdoctor.kb.errors import InputError


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_check_names_the_line_and_passes_after_the_repair(tmp_path):
    write(tmp_path / "kernel.log", VALID[:6], VALID[6][:288], VALID[7:])
    code, document = tvmdoctor_json("records", "check", "kernel.log", cwd=tmp_path)
    (finding,) = document["findings"]
    assert (code, finding["evidence"][0]["line"]) == (1, 7)
    assert tvmdoctor(*finding["fixes"][0]["command"].split()[1:], cwd=tmp_path).returncode == 0
    checked = tvmdoctor(
        "records", "check", "kernel-repaired.log", cwd=tmp_path, env={"COLUMNS": 80}
    )
    assert checked.returncode == 0
    assert "14 records of 3 tasks" in checked.stdout
    assert max(map(len, checked.stdout.splitlines())) <= 80


def test_the_general_check_takes_record_files_too(tmp_path):
    log = write(tmp_path / "kernel.log", VALID, b"\n")
    document = tvmdoctor_json("check", log, "--python", sys.executable)[1]
    assert "record-file-damaged" in [finding["rule"] for finding in document["findings"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (bytes(range(256)) * 9, "no tuning records"),
        (b"# only a comment\n", "no tuning records"),
        (gzip.compress(KERNEL[0]), "unpack"),
    ],
    ids=["missing", "empty", "binary", "comment", "compressed"],
)
def test_unusable_input_gets_one_line(tmp_path, kb, content, message):
    path = tmp_path / "log" if content is None else write(tmp_path / "log", content)
    with pytest.raises(InputError, match=message):
        check_records(path, kb=kb)


def test_nothing_is_overwritten_without_force_and_an_input_never(tmp_path):
    log, out = write(tmp_path / "in", VALID, b"\n"), write(tmp_path / "out", b"mine")
    (tmp_path / "link").symlink_to(log)
    database, other = write_database(tmp_path / "tune"), write_database(tmp_path / "other")
    write(other / "notes.txt", b"mine")
    before = contents(tmp_path)
    refusals = [
        (log, out, False, "--force"),
        (log, log, True, "an input"),
        (log, tmp_path / "link", True, "an input"),
        (log, database, True, "not a regular file"),
        (log, tmp_path / "no" / "folder", True, "No such file"),
        (database / RECORD_FILE, database, True, "an input"),
        (database, other, False, "--force"),
        (database, other, True, "more than a database"),
    ]
    for source, destination, force, message in refusals:
        with pytest.raises(InputError, match=message):
            repair_records(source, destination, force=force)
    assert contents(tmp_path) == before


def test_force_replaces_the_output_and_its_stale_list_of_drops(tmp_path):
    out = tmp_path / "out"
    repair_records(write_database(tmp_path / "tune", trials=[TRIALS[0], b"\n"]), out)
    assert (tmp_path / "out.dropped").exists()
    repair_records(write_database(tmp_path / "tune"), out, force=True)
    assert (out / RECORD_FILE).read_bytes() == b"".join(TRIALS)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "tune"]


@pytest.mark.parametrize("source", ["kernel.log", "tune"])
def test_a_write_that_runs_out_of_room_leaves_nothing(tmp_path, source):
    write(tmp_path / "kernel.log", KERNEL * 20, b"\n")
    write_database(tmp_path / "tune")
    before = contents(tmp_path)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = tvmdoctor("records", "repair", source, "-o", "out", cwd=tmp_path, preexec_fn=limit)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "not written" in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_repair_leaves_the_input_and_no_partial_output(tmp_path, death):
    content = b"".join(KERNEL) * 3000
    log = write(tmp_path / "in", content)
    with subprocess.Popen([TVMDOCTOR, "records", "repair", log, "-o", tmp_path / "out"]) as repair:
        while not any(draft.stat().st_size for draft in tmp_path.glob(".out.*.partial")):
            assert repair.poll() is None
            time.sleep(0.002)
        repair.send_signal(death)
    assert log.read_bytes() == content
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["in"]
    assert death == signal.SIGKILL or list(tmp_path.iterdir()) == [log]


def test_best_keeps_whole_lines_and_says_what_it_left_out(tmp_path):
    log = write(tmp_path / "in", KERNEL, KERNEL[0][:50])
    done = tvmdoctor("records", "best", log, "-o", tmp_path / "out", env={"COLUMNS": 110})
    best = (tmp_path / "out").read_bytes().splitlines(keepends=True)
    assert [KERNEL.index(line) // 5 for line in best] == [0, 1, 2]
    assert "Skipped as damaged or foreign: 1 piece. Without a valid trial: 1 task." in done.stdout


def test_best_refuses_what_no_tvm_could_load(tmp_path):
    refusals = {
        "no TVM loads": [FIXTURES / "kernel.log", write(tmp_path / "ansor", ANSOR)],
        "one release": [FIXTURES / "database-0.25", FIXTURES / "database-0.27"],
        "valid measurement": [write(tmp_path / "failed", KERNEL[15:])],
    }
    for message, paths in refusals.items():
        with pytest.raises(InputError, match=message):
            best_records(*paths, output=tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ansor", "failed"]


def test_the_plot_shows_the_best_time_and_each_failure():
    tasks = scan_file(FIXTURES / "kernel.log", AUTOTVM_LOG, keep_times=True).tasks
    panels = [{line.get_gid(): line for line in axes.lines} for axes in draw(tasks, "title").axes]
    best = list(panels[0]["best"].get_ydata())
    assert best == sorted(best, reverse=True)
    assert (len(best), best[-1]) == (5, tasks[0].best)
    assert [list(panel["failures"].get_xdata()) for panel in panels] == [
        [],
        [],
        [],
        [1, 2, 3, 4, 5],
    ]


def test_plots_are_written_as_png_or_svg(tmp_path):
    log = write(tmp_path / "in", KERNEL[10].replace(b"dense_nopack", b"$\\\\dense$"), KERNEL[0])
    assert (
        tvmdoctor("records", "plot", log, "-o", tmp_path / "a.svg", "--task", "dense").returncode
        == 0
    )
    picture = (tmp_path / "a.svg").read_text()
    assert "$\\dense$.x86" in picture
    assert "conv2d" not in picture
    plot_records(FIXTURES / "database-0.27", tmp_path / "a.png")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="must end in"):
        plot_records(log, tmp_path / "a.txt")


def test_a_plot_without_matplotlib_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(InputError, match=r"\[plot\]"):
        plot_records(FIXTURES / "kernel.log", tmp_path / "a.png")
