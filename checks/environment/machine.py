"""The machine in TVM's terms: its target, and what a container leaves of it."""

from tvmdoctor.checks.environment.case import Case
from tvmdoctor.checks.probes.child.machines import arch_of
from tvmdoctor.checks.probes.snapshot import Snapshot
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.table_files import read_table

_BY_FEATURE = (("avx512f", "skylake-avx512"), ("avx2", "core-avx2"), ("avx", "corei7-avx"))


def triple(snapshot: Snapshot) -> str:
    host = snapshot.host
    if host.os == "macos":
        return f"{'arm64' if host.python_arch == 'aarch64' else host.python_arch}-apple-darwin"
    # llvmlite may have run in the tool's interpreter, which can be of another architecture.
    if snapshot.cpu.triple and arch_of(snapshot.cpu.triple) == host.python_arch:
        return snapshot.cpu.triple.replace("-unknown-", "-").replace("-conda-", "-")
    if host.os == "windows":
        return f"{host.python_arch}-pc-windows-msvc"
    arch = {"arm": "armv7l", "x86": "i686"}.get(host.python_arch, host.python_arch)
    return f"{arch}-{host.os}-{'gnueabihf' if host.python_arch == 'arm' else 'gnu'}"


def mcpu(snapshot: Snapshot) -> str | None:
    """A name that TVM's own LLVM knows: with one that it does not, older TVM aborts."""
    tvm, cpu = snapshot.tvm, snapshot.cpu
    if tvm.host_cpu and tvm.host_cpu != "generic":
        return tvm.host_cpu
    if arch_of(cpu.triple or "") == snapshot.host.python_arch and cpu.name != "generic":
        since = read_table("compatibility")["cpus"].get(cpu.name)
        if tvm.llvm is None or (since and since <= tvm.llvm):
            return cpu.name
    return next((name for feature, name in _BY_FEATURE if feature in cpu.features), None)


def host_target(case: Case) -> str:
    options: dict[str, object] = {"mtriple": triple(case.snapshot), "mcpu": mcpu(case.snapshot)}
    if not case.is_release("<0.9"):
        options["num-cores"] = physical_cores(case.snapshot)  # MetaSchedule insists on it.
    if case.is_release("<0.7"):
        options = {"target": options.pop("mtriple"), **options}
    target = Target("llvm", {name: value for name, value in options.items() if value}, "")
    return target.as_string() if case.is_release("<0.24") else target.as_json()


def cores(snapshot: Snapshot) -> int | None:
    host = snapshot.host
    quota = host.cpu_quota and max(1, int(host.cpu_quota))
    return min((int(n) for n in (host.cores, host.allowed_cores, quota) if n), default=None)


def physical_cores(snapshot: Snapshot) -> int | None:
    return min(filter(None, (cores(snapshot), snapshot.cpu.physical_cores)), default=None)


def memory(snapshot: Snapshot) -> int | None:
    sizes = (snapshot.host.memory, snapshot.host.memory_limit, snapshot.cpu.memory)
    return min(filter(None, sizes), default=None)
