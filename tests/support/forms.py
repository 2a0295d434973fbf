"""The ways in which people save, pack and paste text."""

import bz2
import gzip
import html
import io
import json
import lzma
import tarfile
import zipfile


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
    "Windows-1252": lambda text: text.replace("'", "’").encode("cp1252", "replace"),
    "utf-8 with an invalid byte": lambda text: b"\xff\r" + text.replace("'", "’").encode(),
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
    "trailing blanks": each_line(lambda line: f"{line}  "),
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


def saved(form, text):
    data = FORMS[form](text)
    return data.encode() if isinstance(data, str) else data
