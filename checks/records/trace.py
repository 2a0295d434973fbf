"""The blocks that a MetaSchedule trace names. A database keeps no other name for a task."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_GET_BLOCK = re.compile(rb'\["GetS?Block", ?\[\], ?\["([\w.]+)"[^\]]*\], ?\["(\w+)"')
_TILING = re.compile(rb'\["Annotate", ?\["(\w+)".*"meta_schedule\.tiling_structure"')
_HEAVY = re.compile(r"(?i)conv(?!ert)|matmul|gemm|dense|pool|softmax|norm|attention|_red$|sum")
_PREPARING = re.compile(
    r"(?i)^root$|pad|(?<![a-z])(un)?pack|dilate|_vec$|reindex|layout|cast|reshape|transpose"
    r"|dequant|decode|(global|shared|local|init)$"
)


class Block(NamedTuple):
    name: str
    is_tiled: bool  # MetaSchedule tiles the blocks that reuse data, such as a convolution.


def blocks_of(instructions: Iterable[bytes]) -> list[Block]:
    names, tiled = {}, set()
    for instruction in instructions:
        if found := _GET_BLOCK.match(instruction):
            names[found[2]] = found[1].decode()
        elif found := _TILING.match(instruction):
            tiled.add(found[1])
    return [Block(name, handle in tiled) for handle, name in names.items()]


def main_operation(blocks: Sequence[Block]) -> str | None:
    """Blocks come in the order in which they run, so padding comes before its convolution."""

    def rank(block: Block) -> tuple[bool, bool, bool]:
        return block.is_tiled, not _PREPARING.search(block.name), bool(_HEAVY.search(block.name))

    return max(blocks, key=rank).name if blocks else None
