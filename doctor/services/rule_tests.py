"""Testing a rule against its own examples and near misses."""

from collections.abc import Iterator

from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.results import Finding
from tvmdoctor.kb.rule import Rule


def advice(finding: Finding) -> str:
    fixes = [f"{fix.text} {fix.command or ''}" for fix in finding.fixes]
    return " ".join([finding.title, *finding.causes, *fixes])


def problems_of(rule: Rule, kb: KnowledgeBase) -> Iterator[str]:
    reached: set[tuple[str, int]] = set()
    for number, example in enumerate(rule.examples, 1):
        log = diagnose_text(example.log, kb)
        reached |= log.reached
        findings = conclude(log.observations, kb, releases=log.releases)
        if not findings or findings[0].rule != rule.id:
            found = ", ".join(finding.rule for finding in findings) or "nothing"
            yield f"example {number} gives {found}"
            continue
        if not (findings[0].causes and findings[0].fixes):
            yield f"example {number} is left without a cause or a fix"
        for phrase in example.says:
            if phrase not in advice(findings[0]):
                yield f"example {number} does not say {phrase!r}: {advice(findings[0])}"
    for place, match in enumerate(rule.match):
        if (rule.id, place) not in reached:
            yield f"no example reaches match {place + 1}, {match.text!r}"
    if rule.match and not rule.near_misses:
        yield "there is no near miss"
    for number, near_miss in enumerate(rule.near_misses, 1):
        if any(seen.rule == rule.id for seen in diagnose_text(near_miss.log, kb).observations):
            yield f"near miss {number} matches"
