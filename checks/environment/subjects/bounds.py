"""Versions of numpy and xgboost that this TVM cannot work with."""

from tvmdoctor.checks.environment.case import Case, Results, seen

ORDER = 32


def check(case: Case) -> Results:
    tvm = case.snapshot.tvm
    for bound in case.broken_bounds():
        name, version = bound["package"], case.package(bound["package"])
        line = f"{name} is {version}. TVM {case.version} needs {bound['works']}: {bound['reason']}."
        if "import" in bound["breaks"]:
            # A fork may have mended it, and an import can fail for another reason first.
            if tvm.failed("import") and name in tvm.transcript("import"):
                yield seen(bound["rule"], line, **bound["values"])
        elif set(bound["breaks"]) & set(case.questions.needs):
            yield seen(bound["rule"], line, **bound["values"])
        elif name != "numpy":
            yield seen(bound["rule"], line, severity="info", **bound["values"])
