"""From a model that fails to the nodes at fault.

Each node is tried on its true inputs, so one fault hides no other and rounding does not add up.
Many go into one piece, side by side, and only a piece that fails is divided. What still fails
without the faulty nodes lies in a combination, which is shrunk.
"""

from collections.abc import Collection

from msgspec import convert

from tvmdoctor.kb.results import Node
from tvmdoctor.reproducer.model.faults import Fault, judge, noise_excuse
from tvmdoctor.reproducer.model.graph import Graph, is_checkable
from tvmdoctor.reproducer.model.lab import STEPS, Data, Lab, Trial

NODES_AT_ONCE = 64


class Locator:
    """Adds to `faults` as it goes, so that they outlast an interruption."""

    def __init__(self, lab: Lab, piece: Data, faults: list[Fault], first_step: str = "import"):
        self._lab, self._piece, self._faults = lab, piece, faults
        self._first_step = first_step  # The whole model got past the steps before it.
        lab.show("computing each node's true inputs")
        traced = lab.ask("trace", piece=piece, engines=lab.engines)
        empty = Graph(nodes=[], outputs=[], static=set(), tensors=set())
        self.graph = convert(traced, Graph) if traced else empty
        self._removed = {index for index, node in enumerate(self.graph.nodes) if node.is_refused}
        self._cleared: set[int] = set()
        self._doing, self._smallest_size = "", 0
        self.untried: set[int] = set()

    def locate(self, whole: Trial) -> None:
        """`whole` is the trial of the model with fixed shapes."""
        uncheckable = {n for n, node in enumerate(self.graph.nodes) if not is_checkable(node)}
        if whole.passed:  # But not all of it was compared.
            self._removed |= uncheckable
            rest = self._try(self._remaining(), "the nodes that can be compared")
            if not rest or rest.passed:
                return
            whole = rest
        self._first_step, known = whole.step, len(self._faults)
        self.sweep(one_by_one=whole.rule == "model-hangs")
        self._removed |= uncheckable
        trial = whole if len(self._faults) == known else self._try(self._remaining(), "the rest")
        while (
            trial and self._fails(trial) and trial.rule != "model-hangs" and self._blame_rest(trial)
        ):
            trial = self._try(self._remaining(), "the rest")

    def locate_open(self, whole: Trial) -> None:
        """For a model that fails in this way only while the shapes of its inputs are open."""
        if whole.rule == "model-hangs" or set(self._suspects(whole)) & self._removed:
            return
        known = len(self._faults)
        self._blame_rest(whole, is_open=True)
        for fault in self._faults[known:]:
            fault.values["open_shapes"] = "yes"
            alike = self.graph.with_operator([node.op for node in fault.nodes[:1]])
            is_alone = len(fault.nodes) == 1 and self._smallest_size == 1
            for index in sorted(set(alike) - self._removed) if is_alone else ():
                trial = self._try([index], "nodes of the same kind", apart=True, is_open=True)
                if trial and not trial.passed and trial.signature == fault.trial.signature:
                    fault.nodes.append(self.graph.nodes[index].named())

    def name_only(self, whole: Trial) -> None:
        """Without a reference no node can be tried alone. An importer's stack still names one."""
        nodes = [self.graph.nodes[index].named() for index in self._suspects(whole)]
        self._faults.append(Fault(rule=whole.rule, nodes=_innermost(whole) or nodes, trial=whole))

    def sweep(self, one_by_one: bool = False) -> None:
        units, step = self.graph.units(), 1 if one_by_one else NODES_AT_ONCE
        for start in range(0, len(units), step):
            self._doing = f"node {start + 1:,} of {len(units):,}"
            self._try_together(units[start : start + step])

    def _try(
        self, roots: Collection[int], doing: str, apart: bool = False, is_open: bool = False
    ) -> Trial | None:
        if not roots or self.graph.with_helpers(roots, self._removed) is None:
            return None
        selection = self.graph.select(roots, self._removed, apart)
        piece = self._lab.ask("cut", piece=self._piece, is_open=is_open, **selection)
        trial = self._lab.trial(piece, doing) if piece else None
        if trial and trial.passed:
            self._lab.discard(piece)
        return trial

    def _fails(self, trial: Trial) -> bool:
        """A piece that fails earlier than the whole does so because of how it was cut."""
        return not trial.passed and STEPS.index(trial.step) >= STEPS.index(self._first_step)

    def _suspects(self, trial: Trial) -> list[int]:
        names = [node["output"] for node in (trial.reply.last("nodes") or [])[:1]]
        names += [each["output"] for each in trial.wrong]
        named = {index for name in names if (index := self.graph.producer_of(name)) is not None}
        return sorted(named) or self.graph.with_operator(trial.reply.last("unsupported") or ())

    def _usable(self, nodes: Collection[int]) -> list[int]:
        kept = [index for index in nodes if index not in self._removed]
        usable = [index for index in kept if self.graph.with_helpers([index], self._removed)]
        self.untried.update(set(kept).difference(usable))
        return usable

    def _try_together(self, units: list[int]) -> None:
        while len(units := self._usable(units)) > 1:
            trial = self._try(units, self._doing, apart=True)
            if trial and trial.passed:
                return
            suspects = self._suspects(trial) if trial else []
            if trial and trial.rule == "model-hangs":
                suspects = units
            # A helper is blamed through a unit that it serves.
            served = [
                unit
                for unit in units
                if not set(suspects).isdisjoint(
                    self.graph.with_helpers([unit], self._removed) or ()
                )
            ]
            if not served:
                self._try_together(units[: len(units) // 2])
                units = units[len(units) // 2 :]
                continue
            for unit in served:
                self._try_alone(unit)
            if trial and trial.wrong:
                return
            units = [unit for unit in units if unit not in served]
        for unit in units:
            self._try_alone(unit)

    def _try_alone(self, unit: int) -> None:
        while self._usable([unit]):
            trial = self._try([unit], self._doing, apart=True)
            if not trial:
                self.untried.add(unit)
            if not trial or not self._fails(trial):
                return
            self._blame(*self._culprit(unit, trial))

    def _culprit(self, unit: int, trial: Trial) -> tuple[int, Trial]:
        """The unit or one of its helpers, with the smallest piece that shows the fault."""
        kept = self.graph.with_helpers([unit], self._removed) or set()
        helpers = [n for n in sorted(kept - {unit}) if self.graph.nodes[n].op != "Constant"]
        named = [index for index in self._suspects(trial) if index in kept and not trial.wrong]
        if named[:1] == [unit]:
            return unit, trial
        for helper in named[:1] or [index for index in helpers if index not in self._cleared]:
            alone = self._try([helper], self._doing, apart=True)
            if alone and not alone.passed and alone.step == trial.step:
                return helper, alone
            self._cleared.add(helper)
        return (named or [unit])[0], trial

    def _blame(self, index: int, trial: Trial) -> None:
        node, known = self.graph.nodes[index], len(self._faults)
        is_unsupported = trial.rule == "model-no-converter" and not trial.reply.last("nodes")
        if node.has_body:
            for body in self._lab.ask("open_bodies", piece=trial.piece) or ():
                Locator(self._lab, body, self._faults, self._first_step).sweep()
        if is_unsupported and not node.has_body:
            alike = [n for n in self.graph.with_operator([node.op]) if n not in self._removed]
        else:
            alike = [index]
        if is_unsupported or len(self._faults) == known:
            nodes = _innermost(trial) or [self.graph.nodes[each].named() for each in alike]
            self._faults.append(judge(self._lab, trial, nodes))
        self._removed.update(alike)

    def _remaining(self) -> list[int]:
        """Each node that does not need a removed one."""
        lost = set(self._removed)
        for index, node in enumerate(self.graph.nodes):
            absent = (name for name in node.inputs if name not in self.graph.tensors)
            if any(self.graph.producers.get(name) in lost for name in absent):
                lost.add(index)
        return [index for index in range(len(self.graph.nodes)) if index not in lost]

    def _blame_rest(self, trial: Trial, is_open: bool = False) -> bool:
        """For a fault that no node shows alone. Return whether any node was removed."""
        if trial.rule == "model-wrong-numbers" and (excuse := noise_excuse(self._lab, trial)):
            self._faults.append(Fault(rule=excuse, nodes=[], trial=trial, confidence="likely"))
            return False
        nodes = self._remaining()
        named = [] if trial.wrong else [n for n in self._suspects(trial) if n in nodes][:1]
        smallest: list[int] = []
        alike = (each for each in self._faults if each.trial.signature == trial.signature)
        if named and (earlier := next(alike, None)):
            small = earlier.trial
        else:
            smallest, small = self._shrink(nodes, named, trial, is_open)
        blamed, self._smallest_size = named or smallest, len(smallest)
        nodes_named = _innermost(trial) or [self.graph.nodes[index].named() for index in blamed]
        fault = judge(self._lab, small, nodes_named)
        if len(blamed) > 1:
            fault.values["together"] = ", ".join(node.op for node in fault.nodes)
        self._faults.append(fault)
        self._removed.update(blamed)
        if smallest and small.step != "import" and not fault.is_excused:
            fault.passes = self._passes_at_fault(small)
        return bool(blamed)

    def _shrink(
        self, nodes: list[int], named: list[int], trial: Trial, is_open: bool
    ) -> tuple[list[int], Trial]:
        """Leave out ever smaller runs of nodes while the rest fails in the same way."""
        smallest: tuple[list[int], Trial] = [], trial

        def still_fails(roots: list[int]) -> bool:
            nonlocal smallest
            roots = sorted({*roots, *named})
            again = self._try(roots, f"shrinking, {len(roots):,} nodes left", is_open=is_open)
            if not again or again.passed or again.signature != trial.signature:
                return False
            if named and self._suspects(again) != named:
                return False
            smallest = roots, again
            return True

        if named and still_fails([]):
            return smallest
        wanted = self.graph.ancestors(named[0]) if named else set(nodes)
        roots = sorted(wanted.intersection(nodes, self.graph.units()).difference(named))
        size = len(roots) // 2 if still_fails(roots) else 0
        while size:
            for start in reversed(range(0, len(roots), size)):
                if still_fails(fewer := roots[:start] + roots[start + size :]):
                    roots = fewer
            size = min(size, len(roots)) // 2
        return smallest

    def _passes_at_fault(self, trial: Trial) -> list[str]:
        names = [name for name in dict.fromkeys(trial.reply.all("running")) if name]
        limit = 10 + 10 * trial.reply.seconds
        return [
            name
            for name in names
            if self._lab.trial(trial.piece, f"without {name}", {"skip": [name]}, limit).passed
        ]


def _innermost(trial: Trial) -> list[Node]:
    """The node within a body at which the importer stopped."""
    nodes = trial.reply.last("nodes") or []
    is_nested = len({node["output"] for node in nodes}) > 1
    return [Node(nodes[-1]["name"], nodes[-1]["op"])] if is_nested else []
