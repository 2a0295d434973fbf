"""Limits on input, far above real use. docs/logs.md lists them. Plain logs have no size limit."""

LINE_BYTES = 1 << 20
NOTEBOOK_BYTES = 200 << 20
ARCHIVE_DEPTH = 4
ARCHIVE_MEMBERS = 50_000
BUFFERED_ZIP_BYTES = 100 << 20  # A zip in a pipe or in another archive must be held in memory.
# An archive may expand to the larger of these two.
EXPANSION_BYTES = 512 << 20
EXPANSION_RATIO = 600
