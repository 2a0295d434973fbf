import pytest

from tests.support.cli import ROOT, advice, tvmdoctor, tvmdoctor_json
from tests.support.environments import interpreter

HEALTHY = ROOT / "tests/checks/environment/snapshots/recorded-linux-0.27.json"


def test_a_healthy_report_is_one_screen(tmp_path):
    done = tvmdoctor("check", "--snapshot", HEALTHY, cwd=tmp_path)
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[-1]) == (0, "No errors or warnings.")
    assert len(lines) <= 28
    assert max(map(len, lines)) <= 80


def test_the_configuration_asks_unless_the_command_line_does(tmp_path):
    (tmp_path / "tvmdoctor.toml").write_text('targets = ["cuda"]\ntvm = "<0.27"\n')
    for arguments, cuda in (([], True), (["--target", "llvm"], False)):
        code, document = tvmdoctor_json("check", "--snapshot", HEALTHY, *arguments, cwd=tmp_path)
        rules = [finding["rule"] for finding in document["findings"]]
        assert (code, rules[0]) == (1, "tvm-version-out-of-range")
        assert ("device-api-not-enabled" in rules) == cuda


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--need", "tunning"], "Did you mean tuning?"),
        (["--target", "{kind: llvm}"], "not valid JSON"),
        (["--tracker", "9190"], "HOST:PORT"),
        (["--key", "board"], "--tracker or --rpc"),
        (["--timeout", "0"], "--timeout"),
        (["--snapshot", "absent.json"], "No such file"),
        (["--baseline", "."], "Is a directory"),
        (["--snapshot", HEALTHY, "--python", "python3"], "not both"),
        (["--python", "true"], "Python 3.6 or newer"),
        (["absent.py"], "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_misuse_gets_one_line(tmp_path, arguments, reason):
    done = tvmdoctor("check", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert reason in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "code", "words"),
    [("0.9", 0, ""), ("no-tvm", 1, " apache-tvm==")],
)
def test_exit_codes_on_real_installs(tmp_path, name, code, words):
    status, document = tvmdoctor_json("check", "--python", interpreter(name), cwd=tmp_path)
    assert (status, len(document["findings"])) == (code, code)
    assert words in "".join(map(advice, document["findings"]))
    assert list(tmp_path.iterdir()) == []
