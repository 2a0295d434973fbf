"""Entries of PYTHONPATH and TVM_LIBRARY_PATH that lead nowhere."""

from tvmdoctor.checks.environment.case import Case, Results, seen

ORDER = 26


def check(case: Case) -> Results:
    for each in case.snapshot.install.path_faults:
        yield seen("search-path-wrong", f"{each.entry} {each.fault}.", variable=each.variable)
