"""tvmdoctor explain"""

from pathlib import Path

from tvmdoctor import api
from tvmdoctor.commands import argument, calls, option, print_findings

command = calls(
    api.explain,
    files=argument(
        list[Path],
        "FILE...",
        "Logs, scripts, tuning records, libraries, folders or archives; - is standard input.",
    ),
    check=option(
        bool, "--check", None, "Also examine this environment, to confirm or rule out causes."
    ),
)(print_findings)
