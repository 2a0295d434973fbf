"""What the tool and the stages share: the ids of steps, and the state of one experiment."""

from enum import Enum
from types import SimpleNamespace
from typing import Any, Dict, List, Optional, Tuple

Address = Tuple[str, int]
Farm = Tuple[str, int, str]  # A tracker's host and port, and a key.


class StepId(str, Enum):
    """Each has a template of the same name in templates.toml."""

    CONTROL = "control"
    IMPORT = "import"
    READ_TARGET = "read-target"
    BUILD = "build"
    REBUILD_AUTOTVM = "rebuild-autotvm"
    REBUILD_META_SCHEDULE = "rebuild-meta-schedule"
    COMPILE_CUDA = "compile-cuda"
    LINK = "link"
    CROSS_LINK = "cross-link"
    PACK = "pack"
    LOAD = "load"
    LOAD_ARCHIVE = "load-archive"
    RUN = "run"
    EMULATE = "emulate"
    TIME = "time"
    START_FARM = "start-farm"
    ASK_TRACKER = "ask-tracker"
    REQUEST_SESSION = "request-session"
    CONNECT = "connect"
    UPLOAD = "upload"
    TUNE_AUTOTVM = "tune-autotvm"
    TRAIN_COST_MODEL = "train-cost-model"
    TUNE_AUTO_SCHEDULER = "tune-auto-scheduler"
    TUNE_META_SCHEDULE = "tune-meta-schedule"
    REPLAY_AUTOTVM = "replay-autotvm"
    REPLAY_AUTO_SCHEDULER = "replay-auto-scheduler"
    REPLAY_META_SCHEDULE = "replay-meta-schedule"
    PACK_TUNED = "pack-tuned"
    RUN_TUNED = "run-tuned"
    RELAY_MODEL = "relay-model"
    RELAX_MODEL = "relax-model"


class State(SimpleNamespace):
    """The settings of an experiment, and what its actions leave for later ones."""

    # Sent by the tool.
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
    library: Optional[str]  # llvmlite, cupy or pyopencl, for a stage without TVM.
    source: Optional[str]  # TVM's generated kernel, for such a library to run.

    # Found by the build stage. A stage without TVM is sent them.
    kind: str
    device_name: str
    is_gpu: bool
    is_cross: bool
    triple: str
    cpu: str
    features: str

    target: Any
    module: Any
    entry: str
    signature: List[Tuple[List[int], str]]
    exported: str
    loaded: Any
    own_farm: Optional[Farm] = None
    users_farm: Optional[Farm] = None  # Set if the trials run there.
    autotvm_task: Any
    search_task: Any
    tuning_target: Any
