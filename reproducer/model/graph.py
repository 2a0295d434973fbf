"""A model's graph in any format, and which of its nodes must go together into a piece."""

import functools
import re
from collections.abc import Collection, Iterable, Set
from typing import Any

from msgspec import Struct

from tvmdoctor.kb.results import Node


class GraphNode(Struct, kw_only=True):
    name: str
    op: str
    inputs: list[str]
    outputs: list[str]
    shapes: list[list[int]] = []  # Of its inputs, then of its first output.
    is_random: bool = False
    is_unknown: bool = False  # No reference has its operator.
    is_refused: bool = False  # The reference rejects its inputs, as in a branch that is not taken.
    has_body: bool = False

    def named(self) -> Node:
        return Node(self.name, self.op)


class Graph(Struct, kw_only=True, dict=True):
    """Nodes are known by their place in `nodes`, where each comes after those that it reads."""

    nodes: list[GraphNode]
    outputs: list[str]
    static: set[str]  # Values that follow from weights and shapes alone.
    tensors: set[str]  # Values that are known, and can be fed to a piece.

    @functools.cached_property
    def producers(self) -> dict[str, int]:
        return {name: index for index, node in enumerate(self.nodes) for name in node.outputs}

    @functools.cached_property
    def used(self) -> set[str]:
        """The values on which the model's outputs depend."""
        used = set(self.outputs)
        for node in reversed(self.nodes):
            if used.intersection(node.outputs):
                used.update(node.inputs)
        return used

    def producer_of(self, output: str) -> int | None:
        """`output` is named as a piece names it."""
        plain = re.sub(r"( \(computed\))?(\[\d+\])*$", "", output)
        return self.producers.get(output, self.producers.get(plain))

    def with_operator(self, operators: Collection[str]) -> list[int]:
        return [
            index
            for index, node in enumerate(self.nodes)
            if node.op in operators or node.op.partition(".")[2] in operators
        ]

    def _is_fed(self, name: str) -> bool:
        """An importer treats other values by how they were computed, so their nodes come along."""
        return name in self.tensors and name not in self.static

    def units(self) -> list[int]:
        """The nodes to try alone. The others are tried with those that they serve."""
        return [
            index
            for index, node in enumerate(self.nodes)
            if any(n in self.outputs or (n in self.used and self._is_fed(n)) for n in node.outputs)
        ]

    def with_helpers(self, roots: Iterable[int], removed: Set[int]) -> set[int] | None:
        """`roots` and the nodes that must come along. None if one of those is in `removed`."""
        kept = set(roots)
        pending = list(kept)
        while pending:
            for name in self.nodes[pending.pop()].inputs:
                producer = self.producers.get(name)
                if producer is None or producer in kept or self._is_fed(name):
                    continue
                if producer not in removed:
                    kept.add(producer)
                    pending.append(producer)
                elif name not in self.tensors:
                    return None
        return kept

    def ancestors(self, index: int) -> set[int]:
        found = {index}
        for later in range(index, -1, -1):
            if later in found:
                inputs = self.nodes[later].inputs
                found.update(self.producers[name] for name in inputs if name in self.producers)
        return found

    def select(self, roots: Collection[int], removed: Set[int], apart: bool) -> dict[str, Any]:
        """Describe a piece. With `apart` each root gets true inputs, not those of the others."""
        kept = sorted(self.with_helpers(roots, removed) or ())
        made = {name for index in kept for name in self.nodes[index].outputs}
        read = dict.fromkeys(name for index in kept for name in self.nodes[index].inputs)
        taken = [name for name in read if name not in made or (apart and self._is_fed(name))]
        results = [name for index in sorted(roots) for name in self.nodes[index].outputs]
        outputs = [name for name in results if name in self.used]
        if not apart:
            outputs = [
                name
                for name in outputs
                if name in self.outputs or (name not in read and self._is_fed(name))
            ]
        uncertain = (node for node in map(self.nodes.__getitem__, kept) if not is_checkable(node))
        return {
            "nodes": kept,
            "inputs": [name for name in taken if name not in self.static],
            "constants": [name for name in taken if name in self.static and name in self.producers],
            "outputs": outputs or results[-1:],
            "unchecked": [name for node in uncertain for name in node.outputs],
        }


def is_checkable(node: GraphNode) -> bool:
    return not (node.is_random or node.is_unknown)
