"""Bug reports, and redaction of every output."""

import io
import json
import random
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from tests.support.cli import ROOT, tvmdoctor
from tests.support.environments import interpreter
from tests.support.logs import DAMAGED_RECORDS, EXAMPLES
from tvmdoctor import bug_report, explain
from tvmdoctor.cli import build_app
from tvmdoctor.render import Presentation, write_report
from tvmdoctor.render.redaction import Redactor

SNAPSHOT = ROOT / "tests" / "checks" / "environment" / "snapshots" / "recorded-linux-0.27.json"

# "zq" starts no word that the tool prints, so a planted name cannot appear by chance.
NAMES = st.text(string.ascii_lowercase, min_size=4, max_size=9).map("zq{}".format)
TOKENS = st.text(string.ascii_letters + string.digits, min_size=30, max_size=36).map("Zq9{}".format)
PLANTS = [
    "/home/{user}/models/a.onnx",
    "/Users/{user}/Desktop/x owned by {user}",
    "C:\\Users\\{user}\\AppData\\x",
    "C:\\\\Users\\\\{user} {host}\\\\x",
    "/mnt/c/Users/{user}/x",
    "{user}@{host}:~/tvm$ python tune.py",
    "{user}@{host}.com",
    "ssh://{user}:{token}@{host}/repo",
    "http://{host}.corp.example:8080/x?token={token}",
    "('{host}', 9190)",
    "--tracker {host}:9190",
    "TVM_TRACKER_HOST={host}",
    "Linux {host} 5.10.104-tegra",
    "USER={user}",
    "{ipv4}:9090",
    "[{ipv6}]:9090",
    "{mac}",
    "HF_TOKEN={token}",
    "'password': '{token}'",
    "Authorization: Bearer {token}",
    "ghp_{token}",
    "hf_{token}",
    "glpat-{token}",
    "['fetch', '--token', '{token}']",
    "fetch --hf-token {token}",
    "fetch --api-key={token}",
    "DB_PASS={token}",
    "WANDB_API_KEY={token}",
    "curl -sS -u {user}:{token} localhost",
    "['curl', '--user', '{user}:{token}']",
    "sshpass -p {token} ssh board",
    "docker login -u x -p {token}",
    "x?X-Amz-Signature={token}&y=1",
    "Cookie: {token}",
    "/home/users/{user}/tvm",
    "/home/z/{user}/tvm",
    "ssh: Could not resolve hostname {host}: no",
    "curl: (6) Could not resolve host: {host}",
    "ssh: connect to host {host} port 22",
    "srun: error: {host}: task 0",
    "on ip-{dashed} failed",
    "logs/rpc_{ipv4}.log",
    "logs/board_{dashed}_a.log",
]
SECRETS = st.fixed_dictionaries(
    {
        "user": NAMES,
        "host": NAMES.map("{}-01".format),
        "token": TOKENS,
        "ipv4": st.ip_addresses(network="10.0.0.0/8").map(str),
        "ipv6": st.ip_addresses(network="2001:db8::/32").map(str),
        "mac": st.binary(min_size=6, max_size=6).map(lambda data: data.hex(":")),
    }
).map(lambda secrets: secrets | {"dashed": secrets["ipv4"].replace(".", "-")})
FORMATS = ["text", "json", "junit", "sarif", "github", "markdown"]


def plant_everywhere(folder, secrets, planted):
    """Return the arguments that name a log, a script, a notebook, records and a snapshot."""
    home = folder / "home" / secrets["user"]
    home.mkdir(parents=True)
    record = {
        "input": ["llvm", planted, [], {}],
        "config": {"index": 1, "code_hash": None, "entity": []},
        "result": [[1e9], 4, 1.0, 1.0],
        "version": 0.2,
    }
    error = {"output_type": "error", "traceback": [f"FluxError: in a cell: {planted}"]}
    files = {
        "error.log": DAMAGED_RECORDS.replace("json.loads(row)", planted)
        + f"FluxError: {planted}\n",
        "tune.py": f"from tvm import relay  # {planted}\n",
        "tune.ipynb": json.dumps(
            {"cells": [{"cell_type": "code", "source": [], "outputs": [error]}]}
        ),
        "kernel.log": f"{json.dumps(record)}\n" * 20 + f"{planted}\n",
    }
    for name, text in files.items():
        (home / name).write_text(text)
    facts = SNAPSHOT.read_text().replace("/home/user", f"/home/{secrets['user']}")
    (home / "facts.json").write_text(facts)
    return [*(str(home / name) for name in files), "--snapshot", str(home / "facts.json")]


@settings(max_examples=40)
@given(
    secrets=SECRETS,
    plants=st.lists(st.sampled_from(PLANTS), min_size=1, max_size=3),
    format=st.sampled_from(FORMATS),
)
def test_nothing_planted_in_any_input_reaches_a_report(tmp_path_factory, secrets, plants, format):
    planted = " and ".join(plants).format(**secrets)
    inputs = plant_everywhere(tmp_path_factory.mktemp("case"), secrets, planted)

    def output(*arguments):
        result = CliRunner().invoke(build_app(list(arguments)), [*arguments, *inputs])
        assert "record-file-damaged" in result.stdout, result.exception
        return result.stdout

    assert secrets["user"] in output("explain", "--format=json")
    for text in (output("report"), output("explain", "--redact", "-v", f"--format={format}")):
        unwrapped = "".join(text.split()).replace("\\", "").replace("<!---->", "")
        assert [secret for secret in secrets.values() if secret in unwrapped] == []


