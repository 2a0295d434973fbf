"""Runs one stage for each call. The state lasts as long as the process."""

import importlib.util
import traceback
from typing import Callable, Iterable

from ....checks.child.channel import Data, announce, send, show_stack_at_crash
from ....checks.child.errors import KnownFailure, Skip, telling_line
from ....checks.child.server import share_code_with_subprocesses
from .controls import RUNNERS
from .state import State, StepId

_STATE = State()


def run_stage(stage: str, settings: Data) -> Data:
    vars(_STATE).update(settings)
    try:
        details = [action(_STATE) for action in _actions(stage, _STATE)]
    except Skip as reason:
        return {"status": "skipped", "detail": str(reason)}
    except KnownFailure as error:
        send(fault={"rule": error.rule, "values": error.values})
        return {"status": "failed", "detail": str(error)}
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        detail = telling_line("{}: {}".format(type(error).__name__, error))
        return {"status": "failed", "detail": detail}
    return {"status": "passed", "detail": "; ".join(filter(None, details))}


def _actions(stage: str, state: State) -> Iterable[Callable[[State], str]]:
    """Nothing is imported before its stage, so that a failing import is that stage's result."""
    if state.library:
        return [_run_control]
    if stage == "import":
        return [_import_tvm]
    from .plan import tvm_actions

    return tvm_actions(stage, state)


def _run_control(state: State) -> str:
    for package in (str(state.library), "numpy"):
        if not importlib.util.find_spec(package):
            send(absent=package)
            raise Skip("{} is not installed".format(package))
    announce(StepId.CONTROL)
    return RUNNERS[str(state.library)](state)


def _import_tvm(state: State) -> str:
    announce(StepId.IMPORT, "importing TVM")
    share_code_with_subprocesses()
    import tvm

    show_stack_at_crash()
    version = str(getattr(tvm, "__version__", "of unknown version"))
    send(version=version)
    if not hasattr(tvm, "get_global_func"):
        raise ImportError("{} is not Apache TVM".format(tvm))
    return "TVM " + version
