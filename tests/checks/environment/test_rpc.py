"""Real trackers and servers on 127.0.0.1."""

import signal
import socket
import struct

import pytest

from tests.checks.environment.clones import assert_first, checked, rules, statuses
from tests.support.environments import interpreter
from tests.support.farm import (
    HOST,
    PUT,
    REQUEST,
    UPDATE_INFO,
    Farm,
    call,
    dead_address,
    free,
    greet,
    until,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def services():
    with Farm("0.9") as services:
        yield services


@pytest.fixture(scope="module")
def tracker(services):
    """With two servers under the key board."""
    tracker = services.start("tracker")
    for _ in range(2):
        services.start("server", "board", tracker)
    return tracker


@pytest.fixture
def farm(tracker):
    until(lambda: free(tracker, "board") == 2)
    return tracker


@pytest.fixture
def closed_port():
    with dead_address() as address:
        yield int(address.rpartition(":")[2])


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


def test_a_busy_key(kb, services, farm):
    with services.start("server", "taken", farm) as server, greet(farm) as link:
        until(lambda: free(farm, "taken") == 1)
        _, port, match = call(link, REQUEST, "taken", "", 1)[1]
        assert port == server.port
        with socket.create_connection((HOST, port)) as session:
            key = f"client:{match}".encode()
            session.sendall(struct.pack("<ii", 0xFF271, len(key)) + key)
            report = checked(kb, interpreter("no-tvm"), tracker=farm.address, key="taken")
    assert rules(report, "warning") == ["rpc-servers-busy"]
    assert ["taken", "0", "1", "0"] in table(report, "Tracker")


def test_a_frozen_server_does_not_hide_the_others_and_a_dead_one_is_named(kb, services, farm):
    with services.start("server", "frail", farm) as server:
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


def test_one_server_with_a_wrong_key(kb, services):
    with services.start("server", "pi") as server:
        refused = checked(kb, interpreter("no-tvm"), rpc=server.address, key="pie")
    (finding,) = [each for each in refused.findings if each.rule == "rpc-key-unknown"]
    assert finding.evidence[0].text == f"{server.address}: it does not accept the key 'pie'"


def test_a_device_is_not_taken_from_a_proxy_that_cannot_be_reached(kb, farm, closed_port):
    """The proxy would lose it."""
    with greet(farm) as link:
        call(link, UPDATE_INFO, {"key": "server:proxy[far]", "addr": [None, closed_port]})
        call(link, PUT, "far", [closed_port, "far:0.5"], None)
        report = checked(kb, interpreter("no-tvm"), tracker=farm.address, key="far")
        assert free(farm, "far") == 1
    assert "rpc-registered-address-unreachable" in rules(report)


def test_a_proxied_key_with_no_free_device(kb, services, farm):
    with services.start("proxy", through=farm) as proxy:
        with services.start("device", "phone", proxy) as device:
            until(lambda: free(farm, "phone") == 1)
            device.signal(signal.SIGSTOP)
            with greet(farm) as link:
                call(link, REQUEST, "phone", "", 1)
        report = checked(kb, interpreter("no-tvm"), tracker=farm.address, key="phone")
    (finding,) = [each for each in report.findings if each.rule.startswith("rpc")]
    assert "busy or have left" in finding.evidence[0].text
