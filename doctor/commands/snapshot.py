"""tvmdoctor snapshot"""

import sys
from pathlib import Path

from tvmdoctor import api
from tvmdoctor.checks.process.interpreter import choose_interpreter
from tvmdoctor.commands import Call, calls, option, write_document
from tvmdoctor.render.plain import printable


@calls(
    api.snapshot,
    output=option(Path | None, "--output -o", "FILE", "Write to this file, not standard output."),
    standalone=option(
        bool, "--standalone", None, "Write a script that takes the snapshot with only Python 3.6."
    ),
)
def command(call: Call, output: Path | None = None) -> None:
    text, given = call(), call.arguments
    if not (given["standalone"] or given["redact"]):
        print(printable(choose_interpreter(given.get("python")).describe()), file=sys.stderr)
    write_document(text, output)
