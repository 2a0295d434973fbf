"""Each target's back end and device, judged from facts alone."""

from tvmdoctor.checks.devices import GPU_KINDS, offer, rule_for_absent
from tvmdoctor.checks.devices.offers import Offer
from tvmdoctor.checks.environment.case import Case, Results, number_in, seen, step
from tvmdoctor.checks.probes.snapshot import Device
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.results import Observation

ORDER = 66
_LIMITS = {
    "max_num_threads": "max_threads",
    "max_threads_per_block": "max_threads",
    "max_shared_memory_per_block": "shared_memory",
}


def check(case: Case) -> Results:
    for target in case.questions.targets:
        kind = case.device(target)
        if kind not in GPU_KINDS:
            continue
        system, trial = offer(case.snapshot, kind), case.trial(target)
        faults = _generator_faults(case, target)
        elsewhere = case.questions.remote or (trial is not None and case.is_foreign(trial))
        if not elsewhere:
            faults += _device_faults(case, kind, system, has_generator=not faults)
            faults += _excess(case, target, system.devices[0]) if system.devices else []
        yield from faults
        if faults:
            yield step("device", "failed", faults[0].evidence[0].text, target.text)
        elif elsewhere:
            yield step("device", "skipped", "it is on another machine", target.text)
        elif case.snapshot.tvm.devices.get(kind):
            yield step("device", "passed", system.summary, target.text)
        else:
            yield step("device", "skipped", "TVM could not be asked for it", target.text)


def _generator_faults(case: Case, target: Target) -> list[Observation]:
    tvm, kind = case.snapshot.tvm, case.kind(target)
    if tvm.generators is None or tvm.runtime_only or kind in tvm.generators:
        return []
    line = f"TVM has no code generator for {kind}."
    return [seen("backend-not-built", line, backend=case.device(target))]


def _device_faults(case: Case, kind: str, system: Offer, has_generator: bool) -> list[Observation]:
    tvm, faults = case.snapshot.tvm, []
    load_error = tvm.load_errors.get(f"tvm_runtime_{kind}", "")
    if tvm.backends is not None and kind not in tvm.backends and has_generator:
        line = f"Its library does not load: {load_error}" if load_error else ""
        family = "cuda" if kind == "cuda" else "other"
        faults.append(
            seen(
                "device-api-not-enabled",
                f"TVM has no {kind} runtime. The system has: {system.summary}.",
                line,
                device=kind,
                family=family,
            )
        )
        if load_error and system.present is False:
            return faults  # The missing driver is its very cause.
    counted = tvm.devices.get(kind)
    if counted == 0 or (counted is None and system.present is False):
        if kind == "cuda" and system.present:
            return faults + _unseen_gpu(case, system)
        hidden = case.snapshot.host.variables.get("CUDA_VISIBLE_DEVICES") if kind == "cuda" else ""
        line = f"For {kind} the system has: {system.summary}."
        absent = seen(
            rule_for_absent(kind), line, f"CUDA_VISIBLE_DEVICES is {hidden}." if hidden else ""
        )
        # Without the device, a rebuild would not help: say that first.
        faults.insert(0, absent)
    return faults


def _unseen_gpu(case: Case, system: Offer) -> list[Observation]:
    """The driver offers a GPU, and the CUDA runtime that TVM is linked with refuses the driver."""
    line = f"The driver has {system.summary}, but TVM's CUDA runtime sees no device."
    observation = seen("cuda-driver-too-old", line)
    observation.confidence = "likely"
    return [observation]


def _excess(case: Case, target: Target, device: Device) -> list[Observation]:
    """The first device is the one that scripts use. A limit may be lower than the device's."""
    options = case.options(target)
    lines, instead = [], []
    for option, field in _LIMITS.items():
        most = getattr(device, field)
        if most and number_in(options.get(option)) > most:
            lines.append(f"{option} is {options[option]}, and {device.name} allows {most}.")
            instead.append(f"{option}={most}")
    # Where the user names none, TVM takes the architecture from the device.
    name = "mcpu" if case.kind(target) in ("rocm", "nvptx") else "arch"
    arch = options.get(name) if target.tag or name in target.options else None
    if arch and device.arch and not _runs_on(case, target, arch, device.arch):
        lines.append(f"{name} is {arch}, and {device.name} is {device.arch}.")
        instead.append(f"{name}={device.arch}")
    if not lines:
        return []
    kind, better = f"{case.device(target)} device", ", ".join(instead)
    return [seen("target-exceeds-device", *lines, device=kind, target=target.text, instead=better)]


def _runs_on(case: Case, target: Target, arch: str, device: str) -> bool:
    if device.startswith("gfx"):
        return arch == device
    wanted, has = number_in(arch), number_in(device)
    if arch.endswith("a"):
        return wanted == has
    # PTX runs on any later GPU. From 0.9 TVM keeps only a cubin, which stays in its generation.
    is_ptx = case.kind(target) == "nvptx" or case.is_release("<0.9")
    return wanted <= has and (is_ptx or wanted // 10 == has // 10)
