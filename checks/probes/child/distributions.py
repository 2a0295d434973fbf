"""The installed packages that depend on apache-tvm-ffi or carry a TVM. None of them is run."""

import importlib.util
import os
import re
import sys
from typing import Iterator, List, NamedTuple, Optional, Set, Tuple

from ...child.channel import Data
from .elf import linked_libraries, symbols
from .probing import listing, read

FFI = "apache-tvm-ffi"
_METADATA_FOLDER = re.compile(r"([\w.]+?)-(\d[^-]*?)(?:-py.*)?\.(?:dist-info|egg-info|egg)")
_REQUIREMENT = re.compile(r"(?im)^(?:Requires-Dist: *)?(apache[-_.]tvm[-_.]ffi(?![\w.-]).*)")
_CARRIED_PACKAGE = re.compile(r"(?m)^([^,\n]+/tvm)/(?:_ffi/)?libinfo\.py,")
_CARRIED_LIBRARY = re.compile(r"(?:lib)?tvm(?:_compiler|_runtime)?(?:-\w+)?\.(?:so|dylib|dll)")
_NATIVE = re.compile(r"\.(?:so|dylib|dll),")
FFI_SYMBOL = re.compile(r"TVMFFI|_Z[A-Z]{1,4}3tvm3ffi")
_LARGE_AND_UNRELATED = {"numpy", "pandas", "scipy", "sympy", "torch"}  # Slow to look through.
_NOT_THE_PACKAGE = ("benchmark", "benchmarks", "docs", "examples", "scripts", "test", "tests")


class Distribution(NamedTuple):
    """An installed package, by the name of its metadata folder."""

    name: str
    version: str
    folder: str
    metadata: str

    def read(self, name: str) -> str:
        return read(os.path.join(self.metadata, name))

    def provides_tvm(self, record: str) -> bool:
        return "\ntvm/__init__.py," in "\n" + record or "tvm" in self.read("top_level.txt").split()

    def admits(self) -> Optional[str]:
        """Its requirements on apache-tvm-ffi, one on a line. Those of an extra do not count."""
        head = self.read("METADATA").partition("\n\n")[0]
        lines = _REQUIREMENT.findall(head or ("\n" + self.read("requires.txt")).split("\n[")[0])
        return "\n".join(line for line in lines if not re.search(r";.*\bextra\b", line)) or None


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed() -> Iterator[Distribution]:
    """In the order of the import path."""
    for folder in sorted(set(sys.path), key=sys.path.index):
        for entry in listing(folder):
            found = _METADATA_FOLDER.fullmatch(entry)
            if found:
                name, version = found.groups()
                yield Distribution(normal(name), version, folder, os.path.join(folder, entry))


def dependents(known: List[str], asked: List[str]) -> List[Data]:
    """`known` packages count even without metadata; `asked` ones, whatever they depend on."""
    found, seen = [], {FFI} | (_LARGE_AND_UNRELATED - set(asked))
    unowned = {name.replace("-", "_") for name in known}
    for each in installed():
        record = "" if each.name in seen else each.read("RECORD")
        if each.name in seen or each.provides_tvm(record):
            continue
        seen.add(each.name)
        owned = {name for name in unowned if "\n{}/".format(name) in "\n" + record}
        facts = _ties(each, record)
        if any(facts.values()) or {each.name, *map(normal, owned)} & set(asked):
            module = _module(each, record, known)
            found.append(dict(facts, name=each.name, version=each.version, module=module))
            owned.add(str(module))
        unowned -= {each.name.replace("-", "_"), *owned}
    checkouts = sorted(filter(_is_package, unowned))
    return found + [{"name": normal(name), "module": name} for name in checkouts]


def _ties(each: Distribution, record: str) -> Data:
    natives = _natives(each, record)
    carried = _CARRIED_PACKAGE.search(record) if "libinfo.py," in record else None
    package = carried and os.path.join(each.folder, carried.group(1))
    libraries = [path for path in natives if _CARRIED_LIBRARY.fullmatch(os.path.basename(path))]
    own_ffi = [path for path in natives if re.match(r"(lib)?tvm_ffi[.-]", os.path.basename(path))]
    linked = [path for path in natives if "libtvm_ffi.so" in linked_libraries(path)]
    return {
        "admits": each.admits(),
        "tvm": package or next(iter(libraries), None),
        "tvm_version": package and declared_version(package),
        "own_ffi": next(iter(own_ffi), None),
        "links_ffi": bool(linked),
    }


def _natives(each: Distribution, record: str) -> List[str]:
    ends = (found.end() - 1 for found in _NATIVE.finditer(record))
    return [os.path.join(each.folder, record[record.rfind("\n", 0, end) + 1 : end]) for end in ends]


def _module(each: Distribution, record: str, known: List[str]) -> Optional[str]:
    """The one that a user would import."""
    paths = re.findall(r"(?m)^((?!\d)\w+(?:/\w+)?)/__init__\.py,", record)
    names = [path.replace("/", ".") for path in paths]
    names += re.findall(r"(?m)^([A-Za-z]\w*)\.py,", record) + each.read("top_level.txt").split()
    # An editable install lists none of its modules.
    guesses = [name.replace("-", "_") for name in known if each.name.startswith(name)]
    names += filter(_is_package, [] if names else [*guesses, each.name.replace("-", "_")])
    names = [name for name in names if name.split(".")[0] not in _NOT_THE_PACKAGE]

    def rank(name: str) -> Tuple[int, bool, bool]:
        return name.count("."), normal(name) not in known, normal(name) not in each.name

    return min(names, key=rank, default=None)


def _is_package(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return bool(spec and spec.has_location and spec.submodule_search_locations)


def declared_version(package: str) -> Optional[str]:
    """That of a tvm package, read from its files."""
    for name in ("_version.py", "libinfo.py", "_ffi/libinfo.py"):
        text = read(os.path.join(package, name))
        found = re.search(r"""__version__ = (?:version = )?["'](\d[^"']*)""", text)
        if found:
            return found.group(1)
    return None


def ffi_symbols(name: str) -> Tuple[Set[str], Set[str]]:
    """The symbols of tvm-ffi that a distribution wants from others, and those that it offers."""
    wanted: Set[str] = set()
    offered: Set[str] = set()
    for each in [each for each in installed() if each.name == name][:1]:
        for path in _natives(each, each.read("RECORD")):
            if name != FFI or os.path.basename(path) == "libtvm_ffi.so":
                wants, offers = symbols(path)
                wanted.update(filter(FFI_SYMBOL.match, wants))
                offered.update(filter(FFI_SYMBOL.match, offers))
    return wanted - offered, offered
