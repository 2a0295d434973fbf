"""Recognising TVM's targets, devices, arrays and modules among a script's expressions."""

import ast
import json
import re
from typing import NamedTuple

from tvmdoctor.checks.scripts.script import Script, argument, has_unpacking

_BUILDERS = re.compile(
    r"tvm\.((driver\.)?(build|compile)|rela[xy]\.(build_module\.)?build|tirx?\.build)"
)
_ARRAY_MAKERS = re.compile(r"tvm\.(nd|ndarray|runtime|runtime\.ndarray)\.(array|tensor|empty)")
_DEVICE_HOMES = ("tvm", "tvm.runtime", "tvm.nd")
_TARGET_MAKERS = ("tvm.target.Target", "tvm.target.create")
DEVICE_KINDS = {kind: kind for kind in ("cpu", "cuda", "opencl", "metal", "vulkan", "rocm")}
DEVICE_KINDS.update(llvm="cpu", c="cpu", gpu="cuda", nvptx="cuda", cl="opencl", mtl="metal")
_RUNNERS = re.compile(r"tvm\.(relax|runtime\.(relax_)?vm)\.VirtualMachine")
_GRAPH_RUNNERS = re.compile(r"tvm\.contrib\.graph_(executor|runtime)\.create")


class ScriptTarget(NamedTuple):
    """A target, as the script writes it."""

    kind: str
    mtriple: str | None
    written: ast.expr


class ScriptDevice(NamedTuple):
    """A device, and the call that makes it."""

    kind: str | None
    is_remote: bool
    made: ast.Call


class Run(NamedTuple):
    """A module that was built in this process meets a device."""

    call: ast.Call
    build: ast.Call
    device: ScriptDevice


def is_builder(script: Script, call: ast.Call) -> bool:
    return bool(_BUILDERS.fullmatch(script.name(call.func) or ""))


def build_of(script: Script, node: ast.expr) -> ast.Call | None:
    """The call that built this module, or the module that this function belongs to."""
    for _ in range(6):
        origin = script.origin(node)
        if isinstance(origin, ast.Call) and is_builder(script, origin):
            return origin
        is_part = getattr(origin, "attr", "") in ("entry_func", "main", "mod") or (
            isinstance(origin, ast.Subscript) and script.text(origin.slice)
        )
        if is_part and isinstance(origin, ast.Subscript | ast.Attribute):
            node = origin.value
        elif receiver := _receiver(origin, "time_evaluator", "get_function", "jit"):
            node = receiver
        else:
            break
    return None


def target_argument(script: Script, build: ast.Call) -> ast.expr | None:
    # Until 0.19 tvm.build took a schedule's arguments before the target.
    second = argument(build, 1)
    follows_arguments = script.name(build.func) in ("tvm.build", "tvm.driver.build") and (
        len(build.args) > 2 or (second is not None and not read_target(script, second))
    )
    return argument(build, 2 if follows_arguments else 1, "target")


def target_of(script: Script, build: ast.Call) -> ScriptTarget | None:
    written = target_argument(script, build)
    return read_target(script, written) if written else None


def read_target(script: Script, node: ast.expr, depth: int = 0) -> ScriptTarget | None:
    origin = script.origin(node)
    if isinstance(origin, ast.Call) and depth < 3:
        name, inner = script.name(origin.func), argument(origin, 0, "target")
        if name in _TARGET_MAKERS and inner:
            return read_target(script, inner, depth + 1)
        if name in ("tvm.target.cuda", "tvm.target.rocm"):
            return ScriptTarget(name.rpartition(".")[2], None, origin)
    if not isinstance(origin, ast.Dict | ast.Constant):
        return None
    settings = _settings(script, origin)
    # Code may fill in a dictionary after it is written.
    if isinstance(origin, ast.Dict) and script.source.mentions(
        r"""\[["'](kind|mtriple)["']\] *="""
    ):
        return None
    kind = settings.get("kind")
    return ScriptTarget(kind, settings.get("mtriple"), origin) if kind else None


