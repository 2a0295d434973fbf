"""A tracker or RPC server on 127.0.0.1, on a port of its own. Proofs may import this file.

TVM refuses port 0, and takes the first port of a range that it can bind. With its default
reuse_addr, two services that start together can both bind one port, and the second then fails.
"""

import atexit
import importlib.util
import inspect
import random
from typing import Any


def start_service(module: str, name: str, **options: Any) -> Any:
    service_class = getattr(importlib.import_module("tvm.rpc." + module), name)
    accepted = inspect.signature(service_class).parameters
    # Not every release has these. Those without reuse_addr never reuse a port.
    options["reuse_addr"] = False
    for option in {"reuse_addr", "use_popen", "no_fork"} - set(accepted):
        options.pop(option, None)
    # Away from TVM's default ports, where the user's clients and servers may come knocking.
    first = random.SystemRandom().randrange(20000, 31000)
    service = service_class("127.0.0.1", port=first, port_end=first + 1000, **options)
    atexit.register(service.terminate)
    return service


def start_tracker(**options: Any) -> Any:
    return start_service("tracker", "Tracker", **options)


def start_server(**options: Any) -> Any:
    return start_service("server", "Server", **options)
