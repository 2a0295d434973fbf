"""The project's example logs, and a short way to diagnose a file."""

from tests.support.cli import ROOT
from tvmdoctor import explain

EXAMPLES = ROOT / "examples"
DAMAGED_RECORDS = (EXAMPLES / "record-file-damaged.log").read_text()
NOTHING_TO_EXPORT = (EXAMPLES / "nothing-to-export.log").read_text()
UNKNOWN = """\
Traceback (most recent call last):
  File "main.py", line 3, in <module>
    build()
  File "/home/user/tvm/python/tvm/driver/frobnicate.py", line 40, in frobnicate
    return _frobnicate(module)
  File "/home/user/tvm/python/tvm/_ffi/_ctypes/packed_func.py", line 237, in __call__
    raise get_last_ffi_error()
ValueError: the flux capacitor is upside down
"""


def explain_bytes(kb, folder, data, name="error.log"):
    path = folder / name
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return explain(path, kb=kb)


def rules(report):
    return [finding.rule for finding in report.findings]
