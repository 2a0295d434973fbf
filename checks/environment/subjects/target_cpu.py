"""Whether this CPU has the instructions that a native target uses."""

import re

from tvmdoctor.checks.environment import machine
from tvmdoctor.checks.environment.case import Case, Results, last_line, seen, step

ORDER = 68
# Virtual machines hide many features, but generated kernels use only these.
_COMPUTING = re.compile(r"(avx|amx|sse|ssse|sve|sme).*|fma4?|f16c|bmi2?|neon|dotprod|i8mm|fullfp16")


def check(case: Case) -> Results:
    for target in case.questions.targets:
        trial = case.trial(target)
        if target.text == "llvm" and trial is None and case.snapshot.tvm.passed("build"):
            yield step("kernel", "passed", "built, ran and gave the right answer", target.text)
        if trial is None or case.questions.remote or case.is_foreign(trial):
            continue
        lacks = [
            name
            for name in trial.features
            if name in case.snapshot.cpu.lacks and _COMPUTING.fullmatch(name)
        ]
        died = trial.failed("run") and last_line(trial.output) == "Illegal instruction"
        if lacks or died:
            line = f"This CPU lacks {', '.join(lacks[:6])}." if lacks else ""
            proof = "A trivial kernel died with Illegal instruction." if died else ""
            instead = machine.host_target(case)
            yield seen(
                "target-exceeds-device",
                line,
                proof,
                device="CPU",
                target=target.text,
                instead=instead,
            )
            yield step("cpu", "failed", line or proof, target.text)
