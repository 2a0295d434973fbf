"""A stand-in for `python SCRIPT` that forks from a process in which real TVM is imported already.

Importing TVM is most of the time of a proof, and there are hundreds. TVMDOCTOR_TEST_COLD=1
starts a fresh interpreter for each instead.
"""

import ast
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_SERVER = Path(__file__).parent / "child" / "warm_server.py"
_CLIENT = """\
#!{python} -IS
import json, os, signal, socket, sys
server = socket.socket(socket.AF_UNIX)
server.connect({address!r})
socket.send_fds(server, [b"x"], [1])
request = dict(cwd=os.getcwd(), env=dict(os.environ), script=sys.argv[1])
server.sendall(json.dumps(request).encode() + b"\\n")
code = os.waitstatus_to_exitcode(int(server.recv(32)))
if code < 0:
    os.kill(os.getpid(), -code)
sys.exit(code)
"""
_NEEDS_A_FRESH_PROCESS = ("multiprocessing", "__main__", "sys.modules", "execv", "__del__")


def can_start_warm(source):
    """Whether the program does nothing but import modules before it imports TVM."""
    if os.environ.get("TVMDOCTOR_TEST_COLD") or any(w in source for w in _NEEDS_A_FRESH_PROCESS):
        return False
    for statement in ast.parse(source).body:
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            return False
        names = [getattr(statement, "module", None) or alias.name for alias in statement.names]
        if any(name.partition(".")[0] == "tvm" for name in names):
            return True
        if not {name.partition(".")[0] for name in names} <= {*sys.stdlib_module_names, "numpy"}:
            return False
    return False


@contextlib.contextmanager
def warm_python(python):
    """Yield the path of the stand-in. The server ends when its input closes."""
    with tempfile.TemporaryDirectory() as folder:
        address, client = f"{folder}/socket", Path(folder, "python")
        client.write_text(_CLIENT.format(python=sys.executable, address=address))
        client.chmod(0o755)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([python, "-u", _SERVER, address], cwd=folder, **pipes) as server:
            assert server.stdout.readline() == b"ready\n"
            yield client
