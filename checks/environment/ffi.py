"""Whether the installed apache-tvm-ffi fits TVM, and each package that is built on it."""

import re

from msgspec import Struct
from msgspec.structs import replace
from packaging.specifiers import SpecifierSet

from tvmdoctor.checks.environment.base import Environment, admits, parent
from tvmdoctor.checks.environment.error_lines import error_line
from tvmdoctor.checks.environment.ffi_pairs import (
    User,
    choose_pin,
    conflict,
    errors_of,
    is_same_error,
    upgrade,
)
from tvmdoctor.checks.probes.snapshot import Dependent, Use
from tvmdoctor.kb.results import Confidence
from tvmdoctor.kb.table_files import read_table
from tvmdoctor.kb.text import shorten

FFI = "apache-tvm-ffi"
_SIGNS_IN_TVM = re.compile(r"3tvm3ffi|TVMFFI|tvm_ffi'|tvm_ffi\.\w+'|tvm::ffi::\w*JSON|__ffi_")
# Every call passes through tvm_ffi, so a frame of it is no sign.
_LACKS_NAME = re.compile(
    r"(?:cannot import name '\w+' from|^AttributeError: module|No module named) 'tvm_ffi[.']"
)
_SIGNS = re.compile(
    r"(?i:symbol)[^:]*: \(?_?(?:TVMFFI|_Z[A-Z]{1,4}3tvm3ffi)|__ffi_\w+__"
    r"|Type 'ffi\.\w+' already has a registered class"
)
_SYSTEMS = {"linux": ("linux", "Linux"), "macos": ("darwin", "Darwin")}


class Mismatch(Struct, frozen=True):
    """Why a package is taken not to fit."""

    confidence: Confidence
    reasons: list[str]
    explains_error: bool  # Otherwise the package failed on something else first.


class Verdict(Struct, frozen=True):
    """A package that is built on TVM, and how it fares with the installed apache-tvm-ffi."""

    package: Dependent
    use: Use
    user: User | None  # None if it does not use the installed apache-tvm-ffi.
    mismatch: Mismatch | None


def ffi_row(env: Environment) -> dict[str, str]:
    """The table's row for apache-tvm-ffi. Only for Apache's wheels: forks number differently."""
    providers = {provider.name for provider in env.snapshot.install.providers}
    rows = read_table("compatibility")["ffi"] if env.is_wheel and "apache-tvm" in providers else ()
    return next((row for row in rows if env.is_release(row["tvm"])), {})


def step_broken_by_ffi(env: Environment) -> str | None:
    """The step of TVM's own probe that failed for the reason that the table predicts."""
    tvm, row, version = env.snapshot.tvm, ffi_row(env), env.package(FFI)
    if not (row and version) or admits(row["works"], version) is not False:
        return None
    if tvm.failed("serialize") and tvm.steps["serialize"].status != "timed-out":
        return "serialize"
    failed = (name for name in tvm.steps if tvm.failed(name))
    name = next((name for name in failed if _SIGNS_IN_TVM.search(tvm.transcript(name))), None)
    return name or (
        "identify" if _SIGNS_IN_TVM.search(tvm.load_errors.get("tvm_compiler", "")) else None
    )


def fits_tvm(env: Environment) -> bool | None:
    if step_broken_by_ffi(env):
        return False
    return True if env.package(FFI) and env.snapshot.tvm.passed("serialize") else None


def verdicts(env: Environment) -> list[Verdict]:
    return [_judge(env, package) for package in env.dependents]


def ffi_users(env: Environment) -> list[User]:
    """All that a change of apache-tvm-ffi would touch."""
    users = [verdict.user for verdict in verdicts(env) if verdict.user]
    install = env.snapshot.install
    owners = [each for each in install.providers if each.folder == parent(install.package or "")]
    declared = _specifier(env, owners[0].admits if owners else None)
    if install.package and (declared or env.is_release(">=0.22")):
        tvm = User(
            name=owners[0].name if owners else "TVM",
            version=owners[0].version if owners else env.version or "",
            installed=env.package(FFI),
            admits=declared & ffi_row(env).get("works", ""),
            fits=fits_tvm(env),
        )
        users.append(tvm)
    return users


