"""Names and keywords that the examined TVM says it lacks, and that no other check explains."""

import ast
from collections.abc import Iterator
from difflib import get_close_matches

from tvmdoctor.checks.scripts import mentions
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.mistakes import missing_api, old_call_style
from tvmdoctor.kb import moved_apis
from tvmdoctor.kb.lookups.moved_api import describe_unknown
from tvmdoctor.kb.results import Observation

_Node = ast.expr | ast.alias | ast.keyword
_FIRST_EVALUATING_TVMSCRIPT = 12  # Before, its parser read names that are no Python attributes.


def find(context: Context) -> Iterator[Observation]:
    if not context.answers.names:
        return
    explained = {*missing_api.explained_nodes(context), *old_call_style.explained_nodes(context)}
    found: dict[tuple[str, str], tuple[dict[str, str], list[_Node]]] = {}
    for rule, values, node in (*_names(context), *_keywords(context)):
        if node not in explained and not _is_only_parsed(context, values["name"], node):
            key = (rule, values["name"])
            found.setdefault(key, (values, []))[1].append(node)
    for key, (values, nodes) in found.items():
        if sure := context.guards.unguarded(nodes):
            evidence = context.script.source.evidence_lines(sure)
            is_logged = any((seen.rule, seen.values.get("name")) == key for seen in context.logged)
            yield Observation(
                rule=key[0],
                confidence="confirmed" if is_logged else "likely",
                values=values,
                evidence=evidence,
                count=len(evidence),
                weight=-sure[0].lineno,
            )


def _names(context: Context) -> Iterator[tuple[str, dict[str, str], _Node]]:
    script = context.script
    patched = mentions.patched(script)
    for mention in (*context.names, *mentions.methods(script)):
        answer = context.answers.of(mention.name)
        name, word = answer.missing, answer.missing.rpartition(".")[2]
        # What an import or an earlier call lacks is reported there.
        if len(name) <= len(mention.given) or name.count("()") < mention.name.count("()"):
            continue
        if "()" not in name and name not in patched:
            values = describe_unknown(name) | {"close": answer.close}
            yield "api-unknown", values | {"asked": "yes"}, mention.node
        elif "()" in name and f"().{word}" not in patched:
            values = {"name": f"{answer.owner}.{word}", "close": answer.close}
            yield "api-unknown", values | {"asked": "yes"}, mention.node


def _keywords(context: Context) -> Iterator[tuple[str, dict[str, str], _Node]]:
    script = context.script
    patched = mentions.patched(script)
    for call in script.calls:
        path = mentions.path_of(script, call.func) or ""
        accepted = context.answers.of(path).keywords
        replaced = [*moved_apis.prefixes(path), "()." + path.rpartition("().")[2]]
        if accepted is None or patched.intersection(replaced):
            continue
        function = path.rpartition(".")[2] if "()" in path else path
        for keyword in call.keywords:
            if keyword.arg and keyword.arg not in accepted:
                values = {
                    "name": f"{function}({keyword.arg}=)",
                    "function": function,
                    "keyword": keyword.arg,
                    "accepted": ", ".join(dict.fromkeys(accepted)),
                    "close": "".join(get_close_matches(keyword.arg, accepted, n=1, cutoff=0.7)),
                }
                yield "api-keyword-unknown", values, keyword


def _is_only_parsed(context: Context, name: str, node: _Node) -> bool:
    is_old = min(context.releases) < _FIRST_EVALUATING_TVMSCRIPT
    is_in_dialect = name.startswith("tvm.script.") and name.count(".") > 2
    return is_old and (is_in_dialect or mentions.is_tvmscript(context.script, node))
