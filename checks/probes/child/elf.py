"""What an ELF library links, wants and offers. Other formats and damaged files give nothing."""

import mmap
import struct
from typing import Any, Iterator, List, Set, Tuple

_DYNAMIC, _DYNAMIC_SYMBOLS = 6, 11
_NEEDED, _GLOBAL = 1, 1


def linked_libraries(path: str) -> List[str]:
    return [name for (tag, _), name in _entries(path, _DYNAMIC, "<qQ", 1) if tag == _NEEDED]


def symbols(path: str) -> Tuple[Set[str], Set[str]]:
    """Those that it cannot load without, and those that it defines."""
    wanted, offered = set(), set()
    for (_, info, _, section), name in _entries(path, _DYNAMIC_SYMBOLS, "<IBBH16x", 0):
        if section:
            offered.add(name)
        elif info >> 4 == _GLOBAL:
            wanted.add(name)
    return wanted, offered


def _entries(path: str, kind: int, layout: str, name_field: int) -> Iterator[Tuple[Any, str]]:
    """The entries of a section, each with the string that one of its fields points to."""
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data[:6] != b"\x7fELF\x02\x01":  # 64 bits, little-endian
                return
            start, size, count = struct.unpack_from("<Q10xHH", data, 40)
            sections = [
                struct.unpack_from("<4xI16xQQI", data, start + size * index)
                for index in range(count)
            ]
            for _, offset, length, link in (each for each in sections if each[0] == kind):
                _, strings, strings_length, _ = sections[link]
                for entry in struct.iter_unpack(layout, data[offset : offset + length]):
                    if entry[name_field] < strings_length:
                        at = strings + entry[name_field]
                        yield entry, data[at : data.find(b"\0", at)].decode("utf-8", "replace")
    except (OSError, ValueError, IndexError, OverflowError, struct.error):
        return
