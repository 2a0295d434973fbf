"""Whether the name tvm leads to TVM at all."""

from tvmdoctor.checks.environment.case import Case, Results, basename, parent, seen

ORDER = 5


def check(case: Case) -> Results:
    install, python = case.snapshot.install, case.snapshot.host.python
    found = install.found
    for path in case.snapshot.tvm.hidden:
        module = basename(path).removesuffix(".py")
        line = f"TVM imports {module}. A script in {parent(path)} would give it this file."
        yield seen("tvm-shadowed", line, severity="warning", path=basename(path), module=module)
    if not install.passed("packages") or (found and found.kind == "tvm"):
        return
    checkout = install.checkout or ""
    if found is None or (found.kind == "folder" and not install.package):
        stray = f"{found.path} is only a folder, with no __init__.py." if found else ""
        line = f"{python} finds no package named tvm."
        yield seen("tvm-not-installed", line, stray, checkout=checkout)
        return
    folder = parent(found.path)
    owner = next((each for each in install.providers if each.folder == folder), None)
    if owner and owner.name == "tvm" and found.kind == "other":
        yield seen("wrong-tvm-package", f"{found.path} belongs to tvm {owner.version}, not to TVM.")
    else:
        real = f"The real TVM is at {install.package}." if install.package else ""
        line = f"import tvm finds {found.path}, which is not TVM."
        yield seen("tvm-shadowed", line, real, path=basename(found.path), kind=found.kind)
        if not install.package:
            yield seen("tvm-not-installed", f"{python} has no other tvm.", checkout=checkout)
