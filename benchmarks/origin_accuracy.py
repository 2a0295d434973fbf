"""Provokes failures on real TVM, and counts how often their origin is read correctly.

python -m benchmarks.origin_accuracy
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec

import tvmdoctor
from tests.support.environments import ERAS, interpreter

HERE = Path(__file__).parent


def main() -> int:
    table = msgspec.toml.decode((HERE / "provoked.toml").read_bytes())
    right = 0
    for era in ERAS:
        cases = [case for case in table["case"] if case["tvm"] == era]
        programs = [table["start"].get(era, table["start"]["new"]) + c["code"] for c in cases]
        with tempfile.TemporaryDirectory() as folder:
            command = [interpreter(era), HERE.absolute() / "child/provoke.py"]
            subprocess.run(command, input=json.dumps(programs), text=True, cwd=folder, check=True)
            for number, (case, program) in enumerate(zip(cases, programs, strict=True)):
                lines = program.splitlines()
                marked = (n for n, line in enumerate(lines, 1) if line.endswith("# here"))
                caller = f"job.py:{next(marked, len(lines))}"
                wanted = (case.get("package", "tvm") or None, case.get("phase"), caller)
                report = tvmdoctor.explain(Path(folder, f"{number}.log"))
                errors = [finding for finding in report.findings if finding.severity == "error"]
                origin = [*errors, *report.unexplained][0].origin
                found = (origin.package, origin.phase, origin.caller)
                right += found == wanted
                if found != wanted:
                    print(f"{era}: {case['code']!r} gives {found}, not {wanted}")
    print(f"{right} of {len(table['case'])} right")
    return right < len(table["case"])


if __name__ == "__main__":
    sys.exit(main())
