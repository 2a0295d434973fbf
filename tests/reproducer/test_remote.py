"""The user's own tracker and server: real ones, on 127.0.0.1."""

import subprocess

import pytest

from tests.reproducer.running import reproduce
from tests.reproducer.test_faults import assert_fails, cpu_that_this_is_not
from tests.support.environments import interpreter
from tests.support.farm import Farm, dead_address, free, until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def old_farm():
    """The addresses of a tracker with the key board, and of a server with the key desk."""
    with Farm("0.9") as farm:
        tracker = farm.start("tracker")
        farm.start("server", "board", tracker)
        until(lambda: free(tracker, "board"))
        yield tracker.address, farm.start("server", "desk").address


def test_autotvm_tunes_through_the_users_tracker(tmp_path, old_farm):
    result = reproduce(tmp_path, "0.9", "--tracker", old_farm[0], "--key", "board")
    assert set(result.statuses.values()) == {"passed"}, result
    assert result.details["tune"].startswith("through the tracker")


def test_metaschedule_tunes_on_a_device_behind_a_proxy(tmp_path):
    with Farm("0.27") as farm:
        tracker = farm.start("tracker")
        farm.start("device", "phone", farm.start("proxy", through=tracker))
        until(lambda: free(tracker, "phone"))
        result = reproduce(
            tmp_path, "0.27", "--tracker", tracker.address, "--key", "phone", "--stage", "replay"
        )
        assert farm.runs_a_kernel(tracker, "phone", tracked=True)
    assert set(result.statuses.values()) == {"passed"}, result
    assert result.details["tune"].startswith("through the tracker")


def test_a_key_that_the_tracker_lacks(tmp_path, old_farm):
    result = reproduce(
        tmp_path, "0.9", "--tracker", old_farm[0], "--key", "bored", "--stage", "rpc"
    )
    assert_fails(result, "rpc", "rpc-key-unknown")
    assert "bored" in result.findings[0]["title"]


def test_a_saved_script_goes_straight_to_the_users_server(tmp_path, old_farm):
    arguments = ["--rpc", old_farm[1], "--key", "dusk", "--stage", "rpc", "--save", "."]
    assert old_farm[1] in reproduce(tmp_path, "0.9", *arguments).details["rpc"]
    command = [interpreter("0.9"), tmp_path / "tvm_rpc_failure.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert f"{old_farm[1]} cannot find server that matches key=client:dusk" in done.stderr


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
