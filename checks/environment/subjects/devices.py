"""What the system has and what TVM sees, side by side."""

from tvmdoctor.checks.devices import GPU_KINDS, offer
from tvmdoctor.checks.environment.case import Case, Results, device_labels, failure, plural
from tvmdoctor.kb.results import Table

ORDER = 60


def check(case: Case) -> Results:
    snapshot, tvm = case.snapshot, case.snapshot.tvm
    asked = {case.device(target) for target in case.questions.targets}
    labels = device_labels()
    rows = [[labels["cpu"], snapshot.host.hardware_arch, _seen_by_tvm(case, "cpu")]]
    for kind in dict.fromkeys([*(kind for kind in labels if kind in GPU_KINDS), *GPU_KINDS]):
        rows.append(
            [labels.get(kind, kind), offer(snapshot, kind).summary, _seen_by_tvm(case, kind)]
        )
        if tvm.failed(kind):
            needed = kind in asked and not case.questions.remote
            subject = f"TVM's {kind} runtime"
            yield failure(case, tvm, kind, subject, severity="error" if needed else "info")
    yield Table(title="Devices", columns=["type", "the system has", "TVM has"], rows=rows)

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


def _seen_by_tvm(case: Case, kind: str) -> str:
    tvm = case.snapshot.tvm
    if tvm.backends is None:
        return "not known"
    generates = ("llvm" if kind == "cpu" else kind) in (tvm.generators or ())
    if kind in tvm.devices:
        runtime = plural(tvm.devices[kind], "device")
    elif kind in tvm.backends:
        runtime = "runtime"
    elif f"tvm_runtime_{kind}" in tvm.load_errors:
        runtime = "runtime that does not load"
    else:
        return "codegen only" if generates else "nothing"
    return f"codegen, {runtime}" if generates else f"{runtime}, no codegen"
