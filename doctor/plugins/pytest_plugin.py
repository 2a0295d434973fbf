"""`pytest --tvmdoctor`. Without the option, this only declares it."""

import contextlib
import faulthandler
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: Any) -> None:
    parser.getgroup("tvmdoctor").addoption(
        "--tvmdoctor", action="store_true", help="Add tvmdoctor's diagnosis to each TVM failure."
    )


def pytest_configure(config: Any) -> None:
    if config.getoption("tvmdoctor"):
        with contextlib.suppress(Exception):
            config.pluginmanager.register(FailureExplainer(), "tvmdoctor-explainer")


class FailureExplainer:
    """The diagnosis becomes part of the failure's text, which JUnit files and xdist carry."""

    def __init__(self) -> None:
        from tvmdoctor.plugins.diagnosis import Diagnoser

        self._diagnoser = Diagnoser()
        self._stderr: int | None = os.dup(2)  # From before pytest captures it.

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: Any) -> None:
        """tvm-ffi replaces pytest's crash handler with one whose output is captured and lost."""
        if self._stderr is not None and "tvm_ffi" in sys.modules:
            stderr, self._stderr = self._stderr, None
            if item.config.pluginmanager.has_plugin("faulthandler") and faulthandler.is_enabled():
                with contextlib.suppress(Exception):
                    faulthandler.disable()
                    faulthandler.enable(stderr)

    # First in, so last out: by then an expected failure is no longer a failure.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        outcome = yield
        with contextlib.suppress(Exception):
            self._explain(outcome.get_result(), call)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        outcome = yield
        with contextlib.suppress(Exception):
            self._explain(outcome.get_result(), outcome.get_result().call)

    def _explain(self, report: Any, call: Any) -> None:
        if not (report.failed and call.excinfo):
            return
        error = call.excinfo.value
        if isinstance(error, pytest.Collector.CollectError):
            error = error.__cause__ or error
        if not (text := self._diagnoser.diagnose(error, report.capstderr).text.rstrip()):
            return
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("tvmdoctor", text)
        elif isinstance(getattr(report.longrepr, "longrepr", None), str):  # A failed import.
            report.longrepr.longrepr += f"\n{' tvmdoctor ':-^80}\n{text}"
        else:
            report.sections.append(("tvmdoctor", text))
