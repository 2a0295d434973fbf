"""Whatever we do to a real tracker, proxy or server, TVM's own client can use it afterwards."""

import contextlib
import signal
import socket
import struct
import subprocess

import psutil
import pytest

from tests.support.cli import TVMDOCTOR, tvmdoctor, tvmdoctor_json
from tests.support.environments import interpreter
from tests.support.farm import HOST, Farm, free, queues, until
from tvmdoctor.checks.probes.child import wire
from tvmdoctor.checks.probes.child.relay import Relay

pytestmark = pytest.mark.slow
# The first request of a session: its size, kInitServer, the protocol's version, no arguments.
INIT = struct.pack("<QiQ5si", 21, 2, 5, b"0.8.0", 0)


class Lab:
    """One device of each kind: board and phone through a tracker, desk and tablet directly."""

    def __init__(self, era, farm):
        self.era, self.farm, self.gate = era, farm, farm.folder / "gate"
        self.tracker = farm.start("tracker")
        self.desk, self.proxy = farm.start("server", "desk", gate=self.gate), farm.start("proxy")
        farm.start("server", "board", self.tracker, self.gate)
        farm.start("device", "phone", farm.start("proxy", through=self.tracker), self.gate)
        farm.start("device", "tablet", self.proxy, self.gate)

    def wait_until_free(self):
        all_free = {key: {"free": 1, "pending": 0} for key in ("board", "phone")}
        until(lambda: queues(self.tracker) == all_free, 30)

    def assert_serving(self):
        self.wait_until_free()
        for key in ("board", "phone"):
            assert self.farm.runs_a_kernel(self.tracker, key, tracked=True), key
        assert self.farm.runs_a_kernel(self.desk, "desk")
        assert self.farm.runs_a_kernel(self.proxy, "tablet")
        self.wait_until_free()

    @contextlib.contextmanager
    def stalled(self):
        """Sessions start, then answer nothing. Yields a test of whether one has started."""
        reached = self.gate.with_suffix(".reached")
        self.gate.touch()
        try:
            yield reached.exists
        finally:
            self.gate.unlink()
            reached.unlink(missing_ok=True)


@pytest.fixture(scope="module", params=["0.27", "0.9"])
def started(request):
    with Farm(request.param) as farm:
        yield Lab(request.param, farm)


