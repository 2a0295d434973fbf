"""`%load_ext tvmdoctor`: a diagnosis under each cell that fails."""

import contextlib
from typing import Any

from tvmdoctor.plugins.diagnosis import Diagnoser


class CellExplainer:
    """A notebook shows the Markdown, and a terminal the text."""

    def __init__(self, shell: Any) -> None:
        self._shell, self._diagnoser = shell, Diagnoser(self._cell_name)

    def __call__(self, result: Any) -> None:
        with contextlib.suppress(Exception):
            if not isinstance(result.error_in_exec, Exception):
                return
            text, markdown = self._diagnoser.diagnose(result.error_in_exec)
            forms = {"text/plain": text} | ({"text/markdown": markdown} if markdown else {})
            if text:
                self._shell.display_pub.publish(forms)

    def _cell_name(self, file: str) -> str:
        """A kernel compiles each cell under the name of a temporary file."""
        with contextlib.suppress(AttributeError, TypeError):
            return " ".join(self._shell.compile.format_code_name(file))
        return file


def load(shell: Any) -> None:
    unload(shell)
    shell.events.register("post_run_cell", CellExplainer(shell))


def unload(shell: Any) -> None:
    for callback in list(shell.events.callbacks["post_run_cell"]):
        if isinstance(callback, CellExplainer):
            shell.events.unregister("post_run_cell", callback)
