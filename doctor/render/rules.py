"""Rules as reading matter: a list, one rule in full, and the Markdown reference."""

from collections.abc import Iterable
from itertools import groupby
from typing import TextIO

from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Fix
from tvmdoctor.kb.rule import Cause, Remedy, Rule
from tvmdoctor.kb.templates import outline
from tvmdoctor.render.markdown import code_block, escaped, fix_list
from tvmdoctor.render.screen import Screen

_EXAMPLE_LINES = 6


_BASES = {
    "proof": "A proof: a program that makes the mistake on real TVM, and passes with the fix.",
    "log": "A real log. The cause and the fix come from the source, and are not proved.",
    "source": "The source alone. It has no proof, and no example from a real log.",
}


def basis(rule: Rule) -> str:
    """The best evidence that the rule has."""
    if rule.proofs:
        return "proof"
    return "log" if any(example.origin != "source" for example in rule.examples) else "source"


def listing(rule: Rule) -> dict[str, object]:
    """A rule's entry in the JSON of `kb list` and `kb search`."""
    return {
        "id": rule.id,
        "title": outline(rule.title),
        "proof": bool(rule.proofs),
        "area": rule.area,
        "severity": rule.severity,
        "basis": basis(rule),
    }


def write_list(rules: list[Rule], stream: TextIO) -> None:
    screen = Screen(stream)
    width = min(34, max((len(rule.id) for rule in rules), default=0))
    for rule in rules:
        label = f"{rule.id:{width}} {'*' if rule.proofs else ' '} "
        screen.paragraph(label, outline(rule.title), label_style="bold")
    proofs = sum(bool(rule.proofs) for rule in rules)
    screen.line((f"Rules: {len(rules)}, of which {proofs} have a proof (*).", "dim"))


def write_rule(rule: Rule, stream: TextIO) -> None:
    screen = Screen(stream)
    screen.paragraph("", outline(rule.title), "bold")
    screen.line((f"{rule.id} ({rule.severity}, {rule.area})", "dim"))
    screen.line()
    screen.line(("Why", "bold"))
    for cause in rule.causes:
        screen.paragraph("  - ", _wording(cause))
    screen.line(("Fix", "bold"))
    for fix in rule.fixes:
        screen.paragraph("  - ", _wording(fix))
        if fix.command:
            screen.line(("    $ ", "dim"), (outline(fix.command), "cyan"))
    sections = {
        "Looks like": _example(rule),
        "Can be a symptom of": [", ".join(rule.symptom_of)] if rule.symptom_of else [],
        "Raised by": [", ".join(rule.raised_by)] if rule.raised_by else [],
        "Rests on": [_BASES[basis(rule)]],
    }
    for title, lines in sections.items():
        if lines:
            screen.line((title, "bold"))
        for line in lines:
            screen.paragraph("  ", line)
    if rule.proofs:
        screen.line(("Prove", "bold"))
        screen.line(("  $ ", "dim"), (f"tvmdoctor reproduce {rule.id}", "cyan"))
    references = dict.fromkeys(
        [*rule.references, *(each.url for each in rule.examples if each.url)]
    )
    if references:
        screen.line(("References", "bold"))
    for reference in references:
        screen.line(f"  {reference}")


def markdown_reference(rules: Iterable[Rule]) -> str:
    lines = [
        "# Rule reference",
        "",
        "Generated from the rules by `tvmdoctor kb reference`. A finding shows only the causes "
        "and fixes that fit its case, with your own values in place of those in angle brackets.",
    ]
    for area, group in groupby(sorted(rules, key=lambda r: (r.area, r.id)), lambda r: r.area):
        lines += ["", f"## {escaped(area)}"]
        for rule in group:
            lines += ["", *_markdown(rule)]
    return "\n".join(lines) + "\n"


def _markdown(rule: Rule) -> list[str]:
    proof = f" Proof: `tvmdoctor reproduce {rule.id}`." if rule.proofs else ""
    lines = [f"### {rule.id}", "", f"**{escaped(outline(rule.title))}** ({rule.severity}).{proof}"]
    lines += ["", f"Rests on: {_BASES[basis(rule)]}"]
    if example := _example(rule):
        lines += ["", *code_block(example)]
    lines += ["", "Why:", "", *(f"- {escaped(_wording(cause))}" for cause in rule.causes)]
    fixes = [Fix(_wording(fix), fix.command and outline(fix.command)) for fix in rule.fixes]
    lines += ["", "Fix:", "", *fix_list(fixes)]
    if rule.references:
        lines += ["", "References: " + ", ".join(f"<{url}>" for url in rule.references)]
    return lines


def _wording(part: Cause | Remedy) -> str:
    scope = f"On {Releases.parse(part.tvm).describe()}: " if part.tvm else ""
    return scope + " ".join(outline(part.text).split())


def _example(rule: Rule) -> list[str]:
    examples = sorted(rule.examples, key=lambda example: example.origin == "source")
    lines = examples[0].log.strip().splitlines()[-_EXAMPLE_LINES:] if examples else []
    return [line[:200].rstrip() for line in lines if line.strip()]
