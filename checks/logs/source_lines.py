"""The lines of TVM's source that raised an error, from the examined install."""

import linecache
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from tvmdoctor.kb.results import Finding, Quotation, Report, Unexplained
from tvmdoctor.kb.text import shorten

_LINES_BEFORE = 2


def add_source_lines(report: Report, package: Path, quotations: Sequence[Quotation]) -> None:
    """`package` is the folder of the imported tvm. A source build has the C++ files too."""
    quoted = "\n".join(line for quotation in quotations for line in quotation.lines)
    results: list[Finding | Unexplained] = [*report.findings, *report.unexplained]
    for result in results:
        origin = result.origin
        if not (origin and origin.site and origin.package == "tvm"):
            continue
        site, _, number = origin.site.rpartition(":")
        inside = site.removeprefix("python/tvm/")
        path = package / inside if inside != site else package.parent.parent / site
        # The same line of another install would mislead.
        if path.as_posix() in quoted.replace("\\", "/") and ".." not in site and path.is_file():
            numbers = range(max(1, int(number) - _LINES_BEFORE), int(number) + 1)
            lines = [(n, linecache.getline(str(path), n).rstrip()) for n in numbers]
            source = [shorten(f"{n} | {text}", 160) for n, text in lines if text]
            result.origin = replace(origin, source=source)
