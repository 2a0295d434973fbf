"""Diagnosing the output of our own probes and experiments, in which no code of the user's ran."""

import re

from msgspec.structs import replace

from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.results import Evidence, Observation, Results
from tvmdoctor.kb.rule import Rule

# The rules that say "your code is wrong": those of these areas, but for the faults of an install
# among them, and some of other areas.
_CODE_AREAS = {"api", "compiler", "frontend", "runtime", "script"}
_INSTALL_RULES = {
    "compiler-runtime-skew",
    "executor-feature-not-built",
    "external-codegen-not-built",
    "global-function-missing",
    "registered-twice",
    "runtime-lacks-loader",
    "runtime-registrations-not-linked",
}
_CODE_RULES = {
    "cross-compiled-module-run-locally",
    "export-compiler-given-as-text",
    "export-compiler-passed-by-position",
    "gpu-function-not-scheduled",
    "gpu-schedule-on-cpu-target",
    "missing-main-guard",
    "rpc-file-not-uploaded",
    "rpc-local-argument",
    "rpc-local-function-remote-arrays",
    "rpc-sessions-mixed",
    "rpc-too-many-sessions",
    "save-used-for-export",
    "target-not-in-scope",
    "target-not-wrapped",
    "target-of-wrong-type",
}
# With a dot in the name, the package is there and is of another version.
_MISSING = re.compile(r"ModuleNotFoundError: No module named '(?!tvm')([A-Za-z]\w*)'\s*\Z")


def diagnose_own_output(text: str, kb: KnowledgeBase, name: str) -> Results:
    diagnosis = diagnose_text(text, kb, name, from_tvm=True)
    errors = [seen for seen in diagnosis.observations if kb.severity_of(seen) == "error"]
    ours = [seen for seen in errors if _blames_code(kb[seen.rule])]
    kept = [seen for seen in diagnosis.observations if not _blames_code(kb[seen.rule])]
    if len(ours) < len(errors):
        return replace(diagnosis, observations=kept)
    if missing := _MISSING.search(text):
        line = Evidence(None, None, missing[0].strip())
        values = {"package": missing[1]}
        kept.append(Observation(rule="optional-package-missing", values=values, evidence=[line]))
        return replace(diagnosis, observations=kept, unexplained=[])
    if ours:
        values = {"subject": name, "own": "yes"}
        kept.append(Observation(rule="probe-failed", values=values, evidence=ours[0].evidence))
    return replace(diagnosis, observations=kept)


def _blames_code(rule: Rule) -> bool:
    return rule.id in _CODE_RULES or (rule.area in _CODE_AREAS and rule.id not in _INSTALL_RULES)
