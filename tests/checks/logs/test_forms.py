"""However a log was saved, it gives the answer of the clean log, at the same line."""

import bz2
import gzip
import html
import io
import json
import lzma
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.support.cli import tvmdoctor_json
from tests.support.logs import DAMAGED_RECORDS, EXAMPLES, UNKNOWN, explain_bytes, rules
from tvmdoctor.services.explain import explain

LOGS = {path.stem: path.read_text() for path in sorted(EXAMPLES.glob("*.log"))} | {"?": UNKNOWN}


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def prefixed(prefix):
    return each_line(lambda line: prefix + line)


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(text):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        entry = tarfile.TarInfo("job/step.txt")
        entry.size = len(text.encode())
        archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


FORMS = {
    "utf-8 with a BOM": lambda text: text.encode("utf-8-sig"),
    "utf-16 from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-le without a BOM": lambda text: text.encode("utf-16-le"),
    "utf-16-be without a BOM": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "invalid bytes": lambda text: b"\xff\xc3(\x80\r" + text.encode(),
    "NUL bytes left by rotation": lambda text: b"\0" * 5000 + text.encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR alone": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "progress bars": each_line(lambda line: f" 5%|#   | 5/99\r 6%|#   | 6/99\r{line}"),
    "colours": each_line(lambda line: f"\x1b[1;31m{line[:9]}\x1b[0m{line[9:]}\x1b[K"),
    "colours spelled out": each_line(lambda line: f"^[[31m{line}^[[0m"),
    "curly quotes": lambda text: text.replace('"', "”").replace("'", "’"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "lost indentation": each_line(str.strip),
    "HTML entities": html.escape,
    "Markdown quote": prefixed("> "),
    "nested Markdown quote": prefixed("> > "),
    "Markdown indentation": prefixed("    "),
    "GitHub Actions": prefixed("2025-03-01T10:20:30.1234567Z "),
    "gh run view": prefixed("build (3.8)\tRun tests\t2025-03-01T10:20:30.1234567Z "),
    "GitLab": prefixed("2025-03-01T10:20:30.123456Z 01E "),
    "GitLab sections": prefixed("section_end:1700000000:step_script\r\x1b[0K"),
    "Jenkins": prefixed("[2025-03-01T10:20:30.123Z] "),
    "Jenkins clock": prefixed("10:20:30  "),
    "docker compose": prefixed("tuner-1  | "),
    "docker-compose": prefixed("tuner_1 | "),
    "docker build": prefixed("#12 34.56 "),
    "Kubernetes": prefixed("2025-03-01T10:20:30.123456789Z stderr F "),
    "logcat threadtime": prefixed("03-01 10:20:30.123  4242  4250 W System.err: "),
    "logcat brief": prefixed("E/python  ( 4242): "),
    "Open MPI": prefixed("[1,3]<stderr>:"),
    "MPICH": prefixed("[3] "),
    "torchrun": prefixed("[rank3]: "),
    "srun": prefixed(" 3: "),
    "pytest": prefixed("E   "),
    "prefixes in layers": prefixed("2025-03-01T10:20:30.1234567Z tuner-1  | [rank0]: "),
    "JSON lines": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr"})),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zip": lambda text: zipped(a="fine\n", b=text, c=bytes(range(256)) * 9, d=""),
    "gzip in zip": lambda text: zipped(a=gzip.compress(text.encode("utf-16"))),
    "zip in zip": lambda text: zipped(a=zipped(b=text)),
    "tar.gz": tarred,
}


def answer(report):
    return (
        [(f.rule, f.confidence, f.title, f.count, f.evidence[0].line) for f in report.findings],
        [(error.line, error.text, error.frame) for error in report.unexplained],
    )


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gives_the_answer_of_the_clean_log(form, kb, tmp_path):
    for name, text in LOGS.items():
        clean = explain_bytes(kb, tmp_path, text)
        assert rules(clean)[:1] == ([] if name == "?" else [name])
        assert answer(explain_bytes(kb, tmp_path, FORMS[form](text))) == answer(clean), name


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (f"Can anyone help?\n```python\n{DAMAGED_RECORDS}```\nThanks\n", 20),
        (f"fine\n{(DAMAGED_RECORDS, 1)!r}\n", 2),
        (f"fine\n{(repr(DAMAGED_RECORDS),)!r}\n", 2),
        ('{"msg": "start"}\n' + json.dumps({"level": "error", "exc_info": DAMAGED_RECORDS}), 2),
        (
            "[Task  1/25]  Current/Best: 9.1/ 9.5 GFLOPS | Progress: (8/40) | 6.47 s"
            + DAMAGED_RECORDS,
            18,
        ),
        (DAMAGED_RECORDS.replace("\n", "\n\n"), 35),
    ],
    ids=["fence", "tuple repr", "repr of a repr", "JSON field", "after progress", "double spacing"],
)
def test_a_wrapped_traceback_keeps_the_line_of_the_file(text, line, kb, tmp_path):
    report = explain_bytes(kb, tmp_path, text)
    assert (rules(report), report.unexplained) == (["record-file-damaged"], [])
    assert report.findings[0].evidence[0].line == line


