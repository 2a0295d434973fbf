"""Probes that failed by themselves. No failure goes unreported."""

from tvmdoctor.checks.environment.case import Case, Results, failure, last_line, seen
from tvmdoctor.checks.probes.snapshot import Section
from tvmdoctor.kb.results import Severity

ORDER = 90


def check(case: Case) -> Results:
    snapshot = case.snapshot
    asked = set() if case.questions.remote else set(map(case.device, case.questions.targets))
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
            yield failure(case, section, name, subject, severity=severity)
    # A process can also die before its first step, or between two.
    sections.append(("TVM", snapshot.tvm, "error"))
    for target in case.questions.targets:
        sections += [(target.text, trial, "error") for trial in [case.trial(target)] if trial]
    for name in set(case.questions.needs) & set(snapshot.needs):
        sections.append((name, snapshot.needs[name], "error"))
    for subject, section, severity in sections:
        blamed = any(attempt.status == section.status for attempt in section.steps.values())
        if section.status not in ("passed", "skipped") and not blamed:
            line = f"Its process {section.status}: {last_line(section.output) or 'no output'}"
            yield seen("probe-failed", line, severity=severity, subject=subject)
