"""Places the name in an ImportError, AttributeError or TypeError in the history of TVM's API.

A match gives `path`, `module` and `member`, `owner` and `member`, or `function` and `keyword`.
Its fixed value `wants` says which answer its rule is about: moved, not-imported or unknown.
"""

from collections.abc import Mapping

from tvmdoctor.kb import api_history as history
from tvmdoctor.kb import moved_apis
from tvmdoctor.kb.api_history import EVERY, NONE, ReleaseSet
from tvmdoctor.kb.errors import closest
from tvmdoctor.kb.table_files import read_table

Answer = tuple[str, dict[str, str]]
_NOTHING: Answer = ("", {})


def moved_api(values: Mapping[str, str]) -> dict[str, str] | None:
    if "keyword" in values:
        answer, found = _keyword(values)
    elif "owner" in values:
        answer, found = _member(values["owner"], values["member"])
    elif "path" in values:
        answer, found = _name(values["path"].rstrip("."), as_attribute=False)
    else:
        module = read_table("api/successors")["spellings"].get(values["module"], values["module"])
        answer, found = _name(f"{module}.{values['member']}", "attribute" in values)
    return found if answer == values["wants"] else None


def _moved(name: str, possible: ReleaseSet) -> Answer:
    lacking = possible - (moved_apis.releases_with(name) or NONE)
    if not lacking:
        return _NOTHING
    return "moved", moved_apis.describe(name, lacking)


def _name(name: str, as_attribute: bool) -> Answer:
    parent = name.rpartition(".")[0]
    known = moved_apis.known_as(name)
    having = moved_apis.releases_with(known) if known else None
    unloaded = history.releases_needing_import(name) if as_attribute else NONE
    if having and unloaded and history.NEWEST in having:
        too_old = min(having) > min(moved_apis.releases_with(parent) or having)
        return "not-imported", {"name": name, "added": f"0.{min(having)}" if too_old else ""}
    answer, values = _moved(known, moved_apis.releases_with(parent) or EVERY) if known else _NOTHING
    if answer:
        return answer, values | ({"unloaded": history.describe(unloaded)} if unloaded else {})
    # Private modules are filled by the native library, and fail for other reasons.
    if "._" in name or (having and parent == "tvm"):
        return _NOTHING
    return "unknown", describe_unknown(name)


def describe_unknown(name: str) -> dict[str, str]:
    """The values of the rule api-unknown."""
    parent, _, last = name.rpartition(".")
    return {
        "name": name,
        "usual": "yes" if moved_apis.known_as(name) else "",
        "close": closest(last, (other for other in history.members(parent) if other != last), 0.85),
        "nested": _one_level_down(parent, last),
    }


def _one_level_down(module: str, word: str) -> str:
    """The name in `nn`, or in the only submodule that has it."""
    submodules = [] if module == "tvm" else history.members(module)
    homes = [name for name in submodules if word in history.members(f"{module}.{name}")]
    homes = ["nn"] if "nn" in homes else homes
    return f"{module}.{homes[0]}.{word}" if len(homes) == 1 else ""


def _member(called: str, member: str) -> Answer:
    for owner, facts in read_table("api/classes").items():
        if called in facts["called"] and member in facts["members"]:
            return _moved(f"{owner}.{member}", history.parse(facts["called"][called]))
    return _NOTHING


def _keyword(values: Mapping[str, str]) -> Answer:
    """The message names a function without its module, and before Python 3.10 no class."""
    keyword = values["keyword"]
    functions = [
        function
        for function in sorted(read_table("api/keywords"), key=len)
        if keyword in history.changed_keywords(function) and _may_be_called(function, values)
    ]
    # One function may go by several names. Unrelated ones with different histories are a toss-up.
    subpackages = {function.split(".")[1] for function in functions}
    histories = {history.changed_keywords(function)[keyword] for function in functions}
    if len(subpackages) != 1 and len(histories) != 1:
        return _NOTHING
    lineage = [functions[0], *moved_apis.relatives(functions[0])]
    possible = NONE.union(*(moved_apis.releases_with(name) or NONE for name in lineage))
    return _moved(f"{functions[0]}({keyword}=)", possible or EVERY)


def _may_be_called(function: str, values: Mapping[str, str]) -> bool:
    called = values["function"].removesuffix(".__init__").rpartition(".")[2]
    source, keyword = values.get("source", ""), values["keyword"]
    names = [name.split(".")[-2:] for name in (function, *moved_apis.relatives(function))]
    if called == "__init__":
        names = [name for name in names if name[-1][0].isupper()]
    else:
        names = [name for name in names if name[-1] == called]
    if "distinctive" in values or any(f"{'.'.join(name)}(" in source for name in names):
        return bool(names)
    # np.empty(device=) and layer.build(name=) fail with the same words as TVM's functions.
    return bool(names) and ("_" in keyword or keyword == "ctx") and f".{called}(" not in source
