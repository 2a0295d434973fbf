"""Finding rules by words."""

import math
import re

from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.rule import Rule


def search(kb: KnowledgeBase, query: str) -> list[Rule]:
    """Return the rules that hold every word, best first; failing that, most of the words."""
    words = set(re.findall(r"\w+", query.lower()))
    texts = {rule.id: _fields(rule) for rule in kb}
    hits = {
        word: {
            rule_id: weight
            for rule_id, fields in texts.items()
            if (weight := sum(weight for text, weight in fields if word in text))
        }
        for word in words
    }
    found = {rule_id: sum(rule_id in rules for rules in hits.values()) for rule_id in texts}
    needed = max(*found.values(), len(words) // 2 + 1)

    def score(rule_id: str) -> float:
        return sum(
            rules[rule_id] * math.log(1 + len(texts) / len(rules))
            for rules in hits.values()
            if rule_id in rules
        )

    best = [rule_id for rule_id in texts if found[rule_id] >= needed]
    return [kb[rule_id] for rule_id in sorted(best, key=score, reverse=True)]


def _fields(rule: Rule) -> list[tuple[str, int]]:
    wording = [cause.text for cause in rule.causes]
    wording += [f"{fix.text} {fix.command or ''}" for fix in rule.fixes]
    return [
        (f"{rule.id} {rule.area} {rule.title}".lower(), 4),
        (" ".join(match.text for match in rule.match).lower(), 3),
        (" ".join(wording).lower(), 2),
        (" ".join(example.log for example in rule.examples).lower(), 1),
    ]