def _settings(script: Script, node: ast.Dict | ast.Constant) -> dict[str | None, str | None]:
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        settings = {script.text(key): script.text(value) for key, value in pairs}
        return {} if None in settings else settings
    text = (script.text(node) or "").strip()
    if text.startswith("{"):
        try:
            return {key: at for key, at in json.loads(text).items() if isinstance(at, str)}
        except (ValueError, RecursionError):
            return {}
    triple = re.search(r" --?(?:mtriple|target)=([\w.-]+)", text)
    kind = "cuda" if text.startswith("nvidia/") else text.partition(" ")[0]
    return {"kind": kind, "mtriple": triple[1] if triple else None}


def is_session(script: Script, node: ast.expr) -> bool:
    """Scripts often fall back on a LocalSession, whose devices are not remote."""
    origins = script.origins(node)
    calls = [origin for origin in origins if isinstance(origin, ast.Call)]
    remote = [call for call in calls if _connects(script, call)]
    local = [call for call in calls if script.name(call.func) == "tvm.rpc.LocalSession"]
    return bool(remote) and len(remote) + len(local) == len(origins)


def _connects(script: Script, call: ast.Call) -> bool:
    if tracker := _receiver(call, "request"):
        return script.maker(tracker) == "tvm.rpc.connect_tracker"
    return bool(
        re.fullmatch(r"tvm\.(rpc\.connect|[\w.]+\.request_remote)", script.name(call.func) or "")
    )


def read_device(script: Script, node: ast.expr | None) -> ScriptDevice | None:
    call = script.origin(node)
    if not isinstance(call, ast.Call):
        return None
    home, _, function = (script.name(call.func) or "").rpartition(".")
    session = _receiver(call, *DEVICE_KINDS, "device", "context", "ext_dev", "hexagon")
    is_remote = session is not None and is_session(script, session)
    if is_remote and isinstance(call.func, ast.Attribute):
        function = call.func.attr
    elif home not in _DEVICE_HOMES:
        return None
    if function in ("device", "context"):
        named = re.match(r"\w+", script.text(argument(call, 0)) or "")
        return ScriptDevice(DEVICE_KINDS.get(named[0]) if named else None, is_remote, call)
    kind = DEVICE_KINDS.get(function)
    return ScriptDevice(kind, is_remote, call) if kind or is_remote else None


def device_of_array(script: Script, node: ast.expr) -> ScriptDevice | None:
    call = script.origin(node)
    if not isinstance(call, ast.Call) or has_unpacking(call):
        return None
    maker = _ARRAY_MAKERS.fullmatch(script.name(call.func) or "")
    if not maker:
        return None
    device = argument(call, 2 if maker[2] == "empty" else 1, "device", "ctx")
    return read_device(script, device) if device else ScriptDevice("cpu", False, call)


def runs(script: Script) -> list[Run]:
    found = []
    for call in script.calls:
        name = script.name(call.func) or ""
        devices: list[ScriptDevice | None] = []
        if _RUNNERS.fullmatch(name):
            module, devices = argument(call, 0), [read_device(script, argument(call, 1, "device"))]
        elif _GRAPH_RUNNERS.fullmatch(name):
            module, devices = argument(call, 1), [read_device(script, argument(call, 2))]
        elif module := _receiver(call, "time_evaluator"):
            # A timer on another local device measures badly, but works.
            timer = read_device(script, argument(call, 1, "dev", "ctx"))
            devices = [timer] if timer and timer.is_remote else []
        else:
            module = call.func
        build = build_of(script, module) if module else None
        if build and module is call.func:
            devices = [device_of_array(script, at) or read_device(script, at) for at in call.args]
        found += [Run(call, build, device) for device in devices if build and device]
    return found


def _receiver(node: ast.AST | None, *methods: str) -> ast.expr | None:
    function = node.func if isinstance(node, ast.Call) else None
    is_method = isinstance(function, ast.Attribute) and function.attr in methods
    return function.value if isinstance(function, ast.Attribute) and is_method else None
