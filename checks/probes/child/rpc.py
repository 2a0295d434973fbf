"""A tracker and its servers, or one server. Every wait has a limit.

The tracker is asked in its own protocol, because TVM's client retries for a minute and waits for
ever for an unknown key. Sessions use TVM, and fall back on a bare handshake without it.
"""

import contextlib
import importlib
import json
import socket
import struct
import threading
import time
from typing import Any, List, Tuple

from . import kernel
from .channel import Data, report, step
from .finder import prepare_import

_SERVER_MAGIC, _TRACKER_MAGIC = 0xFF271, 0x2F271
_REQUEST, _SUMMARY = 4, 6

Address = Tuple[str, int]


class _Broken(Exception):
    """Its arguments are the leg (connect, silent, protocol or key) and what was seen."""


def probe(request: Data) -> None:
    asked, patience = request["subject"], request["timeout"] / 6
    client = None
    if prepare_import(request):
        with step("import"):
            client = importlib.import_module("tvm.rpc")
    # Only now, because a server takes back a key that is not used within seconds.
    tickets: List[Data] = []
    with step("tracker"):
        if asked["tracker"]:
            _ask_tracker(tuple(asked["tracker"]), request["key"], patience, tickets)
    if asked["server"]:
        key = request["key"] or ""
        tickets.append({"key": key, "address": asked["server"], "match": key, "direct": True})
    for ticket in tickets:
        ticket["kinds"] = ["cpu", *request["devices"]]
    with step("sessions"):
        _visit_all(client, tickets, patience)


def _connect(address: Address, patience: float) -> socket.socket:
    try:
        return socket.create_connection(address, patience)
    except OSError as error:
        raise _Broken("connect", error.strerror or str(error)) from None


def _receive(link: socket.socket, size: int) -> bytes:
    data = b""
    try:
        while len(data) < size:
            block = link.recv(min(size - len(data), 1 << 16))
            if not block:
                raise _Broken("protocol", "it closed the connection")
            data += block
    except socket.timeout:
        raise _Broken("silent", "it accepts a connection, then says nothing") from None
    except OSError as error:
        raise _Broken("protocol", error.strerror or str(error)) from None
    return data


def _number(link: socket.socket) -> int:
    return int(struct.unpack("<i", _receive(link, 4))[0])


def _call(link: socket.socket, *message: Any) -> Any:
    data = json.dumps(message).encode()
    link.sendall(struct.pack("<i", len(data)) + data)
    return json.loads(_receive(link, min(_number(link), 1 << 24)).decode())[1]


def _ask_tracker(address: Any, key: str, patience: float, tickets: List[Data]) -> None:
    try:
        with _connect(address, patience) as link:
            link.sendall(struct.pack("<i", _TRACKER_MAGIC))
            if _number(link) != _TRACKER_MAGIC:
                raise _Broken("protocol", "it does not speak the tracker's protocol")
            queues = _queues(_call(link, _SUMMARY))
            report(tracker={"queues": queues})
            for queue in queues:
                if key in (None, queue["key"]):
                    _take_free_servers(link, queue, tickets)
    except _Broken as broken:
        report(tracker={"leg": broken.args[0], "error": broken.args[1]})


def _queues(summary: Data) -> List[Data]:
    keys = [server["key"].partition(":")[2] for server in summary["server_info"]]
    waiting = summary["queue_info"]
    return [
        dict(waiting.get(key, {}), key=key, servers=keys.count(key))
        for key in sorted({*keys, *waiting})
    ]


def _take_free_servers(link: socket.socket, queue: Data, tickets: List[Data]) -> None:
    """Holding every free server at once is the only way to be sure of meeting each."""
    link.settimeout(2)
    for _ in range(queue.get("free", 0)):
        try:
            host, port, match = _call(link, _REQUEST, queue["key"], "", 0)
        except _Broken:  # Another client was faster.
            return
        # After a wait that timed out, this may be the late answer to a request for another key.
        key = match.rpartition(":")[0] or queue["key"]
        tickets.append({"key": key, "address": [host, port], "match": match, "direct": False})


def _visit_all(client: Any, tickets: List[Data], patience: float) -> None:
    remotes = [
        {
            "key": ticket["key"],
            "address": "{}:{}".format(*ticket["address"]),
            "direct": ticket["direct"],
            "leg": "silent",
            "error": "no answer in {:.0f} seconds".format(patience),
        }
        for ticket in tickets
    ]
    report(remotes=remotes)
    threads = [
        threading.Thread(target=_visit, args=(client, ticket, remote, patience), daemon=True)
        for ticket, remote in zip(tickets, remotes)
    ]
    for thread in threads:
        thread.start()
    deadline = time.time() + patience
    for thread in threads:
        thread.join(max(0, deadline - time.time()))
    # TVM's connect has no time limit, so it cannot tell a dropped packet from a silent server.
    knocks = [
        threading.Thread(target=_knock, args=(ticket, remote, patience / 3), daemon=True)
        for visit, ticket, remote in zip(threads, tickets, remotes)
        if visit.is_alive()
    ]
    for thread in knocks:
        thread.start()
    for thread in knocks:
        thread.join(patience)
    report(remotes=[dict(remote) for remote in remotes])


def _visit(client: Any, ticket: Data, remote: Data, patience: float) -> None:
    failure = ""
    if client:
        try:
            host, port = ticket["address"]
            session = client.connect(host, port, ticket["match"], int(patience) + 5)
        except Exception as error:
            failure = str(error)
        else:
            _list_devices(session, ticket["kinds"], remote)
            return
    _knock(ticket, remote, patience / 2)
    if failure and not remote["leg"]:
        remote.update(leg="session", error=failure[-2000:])


def _list_devices(session: Any, kinds: List[str], remote: Data) -> None:
    remote.update(leg="session", error="it accepts a session, then stops answering")
    devices = []
    try:
        for kind in kinds:
            # A back end with no driver may raise instead of answering no.
            with contextlib.suppress(*([] if kind == "cpu" else [Exception])):
                if kernel.device_of(session, kind).exist:
                    devices.append(kind)
    except Exception as error:
        remote.update(error=str(error)[-2000:])
    else:
        remote.update(leg="", error="", devices=devices)


def _knock(ticket: Data, remote: Data, patience: float) -> None:
    """Find the broken leg with the handshake alone."""
    if remote["leg"] == "session":
        return
    key = ("client:" + ticket["match"]).encode()
    try:
        with _connect(tuple(ticket["address"]), patience) as link:
            link.sendall(struct.pack("<ii", _SERVER_MAGIC, len(key)) + key)
            code = _number(link) - _SERVER_MAGIC
        if code in (1, 2):
            raise _Broken("key", "it does not accept the key '{}'".format(ticket["key"]))
        if code:
            raise _Broken("protocol", "it does not speak the server's protocol")
    except _Broken as broken:
        remote.update(leg=broken.args[0], error=broken.args[1])
    except OSError as error:
        remote.update(leg="protocol", error=str(error))
    else:
        remote.update(leg="", error="")
