"""Imports TVM once, then runs each requested script in a fork. See warm_python.py."""

import array
import atexit
import contextlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading

sys.path.pop(0)
import tvm  # noqa: F401


def run_script(request, output):
    """In the fork: do what `python SCRIPT` would do."""
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    tempfile.tempdir = None
    sys.path.insert(0, request["cwd"])
    sys.argv = [request["script"]]
    code = 0
    try:
        runpy.run_path(request["script"], run_name="__main__")
    except SystemExit as ended:
        code = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
        if isinstance(ended.code, str):
            print(ended.code, file=sys.stderr)
    except BaseException as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != request["script"]:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(code)


def supervise(connection):
    _, ((_, _, descriptors),), _, _ = connection.recvmsg(1, socket.CMSG_SPACE(4))
    request = json.loads(connection.makefile().readline())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid = os.fork()
    if pid == 0:
        connection.close()
        run_script(request, array.array("i", descriptors)[0])
    ended, status = 0, 0
    while not ended and not select.select([connection], [], [], 0.02)[0]:
        ended, status = os.waitpid(pid, os.WNOHANG)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return status


def main():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(sys.argv[1])
    listener.listen(8)
    print("ready", flush=True)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection, _ = listener.accept()
        if os.fork() == 0:
            try:
                listener.close()
                connection.sendall(str(supervise(connection)).encode())
            finally:
                os._exit(0)
        connection.close()


main()
