"""Names that the examined TVM lacks: a migration list for an old script, or for an old TVM."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from tvmdoctor.checks.scripts import mentions
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.mentions import PACKAGES, Mention
from tvmdoctor.checks.scripts.script import Script
from tvmdoctor.kb import moved_apis
from tvmdoctor.kb.api_history import NONE, ReleaseSet
from tvmdoctor.kb.results import Observation

_UNITY_MERGED = 16  # Development builds of a branch had Relax years before this release.


def find(context: Context) -> Iterator[Observation]:
    script, logged = context.script, _logged(context)
    patched = mentions.patched(script)
    for (api, lacking), uses in _missing(context).items():
        nodes = sorted((at.node for at in uses if not at.given), key=lambda node: node.lineno)
        if api not in logged:
            nodes = [] if api in patched else context.guards.unguarded(nodes)
        if not nodes or _is_own_module(script, api):
            continue
        seen = moved_apis.observation(api, lacking, _uses(uses))
        seen.confidence = "confirmed" if api in logged else "likely"
        if all(at.is_guess for at in uses):
            seen.values["shared_class"] = "yes"
        seen.evidence = script.source.evidence_lines(nodes)
        # Relay decides the whole migration. The rest come as the script would meet them.
        seen.count, seen.weight = len(seen.evidence), 0 if api == "tvm.relay" else -nodes[0].lineno
        yield seen


def explained_nodes(context: Context) -> set[ast.AST]:
    return {at.node for uses in _missing(context).values() for at in uses}


def _logged(context: Context) -> set[str | None]:
    return {seen.values.get("api") for seen in context.logged if seen.rule == "api-moved"}


def _missing(context: Context) -> dict[tuple[str, ReleaseSet], list[Mention]]:
    script, logged = context.script, _logged(context)
    missing = defaultdict(list)
    for mention in (*context.names, *mentions.keywords(script), *mentions.members(script)):
        if found := _first_missing(mention.name, context, logged):
            api, written, lacking = found
            # A use through an alias adds detail, but is no line to change.
            given = mention.given if len(mention.given) >= len(written) else ""
            use = api + mention.name.removeprefix(written)
            missing[api, lacking].append(mention._replace(name=use, given=given))
    return missing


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
        # The install outranks the tables: it may be a fork or a development build.
        has = context.answers.has(prefix)
        if known and not has and moved_apis.absent_as(prefix, context.releases):
            is_unsure = has is None and _is_in_flux(having, context)
            return None if is_unsure else (known, prefix, context.releases)
        if has is False:
            break
    return None


def _is_in_flux(having: ReleaseSet, context: Context) -> bool:
    """0.N.dev0 may still have what 0.N removes."""
    release = min(context.releases)
    on_branch = min(having) == _UNITY_MERGED and release < _UNITY_MERGED
    return context.is_development_build and (release - 1 in having or on_branch)


def _uses(uses: list[Mention]) -> list[str]:
    """Each mention, cut to the part that the tables know."""
    ordered = sorted(uses, key=lambda mention: mention.node.lineno)
    known = (filter(moved_apis.releases_with, moved_apis.prefixes(at.name)[::-1]) for at in ordered)
    return list(dict.fromkeys(filter(None, (next(names, None) for names in known))))


def _is_own_module(script: Script, api: str) -> bool:
    beside = script.source.path.parent / api
    return api in PACKAGES and (beside.is_dir() or beside.with_suffix(".py").exists())
