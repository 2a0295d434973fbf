"""Tables of facts about TVM, read from tables/ on first use."""

import functools
from pathlib import Path
from typing import Any

import msgspec

FOLDER = Path(__file__).parent / "tables"


@functools.cache
def read_table(name: str) -> Any:
    """Return tables/NAME.toml as plain data."""
    return msgspec.toml.decode((FOLDER / f"{name}.toml").read_bytes())
