"""One renderer for each format: `write(report, presentation, stream)`."""

import os

FORMATS = sorted(
    name[:-3] for name in os.listdir(__path__[0]) if name.endswith(".py") and name[0] != "_"
)
