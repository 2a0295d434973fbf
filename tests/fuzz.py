"""Coverage-guided fuzzing of the parsers. It needs atheris, and is not part of the test run.

    python -m tests.fuzz log|records|target|config|snapshot [libFuzzer options]

Any exception but InputError is a bug. Turn what it finds into a test.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tvmdoctor"]):
    from tvmdoctor import check, check_records, explain, repair_records
    from tvmdoctor.checks.targets import parse_target
    from tvmdoctor.gate import load_config
    from tvmdoctor.kb.base import KnowledgeBase
    from tvmdoctor.kb.errors import InputError
    from tvmdoctor.render import Presentation, write_report

TESTS = Path(__file__).parent
KB = KnowledgeBase()


def show(report):
    write_report(report, Presentation(), io.StringIO())


def records(path):
    show(check_records(path, kb=KB))
    show(repair_records(path, path.with_name("repaired"), force=True))


def contents(folder, pattern):
    return [path.read_bytes()[:12000] for path in folder.glob(pattern)]


# name: (what to do with a file, the first inputs)
PARSERS = {
    "log": (
        lambda path: show(explain(path, kb=KB)),
        [example.log.encode() for rule in KB for example in rule.examples[:1]],
    ),
    "records": (
        records,
        [data[:1500] for data in contents(TESTS, "checks/records/**/*.[lj][os]*")],
    ),
    "target": (
        lambda path: parse_target(path.read_text(errors="replace")),
        [b"llvm -mcpu=x -mattr=+a,-b", b'{"kind": "cuda", "host": {"kind": "llvm"}}', b"nvidia/a"],
    ),
    "config": (
        lambda path: load_config(KB, path),
        [b'targets = ["llvm"]\ntvm = ">=0.9"\nfail-on = "never"\n[ignore]\napi-moved = "x"\n'],
    ),
    "snapshot": (
        lambda path: show(check(snapshot=path, kb=KB)),
        contents(TESTS, "checks/environment/snapshots/*.json"),
    ),
}


def main():
    parse, seeds = PARSERS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as folder:
        corpus, path = Path(folder, "corpus"), Path(folder, "input")
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)

        def attempt(data):
            path.write_bytes(data)
            with contextlib.suppress(InputError):
                parse(path)

        atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
