"""The one-file probe for a machine that cannot install the tool."""

import json
from typing import Any

from tvmdoctor.checks.probes.collection import CHILD

_TEMPLATE = '''\
#!/usr/bin/env python3
"""Prints a tvmdoctor snapshot of the Python (3.6 or newer) that runs it. It installs nothing.

    python3 probe.py > snapshot.json           # on the board
    tvmdoctor check --snapshot snapshot.json   # anywhere
"""

import importlib
import json
import os
import sys
import tempfile

REQUEST = json.loads({request})
SOURCES = {{
{sources}}}

with tempfile.TemporaryDirectory(prefix="tvmdoctor-") as folder:
    os.mkdir(os.path.join(folder, "tvmdoctor_probes"))
    for name, source in SOURCES.items():
        with open(os.path.join(folder, "tvmdoctor_probes", name), "w", encoding="utf-8") as file:
            file.write(source)
    sys.path.insert(0, folder)
    importlib.import_module("tvmdoctor_probes.standalone").main(REQUEST)
'''


def standalone_script(request: dict[str, Any]) -> str:
    """The very probes that the tool runs, a line of source on each line, so it can be read."""
    sources = []
    for path in sorted(CHILD.glob("*.py")):
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        body = "".join(f"        {line!a}\n" for line in lines)
        sources.append(f"    {path.name!a}: (\n{body}    ),\n")
    return _TEMPLATE.format(request=ascii(json.dumps(request)), sources="".join(sources))
