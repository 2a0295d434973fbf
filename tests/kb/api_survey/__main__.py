"""Writes kb/tables/api/releases/ and keywords.toml from the source of every TVM release.

    python -m tests.kb.api_survey FOLDER

FOLDER holds each release's package as 0.6/tvm, 0.7/tvm and so on, from a tag or a wheel.
"""

import ast
import gc
import re
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

from tests.kb.api_survey.source_tree import SourceTree
from tvmdoctor.kb.api_history import NEWEST, OLDEST, as_text
from tvmdoctor.kb.table_files import FOLDER

HEADER = "# Written by `python -m tests.kb.api_survey`. Do not edit.\n"
# Modules whose members are not listed.
INTERNAL = re.compile(
    r"\._|\.(ethosu|msc|cpp|grammar|std|parser_v1|ir_builder)\b"
    r"|^tvm\.(backend|script\.parser|script\.printer|tirx\.(operator|lang|script|backend))\b"
    r"|^tvm\.(relax\.script|script\.tir\.|micro\.|contrib\.hexagon\.|topi\.(hexagon|testing))"
)
LISTED_FILES = re.compile(
    r"tvm\.\w+|tvm\.(contrib|support|runtime|rpc|target|driver|ir)\.\w+"
    r"|tvm\.(s_tir\.)?meta_schedule\.(\w+_integration|tune|tune_\w+|utils)"
    r"|tvm\.autotvm\.(record|tophub|measure\.measure_methods|tuner\.callback)"
    r"|tvm\.(relay\.build_module|topi\.utils?|te\.(schedule|tensor)|tirx?\.(op|expr|stmt))"
)
ALIASES = (
    "tvm.nd tvm.transform tvm.instrument tvm.relay.nn tvm.relax.nn tvm.script.tir tvm.script.tirx "
    "tvm.script.ir tvm.script.relax tvm.script.relax.nn tvm._ffi tvm._ffi.base"
).split()
# TVMScript was parsed as text until 0.10, and 0.11 computes some names. 0.11 and 0.12 stand in.
TEXTUAL = range(8, 12)
KEYWORDS_OF = re.compile(
    r"tvm(\.(te|nd|rpc|runtime|target|relay|relay\.frontend|relax|relax\.frontend\.(onnx|torch)"
    r"|autotvm(\.(task|tuner|graph_tuner))?|auto_scheduler|driver\.tvmc|script\.(tirx?|relax)"
    r"|contrib\.(graph_runtime|graph_executor|nvcc|cc|ndk)|support\.(nvcc|cc|ndk)"
    r"|(s_tir\.)?meta_schedule(\.(\w+_integration|builder|runner|database|cost_model))?))?"
)
METHODS = ("tvm.runtime.Module.export_library", "tvm.runtime.Module.time_evaluator")


def survey(trees):
    """Return {section: {name: releases}} for names, for lazy submodules and for keywords."""
    surveyed = {*ALIASES}
    for tree in trees.values():
        wanted = (m for m in tree.modules if m in tree.packages or LISTED_FILES.fullmatch(m))
        surveyed.update(module for module in wanted if not INTERNAL.search(module))
    names, lazy, keywords = {}, defaultdict(lambda: defaultdict(set)), {}
    for path in sorted(surveyed):
        found = {release: tree.resolve(path) for release, tree in trees.items()}
        modules = {release: at.module for release, at in found.items() if at and at.module}
        members = {release: trees[release].members(at) for release, at in modules.items()}
        if path == "tvm.script.tir":
            members.update(dict.fromkeys(TEXTUAL, members[11] | members[12]))
        names[path] = {
            name: {release for release in members if name in members[release]}
            for release in members
            for name, binding in members[release].items()
            if binding.public and (not name.startswith("_") or f"{path}.{name}" in ALIASES)
        }
        filled = {r for r, module in modules.items() if trees[r].is_filled_at_import(module)}
        for name, releases in names[path].items():
            first = members[min(releases)][name]
            if not (first.module or first.definition):
                # A native function, which older releases may have bound without naming it.
                releases.update(release for release in filled if release < min(releases))
            for release in releases:
                child = f"{path}.{name}"
                if child in trees[release].modules and trees[release].needs_import(child):
                    lazy[path][name].add(release)
            if KEYWORDS_OF.fullmatch(path):
                bindings = {release: members[release].get(name) for release in releases}
                keywords[f"{path}.{name}"] = changed_keywords(bindings)
    for method in METHODS:
        bindings = {release: tree.resolve(method) for release, tree in trees.items()}
        keywords[method] = changed_keywords({r: at for r, at in bindings.items() if at})
    return names, lazy, keywords


def changed_keywords(bindings):
    """A signature that cannot be read, or takes **kwargs, is taken to accept every keyword."""
    taken = {release: parameters(binding) for release, binding in bindings.items()}
    every = {name for names in taken.values() for name in names or ()}
    releases = {
        name: {release for release, names in taken.items() if names is None or name in names}
        for name in every
    }
    return {name: having for name, having in releases.items() if having != set(taken)}


def parameters(binding):
    node = binding and binding.definition
    if isinstance(node, ast.ClassDef):
        node = next((part for part in node.body if getattr(part, "name", "") == "__init__"), None)
    if node is None or node.args.kwarg:
        return None
    return {argument.arg for argument in (*node.args.args, *node.args.kwonlyargs)} - {"self"}


def section(title, names):
    groups = defaultdict(list)
    for name, releases in sorted(names.items()):
        groups[tuple(sorted(releases))].append(name)
    lines = [f"\n[{title}]"]
    for releases, group in sorted(groups.items()):
        key, text = f'"{as_text(frozenset(releases))}" = ', " ".join(group)
        wrapped = f'"""\n{textwrap.fill(text, 100)}\n"""'
        lines.append(key + (f'"{text}"' if len(key + text) <= 98 else wrapped))
    return "\n".join(lines) + "\n" if groups else ""


def read_package(root):
    # Only wheels carry tvm/web, and it is no Python API.
    paths = (path for path in root.glob("tvm/**/*.py") if root / "tvm/web" not in path.parents)
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths}


def main(folder):
    gc.disable()  # Nothing here is garbage, and scanning the syntax trees takes minutes.
    releases = range(OLDEST, NEWEST + 1)
    trees = {release: SourceTree(read_package(folder / f"0.{release}")) for release in releases}
    names, lazy, keywords = survey(trees)
    subpackages = {module.split(".")[1] for module in names if module.count(".") > 1}
    files = defaultdict(str)
    for module in names:
        second = [*module.split("."), ""][1]
        file = f"releases/{second if second in subpackages else 'tvm'}"
        files[file] += section(f'names."{module}"', names[module])
        files[file] += section(f'not_imported."{module}"', lazy[module])
    files["keywords"] = "".join(section(f'"{name}"', keywords[name]) for name in sorted(keywords))
    (FOLDER / "api" / "releases").mkdir(parents=True, exist_ok=True)
    for stale in (FOLDER / "api" / "releases").glob("*.toml"):
        stale.unlink()
    for name, text in files.items():
        if text:
            (FOLDER / "api" / f"{name}.toml").write_text(HEADER + text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
