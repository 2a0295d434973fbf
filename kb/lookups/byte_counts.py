"""Turns the hexadecimal byte counts that ptxas prints into decimal ones."""

import re
from collections.abc import Mapping


def look_up(values: Mapping[str, str]) -> dict[str, str]:
    return {
        name: str(int(value, 16))
        for name, value in values.items()
        if re.fullmatch(r"0x[0-9a-fA-F]{1,16}", value)
    }
