"""What is installed, read from files alone, so that it works where `import tvm` does not."""

import importlib.machinery
import os
import re
import shutil
import sys
from typing import Dict, List, Optional, Tuple

from ...child.channel import Data
from ...child.machines import archs_of_file, python_arch
from ...child.process import SEARCH_PATHS
from .distributions import declared_version, dependents, installed
from .finder import describe, find, importable, is_tvm
from .probing import entries, listing, report, run, step

_WATCHED = re.compile(
    r".*tvm.*|tlcpack.*|mlc-.*|tilelang|bitblas|attrs|cloudpickle|cuda-(bindings|python)|cupy.*"
    r"|decorator|jaxlib|llvmlite|ml-dtypes|numba|numpy|onnx|protobuf|psutil|pyopencl|scipy|synr"
    r"|tensorflow.*|tflite|torch|tornado|triton|typing-extensions|xgboost.*"
)
_LIBRARY = re.compile(r"(?:lib)?tvm(?:_compiler|_runtime\w*)?\.(?:so|dylib|dll)")


def probe(request: Data) -> None:
    folders = request["folders"]
    real = importable(folders)
    with step("packages"):
        report(found=find(folders), package=real and real["path"], copies=_copies())
        packages, providers = _distributions()
        report(packages=packages, providers=providers, checkout=_checkout(folders))
        report(path_faults=_path_faults())
    with step("dependents"):
        report(dependents=dependents(request["known_packages"], request["packages"]))
    if real:
        with step("libraries"):
            package = os.path.realpath(real["path"])
            libraries = _libraries(package)
            root = os.path.dirname(os.path.dirname(package))
            source = root if os.path.isfile(os.path.join(root, "CMakeLists.txt")) else None
            report(libraries=libraries, source=source, version=declared_version(package))
            report(newer_source=source and _newer_source(source, libraries))


def _copies() -> List[str]:
    places = (describe(importlib.machinery.PathFinder.find_spec("tvm", [p])) for p in sys.path)
    paths = [os.path.realpath(at["path"]) for at in places if at and at["kind"] == "tvm"]
    return sorted(set(paths), key=paths.index)


def _distributions() -> Tuple[Dict[str, str], List[Data]]:
    """The versions of packages that matter to TVM, and the distributions that install tvm/."""
    packages: Dict[str, str] = {}
    providers: List[Data] = []
    for each in installed():
        if _WATCHED.fullmatch(each.name):
            packages.setdefault(each.name, each.version)
            if re.search("tvm|tlcpack|mlc", each.name) and each.provides_tvm(each.read("RECORD")):
                place = {"name": each.name, "version": each.version, "folder": each.folder}
                providers.append(dict(place, admits=each.admits()))
    return packages, providers


def _checkout(folders: List[str]) -> Optional[str]:
    """A clone of TVM near by, whose package the user may have meant."""
    near = [*entries("TVM_HOME"), *entries("PYTHONPATH"), *folders]
    for folder in near:
        for root in (folder, folder + "/tvm", folder + "/../.."):
            if is_tvm(os.path.join(root, "python", "tvm")):
                return os.path.abspath(root)
    return None


def _path_faults() -> List[Data]:
    faults = []
    for entry in entries("PYTHONPATH"):
        if is_tvm(entry):
            faults.append(("PYTHONPATH", entry, "is the package, not the folder above it"))
        elif is_tvm(os.path.join(entry, "python", "tvm")):
            faults.append(("PYTHONPATH", entry, "is the checkout, not its python folder"))
        elif re.search(r"(?i)tvm[^/\\]*([/\\]python)?$", entry) and not os.path.exists(entry):
            faults.append(("PYTHONPATH", entry, "does not exist"))
    for entry in entries("TVM_LIBRARY_PATH"):
        if not os.path.isdir(entry):
            fault = "is a file" if os.path.exists(entry) else "does not exist"
            faults.append(("TVM_LIBRARY_PATH", entry, fault))
        elif not any(map(_LIBRARY.fullmatch, listing(entry))):
            faults.append(("TVM_LIBRARY_PATH", entry, "holds no TVM library"))
    return [{"variable": name, "entry": entry, "fault": fault} for name, entry, fault in faults]


def _libraries(package: str) -> List[Data]:
    """The package's own libraries, and those that search paths offer."""
    own = ("", "lib", "../../build", "../../build/lib", "../../build/Release", "../../lib")
    places = [(os.path.join(package, folder), "") for folder in own]
    places += [(folder, name) for name in SEARCH_PATHS for folder in entries(name)]
    libraries: Dict[str, Data] = {}
    for folder, variable in places:
        for name in filter(_LIBRARY.fullmatch, listing(folder)):
            path = os.path.join(os.path.realpath(folder), name)
            same = os.path.realpath(path)
            if same not in libraries and os.path.isfile(path):
                archs = archs_of_file(path)
                libraries[same] = {"path": path, "via": variable, "archs": archs}
                libraries[same]["unresolved"] = _unresolved(path) if python_arch() in archs else []
    return list(libraries.values())


def _unresolved(path: str) -> List[str]:
    if not shutil.which("ldd"):
        return []
    names = re.findall(r"(\S+) => not found", run(["ldd", path])[1])
    # Python loads TVM's other libraries first, from folders that ldd does not know.
    return sorted({name for name in names if not name.startswith("libtvm")})


def _newer_source(root: str, libraries: List[Data]) -> Optional[str]:
    """The newest C++ file of the checkout, if it changed after the last library was built."""
    built = [os.path.getmtime(library["path"]) for library in libraries if not library["via"]]
    sources = [
        os.path.join(folder, name)
        for top in ("src", "include")
        for folder, _, names in os.walk(os.path.join(root, top))
        for name in names
        if name.endswith((".cc", ".h"))
    ]
    newest = max(filter(os.path.exists, sources), key=os.path.getmtime, default=None)
    # Copying a built checkout gives its files times that differ by seconds.
    return newest if newest and built and os.path.getmtime(newest) > max(built) + 120 else None
