"""Live progress, the servers' addresses, and what is left after a signal."""

import contextlib
import os
import pty
import signal
import subprocess
import uuid

import psutil
import pytest

from tests.reproducer.running import WITNESS, path_with, processes_marked, program
from tests.support.cli import TVMDOCTOR, require_program
from tests.support.environments import interpreter

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_mid_tuning_leaves_nothing(tmp_path, number):
    # tar stalls in the first trial, while the tracker, the server and a builder are all up.
    program(
        tmp_path,
        "tar",
        f'case "$*" in *tmp_func*) sleep 600;; esac\nexec {require_program("tar")} "$@"',
    )
    mark, temp = uuid.uuid4().hex, tmp_path / "temp"
    temp.mkdir()
    screen, terminal = pty.openpty()
    process = subprocess.Popen(
        [TVMDOCTOR, "reproduce", "--python", interpreter("0.9"), "--stage", "tune"],
        env=os.environ
        | {WITNESS: mark, "TMPDIR": str(temp), "PATH": path_with(tmp_path), "TERM": "xterm"},
        stdout=subprocess.DEVNULL,
        stderr=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(terminal)
    try:
        shown = b""
        while b"llvm: tune: tuning with AutoTVM" not in shown:
            shown += os.read(screen, 4096)
        listening = []
        for other in processes_marked(mark):
            with contextlib.suppress(psutil.Error):
                listening += [
                    each.laddr
                    for each in other.net_connections()
                    if each.status == psutil.CONN_LISTEN
                ]
    finally:
        process.send_signal(number)
        code = process.wait(60)
        os.close(screen)
    assert len(set(listening)) == 2
    assert {address.ip for address in listening} == {"127.0.0.1"}
    assert code == 128 + number
    assert processes_marked(mark) == []
    assert list(temp.iterdir()) == []