def ffi_facts(env: Environment) -> dict[str, object]:
    """Those of tables/facts.toml. The pin suits every package here, or there is none."""
    facts: dict[str, object] = {"ffi_version": env.package(FFI), "ffi_compatible": fits_tvm(env)}
    judged = verdicts(env)
    if judged:
        carriers = (each.package.module for each in judged if each.package.tvm)
        facts["dependents"] = ", ".join(each.package.label for each in judged)
        facts["tvm_carrier"] = next(carriers, None)
    fits = {each.user.fits for each in judged if each.user}
    if not fits:
        return facts | {"ffi_pin": ffi_row(env).get("pin")}
    facts["dependents_fit"] = False if False in fits else None if None in fits else True
    users = ffi_users(env)
    if pin := choose_pin(users):
        return facts | {"ffi_pin": pin.version, "ffi_unmeasured": ", ".join(pin.unmeasured)}
    facts["ffi_conflict"] = " and ".join(user.describe_range() for user in conflict(users))
    if facts["ffi_conflict"] and (found := upgrade(users)):
        newer, pin = found
        facts["upgrade"], facts["upgrade_ffi"] = f"{newer.name}=={newer.version}", pin.version
        facts["ffi_unmeasured"] = ", ".join(pin.unmeasured)
    return facts


def _judge(env: Environment, package: Dependent) -> Verdict:
    use = env.snapshot.dependents.get(package.name, Use())
    if not (package.admits or use.ffi or (package.links_ffi and not package.own_ffi)):
        return Verdict(package, use, None, None)
    error = use.transcript(use.first_failed) if use.first_failed else ""
    user = User(
        name=package.name,
        version=package.version,
        installed=use.ffi_version or env.package(FFI),
        admits=_specifier(env, package.admits),
        wanted=use.wanted,
        missing=use.missing,
        lacks_name=bool(_LACKS_NAME.search(error_line(error))),
    )
    mismatch = None if use.works else _mismatch(user, error)
    fits = True if use.works else False if mismatch else None
    return Verdict(package, use, replace(user, fits=fits), mismatch)


def _mismatch(user: User, error: str) -> Mismatch | None:
    """For a package that failed with `error`, or that was not tried."""
    line, cell = error_line(error), user.cell(user.installed)
    if cell == (True, "measured"):
        return None
    seen = errors_of(user.row, user.installed) if user.installed else []
    if error and any(is_same_error(line, each) for each in seen):
        return Mismatch("confirmed", ["A real install of this pair fails in the same way."], True)
    reasons = []
    if seen:
        reasons.append(f"A real install of this pair fails with: {shorten(seen[0], 110)}")
    elif cell and not cell[0]:
        reasons.append("The releases of apache-tvm-ffi before and after this one fail with it.")
    if user.missing and error:
        others = f" and {len(user.missing) - 1} more" if user.missing[1:] else ""
        reasons.append(f"It wants {user.missing[0]}{others}, which libtvm_ffi does not offer.")
    # A crash looks the same whatever its cause.
    relative, row = user.nearest_row
    known = any(is_same_error(line, each) for each in errors_of(row) if ":" in each or "`" in each)
    if known and not seen:
        reasons.append(
            f"{user.name} {relative} fails like this with an apache-tvm-ffi that is wrong."
        )
    explains = bool(error) and (known or user.lacks_name or bool(_SIGNS.search(line)))
    if not (reasons or explains):
        return None
    if user.installed and not user.is_admitted(user.installed):
        reasons.append(f"{user.label} requires apache-tvm-ffi{user.admits}.")
    return Mismatch("likely", reasons, explains)


def _specifier(env: Environment, requirements: str | None) -> SpecifierSet:
    """Markers are evaluated for the examined machine."""
    from packaging.requirements import Requirement  # Slow to import, and seldom needed.

    host, specifier = env.snapshot.host, SpecifierSet()
    platform, system = _SYSTEMS.get(host.os, ("win32", "Windows"))
    machine = {
        "python_version": ".".join(host.python_version.split(".")[:2]),
        "python_full_version": host.python_version,
        "platform_machine": host.python_arch,
        "platform_system": system,
        "sys_platform": platform,
    }
    for text in (requirements or "").splitlines():
        try:
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate(machine):
                specifier &= requirement.specifier
        except ValueError:
            continue
    return specifier
