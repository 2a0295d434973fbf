"""What changed between two snapshots."""

from tvmdoctor.checks.environment.case import Case, seen
from tvmdoctor.checks.environment.facts import facts_of
from tvmdoctor.kb.results import Observation, Table

# Facts that only repeat another, or a package's version.
_DERIVED = ("host_target", "ffi_pin", "ffi_version", "numpy_version", "xgboost_version")
_ABSENT = "(none)"


def drift(baseline: Case, now: Case) -> tuple[Observation, Table] | None:
    before, after = _inventory(baseline), _inventory(now)
    rows = [
        [name, before.get(name, _ABSENT), after.get(name, _ABSENT)]
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    if not rows:
        return None
    lines = (f"{name}: {old} -> {new}" for name, old, new in rows)
    title = f"Changes since {baseline.snapshot.taken or 'the baseline'}"
    table = Table(title=title, columns=["fact", "baseline", "now"], rows=rows)
    return seen("environment-drifted", *lines, count=str(len(rows))), table


def _inventory(case: Case) -> dict[str, str]:
    """Packages come first: they are the usual culprit."""
    snapshot, compiler = case.snapshot, case.snapshot.toolchain.compiler
    inventory = dict(sorted(snapshot.install.packages.items()))
    inventory |= {name: value for name, value in facts_of(case).items() if name not in _DERIVED}
    inventory |= {f"${name}": value for name, value in snapshot.host.variables.items()}
    inventory |= {"os_release": snapshot.host.os_release}
    return inventory | ({"compiler": compiler.output} if compiler and compiler.works else {})