# The neighbouring `raise` did not run, and must not be diagnosed.
IPYTHON = {
    "7": [
        "\x1b[0;31m" + "-" * 75 + "\x1b[0m",
        "\x1b[0;31mJSONDecodeError\x1b[0m                           Traceback (most recent call last)",
        "<ipython-input-3-1a2b3c> in <module>\n----> 1 autotvm.apply_history_best(path)\n",
        "~/tvm/python/tvm/autotvm/record.py in decode(row, protocol)\n"
        "    144     raise OSError('Cowardly refusing to create an empty archive: Tar error')\n"
        "--> 145     row = json.loads(row)\n",
        "\x1b[0;31mJSONDecodeError\x1b[0m: Expecting value: line 1 column 289 (char 288)",
    ],
    "8": [
        "JSONDecodeError                           Traceback (most recent call last)",
        "Cell In[3], line 1\n----> 1 autotvm.apply_history_best(path)\n",
        "File ~/tvm/python/tvm/autotvm/record.py:145, in decode(row, protocol)\n"
        "    144     raise OSError('Cowardly refusing to create an empty archive: Tar error')\n"
        "--> 145     row = json.loads(row)\n",
        "JSONDecodeError: Expecting value: line 1 column 289 (char 288)",
    ],
}


@pytest.mark.parametrize("version", IPYTHON)
def test_an_ipython_traceback(version, kb, tmp_path):
    report = explain_bytes(kb, tmp_path, "\n".join(IPYTHON[version]))
    assert (rules(report), report.unexplained) == (["record-file-damaged"], [])
    assert report.findings[0].confidence == "likely"


@pytest.mark.parametrize("indent", [1, None])
def test_a_notebook_gives_its_outputs_and_not_its_prose(indent, kb, tmp_path):
    error = {"output_type": "error", "ename": "E", "evalue": "v", "traceback": IPYTHON["8"]}
    cells = [
        {"cell_type": "markdown", "source": ["ModuleNotFoundError: No module named 'tvm'\n"]},
        {"cell_type": "code", "source": ["x = 1\n"], "outputs": [error]},
    ]
    text = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}, indent=indent)
    report = explain_bytes(kb, tmp_path, text, "tuning.ipynb")
    assert (rules(report), report.unexplained) == (["record-file-damaged"], [])
    assert "Expecting value" in text.splitlines()[report.findings[0].evidence[0].line - 1]


@pytest.mark.parametrize("style", ["long", "short", "native"])
def test_a_real_pytest_report(style, kb, tmp_path):
    module = tmp_path / "tvm" / "autotvm" / "record.py"
    module.parent.mkdir(parents=True)
    module.write_text(
        "import json\n\ndef decode(row):\n    if row is None:\n"
        "        raise RuntimeError('Tar error: tar: no files or directories specified')\n"
        "    return json.loads(row)\n"
    )
    (tmp_path / "test_it.py").write_text(
        "from tvm.autotvm.record import decode\n\ndef test_load():\n    decode('[1, ')\n\n"
        "def test_other():\n    raise ValueError('upside down')\n"
    )
    command = [sys.executable, "-m", "pytest", f"--tb={style}", "test_it.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    report = explain_bytes(kb, tmp_path, done.stdout)
    assert rules(report) == ["record-file-damaged"]
    assert [(e.text, e.count) for e in report.unexplained] == [("ValueError: upside down", 1)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zipped(a=data)])
def test_standard_input(pack, tmp_path):
    (tmp_path / "in").write_bytes(pack(DAMAGED_RECORDS.encode()))
    with subprocess.Popen(["cat", tmp_path / "in"], stdout=subprocess.PIPE) as cat:
        code, document = tvmdoctor_json("explain", "-", stdin=cat.stdout)
    evidence = document["findings"][0]["evidence"][0]
    assert (code, evidence["file"][:7], evidence["line"]) == (1, "<stdin>", 18)


def test_a_folder_gives_its_logs_and_passes_over_the_rest(kb, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "step.txt").write_text(DAMAGED_RECORDS)
    (tmp_path / "lib.so").write_bytes(bytes(range(256)) * 20)
    (tmp_path / "empty.log").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "kernel.cc").write_text('LOG(FATAL) << "Check failed: x";\n')
    report = explain(kb, [tmp_path]).report
    assert (rules(report), report.unexplained) == (["record-file-damaged"], [])
    assert report.findings[0].evidence[0].file == str(tmp_path / "job" / "step.txt")
