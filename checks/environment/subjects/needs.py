"""The features that were asked for, and probes that failed by themselves."""

from typing import Any

from tvmdoctor.checks.environment.base import (
    CheckOutput,
    Environment,
    ErrorOutput,
    failed_step,
    last_line,
    observe,
    step,
)
from tvmdoctor.checks.probes.snapshot import Feature, Section
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Observation, Severity
from tvmdoctor.kb.table_files import read_table

_KNOWN = ("tvm-library-overridden", "tvm-ffi-mismatch")


def check_needs(env: Environment) -> CheckOutput:
    """Each feature that was asked for: it imports, and has its packages."""
    for name in env.questions.needs:
        need, feature = read_table("needs")[name], env.snapshot.needs.get(name)
        if not need:  # Another check judges it.
            continue
        if not env.imports:
            yield step(name, "skipped", "needs a TVM that imports")
        elif feature is None:
            yield step(name, "skipped", "was not asked when the snapshot was taken")
        else:
            faults, detail = _examine(env, name, need, feature)
            yield from faults
            bounded = any(name in bound["breaks"] for bound in env.broken_bounds())
            yield step(name, not (faults or bounded), detail)


def _examine(
    env: Environment, name: str, need: dict[str, Any], feature: Feature
) -> tuple[list[Observation | ErrorOutput], str]:
    variants: dict[str | None, Any] = {each["module"]: each for each in need.get("variants", ())}
    variant = variants.get(feature.module, {})
    # Worker processes came with 0.8.
    packages = [
        package
        for package in variant.get("packages", ())
        if package != "cloudpickle" or not env.is_release("<0.8")
    ]
    missing = [package for package in packages if package in feature.absent]
    faults: list[Observation | ErrorOutput] = [
        observe("optional-package-missing", f"{name} needs {package}.", package=package)
        for package in missing
    ]
    broken = [module for module in feature.steps if feature.failed(module)]
    for module in broken:
        if not (missing and module == feature.module):
            known = (*_KNOWN, "runtime-only-library") if module == feature.module else _KNOWN
            faults.append(failed_step(env, feature, module, f"import {module}", known))
    if missing or broken:
        return faults, f"lacks {', '.join(missing)}" if missing else f"{broken[0]} does not import"
    if "variants" in need and not variant:
        modules = " or ".join(each["module"] for each in need["variants"])
        expected = "releases" not in need or env.is_release(need["releases"])
        absent = observe(
            "feature-not-in-this-tvm",
            f"There is no {modules}.",
            feature=name,
            releases="" if expected else Releases.parse(need["releases"]).describe(),
            instead="" if expected or env.is_release("<0.20") else need.get("instead", ""),
        )
        return [absent], "not in this TVM"
    if "functions" in need and not feature.registered:
        line = f"{need['functions'][0]} is not registered."
        return [observe("feature-not-in-this-tvm", line, feature=name, option=name)], "not built"
    versions = (f"{package} {env.package(package) or ''}".strip() for package in packages)
    return [], ", ".join([feature.module or "built in", *versions])


def check_probes(env: Environment) -> CheckOutput:
    """Probes that failed by themselves. No failure goes unreported."""
    snapshot = env.snapshot
    asked = set() if env.questions.remote else set(map(env.device, env.questions.targets))
    sections: list[tuple[str, Section, Severity]] = [
        ("the host", snapshot.host, "warning"),
        ("the installed packages", snapshot.install, "error"),
        ("the toolchain", snapshot.toolchain, "warning"),
        ("the CPU", snapshot.cpu, "info"),
        ("CUDA", snapshot.cuda, "warning" if "cuda" in asked else "info"),
        ("OpenCL", snapshot.opencl, "warning" if "opencl" in asked else "info"),
    ]
    for subject, section, severity in sections:
        for name in filter(section.failed, section.steps):
            yield failed_step(env, section, name, subject, severity=severity)
    # A process can also die before its first step, or between two.
    sections.append(("TVM", snapshot.tvm, "error"))
    for target in env.questions.targets:
        sections += [(target.text, trial, "error") for trial in [env.trial(target)] if trial]
    for name in set(env.questions.needs) & set(snapshot.needs):
        sections.append((name, snapshot.needs[name], "error"))
    for subject, section, severity in sections:
        blamed = any(attempt.status == section.status for attempt in section.steps.values())
        if section.status not in ("passed", "skipped") and not blamed:
            line = f"Its process {section.status}: {last_line(section.output) or 'no output'}"
            yield observe("probe-failed", line, severity=severity, subject=subject)
