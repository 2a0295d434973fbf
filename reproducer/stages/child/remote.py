"""The rpc stage: a tracker and a server of our own on 127.0.0.1, or the user's."""

import os
import socket
import time
from typing import Any, Tuple

from ....checks.child.channel import announce, send
from ....checks.child.eras import device_of, tvm_module
from ....checks.child.errors import KnownFailure, Skip
from ....checks.child.local_rpc import start_farm
from ....checks.probes.child.wire import proxied_keys
from .actions import call_kernel, obstacle, time_kernel
from .state import Farm, State, StepId


def own_tracker(state: State) -> Farm:
    """TVM's defaults, and AutoTVM's LocalRunner, would listen on every interface."""
    announce(StepId.START_FARM, "starting a tracker and an RPC server on 127.0.0.1")
    state.own_farm = state.own_farm or start_farm(state.is_gpu)
    return state.own_farm


def users_tracker(state: State) -> Farm:
    """TVM's client retries a dead tracker for a minute, and waits for ever for an unknown key."""
    assert state.tracker
    host, port = state.tracker
    where = {"address": "{}:{}".format(host, port), "key": state.key}
    announce(StepId.ASK_TRACKER, "asking the tracker at {}:{} for its servers".format(host, port))
    try:
        socket.create_connection((host, port), min(5, state.timeout / 2)).close()
    except OSError as error:
        raise KnownFailure(
            "{}:{}: {}".format(host, port, error), "tracker-unreachable", **where
        ) from None
    client = tvm_module("rpc").connect_tracker(host, port)
    for _ in range(10):  # A server may be between two registrations.
        keys = sorted(
            {
                key
                for each in client.summary()["server_info"]
                for key in proxied_keys(each) or [each["key"].partition(":")[2]]
            }
        )
        if state.key in keys:
            return (*(state.relay or state.tracker), state.key)
        time.sleep(0.1)
    text = "the tracker has no server with key {}; its keys: {}"
    raise KnownFailure(
        text.format(state.key, ", ".join(keys) or "none"), "rpc-key-unknown", **where
    )


def request_session(state: State, host: str, port: int, key: str) -> Any:
    announce(StepId.REQUEST_SESSION, "waiting for a free server with key " + key)
    tracker = tvm_module("rpc").connect_tracker(host, port)
    return tracker.request(key, session_timeout=int(state.timeout) + 5)


def upload(state: State, session: Any, path: str) -> Tuple[Any, Any]:
    """Return the remote module and its device."""
    device, name = device_of(state.device_name, session), os.path.basename(path)
    announce(StepId.UPLOAD, "looking for the remote's {} device".format(state.device_name))
    if not device.exist:
        text = "the RPC server has no {} device".format(state.device_name)
        values = dict.fromkeys(("backend", "subject"), state.device_name)
        raise KnownFailure(
            text, "target-cannot-run-here", lacks="remote", place="the RPC server", **values
        )
    send(doing="uploading and loading " + name)
    session.upload(path)
    return session.load_module(name), device


def open_session(state: State) -> Tuple[Any, str]:
    """A session on the user's device or else on our own server, and a name for that place."""
    if state.tracker:
        return request_session(state, *users_tracker(state)), "key " + state.key
    if state.server:
        place = "{}:{}".format(*state.server)
        announce(StepId.CONNECT, "connecting to the RPC server at " + place)
        address, key = state.relay or state.server, "direct#" * bool(state.relay) + state.key
        return tvm_module("rpc").connect(*address, key, int(state.timeout) + 5), place
    if obstacle(state):
        raise Skip(obstacle(state) + "; name a device with --rpc or --tracker")
    return request_session(state, *own_tracker(state)), "own tracker and server on 127.0.0.1"


def run_remotely(state: State) -> str:
    session, place = open_session(state)
    module, device = upload(state, session, state.exported)
    announce(StepId.RUN, "running the kernel on the RPC server")
    verdict = call_kernel(state, module, device)
    announce(StepId.TIME, "timing the kernel on the RPC server")
    return "{}: {}, {}".format(place, verdict, time_kernel(state, module, device))
