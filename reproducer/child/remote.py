"""The rpc stage: a tracker and a server of our own on 127.0.0.1, or the user's."""

import os
import socket
import time
from typing import Any, Dict, List, Tuple

from .channel import announce
from .compat import device_of, tvm_module
from .job import Fault, Job, Skip
from .local_rpc import start_server, start_tracker
from .stages import call_kernel, time_kernel
from .targets import obstacle

LOOPBACK, OWN_KEY = "127.0.0.1", "tvmdoctor"


def own_tracker(job: Job) -> Tuple[str, int, str]:
    """TVM's defaults, and AutoTVM's LocalRunner, would listen on every interface."""
    if not job.own_farm:
        announce("starting a tracker on " + LOOPBACK)
        tracker = start_tracker(silent=True)
        announce("starting an RPC server on " + LOOPBACK)
        # A server that is forked from this process would inherit a dead thread pool. A session
        # that is forked from the server cannot use CUDA if merely importing TVM started it.
        server = start_server(
            key=OWN_KEY,
            tracker_addr=(LOOPBACK, tracker.port),
            silent=True,
            use_popen=True,
            no_fork=job.is_gpu,
        )
        job.own_farm = (tracker, server)
    return LOOPBACK, job.own_farm[0].port, OWN_KEY


def keys_of(server: Dict[str, Any]) -> List[str]:
    """A proxy registers once for all its devices, as server:proxy[a,b]."""
    key = str(server["key"].partition(":")[2])
    return key[len("proxy[") : -1].split(",") if key.startswith("proxy[") else [key]


def users_tracker(job: Job) -> Tuple[str, int, str]:
    """TVM's client retries a dead tracker for a minute, and waits for ever for an unknown key."""
    assert job.tracker
    host, port = job.tracker
    where = {"address": "{}:{}".format(host, port), "key": job.key}
    announce("asking the tracker at {}:{} for its servers".format(host, port))
    try:
        socket.create_connection((host, port), min(5, job.timeout / 2)).close()
    except OSError as error:
        raise Fault("{}:{}: {}".format(host, port, error), "tracker-unreachable", **where) from None
    client = tvm_module("rpc").connect_tracker(host, port)
    for _ in range(10):  # A server may be between two registrations.
        keys = sorted({key for each in client.summary()["server_info"] for key in keys_of(each)})
        if job.key in keys:
            return (job.relay[0], job.relay[1], job.key) if job.relay else (host, port, job.key)
        time.sleep(0.1)
    text = "the tracker has no server with key {}; its keys: {}"
    raise Fault(text.format(job.key, ", ".join(keys) or "none"), "rpc-key-unknown", **where)


def request_session(job: Job, host: str, port: int, key: str) -> Any:
    announce("waiting for a free server with key " + key)
    tracker = tvm_module("rpc").connect_tracker(host, port)
    return tracker.request(key, session_timeout=int(job.timeout) + 5)


def upload(job: Job, session: Any, path: str) -> Tuple[Any, Any]:
    """Return the remote module and its device."""
    device, name = device_of(job.device_name, session), os.path.basename(path)
    announce("looking for the remote's {} device".format(job.device_name))
    if not device.exist:
        text = "the RPC server has no {} device".format(job.device_name)
        raise Fault(
            text,
            "target-cannot-run-here",
            lacks="remote",
            place="the RPC server",
            backend=job.device_name,
            subject=job.device_name,
        )
    announce("uploading and loading " + name)
    session.upload(path)
    return session.load_module(name), device


def run_in_session(job: Job, session: Any) -> str:
    module, device = upload(job, session, job.exported)
    announce("running the kernel on the RPC server")
    return "{}, {}".format(call_kernel(job, module, device), time_kernel(job, module, device))


def run_on_own_server(job: Job) -> str:
    if obstacle(job):
        raise Skip(obstacle(job) + "; name a device with --rpc or --tracker")
    session = request_session(job, *own_tracker(job))
    return "own tracker and server on {}: {}".format(LOOPBACK, run_in_session(job, session))


def run_through_tracker(job: Job) -> str:
    session = request_session(job, *users_tracker(job))
    return "key {}: {}".format(job.key, run_in_session(job, session))


def run_on_users_server(job: Job) -> str:
    assert job.server
    host, port = job.server
    announce("connecting to the RPC server at {}:{}".format(host, port))
    address, key = (job.relay, "direct#" + job.key) if job.relay else (job.server, job.key)
    session = tvm_module("rpc").connect(*address, key, int(job.timeout) + 5)
    return "{}:{}: {}".format(host, port, run_in_session(job, session))
