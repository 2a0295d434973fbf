"""Whether the Python package and the library come from one build."""

from tvmdoctor.checks.environment.case import Case, Results, parent, seen
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.results import Severity

ORDER = 18


def check(case: Case) -> Results:
    install, tvm, control = case.snapshot.install, case.snapshot.tvm, case.snapshot.own_library
    own = [library for library in install.libraries if not library.via]
    foreign = [library for library in install.libraries if library.via]
    loaded = next((library for library in foreign if library.path == tvm.library), None)
    cured = [name for name in tvm.steps if tvm.failed(name) and control and control.passed(name)]
    if cured and foreign:
        library = loaded or foreign[0]
        yield seen(
            "tvm-library-overridden",
            f"With {library.path} on offer, the step '{cured[0]}' fails.",
            f"With the package's own library, in {parent(own[0].path) if own else '?'}, it passes.",
            variable=library.via,
            folder=parent(library.path),
        )
    elif tvm.library_version and (
        Releases.of_version(tvm.library_version) != Releases.of_version(tvm.version)
    ):
        line = f"The package is {tvm.version}, and {tvm.library} is {tvm.library_version}."
        # Forks number the two halves carelessly, so this is an error only if something fails.
        severity: Severity = "error" if any(map(tvm.failed, tvm.steps)) else "warning"
        path = tvm.library or ""
        yield seen("python-library-mismatch", line, severity=severity, library=path, part="version")
    elif loaded and own and loaded.via != "TVM_LIBRARY_PATH":
        yield seen(
            "tvm-library-overridden",
            f"TVM loaded {loaded.path}, not its own {own[0].path}.",
            severity="warning",
            variable=loaded.via,
            folder=parent(loaded.path),
        )
    if install.newer_source and not loaded:
        line = f"{install.newer_source} changed after the library was built."
        yield seen("tvm-library-stale", line, checkout=install.source or "")
