"""Each feature that was asked for: it imports, and has its packages."""

from typing import Any

from tvmdoctor.checks.environment.case import Case, Failure, Results, failure, seen, step
from tvmdoctor.checks.probes.snapshot import Feature
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Observation
from tvmdoctor.kb.table_files import read_table

ORDER = 64
_KNOWN = ("tvm-library-overridden", "tvm-ffi-mismatch")


def check(case: Case) -> Results:
    for name in case.questions.needs:
        need, feature = read_table("needs")[name], case.snapshot.needs.get(name)
        if not need:  # Another check judges it.
            continue
        if not case.imports:
            yield step(name, "skipped", "needs a TVM that imports")
        elif feature is None:
            yield step(name, "skipped", "was not asked when the snapshot was taken")
        else:
            faults, detail = _examine(case, name, need, feature)
            yield from faults
            bounded = any(name in bound["breaks"] for bound in case.broken_bounds())
            yield step(name, not (faults or bounded), detail)


def _examine(
    case: Case, name: str, need: dict[str, Any], feature: Feature
) -> tuple[list[Observation | Failure], str]:
    variants: dict[str | None, Any] = {each["module"]: each for each in need.get("variants", ())}
    variant = variants.get(feature.module, {})
    # Worker processes came with 0.8.
    packages = [
        package
        for package in variant.get("packages", ())
        if package != "cloudpickle" or not case.is_release("<0.8")
    ]
    missing = [package for package in packages if package in feature.absent]
    faults: list[Observation | Failure] = [
        seen("optional-package-missing", f"{name} needs {package}.", package=package)
        for package in missing
    ]
    broken = [module for module in feature.steps if feature.failed(module)]
    for module in broken:
        if not (missing and module == feature.module):
            known = (*_KNOWN, "runtime-only-library") if module == feature.module else _KNOWN
            faults.append(failure(case, feature, module, f"import {module}", known))
    if missing or broken:
        return faults, f"lacks {', '.join(missing)}" if missing else f"{broken[0]} does not import"
    if "variants" in need and not variant:
        modules = " or ".join(each["module"] for each in need["variants"])
        expected = "releases" not in need or case.is_release(need["releases"])
        absent = seen(
            "feature-not-in-this-tvm",
            f"There is no {modules}.",
            feature=name,
            releases="" if expected else Releases.parse(need["releases"]).describe(),
            instead="" if expected or case.is_release("<0.20") else need.get("instead", ""),
        )
        return [absent], "not in this TVM"
    if "functions" in need and not feature.registered:
        line = f"{need['functions'][0]} is not registered."
        return [seen("feature-not-in-this-tvm", line, feature=name, option=name)], "not built"
    versions = (f"{package} {case.package(package) or ''}".strip() for package in packages)
    return [], ", ".join([feature.module or "built in", *versions])
