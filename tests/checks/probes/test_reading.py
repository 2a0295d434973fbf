import json
from pathlib import Path

import pytest

from tests.support.cli import tvmdoctor_json
from tests.support.forms import FORMS, saved, zipped
from tvmdoctor.checks.probes.reading import read_snapshot
from tvmdoctor.kb.errors import InputError

ORIGINAL = Path(__file__).parents[1] / "environment/snapshots/recorded-linux-0.27.json"
TEXT = ORIGINAL.read_text()
PASTED = {
    **{form: saved(form, TEXT) for form in FORMS},
    "paired curly quotes": TEXT.replace(' "', " “").replace('"', "”").encode(),
    "markdown": f'My target is {{"kind": "llvm"}}.\n```json\n{TEXT}```\nThanks {{"a"'.encode(),
    "notebook": json.dumps(
        {"cells": [{"cell_type": "code", "outputs": [{"text": TEXT}]}]}
    ).encode(),
    "beside a log": zipped(log="Traceback", snapshot=TEXT),
    "sorted keys": json.dumps(json.loads(TEXT), sort_keys=True).encode(),
    "newer facts": json.dumps(json.loads(TEXT) | {"tpu": {"devices": 1}}).encode(),
}


@pytest.mark.parametrize("way", PASTED)
def test_a_pasted_snapshot_reads_the_same(tmp_path, way):
    (tmp_path / "pasted").write_bytes(PASTED[way])
    assert read_snapshot(tmp_path / "pasted") == read_snapshot(ORIGINAL)


def test_a_snapshot_on_standard_input():
    piped = tvmdoctor_json("check", "--snapshot", "-", input=TEXT)[1]
    assert piped["steps"] == tvmdoctor_json("check", "--snapshot", ORIGINAL)[1]["steps"] != []


def test_curly_quotes_in_a_packed_snapshots_own_text_are_kept(tmp_path):
    text = json.dumps(json.loads(TEXT) | {"tool": "“a” ‘b’ &lt;"}, ensure_ascii=False)
    (tmp_path / "packed").write_bytes(saved("gzip", text))
    assert read_snapshot(tmp_path / "packed").tool == "“a” ‘b’ &lt;"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        ("\0\1\2", "not a snapshot"),
        ('{"schema": 1, "findings": []}', "not a snapshot"),
        (TEXT[:3000], "cut short"),
        (TEXT.replace('"tvmdoctor_snapshot": 1', '"tvmdoctor_snapshot": 2'), "upgrade"),
        (TEXT.replace('"cores": 2', '"cores": "two"'), "host.cores"),
        ('{"tvmdoctor_snapshot": 1}', "not a valid snapshot"),
        ('{"tvmdoctor_snapshot":' + "[" * 100_000, "damaged"),
    ],
    ids=lambda value: repr(value[-16:]),
)
def test_anything_else_is_refused_with_its_reason(tmp_path, text, reason):
    (tmp_path / "file").write_text(text)
    with pytest.raises(InputError, match=reason):
        read_snapshot(tmp_path / "file")
