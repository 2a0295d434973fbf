"""Imports TVM once, then forks its real services and clients on request. See farm.py.

TVM's Server, Tracker and Proxy refuse port 0, so their loops are given a socket instead.
"""

import json
import os
import signal
import socket
import sys
import time
import traceback

sys.path.pop(0)
import numpy
import tvm
from tvm import rpc, te
from tvm.rpc import proxy, server, tracker

HOST = "127.0.0.1"


def hold_sessions(gate):
    """While the file `gate` exists, a new session answers nothing, and says that it waits."""

    def wait():
        while os.path.exists(gate):
            open(gate + ".reached", "w").close()
            time.sleep(0.02)

    register = getattr(tvm, "register_global_func", None) or tvm.register_func
    register("tvm.rpc.server.start", wait)


def serve(kind, listener, key="", through=None, gate=None):
    port, upstream = listener.getsockname()[1], through and (HOST, through)
    if gate:
        hold_sessions(gate)
    if kind == "tracker":
        tracker._tracker_server(listener, "stop")
    elif kind == "proxy":
        proxy._proxy_server(listener, port, 0, 600, 600, upstream, None, None)
    elif kind == "server":
        server._listen_loop(listener, port, key, upstream, None, None)
    else:
        server._connect_proxy_loop(upstream, key, None)


def run_kernel(port, key, tracked):
    signal.alarm(60)
    session = (
        rpc.connect_tracker(HOST, port).request(key) if tracked else rpc.connect(HOST, port, key)
    )
    session.upload("kernel.so")
    array = tvm.nd.array if hasattr(tvm, "nd") else tvm.runtime.tensor
    x, y = (array(numpy.ones(8, "float32"), session.cpu()) for _ in range(2))
    session.load_module("kernel.so")(x, y)
    assert (y.numpy() == 2).all()


def fork(function, *arguments, **options):
    pid = os.fork()
    if pid:
        return pid
    os.setsid()
    os.dup2(2, 1)
    try:
        function(*arguments, **options)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def build():
    x = te.placeholder((8,), name="x")
    y = te.compute((8,), lambda i: x[i] + 1, name="y")
    tvm.build(te.create_prim_func([x, y]), target="llvm").export_library("kernel.so")


def main():
    os.waitpid(fork(build), 0)
    for line in sys.stdin:
        request = json.loads(line)
        kind = request.pop("kind")
        if kind == "client":
            answer = os.waitpid(fork(run_kernel, **request), 0)[1] == 0
        else:
            with socket.socket() as listener:
                listener.bind((HOST, 0))
                listener.listen(1)
                answer = [fork(serve, kind, listener, **request), listener.getsockname()[1]]
        print(json.dumps(answer), flush=True)


main()
