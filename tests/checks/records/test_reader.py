import tracemalloc

import pytest

from tests.checks.records.samples import ANSOR, KERNEL, TRIALS, WORKLOADS, edited, write
from tvmdoctor.checks.records import formats
from tvmdoctor.checks.records.reader import LineKind, Reader
from tvmdoctor.checks.records.scan import scan_file

LOGS = {
    "autotvm": (formats.AUTOTVM_LOG, KERNEL),
    "auto-scheduler": (formats.AUTO_SCHEDULER_LOG, ANSOR),
    "tuning-records": (formats.TUNING_RECORDS, TRIALS),
    "workloads": (formats.WORKLOADS, WORKLOADS),
}
# The second line of a file, made from a record; its fault; the records that it still holds.
DAMAGE = {
    "cut": (lambda line: line[:120] + b"\n", LineKind.CUT_SHORT, 0),
    "cut-at-once": (lambda line: line[:2] + b"\n", LineKind.CUT_SHORT, 0),
    "cut-then-whole": (lambda line: line[:120] + line, LineKind.CUT_SHORT, 1),
    "whole-then-cut": (lambda line: line[:-1] + line[:120] + b"\n", LineKind.CUT_SHORT, 1),
    "nul": (lambda line: b"\0" * 4096 + line, LineKind.NUL_BYTES, 1),
    "glued": (lambda line: line[:-1] + line, LineKind.GLUED, 2),
    "blank": (lambda line: b" \r\n"[1:], LineKind.BLANK, 0),
    "bom": (lambda line: b"\xef\xbb\xbf" + line, LineKind.BOM, 1),
    "curly": (lambda line: line.replace(b'"', "“".encode()), LineKind.CURLY_QUOTES, 1),
    "console": (
        lambda line: b"[Task  1/ 4]  Current/Best: 0.00/ 0.00 GFLOPS\n",
        LineKind.CONSOLE,
        0,
    ),
    "console-then-whole": (lambda line: b"Done." + line, LineKind.CONSOLE, 1),
    "shape": (lambda line: b'{"loss": 0.5}\n', LineKind.WRONG_SHAPE, 0),
    "tail": (lambda line: line[-70:], LineKind.FRAGMENT, 0),
    "binary": (lambda line: b"\xff\xfd\x01\n", LineKind.CORRUPT, 0),
    "deep": (lambda line: b"[" * 100_000 + b"\n", LineKind.CONSOLE, 0),
}


def read(path, format):
    entries = list(Reader(path, format))
    faults = [(line, kind) for line, _, kind in entries if isinstance(kind, LineKind)]
    return faults, [data for _, data, meaning in entries if not isinstance(meaning, LineKind)]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("log", LOGS)
def test_damage_is_named_by_line_and_kind(tmp_path, log, damage):
    (format, lines), (spoil, kind, survivors) = LOGS[log], DAMAGE[damage]
    faults, records = read(write(tmp_path / "log", lines[0], spoil(lines[1]), lines[2]), format)
    assert faults == [(2, kind)]
    assert records == [lines[0], *[lines[1]] * survivors, lines[2]]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_file_in_another_encoding_gives_its_records_in_utf8(tmp_path, encoding):
    path = write(tmp_path / "log", b"".join(KERNEL).decode().encode(encoding))
    assert read(path, formats.AUTOTVM_LOG) == ([(1, LineKind.UTF_16)], KERNEL)


def test_lines_appended_in_utf16_are_recovered(tmp_path):
    path = write(tmp_path / "log", KERNEL[:18], b"".join(KERNEL[18:]).decode().encode("utf-16"))
    assert read(path, formats.AUTOTVM_LOG)[1] == KERNEL


def test_what_autotvm_accepts_is_not_damage(tmp_path):
    lines = [
        KERNEL[0][:-1] + b"\r\n",
        b"  " + KERNEL[1],
        KERNEL[2][:-1] + b"\r",
        edited(KERNEL[3], seconds=float("inf")),
        KERNEL[4].replace(b"llvm", "llvm -model=café".encode()),
        KERNEL[5][:-1],
    ]
    path = write(tmp_path / "log", b"# " + KERNEL[6], lines)
    assert read(path, formats.AUTOTVM_LOG) == ([(1, LineKind.COMMENT)], lines)


def test_each_tuner_has_its_own_idea_of_a_comment(tmp_path):
    path = write(tmp_path / "log", b" a remark\n", b" " + ANSOR[0])
    faults = [(1, LineKind.COMMENT), (2, LineKind.INDENTED)]
    assert read(path, formats.AUTO_SCHEDULER_LOG) == (faults, ANSOR[:1])
    path = write(tmp_path / "log", b"# a remark\n")
    assert read(path, formats.TUNING_RECORDS)[0] == [(1, LineKind.CONSOLE)]


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"config"', b'"settings"'), (b'"sp"', b'"xx"'), (b", {}]", b"]"), (b"], 0, ", b"], ")],
)
def test_valid_json_that_tvm_cannot_unpack_has_the_wrong_shape(tmp_path, old, new):
    path = write(tmp_path / "log", KERNEL[0].replace(old, new))
    assert read(path, formats.AUTOTVM_LOG) == ([(1, LineKind.WRONG_SHAPE)], [])


def test_a_workload_that_lost_its_middle_is_not_whole(tmp_path):
    path = write(tmp_path / "log", WORKLOADS[0][:400] + WORKLOADS[0][800:])
    assert read(path, formats.WORKLOADS) == ([(1, LineKind.WRONG_SHAPE)], [])


def test_an_endless_line_keeps_its_number_and_all_its_records(tmp_path):
    path = write(tmp_path / "log", KERNEL[0], KERNEL[1][:-1] * 6000, b"\n\n")
    faults, records = read(path, formats.AUTOTVM_LOG)
    assert set(faults) == {(2, LineKind.GLUED), (3, LineKind.BLANK)}
    assert records == [KERNEL[0], *[KERNEL[1]] * 6000]


def test_memory_does_not_follow_the_size_of_the_damage(tmp_path):
    path = write(tmp_path / "log", KERNEL[0])
    with path.open("r+b") as file:
        file.seek(40 << 20)
        file.write(KERNEL[1])
    tracemalloc.start()
    scan = scan_file(path, formats.AUTOTVM_LOG)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scan.records, scan.damage.lines) == (2, 1)
    assert peak < 25 << 20


def test_progress_reaches_the_size_of_the_file(tmp_path):
    path, calls = write(tmp_path / "log", KERNEL * 100), []
    scan_file(path, formats.AUTOTVM_LOG, lambda *call: calls.append(call[1:]))
    assert len(calls) > 1
    assert calls[-1] == (path.stat().st_size,) * 2
