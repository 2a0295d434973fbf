"""More than one TVM for one interpreter."""

from tvmdoctor.checks.environment.case import Case, Results, parent, seen

ORDER = 24


def check(case: Case) -> Results:
    install = case.snapshot.install
    owners = [each for each in install.providers if each.folder == parent(install.package or "")]
    if len({owner.name for owner in owners}) > 1:
        names = " and ".join(f"{owner.name} {owner.version}" for owner in owners)
        yield seen("several-tvm-copies", f"They share {install.package}.", distributions=names)
    elif len(install.copies) > 1:
        first, *others = install.copies
        hidden = (f"Hidden: {path}" for path in others)
        yield seen("several-tvm-copies", f"First on the path: {first}", *hidden)
