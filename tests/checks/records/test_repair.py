import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.checks.records.samples import (
    ANSOR,
    KERNEL,
    RECORD_FILE,
    TRIALS,
    WORKLOAD_FILE,
    WORKLOADS,
    in_format_0_1,
    observed,
    write,
    write_database,
)
from tvmdoctor import repair_records
from tvmdoctor.kb.errors import InputError

NOISE = [
    b"\n",
    b"\0" * 7,
    b"\0" * 900,
    b"\xef\xbb\xbf",
    b"Done.\n",
    b"\r[Task 1/4] 0.00 GFLOPS",
    b"\xff{",
]


@st.composite
def damaged(draw, lines):
    """Return the damaged file's parts, and the positions of the lines that are still whole."""
    parts, whole = [], []
    for position, line in enumerate(lines):
        start = draw(st.integers(1, len(line) - 3))
        end = draw(st.integers(start + 1, len(line) - 2))
        spoiled = {
            "cut": line[:start] + b"\n",
            "cut and glued": line[:start],
            "zeroed": line[:start] + b"\0" * (end - start) + line[end:],
            "beheaded": b"\n" + line[start:],
        }
        intact = {"untouched": line, "glued": line[:-1], "curly": line.replace(b'"', "”".encode())}
        fate = draw(st.sampled_from(["untouched", "untouched", *intact, *spoiled]))
        noise = draw(st.sampled_from([b"", b"", b"", *NOISE]))
        parts.append(b"\n" + intact[fate] if fate == "curly" else noise + (intact | spoiled)[fate])
        whole += [position] * (fate in intact)
    return parts, whole


@pytest.mark.parametrize(
    "lines",
    [KERNEL[10:18], ANSOR, list(map(in_format_0_1, KERNEL[:6]))],
    ids=["0.2", "ansor", "0.1"],
)
@given(data=st.data())
def test_no_whole_record_is_lost_or_invented_and_a_second_repair_changes_nothing(lines, data):
    parts, whole = data.draw(damaged(lines[1:]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        repair_records(write(folder / "in", lines[0], parts), folder / "once")
        repair_records(folder / "once", folder / "twice")
        expected = b"".join([lines[0], *(lines[1 + position] for position in whole)])
        assert (folder / "once").read_bytes() == (folder / "twice").read_bytes() == expected
        assert not (folder / "twice.dropped").exists()


def pairs(folder):
    """Each record with its index replaced by the workload that it names."""
    workloads = (folder / WORKLOAD_FILE).read_bytes().splitlines(keepends=True)
    trials = (folder / RECORD_FILE).read_bytes().splitlines(keepends=True)
    return [(workloads[json.loads(line)[0]], line.partition(b",")[2]) for line in trials]


def original_pairs(positions):
    return [
        (WORKLOADS[position % 3], TRIALS[position].partition(b",")[2]) for position in positions
    ]


@given(workloads=damaged(WORKLOADS), trials=damaged(TRIALS))
def test_every_record_of_a_database_stays_with_its_own_workload(workloads, trials):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_database(folder / "in", workloads[0], trials[0])
        if not workloads[1]:
            with pytest.raises(InputError, match="no whole workload"):
                repair_records(folder / "in", folder / "once")
            return
        repair_records(folder / "in", folder / "once")
        repair_records(folder / "once", folder / "twice")
        expected = original_pairs(p for p in trials[1] if p % 3 in workloads[1])
        assert pairs(folder / "once") == pairs(folder / "twice") == expected
        assert not (folder / "twice.dropped").exists()


@pytest.mark.parametrize(
    ("workloads", "survivors"),
    [
        ([WORKLOADS[0], WORKLOADS[2]], {0, 2}),
        (WORKLOADS[1:], {1, 2}),
        ([WORKLOADS[0][:500], b"\0" * 9000, WORKLOADS[1][-500:], WORKLOADS[2]], {2}),
        ([b"\0" * 9000, WORKLOADS[2]], {2}),
    ],
    ids=["middle-deleted", "first-deleted", "two-under-one-hole", "two-zeroed"],
)
def test_indices_are_put_right_when_whole_lines_have_vanished(tmp_path, workloads, survivors):
    folder = write_database(tmp_path / "in", workloads)
    assert "database-workload-missing" in observed(folder)
    repair_records(folder, tmp_path / "out")
    assert pairs(tmp_path / "out") == original_pairs(p for p in range(9) if p % 3 in survivors)
    assert observed(tmp_path / "out") == {}


def test_a_record_is_dropped_rather_than_guessed_onto_one_of_two_workloads(tmp_path):
    folder = write_database(tmp_path / "in", [b"\0" * 900, WORKLOADS[2], WORKLOADS[2]])
    repair_records(folder, tmp_path / "out")
    assert pairs(tmp_path / "out") == []
    assert (tmp_path / "out.dropped").read_bytes().count(b"workload is missing") == 9


def test_what_is_dropped_is_kept_with_its_line_number(tmp_path):
    log = write(tmp_path / "in.log", b"# mine\n", KERNEL[0], KERNEL[1][:50], KERNEL[2], ANSOR[0])
    repair_records(log, tmp_path / "out.log")
    assert (tmp_path / "out.log").read_bytes() == b"# mine\n" + KERNEL[0] + KERNEL[2]
    assert (tmp_path / "out.log.dropped").read_bytes().splitlines(keepends=True) == [
        b"in.log:3: cut short: " + KERNEL[1][:50] + b"\n",
        b"in.log:4: another tuner's record: " + ANSOR[0],
    ]
    repair_records(log, tmp_path / "ansor.log", tuner="auto-scheduler")
    assert (tmp_path / "ansor.log").read_bytes() == b"# mine\n" + ANSOR[0]


def test_the_last_run_is_kept_and_never_guessed(tmp_path):
    first, last = [KERNEL[0], KERNEL[5]], [KERNEL[1], KERNEL[6]]
    repair_records(write(tmp_path / "in", first, last), tmp_path / "out", last_run=True)
    assert (tmp_path / "out").read_bytes() == b"".join(last)
    uneven = write(tmp_path / "in", KERNEL[10], last)
    with pytest.raises(InputError, match="--run-length"):
        repair_records(uneven, tmp_path / "other", last_run=True)
    repair_records(uneven, tmp_path / "other", run_length=2)
    assert (tmp_path / "other").read_bytes() == b"".join(last)
