"""Real trackers and servers on 127.0.0.1."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import time

import pytest

from tests.checks.environment.clones import assert_first, checked, rules, statuses, wording
from tests.support.environments import interpreter

pytestmark = pytest.mark.slow
HOST = "127.0.0.1"
TRACKER_MAGIC, PUT, REQUEST, SUMMARY = 0x2F271, 3, 4, 6


class Service:
    def __init__(self, era, module, *arguments):
        with socket.create_server((HOST, 0)) as free:
            self.port = free.getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        where = ["--host", HOST, "--port", str(self.port), "--port-end", str(self.port + 1)]
        self.process = subprocess.Popen(
            [interpreter(era), "-m", f"tvm.exec.{module}", *where, *arguments],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGKILL)
        self.process.wait()


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def greet(tracker):
    link = socket.create_connection((HOST, tracker.port), 60)
    link.sendall(struct.pack("<i", TRACKER_MAGIC))
    link.recv(4)
    return link


def call(link, *message):
    data = json.dumps(message).encode()
    link.sendall(struct.pack("<i", len(data)) + data)
    (size,) = struct.unpack("<i", link.recv(4, socket.MSG_WAITALL))
    return json.loads(link.recv(size, socket.MSG_WAITALL))


def free(tracker, key):
    try:
        with greet(tracker) as link:
            return call(link, SUMMARY)[1]["queue_info"].get(key, {}).get("free", 0)
    except ConnectionRefusedError:
        return 0


def listens(service):
    with socket.socket() as link:
        return link.connect_ex((HOST, service.port)) == 0


def join(tracker, key, era="0.9"):
    return Service(era, "rpc_server", "--tracker", tracker.address, "--key", key)


@pytest.fixture(scope="module")
def tracker():
    """With two servers under the key board."""
    with Service("0.9", "rpc_tracker") as tracker:
        until(lambda: listens(tracker))
        with join(tracker, "board"), join(tracker, "board"):
            yield tracker


@pytest.fixture
def farm(tracker):
    until(lambda: free(tracker, "board") == 2)
    return tracker


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield held.getsockname()[1]


def table(report, title):
    return next(each.rows for each in report.tables if each.title == title)


def test_every_server_of_a_farm_is_visited_and_given_back(kb, farm):
    report = checked(kb, interpreter("0.9"), tracker=farm.address)
    assert report.findings == []
    assert ["board", "2", "0", "0"] in table(report, "Tracker")
    remotes = table(report, "Remotes")
    assert [row[2] for row in remotes] == ["cpu (1)"] * 2
    assert len({row[1] for row in remotes}) == 2
    until(lambda: free(farm, "board") == 2)


def test_a_wrong_key(kb, farm):
    report = checked(kb, interpreter("0.9"), tracker=farm.address, key="baord")
    assert_first(report, "rpc-key-unknown", "Did you mean board?")


def test_the_device_is_looked_for_on_the_remote(kb, farm):
    report = checked(kb, interpreter("0.9"), tracker=farm.address, key="board", targets=["opencl"])
    assert rules(report) == ["remote-device-absent"]


def test_a_busy_key(kb, farm):
    with join(farm, "taken") as server, greet(farm) as link:
        until(lambda: free(farm, "taken") == 1)
        _, port, match = call(link, REQUEST, "taken", "", 1)[1]
        assert port == server.port
        with socket.create_connection((HOST, port)) as session:
            key = f"client:{match}".encode()
            session.sendall(struct.pack("<ii", 0xFF271, len(key)) + key)
            report = checked(kb, interpreter("no-tvm"), tracker=farm.address, key="taken")
    assert rules(report, "warning") == ["rpc-servers-busy"]
    assert ["taken", "0", "1", "0"] in table(report, "Tracker")


def test_a_frozen_server_does_not_hide_the_others_and_a_dead_one_is_named(kb, farm):
    with join(farm, "frail") as server:
        until(lambda: free(farm, "frail") == 1)
        server.signal(signal.SIGSTOP)
        report = checked(kb, interpreter("0.9"), tracker=farm.address, timeout=48)
    assert_first(report, "rpc-servers-busy", server.address)
    assert [row[2] for row in table(report, "Remotes")][:2] == ["cpu (1)"] * 2
    report = checked(kb, interpreter("0.9"), tracker=farm.address, key="frail")
    assert_first(report, "rpc-key-unknown", "servers left")


def test_the_tracker_hands_out_an_address_where_nothing_listens(kb, farm, closed_port):
    with greet(farm) as link:
        call(link, PUT, "behind-nat", [closed_port, "behind-nat:0.5"], None)
        report = checked(kb, interpreter("0.9"), tracker=farm.address, key="behind-nat")
    assert_first(report, "rpc-registered-address-unreachable", f"{HOST}:{closed_port}")
    assert (statuses(report)["tracker"], statuses(report)["remote"]) == ("passed", "failed")


def test_nothing_listens(kb, closed_port):
    address = f"{HOST}:{closed_port}"
    report = checked(kb, interpreter("0.9"), tracker=address, rpc=address)
    assert rules(report) == ["tracker-unreachable", "rpc-server-unreachable"]


def test_one_server_with_a_wrong_key_and_with_swapped_ports(kb, farm):
    with Service("0.9", "rpc_server", "--key", "pi") as server:
        until(lambda: listens(server))
        refused = checked(kb, interpreter("0.9"), rpc=server.address, key="pie")
        swapped = checked(kb, interpreter("no-tvm"), rpc=farm.address, tracker=server.address)
    assert_first(refused, "rpc-key-unknown", "does not accept the key 'pie'")
    texts = [wording(each) for each in swapped.findings if each.rule == "rpc-wrong-service"]
    assert ["not a TVM tracker" in texts[0], "not a TVM RPC server" in texts[1]] == [True, True]


def test_current_tvm(kb, farm):
    with join(farm, "new", "0.27"):
        until(lambda: free(farm, "new") == 1)
        report = checked(kb, interpreter("0.27"), tracker=farm.address, key="new")
    assert report.findings == []
    assert [row[2] for row in table(report, "Remotes")] == ["cpu (1)"]
