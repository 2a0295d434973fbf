"""Compare `check LIB` with a real load, for each pair of an exporting and a loading TVM.

    python -m benchmarks.library_verdicts [PYTHON...]

Each PYTHON loads too, such as a script that starts an aarch64 Python with TVM under qemu.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import tvmdoctor
from tests.checks.libraries.real import export, really_works, verdicts
from tests.support.environments import ERAS, interpreter


def main() -> int:
    wrong = 0
    with tempfile.TemporaryDirectory() as name:
        folder, snapshot = Path(name), Path(name, "machine.json")
        libraries = [path for era in ERAS for path in export(interpreter(era), folder / era)]
        (folder / "probe.py").write_text(tvmdoctor.snapshot(standalone=True, timeout=300))
        for python in [*map(interpreter, ERAS), *sys.argv[1:]]:
            snapshot.write_bytes(subprocess.check_output([python, "probe.py"], cwd=folder))
            works, _ = really_works(python, libraries)
            steps = verdicts(libraries, snapshot)
            differ = [
                path for path in works if steps[path].status != ("failed", "passed")[works[path]]
            ]
            print(f"{python}: {sum(works.values())} of {len(works)} work, {len(differ)} differ")
            for path in differ:
                print(f"  {'works' if works[path] else 'fails'}, but: {steps[path].detail}")
            wrong += len(differ)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
