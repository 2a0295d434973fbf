"""The gate's configuration."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cli import tvmdoctor, tvmdoctor_json
from tests.support.forms import FORMS, saved, zipped
from tests.support.logs import DAMAGED_RECORDS
from tvmdoctor.checks.targets import parse_target
from tvmdoctor.gate import Config, load_config, parse_config
from tvmdoctor.kb.errors import InputError

SETTINGS = """\
targets = ["llvm"]
needs = ["tuning"]
tvm = ">=0.25,<0.28"
fail-on = "warning"
ignore = { no-tuning-record = "We do not tune in CI" }
"""
EXPECTED = Config(
    targets=["llvm"],
    needs=["tuning"],
    tvm=">=0.25,<0.28",
    fail_on="warning",
    ignore={"no-tuning-record": "We do not tune in CI"},
)


SAVED = {
    **{form: saved(form, SETTINGS) for form in FORMS},
    "plain": SETTINGS.encode(),
    "cp1252": ("# café\n" + SETTINGS).encode("cp1252"),
    "zipped under its own name": zipped(**{"notes.txt": "a b", "tvmdoctor.toml": SETTINGS}),
    "fenced": f"```toml\n{SETTINGS}```\n".encode(),
    "with its table": f"[tool.tvmdoctor]\n{SETTINGS}".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_settings_load_however_they_were_saved(form, kb, tmp_path):
    (tmp_path / "tvmdoctor.toml").write_bytes(SAVED[form])
    assert load_config(kb, tmp_path / "tvmdoctor.toml") == EXPECTED


@pytest.mark.parametrize("data", [b"", b"\n", b"# Nothing yet.\n"])
def test_a_file_without_settings_gives_the_defaults(data, kb, tmp_path):
    (tmp_path / "tvmdoctor.toml").write_bytes(data)
    assert load_config(kb, tmp_path / "tvmdoctor.toml") == Config()


def test_settings_that_were_cut_short_in_their_archive_are_refused(kb, tmp_path):
    (tmp_path / "tvmdoctor.toml").write_bytes(saved("gzip", SETTINGS)[:-12])
    with pytest.raises(InputError, match="is damaged"):
        load_config(kb, tmp_path / "tvmdoctor.toml")


@pytest.mark.parametrize("form", ["gzip", "bzip2", "xz", "zip", "gzip in zip", "tar.gz"])
def test_no_cut_in_an_archive_gives_weaker_settings(form, kb, tmp_path):
    path, data, weakened = tmp_path / "tvmdoctor.toml", saved(form, SETTINGS), []
    for length in range(1, len(data)):
        path.write_bytes(data[:length])
        with contextlib.suppress(InputError):
            weakened += [length] * (load_config(kb, path) != EXPECTED)
    assert weakened == []


def test_the_nearest_settings_inside_the_repository_apply(kb, tmp_path, monkeypatch):
    inner = tmp_path / "project" / "package"
    inner.mkdir(parents=True)
    (tmp_path / "pyproject.toml").write_text(f"[tool.tvmdoctor]\n{SETTINGS}")
    (inner / "pyproject.toml").write_text('[project]\ndependencies = ["tvmdoctor"]\n')
    monkeypatch.chdir(inner)
    assert load_config(kb) == EXPECTED
    (inner.parent / ".git").mkdir()
    assert load_config(kb) == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('target = ["llvm"]', "unknown key target. Did you mean targets?"),
        ('fail_on = "never"', "Did you mean fail-on?"),
        ('python = "/bin/evil"', "unknown key python"),
        ('fail-on = "info"', 'fail-on is "error"'),
        ('targets = "llvm"', "targets"),
        ('tvm = "0.25"', "is not a range"),
        ('ignore = ["no-tuning-record"]', "a table of rule-id"),
        ('ignore = { no-tuning-record = " " }', "give a reason"),
        ('ignore = { no-tuning-recrod = "x" }', "Did you mean no-tuning-record?"),
        ("targets = [", "not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_an_error_that_says_what_to_change(text, message, kb):
    with pytest.raises(InputError) as raised:
        parse_config(text, kb)
    assert message in str(raised.value)


@given(st.integers(0, len(SETTINGS)), st.integers(0, 9), st.text(max_size=5))
def test_any_edit_gives_settings_or_an_input_error(kb, start, length, inserted):
    try:
        assert isinstance(
            parse_config(SETTINGS[:start] + inserted + SETTINGS[start + length :], kb), Config
        )
    except InputError as error:
        assert str(error)


def test_an_ignored_rule_passes_the_gate_and_stays_visible(tmp_path):
    (tmp_path / "tvmdoctor.toml").write_text('[ignore]\nrecord-file-damaged = "Mended upstream"')
    code, document = tvmdoctor_json("explain", "-", input=DAMAGED_RECORDS, cwd=tmp_path)
    assert (code, document["findings"], document["ignored"][0]["reason"]) == (
        0,
        [],
        "Mended upstream",
    )


def test_the_flag_outranks_the_file(tmp_path):
    (tmp_path / "tvmdoctor.toml").write_text('fail-on = "never"')
    codes = [
        tvmdoctor("explain", "-", *flags, input=DAMAGED_RECORDS, cwd=tmp_path).returncode
        for flags in ([], ["--fail-on", "error"])
    ]
    assert codes == [0, 1]


@pytest.mark.parametrize(
    "text",
    [
        'targets = [{ kind = "llvm", mattr = ["+avx2"], num-cores = 4 }]',
        'targets = { kind = "llvm", mattr = ["+avx2"], num-cores = 4 }',
        '[[targets]]\nkind = "llvm"\nmattr = ["+avx2"]\nnum-cores = 4',
    ],
)
def test_a_target_may_be_a_table(text, kb):
    (target,) = parse_config(text, kb).targets
    assert parse_target(target).as_config() == {"kind": "llvm", "mattr": ["+avx2"], "num-cores": 4}
