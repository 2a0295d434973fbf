"""The one-file probe for a machine that cannot install the tool."""

import json
from pathlib import Path
from typing import Any

_TEMPLATE = '''\
#!/usr/bin/env python3
"""Prints a tvmdoctor snapshot of the Python (3.6 or newer) that runs it. It installs nothing.

    python3 probe.py > snapshot.json           # on the board
    tvmdoctor check --snapshot snapshot.json   # anywhere
"""

import importlib
import json
import sys
import tempfile
from pathlib import Path

REQUEST = json.loads({request})
SOURCES = {{
{sources}}}

with tempfile.TemporaryDirectory(prefix="tvmdoctor-") as folder:
    for name, source in SOURCES.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(source, encoding="utf-8")
    sys.path.insert(0, folder + "/checks/child/loader")
    importlib.import_module("tvmdoctor_child.checks.probes.child.standalone").main(REQUEST)
'''


def standalone_script(request: dict[str, Any]) -> str:
    """The very probes that the tool runs, a line of source on each line, so it can be read."""
    sources, root = [], Path(__file__).parents[2]
    for path in sorted(
        [*root.glob("checks/child/**/*.py"), *root.glob("checks/probes/child/*.py")]
    ):
        lines = path.read_text(encoding="utf-8").splitlines(keepends=True)
        body = "".join(f"        {line!a}\n" for line in lines)
        sources.append(f"    {path.relative_to(root).as_posix()!a}: (\n{body}    ),\n")
    return _TEMPLATE.format(request=ascii(json.dumps(request)), sources="".join(sources))
