"""tvmdoctor check"""

from pathlib import Path

from tvmdoctor import api
from tvmdoctor.commands import argument, calls, option, print_findings

command = calls(
    api.check,
    paths=argument(
        list[Path] | None,
        "[PATH...]",
        "Scripts, tuning records, folders of them, or an exported .so or .tar.",
    ),
    baseline=option(Path | None, "--baseline", "FILE", "Show what changed since this snapshot."),
)(print_findings)
