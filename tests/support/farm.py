"""Real trackers, proxies and RPC servers on 127.0.0.1, on ports that the system picks."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.environments import interpreter

HOST = "127.0.0.1"
TRACKER_MAGIC, PUT, REQUEST, UPDATE_INFO, SUMMARY = 0x2F271, 3, 4, 5, 6


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Service:
    def __init__(self, pid, port):
        self.pid, self.port, self.address = pid, port, f"{HOST}:{port}"

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)
            os.killpg(self.pid, number)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.signal(signal.SIGKILL)


class Farm:
    """Starts services of one TVM release, and ends them all when it is left."""

    def __init__(self, era):
        self._exits = contextlib.ExitStack()
        self.folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory()))
        self._process = self._exits.enter_context(
            subprocess.Popen(
                [interpreter(era), Path(__file__).parent / "child" / "farm.py"],
                cwd=self.folder,
                env=os.environ | {"TMPDIR": str(self.folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._exits.close()

    def _ask(self, **request):
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def start(self, kind, key="", through=None, gate=None):
        """A tracker; a server or proxy, `through` a tracker; or a device, `through` a proxy."""
        options = {"key": key, "through": through and through.port, "gate": gate and str(gate)}
        return self._exits.enter_context(Service(*self._ask(kind=kind, **options)))

    def runs_a_kernel(self, service, key, tracked=False):
        """Whether TVM's own client uploads a kernel there, and gets the right answer."""
        return self._ask(kind="client", port=service.port, key=key, tracked=tracked)


def greet(tracker):
    link = socket.create_connection((HOST, tracker.port), 60)
    link.sendall(struct.pack("<i", TRACKER_MAGIC))
    link.recv(4)
    return link


def call(link, *message):
    data = json.dumps(message).encode()
    link.sendall(struct.pack("<i", len(data)) + data)
    with link.makefile("rb") as reader:
        return json.loads(reader.read(struct.unpack("<i", reader.read(4))[0]))


def queues(tracker):
    with greet(tracker) as link:
        return call(link, SUMMARY)[1]["queue_info"]


def free(tracker, key):
    return queues(tracker).get(key, {}).get("free", 0)


@contextlib.contextmanager
def dead_address():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind((HOST, 0))
        yield f"{HOST}:{held.getsockname()[1]}"
