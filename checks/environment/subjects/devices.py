"""The devices that the system has, that TVM sees, and that each target needs."""

from msgspec.structs import replace

from tvmdoctor.checks.devices import GPU_KINDS, DeviceStatus, device_status, rule_for_absent
from tvmdoctor.checks.environment.base import (
    CheckOutput,
    Environment,
    device_labels,
    failed_step,
    number_in,
    observe,
    step,
)
from tvmdoctor.checks.probes.snapshot import Device
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.errors import counted
from tvmdoctor.kb.results import Observation, Table

_LIMITS = {
    "max_num_threads": "max_threads",
    "max_threads_per_block": "max_threads",
    "max_shared_memory_per_block": "shared_memory",
}


def list_devices(env: Environment) -> CheckOutput:
    """What the system has and what TVM sees, side by side."""
    snapshot, tvm = env.snapshot, env.snapshot.tvm
    asked = {env.device(target) for target in env.questions.targets}
    labels = device_labels()
    rows = [[labels["cpu"], snapshot.host.hardware_arch, _seen_by_tvm(env, "cpu")]]
    for kind in dict.fromkeys([*(kind for kind in labels if kind in GPU_KINDS), *GPU_KINDS]):
        rows.append(
            [labels.get(kind, kind), device_status(snapshot, kind).summary, _seen_by_tvm(env, kind)]
        )
        if tvm.failed(kind):
            needed = kind in asked and not env.questions.remote
            subject = f"TVM's {kind} runtime"
            yield failed_step(env, tvm, kind, subject, severity="error" if needed else "info")
    yield Table(title="Devices", columns=["type", "the system has", "TVM"], rows=rows)

    tools, nvrtc = snapshot.toolchain, snapshot.nvrtc
    facts = {
        "library": tvm.library,
        "cross compilers": ", ".join(tools.cross),
        "nvcc": tools.nvcc.version if tools.nvcc else None,
        "NVRTC": nvrtc.version,
        **dict(sorted(snapshot.install.packages.items())),
        **snapshot.host.variables,
    }
    rows = [[name, value] for name, value in facts.items() if value]
    yield Table(title="Also found", columns=["name", "value"], rows=rows, verbose=True)


def _seen_by_tvm(env: Environment, kind: str) -> str:
    tvm = env.snapshot.tvm
    if tvm.backends is None:
        return "not known"
    generates = ("llvm" if kind == "cpu" else kind) in (tvm.generators or ())
    if kind in tvm.devices:
        runtime = f"sees {counted(tvm.devices[kind], 'device')}"
    elif kind in tvm.backends:
        runtime = "has the runtime"
    elif f"tvm_runtime_{kind}" in tvm.load_errors:
        runtime = "the runtime failed to load"
    else:
        return "can generate code; has no runtime" if generates else "not in this build"
    return f"{'can' if generates else 'cannot'} generate code; {runtime}"


def check_target_devices(env: Environment) -> CheckOutput:
    """Each target's back end and device, judged from facts alone."""
    for target in env.questions.targets:
        kind = env.device(target)
        if kind not in GPU_KINDS:
            continue
        system = device_status(env.snapshot, kind)
        faults = _generator_faults(env, target)
        elsewhere = env.runs_elsewhere(target)
        if not elsewhere:
            faults += _device_faults(env, kind, system, has_generator=not faults)
            faults += _exceeded_limits(env, target, system.devices[0]) if system.devices else []
        yield from faults
        if faults:
            yield step("device", "failed", faults[0].evidence[0].text, target.text)
        elif elsewhere:
            yield step("device", "skipped", "it is on another machine", target.text)
        elif env.snapshot.tvm.devices.get(kind):
            yield step("device", "passed", system.summary, target.text)
        else:
            yield step("device", "skipped", "TVM could not be asked for it", target.text)


def _generator_faults(env: Environment, target: Target) -> list[Observation]:
    tvm, kind = env.snapshot.tvm, env.kind(target)
    if tvm.generators is None or tvm.runtime_only or kind in tvm.generators:
        return []
    line = f"TVM has no code generator for {kind}."
    return [observe("backend-not-built", line, backend=env.device(target))]


def _device_faults(
    env: Environment, kind: str, system: DeviceStatus, has_generator: bool
) -> list[Observation]:
    tvm, faults = env.snapshot.tvm, []
    load_error = tvm.load_errors.get(f"tvm_runtime_{kind}", "")
    if tvm.backends is not None and kind not in tvm.backends and has_generator:
        line = f"Its library does not load: {load_error}" if load_error else ""
        family = "cuda" if kind == "cuda" else "other"
        faults.append(
            observe(
                "device-api-not-enabled",
                f"TVM has no {kind} runtime. The system has: {system.summary}.",
                line,
                device=kind,
                family=family,
            )
        )
        if load_error and system.present is False:
            return faults  # The missing driver is its very cause.
    count = tvm.devices.get(kind)
    if count == 0 or (count is None and system.present is False):
        if kind == "cuda" and system.present:
            # The CUDA runtime that TVM is linked with refuses the driver.
            line = f"The driver has {system.summary}, but TVM's CUDA runtime sees no device."
            return [*faults, replace(observe("cuda-driver-too-old", line), confidence="likely")]
        hidden = env.snapshot.host.variables.get("CUDA_VISIBLE_DEVICES") if kind == "cuda" else ""
        line = f"For {kind} the system has: {system.summary}."
        absent = observe(
            rule_for_absent(kind), line, f"CUDA_VISIBLE_DEVICES is {hidden}." if hidden else ""
        )
        # Without the device, a rebuild would not help: say that first.
        faults.insert(0, absent)
    return faults


def _exceeded_limits(env: Environment, target: Target, device: Device) -> list[Observation]:
    """The first device is the one that scripts use. A limit may be lower than the device's."""
    options = env.options(target)
    lines, instead = [], []
    for option, field in _LIMITS.items():
        most = getattr(device, field)
        if most and number_in(options.get(option)) > most:
            lines.append(f"{option} is {options[option]}, and {device.name} allows {most}.")
            instead.append(f"{option}={most}")
    # Where the user names none, TVM takes the architecture from the device.
    name = "mcpu" if env.kind(target) in ("rocm", "nvptx") else "arch"
    arch = options.get(name) if target.tag or name in target.options else None
    if arch and device.arch and not _runs_on(env, target, arch, device.arch):
        lines.append(f"{name} is {arch}, and {device.name} is {device.arch}.")
        instead.append(f"{name}={device.arch}")
    if not lines:
        return []
    kind, better = f"{env.device(target)} device", ", ".join(instead)
    return [
        observe("target-exceeds-device", *lines, device=kind, target=target.text, instead=better)
    ]


def _runs_on(env: Environment, target: Target, arch: str, device: str) -> bool:
    if device.startswith("gfx"):
        return arch == device
    wanted, has = number_in(arch), number_in(device)
    if arch.endswith("a"):
        return wanted == has
    # PTX runs on any later GPU. From 0.9 TVM keeps only a cubin, which stays in its generation.
    is_ptx = env.kind(target) == "nvptx" or env.is_release("<0.9")
    return wanted <= has and (is_ptx or wanted // 10 == has // 10)
