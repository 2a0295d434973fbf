"""What the tool asks of a child, and the ways in which an action can end early."""

from types import SimpleNamespace
from typing import Any, Dict, List, Optional, Tuple

Address = Tuple[str, int]


class Job(SimpleNamespace):
    # Sent by the tool.
    stages: List[str]
    timeout: float
    full: bool
    target_text: str
    target_string: str
    target_config: Dict[str, Any]
    tracker: Optional[Address]
    server: Optional[Address]
    relay: Optional[Address]  # The tool's way to those two; see checks/probes/child/relay.py.
    key: str
    may_run_here: bool  # False once running here has failed.
    may_use_tracker: bool  # False once the rpc stage has failed.
    record: Optional[Dict[str, str]]  # The user's own trial, in place of the built-in kernel.
    library: Optional[str]  # llvmlite, cupy or pyopencl, for a job without TVM.
    source: Optional[str]  # TVM's generated kernel, for such a library to run.

    # Found by the import stage. A job without TVM is sent them.
    triple: str
    cpu: str
    features: str

    # Left by actions for later ones.
    target: Any
    kind: str
    device_name: str
    is_gpu: bool
    is_cross: bool
    module: Any
    entry: str
    signature: List[Tuple[List[int], str]]
    exported: str
    loaded: Any
    own_farm: Optional[Tuple[Any, Any]]
    tunes_remotely: bool
    autotvm_task: Any
    search_task: Any
    tuning_target: Any


class Fault(Exception):
    """A failure whose rule is known here. Any other exception is left to the knowledge base."""

    def __init__(self, text: str, rule: str, **values: str) -> None:
        super().__init__(text)
        self.rule, self.values = rule, values


class Skip(Exception):
    """The stage cannot be tried here, for the reason given."""
