import base64
import os
import pickle

import pytest

from tests.checks.records.samples import (
    ANSOR,
    FIXTURES,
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
from tvmdoctor.checks.records.sources import Database, is_record_input, locate

TRACEBACK = b'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n'
PROGRESS = b"[Task  1/ 4]  Current/Best:    1.00/   2.00 GFLOPS | Progress: (5/5) | 3.10 s Done.\n"


@pytest.mark.parametrize(
    "content",
    [
        KERNEL,
        ANSOR,
        TRIALS,
        WORKLOADS,
        [in_format_0_1(KERNEL[0])],
        [b"# tuned on a board\n", KERNEL[0]],
        [KERNEL[0][:288]],
        [KERNEL[0], b"\0" * 5000, KERNEL[1][:90]],
        [b"\0" * 600_000, *KERNEL],
        [KERNEL[0][300:], *KERNEL[1:4]],
        [b"".join(KERNEL).decode().encode("utf-16")],
        [b"".join(KERNEL).decode().encode("utf-16-le")],
        [b"\xef\xbb\xbf", KERNEL[0]],
        [KERNEL[0].replace(b'"', "”".encode())],
        [PROGRESS, *KERNEL, TRACEBACK],
    ],
    ids=lambda _: "",
)
def test_a_record_file_is_known_however_damaged(tmp_path, content):
    assert is_record_input(write(tmp_path / "anything.txt", content))


@pytest.mark.parametrize(
    "content",
    [
        [],
        [TRACEBACK],
        [b"My log starts with\n", KERNEL[0], b"and does not load. Why?\n"],
        [KERNEL[0], b"json.decoder.JSONDecodeError: Extra data: line 1 column 495\n"],
        [b"It fails:\n", TRACEBACK, *KERNEL[:5]],
        [PROGRESS * 300, *KERNEL],
        [b'{"input": ["a.png", "b.png"], "output": 3}\n'],
        [b'{"nodes": [{"op": "null", "name": "data", "inputs": []}]}'],
        [bytes(range(256)) * 40],
    ],
    ids=lambda _: "",
)
def test_other_input_is_not_taken_for_records(tmp_path, content):
    assert not is_record_input(write(tmp_path / "kernel.log", content))


def test_folders_pipes_and_missing_files(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    assert is_record_input(FIXTURES / "database-0.25")
    assert not any(map(is_record_input, [tmp_path, tmp_path / "pipe.json", tmp_path / "missing"]))


def test_a_database_is_one_source_by_its_folder_or_either_file(tmp_path):
    folder = write_database(tmp_path / "tune")
    files = (folder / WORKLOAD_FILE, folder / RECORD_FILE)
    assert locate([*files, folder]) == [Database(files[0], *files)]


def test_database_files_with_other_names_are_paired_by_content(tmp_path):
    files = write(tmp_path / "a.json", WORKLOADS), write(tmp_path / "b.json", TRIALS)
    for path in (*files, tmp_path):
        assert locate([path]) == [Database(path, *files)]


def test_a_pickled_log_is_named_and_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    field = base64.b64encode(pickle.dumps(Marker()))
    log = write(tmp_path / "kernel.log", b"\t".join([b"llvm", field, field, field, b"0.2\n"]))
    assert is_record_input(log)
    assert list(observed(log)) == ["record-file-pickled"]
    assert not (tmp_path / "unpickled").exists()
