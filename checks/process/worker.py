"""Calling functions of our child modules in the examined interpreter."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tvmdoctor.checks.child.channel import LOADER
from tvmdoctor.checks.child.process import OnMessage, Process, Reply
from tvmdoctor.checks.process.interpreter import not_a_python
from tvmdoctor.checks.process.runner import start_child

__all__ = ["Reply", "Worker"]

_known_pythons: set[str] = set()  # If one of these fails to start later, that is a result.


class Worker(contextlib.AbstractContextManager["Worker"]):
    """A child that takes many calls. It starts at the first, and again after it has died.

    `module` is a path below tvmdoctor, in a `child` folder. Files go in and come back through
    `folder`, which the caller owns; without one, each start has an empty folder. The function
    named by `preload` runs after each start. If it fails, its reply is the call's.
    """

    def __init__(
        self,
        python: str,
        module: str,
        folder: Path | None = None,
        env: Mapping[str, str] | None = None,
        preload: str | None = None,
        preload_timeout: float = 120,
    ) -> None:
        self._python, self._module, self._folder = python, module, folder
        self._env = {"PYTHONIOENCODING": "utf-8:backslashreplace", **(env or {})}
        self._preload, self._preload_timeout = preload, preload_timeout
        self._process: Process | None = None
        self._cleanup = contextlib.ExitStack()

    def call(
        self,
        function: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float,
        quiet_timeout: float | None = None,
        isolated: bool = False,
        on_message: OnMessage = None,
    ) -> Reply:
        """`quiet_timeout` limits the wait for each next message.

        On Linux an `isolated` call runs in a fork. A fork inherits neither TVM's thread pool nor
        a started CUDA, so run no kernel in the process itself before one.
        """
        if self._process is None or self._process.has_ended:
            self.close()
            child = start_child([self._python, LOADER], self._env, self._folder)
            self._process = self._cleanup.enter_context(child)
            if self._preload:
                reply = self._call(self._preload, {}, self._preload_timeout, None, on_message)
                if reply.status != "passed":
                    self.close()
                    return reply
        mode = "isolated" if isolated else "plain"
        return self._call(function, dict(arguments or {}), timeout, quiet_timeout, on_message, mode)

    def _call(self, *request: Any) -> Reply:
        assert self._process
        try:
            reply = self._process.call(self._module, *request)
        except BaseException:
            self.close()  # Its answer would be taken for that of the next call.
            raise
        if self._process.has_answered:
            _known_pythons.add(self._python)
        elif self._python not in _known_pythons:
            raise not_a_python(self._python, reply.output, reply.timed_out)
        return reply

    def close(self) -> None:
        """End the process and all that it started. Another call starts a fresh one."""
        self._cleanup.close()
        self._process = None

    def __exit__(self, *exception: object) -> None:
        self.close()