ENDINGS = [
    "Cannot find config for target=llvm, workload=('dense', 1). A fallback configuration is used",
    "ModuleNotFoundError: No module named 'tvm.relay'",
    "",
]


@pytest.mark.parametrize("plant", PLANTS)
def test_no_piece_of_a_secret_survives_wherever_its_line_is_cut_or_wrapped(plant, kb, tmp_path):
    dice = random.Random(plant)
    secrets = {name: "".join(dice.choices("qzjxkv", k=12)) for name in ("user", "host")}
    secrets |= {"token": "".join(dice.choices("QZJXqzjx79", k=32)), "ipv4": "10.213.187.149"}
    secrets |= {
        "ipv6": "2001:db8:7a7b::9c9d",
        "mac": "7a:9b:7c:9d:7e:9f",
        "dashed": "10-213-187-149",
    }
    pieces = {value[at : at + 6] for value in secrets.values() for at in range(len(value) - 5)}
    planted, log = plant.format(**secrets), tmp_path / "error.log"
    hidden = 0
    for _ in range(12):
        # The plant straddles a wrap, the end of an excerpt, or its start before a match.
        width, gap = dice.choice([80, 120, 0, 0]), dice.choice(["word ", "word,"])
        lead = dice.choice([width * 2] if width else [200, 600, 900]) - dice.randrange(len(planted))
        line = ("FluxError: " + gap * 200)[: lead - 1] + f" {planted} " + gap * dice.randrange(34)
        line += dice.choice(ENDINGS) + " word" * dice.choice([0, 150])
        log.write_text(re.sub(f"(.{{{width}}})", "\\1\n", line) if width else line)
        found = explain(log, kb=kb).redacted()
        texts = [bug_report(log, snapshot=SNAPSHOT, kb=kb)]
        for format in FORMATS:
            stream, presentation = io.StringIO(), Presentation(format, verbose=True)
            write_report(found, presentation, stream)
            texts.append(stream.getvalue())
        for text in texts:
            hidden += bool(re.search("USER|HOST|ADDRESS|SECRET", text))
            assert [piece for piece in pieces if piece in text.replace("\\", "")] == [], line
    assert hidden  # The plant did reach the output.


def test_the_command_redacts_from_whole_lines_and_its_own_errors_too(tmp_path):
    line = "FluxError: zqada " + "word " * 200 + "/home/zqada/x\n"
    for arguments in (["explain", "-"], ["run", "--", "sh", "-c", "cat >&2; exit 1"]):
        done = tvmdoctor(arguments[0], "--redact", "--format=json", *arguments[1:], input=line)
        assert "FluxError: USER word" in done.stdout
    assert "zqada" not in tvmdoctor("explain", "--redact", "/home/zqada/gone.log").stderr


@pytest.mark.parametrize("plant", PLANTS)
def test_each_kind_of_secret_is_removed_on_its_own(plant):
    secrets = {"user": "zqada", "host": "zqbox", "token": "Zq9" * 12, "ipv4": "10.1.2.3"}
    secrets |= {"ipv6": "2001:db8::7", "mac": "0a:1b:2c:3d:4e:5f", "dashed": "10-1-2-3"}
    text = plant.format(**secrets)
    assert [secret for secret in secrets.values() if secret in Redactor([text]).redact(text)] == []


@pytest.mark.parametrize(
    "text",
    [
        "connected from ('127.0.0.1', 9090), bind to 0.0.0.0:9190",
        "apache-tvm==0.27.0.post1 nvidia-cublas-cu12==12.1.3.1 at 10:20:30",
        "tvm::runtime::Backtrace() in libtvm.so: memcpy@GLIBC_2.14",
        "see https://tvm.apache.org/docs/errors.html and graph_executor.cc:9012",
        "llvm -keys=cpu -mtriple=aarch64-linux-gnu, device key 'rasp4b', target_host='llvm'",
        "tr-a-peak@32: 1.000000, Unexpected token: ')'",
        "disabled_pass=['FuseOps'] --max-tokens 100 --tokenizer gpt2, signature: add(a, b)",
        "libcublas.so.12.1.3.1 nvidia_cudnn_cu12-8.9.2.26.dist-info conv2d_1_2_3_4",
    ],
)
def test_what_a_maintainer_needs_is_left_alone(text):
    assert Redactor([text]).redact(text) == text


def test_this_machines_own_names_are_removed_wherever_they_stand(monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "zqada")
    monkeypatch.setattr("socket.gethostname", lambda: "zqbox.lab.example")
    monkeypatch.setenv("HOME", "/srv/people/7")
    assert (
        Redactor().redact("/data/zqada_runs on ZQBOX, /srv/people/7/x")
        == "/data/USER_runs on HOST, ~/x"
    )


def test_a_report_never_overwrites(tmp_path):
    (tmp_path / "bug.md").write_text("mine")
    assert tvmdoctor("report", "--snapshot", SNAPSHOT, "-o", tmp_path / "bug.md").returncode == 2
    assert (tmp_path / "bug.md").read_text() == "mine"


@pytest.mark.slow
def test_a_report_on_real_tvm_has_every_part():
    log = EXAMPLES / "nothing-to-export.log"
    done = tvmdoctor("report", log, "--python", interpreter("0.9"), "--reproduce")
    assert done.returncode == 0, done.stderr
    environment, quoted, findings, experiment = done.stdout.split("\n## ")
    assert "0.9.dev0" in environment
    assert "Traceback (most recent call last):" in quoted and "Tar error" in quoted
    assert "`nothing-to-export`" in findings
    assert "| export | llvm | passed |" in experiment