@pytest.fixture
def lab(started, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    started.wait_until_free()
    return started


# Older servers outlive a session that fails, so the slower cases run against the newest only.
newest = pytest.mark.parametrize("started", ["0.27"], indirect=True)


@pytest.fixture
def python(request, lab, tmp_path, monkeypatch):
    if request.param == "broken":
        (tmp_path / "site" / "tvm").mkdir(parents=True)
        (tmp_path / "site" / "tvm" / "libinfo.py").touch()
        (tmp_path / "site" / "tvm" / "__init__.py").write_text("raise OSError('no libtvm.so')")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    return interpreter(lab.era if request.param == "working" else "no-tvm")


def run(command, python, *arguments):
    """The findings about remotes, and the document."""
    stage = ["--stage", "rpc"] if command == "reproduce" else []
    _, document = tvmdoctor_json(command, "--python", python, *stage, *arguments)
    rules = [finding["rule"] for finding in document["findings"]]
    return [rule for rule in rules if rule.startswith(("rpc", "tracker", "stage"))], document


def rows(document, title):
    return next(table["rows"] for table in document["tables"] if table["title"] == title)


@pytest.mark.parametrize(
    ("started", "python"),
    [("0.27", "working"), ("0.27", "broken"), ("0.27", "empty"), ("0.9", "empty")],
    indirect=True,
)
def test_check_and_snapshot(lab, python):
    tracker, desk = lab.tracker.address, lab.desk.address
    for arguments, expected in [
        (["--tracker", tracker, "--rpc", desk], ["rpc-key-unknown"]),  # desk wants its key.
        (
            ["--tracker", tracker, "--rpc", lab.proxy.address, "--key", "tablet"],
            ["rpc-key-unknown"],
        ),
        (["--tracker", desk, "--rpc", tracker], ["rpc-wrong-service"] * 2),
    ]:
        found, document = run("check", python, *arguments)
        assert found == expected, document
        lab.assert_serving()
    taken = tvmdoctor("snapshot", "--python", python, "--rpc", desk, "--key", "desk")
    _, document = tvmdoctor_json("check", "--snapshot", "-", input=taken.stdout)
    state = "cpu (1)" if python == interpreter(lab.era) else "answers"
    assert rows(document, "Remotes")[0][2].startswith(state)
    lab.assert_serving()


def test_a_device_behind_a_proxy_is_listed_under_its_own_key(lab):
    found, document = run("check", interpreter(lab.era), "--tracker", lab.tracker.address)
    assert found == []
    assert [row[:2] for row in rows(document, "Tracker")] == [["board", "1"], ["phone", "1"]]
    assert [row[::2] for row in rows(document, "Remotes")] == [
        ["board", "cpu (1)"],
        ["phone", "cpu (1)"],
    ]
    lab.assert_serving()


@pytest.mark.parametrize(
    ("started", "option", "service", "key", "expected"),
    [
        ("0.27", "--tracker", "tracker", "phone", []),
        ("0.27", "--rpc", "desk", "desk", []),
        ("0.27", "--rpc", "desk", "dusk", ["rpc-key-unknown"]),
        ("0.27", "--rpc", "tracker", "board", ["rpc-wrong-service"]),
        ("0.27", "--tracker", "desk", "desk", ["rpc-wrong-service"]),
        ("0.9", "--tracker", "tracker", "phone", []),
        ("0.9", "--rpc", "desk", "desk", []),
    ],
    indirect=["started"],
)
def test_reproduce(lab, option, service, key, expected):
    address = getattr(lab, service).address
    found, document = run("reproduce", interpreter(lab.era), option, address, "--key", key)
    assert found == expected, document
    assert (document["steps"][-1]["status"] == "passed") == (not expected)
    lab.assert_serving()


@newest
@pytest.mark.parametrize("python", ["broken", "empty"], indirect=True)
def test_reproduce_without_a_working_tvm(lab, python):
    found, document = run("reproduce", python, "--tracker", lab.tracker.address, "--key", "phone")
    assert (found, document["steps"][-1]["status"]) == ([], "skipped")
    lab.assert_serving()


@pytest.mark.parametrize(
    ("started", "command"), [("0.27", "check"), ("0.9", "reproduce")], indirect=["started"]
)
def test_a_client_of_another_release(lab, command):
    other = interpreter("0.9" if lab.era == "0.27" else "0.27")
    found, document = run(command, other, "--rpc", lab.desk.address, "--key", "desk")
    assert found == ["rpc-version-mismatch"], document
    lab.assert_serving()


@newest
@pytest.mark.parametrize(
    ("command", "number"), [("check", signal.SIGINT), ("reproduce", signal.SIGTERM)]
)
def test_an_interruption_in_mid_session(lab, command, number):
    arguments = ["--tracker", lab.tracker.address, "--key", "phone"]
    with lab.stalled() as has_started:
        process = subprocess.Popen(
            [TVMDOCTOR, command, "--python", interpreter(lab.era), *arguments],
            stdout=subprocess.DEVNULL,
        )
        try:
            until(has_started)
        finally:
            process.send_signal(number)
            code = process.wait(60)
    assert code == 128 + number
    lab.assert_serving()


@newest
def test_a_timeout_in_mid_session(lab):
    arguments = ["--tracker", lab.tracker.address, "--timeout", "36"]
    with lab.stalled():
        found, _ = run("check", interpreter(lab.era), *arguments)
    assert found == ["rpc-servers-busy"] * 2
    lab.assert_serving()


def test_a_timeout_in_the_queue_of_a_busy_server(lab):
    with connect((HOST, lab.desk.port), "desk") as holder:
        receive_greeting(holder)
        arguments = ["--rpc", lab.desk.address, "--key", "desk", "--timeout", "12"]
        assert run("check", interpreter("no-tvm"), *arguments)[0] == ["rpc-servers-busy"]
    lab.assert_serving()


def connect(address, key):
    link = socket.create_connection(address, 60)
    link.sendall(wire.as_number(wire.SERVER_MAGIC) + wire.as_text("client:" + key))
    return link


def receive_greeting(link):
    assert wire.receive_number(link) == wire.SERVER_MAGIC
    wire.receive_text(link)


def die_at_once(link):
    pass


def die_with_the_greeting_unread(link):
    link.recv(1, socket.MSG_PEEK)


def die_in_mid_packet(link):
    receive_greeting(link)
    link.sendall(INIT[:15])


def die_before_the_answer(link):
    receive_greeting(link)
    link.sendall(INIT)


def die_with_the_answer_unread(link):
    die_before_the_answer(link)
    link.recv(1, socket.MSG_PEEK)


FATAL = [die_in_mid_packet, die_with_the_answer_unread]


@pytest.mark.parametrize(
    "die", [die_at_once, die_with_the_greeting_unread, die_before_the_answer, *FATAL]
)
def test_a_child_may_be_killed_at_any_point(lab, die):
    for server, key in [(lab.desk, "direct#desk"), (lab.proxy, "direct#tablet"), (None, "#phone")]:
        with Relay((HOST, lab.tracker.port), server and (HOST, server.port), 60, 0) as relay:
            with connect(relay.address, key) as link:
                die(link)
            until(lambda: relay.visits)
    lab.assert_serving()


@newest
@pytest.mark.parametrize("die", FATAL)
def test_without_the_relay_that_would_end_the_server(lab, die):
    with lab.farm.start("server") as server:
        with connect((HOST, server.port), "") as link:
            die(link)
        until(lambda: psutil.Process(server.pid).status() == psutil.STATUS_ZOMBIE, 30)


@newest
def test_a_request_that_waits_for_a_busy_device_takes_nothing(lab):
    with Relay((HOST, lab.tracker.port), None, 60, 0) as relay:
        with connect(relay.address, "#phone") as holder:
            receive_greeting(holder)
            with connect(relay.address, "#phone"):
                until(lambda: queues(lab.tracker)["phone"]["pending"])
        until(lambda: free(lab.tracker, "phone"))
    lab.assert_serving()


@newest
def test_the_standalone_probe(lab):
    arguments = ["--tracker", lab.tracker.address, "--rpc", lab.desk.address, "--key", "phone"]
    tvmdoctor("snapshot", "--standalone", "-o", "probe.py", *arguments)
    taken = subprocess.check_output([interpreter("no-tvm"), "probe.py"], text=True)
    _, document = tvmdoctor_json("check", "--snapshot", "-", input=taken)
    states = sorted(row[2].split()[0] for row in rows(document, "Remotes"))
    assert states == ["answers;", "failed:"]
    lab.assert_serving()
