"""The way in to the script checks: a file in, observations out."""

import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from tvmdoctor.checks.scripts import mistakes
from tvmdoctor.checks.scripts.context import Context
from tvmdoctor.checks.scripts.guards import Guards
from tvmdoctor.checks.scripts.script import Script
from tvmdoctor.checks.scripts.source import read_source
from tvmdoctor.kb import api_history
from tvmdoctor.kb.api_history import EVERY, ReleaseSet
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Observation


def examine_script(
    path: Path,
    *,
    releases: Releases,
    log_observations: Sequence[Observation] = (),
    facts: Mapping[str, str] | None = None,
) -> list[Observation]:
    """`facts` are those of the examined environment. Checks that need one are silent without it."""
    source = read_source(path)
    if not source.mentions(r"\b(tvm|topi|nnvm|vta)\b"):
        return []
    script = Script(source)
    possible = _narrowed(api_history.surveyed(releases) or EVERY, log_observations)
    context = Context(script, Guards(script), possible, facts or {}, log_observations)
    names = [
        f"{mistakes.__name__}.{found.name}" for found in pkgutil.iter_modules(mistakes.__path__)
    ]
    try:
        return [seen for name in names for seen in importlib.import_module(name).find(context)]
    except RecursionError:
        raise InputError(f"{path}: nested too deeply to examine") from None


def _narrowed(releases: ReleaseSet, logged: Sequence[Observation]) -> ReleaseSet:
    """A name that was missing at run time dates the TVM that ran."""
    for seen in logged:
        is_sure = seen.confidence != "possible" and not seen.values.get("unloaded")
        # These are packages and commands of their own, which any TVM may be installed without.
        is_part = seen.values.get("api") not in ("tvmc", "topi", "nnvm", "vta")
        if seen.rule == "api-moved" and is_sure and is_part:
            releases = releases & api_history.parse(seen.values["lacking"]) or releases
    return releases
