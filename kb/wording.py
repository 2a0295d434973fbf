"""A rule's wording, fitted to one case: its values, the facts and the TVM release."""

import re
import sys
from collections.abc import Mapping

from tvmdoctor.kb.conditions import holds
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Finding, Fix, Observation
from tvmdoctor.kb.rule import Cause, Remedy, Rule
from tvmdoctor.kb.templates import fill, fill_command, outline

MOST_EVIDENCE = 20
ALL_RULED_OUT = (
    "The facts of the examined environment rule out every known cause. "
    "The log may come from another environment, or from before a change."
)
_PIP = re.compile(r"(?:python|\{\{fact\.python\|or:python\}\}) -m pip ")


def word(rule: Rule, seen: Observation, facts: Mapping[str, str], releases: Releases) -> Finding:
    values = seen.values | {f"fact.{name}": value for name, value in facts.items()}
    relevant = [cause for cause in rule.causes if _is_relevant(cause, values, releases)]
    standing = [cause for cause in relevant if not _is_ruled_out(cause, values)]
    confirmed = [
        cause
        for cause in standing
        if cause.confirmed_by and all(holds(test, values) for test in cause.confirmed_by)
    ]
    # A confirmed cause displaces its rivals, but not the causes that only give background.
    shown = [cause for cause in standing if not confirmed or cause in confirmed or _is_plain(cause)]
    causes = [text for cause in shown if (text := _text(cause, values, releases))]
    confidence = "confirmed" if confirmed else seen.confidence
    if len(standing) < len(relevant) and not standing and seen.confidence != "confirmed":
        causes, confidence = [ALL_RULED_OUT], "possible"
    fixes = [
        Fix(text, _command(fix.command, values, facts) if fix.command else None)
        for fix in rule.fixes
        if _is_relevant(fix, values, releases)
        and not _is_ruled_out(fix, values)
        and (text := _text(fix, values, releases))
    ]
    provable = any(Releases.parse(proof.tvm).overlaps(releases) for proof in rule.proofs)
    return Finding(
        rule=rule.id,
        severity=seen.severity or rule.severity,
        confidence=confidence,
        title=fill(rule.title, values) or outline(rule.title),
        causes=causes,
        fixes=fixes,
        evidence=seen.evidence[:MOST_EVIDENCE],
        count=seen.count,
        values=seen.values,
        proof=f"tvmdoctor reproduce {rule.id}" if provable else None,
    )


def _command(template: str, values: Mapping[str, str], facts: Mapping[str, str]) -> str | None:
    """For the shell of the examined machine, or else of this one."""
    windows = facts["os"] == "windows" if "os" in facts else sys.platform == "win32"
    parts = [_for_interpreter(part, facts) for part in template.split(" && ")]
    return fill_command(" && ".join(parts), values, windows)


def _for_interpreter(command: str, facts: Mapping[str, str]) -> str:
    """A package must go into the examined environment, by a tool that is there."""
    if "python" not in facts or not (pip := _PIP.match(command)):
        return command
    arguments = command[pip.end() :]
    if facts.get("installer") == "uv" and arguments.startswith("install"):
        return "uv pip " + arguments.replace("install", "install --python {{fact.python}}", 1)
    return "{{fact.python}} -m pip " + arguments


def _is_plain(cause: Cause) -> bool:
    return not (cause.confirmed_by or cause.ruled_out_by)


def _is_relevant(part: Cause | Remedy, values: Mapping[str, str], releases: Releases) -> bool:
    in_release = Releases.parse(part.tvm).overlaps(releases)
    return in_release and all(holds(test, values) for test in part.when)


def _is_ruled_out(part: Cause | Remedy, values: Mapping[str, str]) -> bool:
    return any(holds(test, values) for test in part.ruled_out_by)


def _text(part: Cause | Remedy, values: Mapping[str, str], releases: Releases) -> str | None:
    text = fill(" ".join(part.text.split()), values)
    scope = Releases.parse(part.tvm)
    if text and releases.within(scope) != releases:
        return f"On {scope.describe()}: {text}"
    return text
