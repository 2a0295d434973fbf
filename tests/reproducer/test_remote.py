"""The user's own tracker and server: real ones, on 127.0.0.1."""

import pytest

from tests.reproducer.running import dead_address, farm, reproduce
from tests.reproducer.test_faults import assert_fails, cpu_that_this_is_not

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def old_farm(tmp_path_factory):
    with farm("0.9", tmp_path_factory.mktemp("farm")) as addresses:
        yield addresses


def test_autotvm_tunes_through_the_users_tracker(tmp_path, old_farm):
    result = reproduce(tmp_path, "0.9", "--tracker", old_farm[0], "--key", "board")
    assert set(result.statuses.values()) == {"passed"}, result
    assert result.details["tune"].startswith("through the tracker")


def test_metaschedule_tunes_through_the_users_tracker(tmp_path):
    with farm("0.27", tmp_path) as (tracker, _):
        result = reproduce(
            tmp_path, "0.27", "--tracker", tracker, "--key", "board", "--stage", "replay"
        )
    assert set(result.statuses.values()) == {"passed"}, result
    assert result.details["tune"].startswith("through the tracker")


def test_the_users_server(tmp_path, old_farm):
    result = reproduce(tmp_path, "0.9", "--rpc", old_farm[1], "--key", "desk", "--stage", "rpc")
    assert result.code == 0
    assert result.details["rpc"].startswith(f"{old_farm[1]}: matches numpy")


@pytest.mark.parametrize(("option", "index"), [("--tracker", 0), ("--rpc", 1)])
def test_a_wrong_key(tmp_path, old_farm, option, index):
    result = reproduce(tmp_path, "0.9", option, old_farm[index], "--key", "bored", "--stage", "rpc")
    assert_fails(result, "rpc", "rpc-key-unknown")
    assert "bored" in result.findings[0]["title"]


@pytest.mark.parametrize("era", ["0.9", "0.27"])
def test_a_dead_server(tmp_path, era):
    with dead_address() as address:
        result = reproduce(tmp_path, era, "--rpc", address, "--stage", "rpc")
    assert_fails(result, "rpc", "rpc-server-unreachable")


def test_a_dead_tracker_does_not_stop_tuning(tmp_path):
    with dead_address() as address:
        result = reproduce(tmp_path, "0.9", "--tracker", address, "--key", "board")
    assert_fails(result, "rpc", "tracker-unreachable")
    assert (result.statuses["tune"], result.statuses["replay"]) == ("passed", "passed")
    assert result.details["tune"].startswith("on this machine")


def test_a_remote_without_the_device(tmp_path, old_farm):
    result = reproduce(tmp_path, "0.9", "--rpc", old_farm[1], "--key", "desk", "--target", "metal")
    assert_fails(result, "rpc", "target-cannot-run-here")
    assert "the RPC server" in result.findings[0]["title"]
    assert result.statuses["run"] == "skipped"


def test_instructions_that_only_the_remote_needs_are_no_fault_here(tmp_path):
    with dead_address() as address:
        result = reproduce(
            tmp_path, "0.9", "--rpc", address, "--target", f"llvm -mcpu={cpu_that_this_is_not()}"
        )
    assert result.rules[0] == "rpc-server-unreachable", result
    assert "illegal-instruction" not in result.rules
    assert [result.statuses[name] for name in ("run", "measure", "tune")] == ["skipped"] * 3
