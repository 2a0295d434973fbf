"""Each target on live TVM: it parses, builds, and links or runs."""

import re

from tvmdoctor.checks.environment.case import Case, Failure, Results, failure, last_line, seen, step
from tvmdoctor.checks.probes.child.machines import arch_of, system_of
from tvmdoctor.checks.probes.questions import PLAIN_TARGETS
from tvmdoctor.checks.probes.snapshot import Trial
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.lookups import mcpu, target_string
from tvmdoctor.kb.results import Status

ORDER = 70
_UNKNOWN_CPU = re.compile(r".*(?:is not a recognized processor|-mcpu=\S+ is not valid in).*")
_UNKNOWN_FEATURE = re.compile(r"'(\S+)' is not a recognized feature for this target")
# Faults of the environment that would make any kernel fail.
_KNOWN = (
    "tvm-ffi-mismatch",
    "tvm-library-overridden",
    "nvcc-not-found",
    "nvrtc-bindings-missing",
    "cuda-arch-unsupported",
    "cuda-driver-too-old",
    "ndk-compiler-not-set",
)


def check(case: Case) -> Results:
    for target in case.questions.targets:
        trial = case.trial(target)
        if not case.imports or case.snapshot.tvm.runtime_only:
            yield step("kernel", "skipped", "needs a TVM that can compile", target.text)
        elif trial is not None:
            yield from _syntax(case, target, trial)
            if trial.kind:
                yield from _kernel(case, target, trial)
        elif target.kind not in PLAIN_TARGETS or target.options or target.tag:
            reason = "needs live TVM, and was not asked when the snapshot was taken"
            yield step("kernel", "skipped", reason, target.text)


def _syntax(case: Case, target: Target, trial: Trial) -> Results:
    if trial.failed("parse"):
        error = last_line(trial.transcript("parse"))
        yield step("syntax", trial.steps["parse"].status, "TVM does not accept it", target.text)
        if not trial.passed("respell"):
            # Where strings are gone, the dictionary's error is the one that says what is wrong.
            better = "no longer supported" in error and trial.failed("respell")
            text = trial.transcript("respell" if better else "parse")
            fallback = seen("target-syntax", f"{target.text}: {last_line(text)}", form="other")
            yield Failure(name=target.text, text=text, fallback=fallback)
        elif target.is_json:
            yield seen("target-syntax", error, f"It accepts {target.as_string()}", form="other")
        else:
            advice = target_string.advice_for(target.as_config())
            yield seen("target-syntax", error, severity=None, form="options", **advice)
    for name in ("import", "describe"):
        if trial.failed(name):
            yield step("kernel", trial.steps[name].status, "could not be tried", target.text)
            yield failure(case, trial, name, f"the target {target.text}")


def _kernel(case: Case, target: Target, trial: Trial) -> Results:
    # Importing TVM warns of the CPUs of its own tags, so the line must name this one.
    name = trial.options.get("mcpu", "")
    own = re.compile(rf"['=]{re.escape(name)}['`]")
    unknown = [line for line in _UNKNOWN_CPU.findall(trial.output) if name and own.search(line)]
    if unknown:
        values = {"mcpu": name, "triple": trial.triple or case.snapshot.host.python_arch}
        values |= mcpu.look_up(values) or {}
        llvm = str(case.snapshot.tvm.llvm or "")
        yield seen("mcpu-unknown", unknown[0], severity="error", llvm=llvm, **values)
        yield step("kernel", "failed", f"LLVM does not know the CPU {name}", target.text)
        return
    for feature in dict.fromkeys(_UNKNOWN_FEATURE.findall(trial.output)):
        if feature[1:] in trial.features:
            yield seen("mattr-unknown", f"LLVM ignores {feature}.", feature=feature)
    failed = next((name for name in ("build", "link", "run") if trial.failed(name)), None)
    if failed:
        yield step("kernel", trial.steps[failed].status, f"failed to {failed}", target.text)
        known = _KNOWN + (("target-exceeds-device",) if failed == "run" else ())
        yield failure(case, trial, failed, f"a trivial kernel for {target.text}", known)
    elif not trial.passed("build"):
        yield step("kernel", "skipped", f"no kernel can be tried for {trial.kind}", target.text)
    elif case.is_foreign(trial):
        yield from _cross(case, target, trial)
    else:
        done = "built, ran and gave the right answer" if trial.ran else "generated, not run"
        yield step("kernel", "passed", done, target.text)


def _cross(case: Case, target: Target, trial: Trial) -> Results:
    status: Status = "passed"
    detail = f"built for {trial.triple}; it cannot run here"
    if trial.passed("link"):
        detail += f"; links with cc={trial.linker}"
    elif system_of(trial.triple) == "linux":
        arch = trial.triple.split("-")[0].replace("arm64", "aarch64")
        prefix = "arm-linux-gnueabihf" if arch_of(arch) == "arm" else f"{arch}-linux-gnu"
        remote = case.questions.remote
        yield seen(
            "cross-compiler-not-installed",
            f"{trial.triple} is not this machine, and PATH has no {prefix}-g++.",
            severity="info" if remote else None,
            prefix=prefix,
            package=f"g++-{prefix.replace('_', '-')}",
        )
        status, detail = "passed" if remote else "failed", f"{detail}; no cross compiler"
    else:
        detail += "; linking was not tried"
    yield step("kernel", status, detail, target.text)
