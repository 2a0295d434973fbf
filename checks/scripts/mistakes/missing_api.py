"""Names that the examined TVM lacks: a migration list for an old script, or for an old TVM."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.script import Script, argument
from tvmdoctor.kb import moved_apis
from tvmdoctor.kb.api_history import NONE, ReleaseSet
from tvmdoctor.kb.results import Observation
from tvmdoctor.kb.table_files import read_table

_PACKAGES = ("tvm", "topi", "nnvm", "vta")
_UNITY_MERGED = 16  # Development builds of a branch had Relax years before this release.


class _Mention(NamedTuple):
    name: str
    node: ast.expr | ast.alias | ast.keyword
    given: str = ""  # The start of the name, which an import on another line supplied.


def find(context: Context) -> Iterator[Observation]:
    script = context.script
    logged = {seen.values.get("api") for seen in context.logged if seen.rule == "api-moved"}
    missing: dict[str, list[_Mention]] = defaultdict(list)
    lacking: dict[str, ReleaseSet] = {}
    for mention in (*_names(script), *_keywords(script), *_members(script)):
        if found := _first_missing(mention.name, context, logged):
            api, written, lacking[found[0]] = found
            # A use through an alias adds detail, but is no line to change.
            given = mention.given if len(mention.given) >= len(written) else ""
            use = api + mention.name.removeprefix(written)
            missing[api].append(_Mention(use, mention.node, given))
    patched = _patched_names(script)
    for api, mentions in missing.items():
        nodes = sorted((at.node for at in mentions if not at.given), key=lambda node: node.lineno)
        is_guarded = api in patched or any(map(context.guards.depends_on_release, nodes))
        if not nodes or (is_guarded and api not in logged) or _is_own_module(script, api):
            continue
        seen = moved_apis.observation(api, lacking[api], _uses(mentions))
        seen.confidence = "confirmed" if api in logged else "likely"
        seen.evidence = script.source.evidence_lines(nodes)
        # Findings of equal standing come in the order in which the script would meet them.
        seen.count, seen.weight = len(seen.evidence), -nodes[0].lineno
        yield seen


def _first_missing(
    name: str, context: Context, logged: set[str | None]
) -> tuple[str, str, ReleaseSet] | None:
    """(its name in the tables, as the script writes it, the releases that lack it)"""
    function, bracket, _ = name.partition("(")
    if bracket and _first_missing(function, context, logged):
        return None
    for prefix in moved_apis.prefixes(name):
        known = moved_apis.known_as(prefix)
        having = (moved_apis.releases_with(known) if known else None) or NONE
        if known in logged and known and context.releases - having:
            return known, prefix, context.releases - having
        if known and moved_apis.absent_as(prefix, context.releases):
            return None if _is_in_flux(having, context) else (known, prefix, context.releases)
    return None


def _is_in_flux(having: ReleaseSet, context: Context) -> bool:
    """0.N.dev0 may still have what 0.N removes."""
    release = min(context.releases)
    on_branch = min(having) == _UNITY_MERGED and release < _UNITY_MERGED
    return context.is_development_build and (release - 1 in having or on_branch)


def _uses(mentions: list[_Mention]) -> list[str]:
    """Each mention, cut to the part that the tables know."""
    ordered = sorted(mentions, key=lambda mention: mention.node.lineno)
    known = (filter(moved_apis.releases_with, moved_apis.prefixes(at.name)[::-1]) for at in ordered)
    return list(dict.fromkeys(filter(None, (next(names, None) for names in known))))


def _names(script: Script) -> Iterator[_Mention]:
    for node in script.bindings.nodes:
        name, given = None, ""
        if isinstance(node, ast.alias):
            name = script.imported_name(node)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            if isinstance(script.bindings.parents[node], ast.Attribute) or _is_hint(script, node):
                continue
            base: ast.expr = node
            while isinstance(base, ast.Attribute):
                base = base.value
            name, given = script.name(node), script.name(base) or ""
        if name and name.partition(".")[0] in _PACKAGES and isinstance(node, ast.alias | ast.expr):
            yield _Mention(name, node, given)


def _is_hint(script: Script, node: ast.AST) -> bool:
    """Annotations may never be evaluated."""
    for outer in script.bindings.ancestors(node):
        if node in (getattr(outer, "annotation", None), getattr(outer, "returns", None)):
            return True
        if isinstance(outer, ast.stmt):
            break
        node = outer
    return False


def _keywords(script: Script) -> Iterator[_Mention]:
    for call in script.calls:
        function = script.name(call.func) or ""
        if not function.startswith("tvm."):
            continue
        for keyword in call.keywords:
            if keyword.arg:
                yield _Mention(f"{function}({keyword.arg}=)", keyword)
        second = argument(call, 1) if function == "tvm.build" else None
        if second and isinstance(script.origin(second), ast.List):
            yield _Mention("tvm.build(args=)", second)


def _members(script: Script) -> Iterator[_Mention]:
    classes = read_table("api/classes")
    watched = {member for facts in classes.values() for member in facts["members"]}
    for node in script.bindings.nodes:
        if isinstance(node, ast.Attribute) and node.attr in watched:
            maker = script.maker(node.value) if isinstance(node.ctx, ast.Load) else None
            for owner, facts in classes.items():
                if maker in facts["made_by"].split():
                    yield _Mention(f"{owner}.{node.attr}", node)


def _patched_names(script: Script) -> set[str]:
    """What the script supplies itself, as in `tvm.nd = shim`."""
    names = set()
    for node in script.bindings.nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            owner = script.name(node.value) or ""
            names.add(f"{owner}.{node.attr}")
            names.update(f"{name}.{node.attr}" for name in read_table("api/classes") if owner)
        elif isinstance(node, ast.Subscript) and script.name(node.value) == "sys.modules":
            names.add(script.text(node.slice) or "")
        elif isinstance(node, ast.Call) and len(node.args) == 3:
            names.add(f"{script.name(node.args[0])}.{script.text(node.args[1])}")
    return names


def _is_own_module(script: Script, api: str) -> bool:
    beside = script.source.path.parent / api
    return api in _PACKAGES and (beside.is_dir() or beside.with_suffix(".py").exists())
