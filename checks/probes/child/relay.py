"""The only way from our child processes to the user's devices. It ends every session cleanly.

A child can crash or be killed at any moment, and TVM's services do not survive that:

- From 0.17 a Python server stops listening for good when a session ends in an error. A reset
  connection is one, and so is half a packet. A proxy passes both on to its device.
- From 0.11 a proxy files a device under a garbled key when the tracker hands it out and no
  client comes.

So the relay runs in the parent, on 127.0.0.1, and acts as both tracker and server. It takes a
device only for a client that is already connected, and always uses a device that it took.
"""

import contextlib
import json
import select
import socket
import struct
import threading
import time
from typing import Any, List, Optional, Tuple

from ...child.channel import Data
from . import wire
from .wire import Address, Broken

_GRACE_SECONDS = 2.0  # The wait for each answer that is still due when the client has left.
_CLOSING_SECONDS = 15.0
_POLL_SECONDS = 0.1
_RETURN = wire.as_number(4)
# To TVM 0.6, which has no packet sizes, the first four bytes mean the same.
_SHUTDOWN = struct.pack("<Qi", 4, 1)


class Relay:
    """Use it in a `with` block that outlasts the children.

    A client's key is LABEL#KEY. The label "direct" leads to the server, and any other through the
    tracker. `visits` has a record for each client: its label, the number of good answers that it
    got, and the fields of a Remote.
    """

    def __init__(
        self, tracker: Optional[Address], server: Optional[Address], timeout: float, priority: int
    ) -> None:
        self.visits: List[Data] = []
        self._tracker, self._server = tracker, server
        self._timeout, self._priority = min(timeout, 5.0), priority
        self._listener = socket.socket()
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(64)
        self.address: Address = self._listener.getsockname()
        self._closing = threading.Event()
        self._threads = [threading.Thread(target=self._accept, daemon=True)]

    def __enter__(self) -> "Relay":
        self._threads[0].start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._closing.set()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._listener.close()

    def _accept(self) -> None:
        while not self._closing.is_set():
            if _readable([self._listener], _POLL_SECONDS):
                with contextlib.suppress(OSError):
                    client = self._listener.accept()[0]
                    thread = threading.Thread(target=self._serve, args=(client,), daemon=True)
                    thread.start()
                    self._threads.append(thread)

    def _serve(self, client: socket.socket) -> None:
        with client, contextlib.suppress(Broken, OSError, ValueError, LookupError, TypeError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            magic = wire.receive_number(client)
            if magic == wire.TRACKER_MAGIC:
                self._act_as_tracker(client)
            elif magic == wire.SERVER_MAGIC:
                self._act_as_server(client)

    def _act_as_tracker(self, client: socket.socket) -> None:
        wire.send(client, wire.as_number(wire.TRACKER_MAGIC))
        while True:
            message = json.loads(wire.receive_text(client))
            if message[0] == wire.REQUEST:
                wire.send_message(client, 0, [*self.address, "#" + message[1]])
            elif message[0] == wire.SUMMARY:
                with wire.connect(self._tracker, self._timeout) as link:
                    wire.greet_tracker(link)
                    wire.send_message(client, 0, wire.ask_summary(link))
            else:
                return

    def _act_as_server(self, client: socket.socket) -> None:
        name, _, options = wire.receive_text(client)[len("client:") :].partition(" ")
        label, _, key = name.partition("#")
        visit: Data = {"label": label, "key": key, "direct": label == "direct", "answers": 0}
        visit.update(address="", leg="queue", error="no server became free")
        self.visits.append(visit)
        try:
            ticket = (self._server, key) if visit["direct"] else self._take_device(client, visit)
            if ticket:
                self._visit(client, visit, ticket[0], " ".join([ticket[1], options]).rstrip())
        except Broken as broken:
            visit.update(leg=broken.args[0], error=broken.args[1])

    def _take_device(self, client: socket.socket, visit: Data) -> Optional[Tuple[Address, str]]:
        """The address of a device and its one-time key. None if the client leaves first."""
        with contextlib.ExitStack() as stack:
            try:
                link = stack.enter_context(wire.connect(self._tracker, self._timeout))
                wire.greet_tracker(link)
                servers = wire.ask_summary(link)["server_info"]
            except Broken as broken:
                raise Broken("tracker", broken.args[1]) from None
            # A device that is taken from a proxy that we cannot reach would be lost.
            for server in servers:
                if visit["key"] in wire.proxied_keys(server) and server.get("addr"):
                    visit["address"] = "{}:{}".format(*server["addr"])
                    wire.connect(server["addr"], self._timeout).close()
            wire.send_message(link, wire.REQUEST, visit["key"], "", self._priority)
            if not self._answers_first(link, client):
                # The tracker now hangs up, unless its answer is already on the way.
                link.shutdown(socket.SHUT_WR)
            try:
                host, port, match = wire.receive_answer(link)
            except Broken:
                return None
            return (host, port), match

    def _visit(self, client: socket.socket, visit: Data, address: Any, key: str) -> None:
        visit.update(address="{}:{}".format(*address), leg="connect", error="timed out")
        with wire.connect(address, self._timeout) as remote:
            try:
                visit.update(leg="silent", error="it accepts a connection, then says nothing")
                wire.send(remote, wire.as_number(wire.SERVER_MAGIC) + wire.as_text("client:" + key))
                if self._answers_first(remote, client):
                    greeting = _receive_greeting(remote, visit["key"])
                    visit.update(leg="", error="")
                    with contextlib.suppress(OSError):
                        client.sendall(greeting)
                        self._forward(client, remote, visit)
            finally:
                _leave(remote)

    def _answers_first(self, link: socket.socket, client: socket.socket) -> bool:
        """Wait until `link` answers or the client, which has nothing to say now, leaves."""
        while not self._closing.is_set():
            ready = _readable([link, client], _POLL_SECONDS)
            if ready:
                return link in ready
        return False

    def _forward(self, client: socket.socket, remote: socket.socket, visit: Data) -> None:
        """Until either side leaves. The remote gets whole packets only, and is heard out."""
        requests, answers, due = _Packets(), _Packets(), 0
        remote.settimeout(None)
        deadline = None  # Set when the client has left.
        while deadline is None or (due > 0 and time.monotonic() < deadline):
            ready = _readable([remote] if deadline else [remote, client], _POLL_SECONDS)
            if remote in ready:
                block = _block(remote)
                if not block:
                    return
                for packet in answers.add(block):
                    due -= 1
                    visit["answers"] += packet[8:12] == _RETURN
                with contextlib.suppress(OSError):
                    client.sendall(block)
            has_left = self._closing.is_set()
            if client in ready:
                block = _block(client)
                packets = requests.add(block)
                has_left = has_left or not block or _SHUTDOWN in packets
                for packet in packets:
                    if packet != _SHUTDOWN:
                        remote.sendall(packet)
                        due += not requests.unsized
            if has_left and deadline is None:
                deadline = time.monotonic() + _GRACE_SECONDS


class _Packets:
    """Cuts a stream into packets, each of which starts with its size."""

    def __init__(self) -> None:
        self.unsized = False  # TVM 0.6, whose server outlives a broken session.
        self._rest = bytearray()

    def add(self, block: bytes) -> List[bytes]:
        self._rest += block
        packets = []
        while self._rest and (self.unsized or len(self._rest) >= 8):
            size = 8 + int.from_bytes(self._rest[:8], "little")
            self.unsized = self.unsized or size >= 1 << 32
            size = len(self._rest) if self.unsized else size
            if len(self._rest) < size:
                break
            packets.append(bytes(self._rest[:size]))
            del self._rest[:size]
        return packets


def _receive_greeting(remote: socket.socket, key: str) -> bytes:
    code = wire.receive_number(remote) - wire.SERVER_MAGIC
    if code == 1:
        raise Broken("taken", "another client is waiting there for the key '{}'".format(key))
    if code == 2:
        raise Broken("key", "it does not accept the key '{}'".format(key))
    if code:
        raise Broken("protocol", "it does not speak the server's protocol")
    return wire.as_number(wire.SERVER_MAGIC) + wire.as_text(wire.receive_text(remote))


def _leave(remote: socket.socket) -> None:
    """Say goodbye and read to the end: closing with unread data resets the connection.

    A busy server reads the goodbye when our turn comes, and goes on to its next client.
    """
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(OSError):
        remote.sendall(_SHUTDOWN)
        remote.shutdown(socket.SHUT_WR)
        while _readable([remote], deadline - time.monotonic()) and _block(remote):
            if time.monotonic() > deadline:
                return


def _readable(links: List[socket.socket], seconds: float) -> List[socket.socket]:
    return select.select(links, [], [], max(0, seconds))[0]


def _block(link: socket.socket) -> bytes:
    try:
        return link.recv(1 << 16)
    except OSError:
        return b""
