"""Changes that may get a model through TVM, tried in order of cost. One counts only if the whole
model then imports, compiles and gives the original's results."""

from collections.abc import Iterator

from msgspec import Struct

from tvmdoctor.reproducer.model.faults import Fault
from tvmdoctor.reproducer.model.lab import Data, Lab, Trial

_OPSETS = (18, 13, 21)
_RELAX_PASSES = (["FoldConstant"], ["CanonicalizeBindings", "DeadCodeElimination"])
_RELAY_PASSES = (["InferType", "DynamicToStatic"],)
_MOST_SCREENED = 8
# By the first word of what was done.
_KINDS = {
    "fix": "fixed shapes",
    "export": "fixed shapes",
    "make": "constant inputs",
    "fold": "constant folding",
    "convert": "other opsets",
    "inline": "inlining",
    "decompose": "decomposing",
    "import": "not decomposing",
    "leave": "leaving out a pass",
    "add": "adding passes",
}


class Remedy(Struct, kw_only=True):
    done: list[str]  # What was changed, in words.
    passes: Data
    trial: Trial

    @property
    def text(self) -> str:
        return ", then ".join(self.done)


class RemedySearch:
    def __init__(self, lab: Lab, whole: Data, faults: list[Fault]) -> None:
        self._lab, self._whole, self._faults = lab, whole, faults
        self._operators = sorted({node.op for fault in faults for node in fault.nodes})
        self._trials: dict[tuple[str, ...], Trial] = {}
        self.tried: list[str] = []

    def find(self) -> Remedy | None:
        """If none cures the whole, a fault learns of one that cures its own piece."""
        # A failed import shows quickly. For any other fault, its small piece answers sooner.
        slow = [
            fault
            for fault in self._faults
            if (fault.trial.step != "import" or fault.rule == "model-hangs")
            and not fault.values.get("open_shapes")
        ]
        for steps, passes in self._candidates():
            pieces = (self._cures(fault, steps, passes) for fault in slow[:_MOST_SCREENED])
            if all(pieces) and (remedy := self._apply(self._whole, steps, passes)):
                return remedy
        for fault in self._faults[:_MOST_SCREENED] if len(self._faults) > 1 else ():
            cures = (self._cures(fault, *candidate) for candidate in self._candidates())
            if cure := next(filter(None, cures), None):
                fault.values["piece_remedy"] = cure.text
        return None

    def _candidates(self) -> Iterator[tuple[list[str], Data]]:
        is_torch, is_relay = self._lab.request.is_torch, self._lab.setup["has_relay"]
        if is_torch:
            yield from ((["shapes"], {}), (["decompose"], {}), (["shapes", "decompose"], {}))
            yield [], {"keep_operators": True}
            simplest = ["shapes"]
        else:
            simplest = ["inline", "shapes", "constants", "fold"]
            first = [["shapes"], ["inline"], ["shapes", "constants"], ["inline", "fold"]]
            yield from ((steps, {}) for steps in [*first, ["inline", "shapes", "fold"], simplest])
            for step in [*(f"opset {version}" for version in _OPSETS), "decompose"]:
                yield ["inline", step], {}
                yield [*simplest, step, "fold"], {}
        if all(fault.trial.step == "import" for fault in self._faults):
            return
        added = _RELAY_PASSES if is_relay and not is_torch else _RELAX_PASSES
        skipped = [
            name
            for fault in self._faults
            for name in fault.passes or filter(None, [fault.trial.failing_pass])
        ]
        changes = [{"skip": [name]} for name in dict.fromkeys(skipped)]
        for passes in changes + [{"add": names} for names in added]:
            yield [], passes
            yield simplest, passes

    def _cures(self, fault: Fault, steps: list[str], passes: Data) -> Remedy | None:
        limit = max(5, self._lab.stall_limit / 8) if fault.rule == "model-hangs" else None
        return self._apply(fault.trial.piece, steps, passes, limit)

    def _apply(
        self, piece: Data, steps: list[str], passes: Data, limit: float | None = None
    ) -> Remedy | None:
        if not steps:
            return self._try(piece, (piece["stem"], "", str(passes)), [], passes, limit)
        # The saved model must need no shapes at import.
        steps = list(dict.fromkeys(["shapes", *steps])) if piece.get("shapes") else steps
        self._lab.show("trying remedies")
        made = self._lab.ask("rewrite", piece=piece, steps=steps, operators=self._operators)
        if not made:
            return None
        remedy = None
        if made["done"]:
            key = (piece["stem"], made["digest"], str(passes))
            remedy = self._try(made["piece"], key, made["done"], passes, limit)
        if not remedy and made["piece"]["model"] != piece["model"]:
            self._lab.discard(made["piece"])
        return remedy if made["done"] or not passes else self._apply(piece, [], passes, limit)

    def _try(
        self,
        piece: Data,
        key: tuple[str, ...],
        rewrites: list[str],
        passes: Data,
        limit: float | None,
    ) -> Remedy | None:
        """Different steps often give the same model. `key` tells, so that it is built once."""
        done = rewrites + _describe(passes)
        self.tried += [_KINDS[text.split()[0]] for text in done]
        if key not in self._trials:
            self._trials[key] = self._lab.trial(piece, f"trying to {done[-1]}", passes, limit)
        trial = self._trials[key]
        # Where nothing could run, all that can be shown is that it compiles.
        works = trial.matched or (trial.passed and trial.step == "compile")
        return Remedy(done=done, passes=passes, trial=trial) if works else None


def _describe(passes: Data) -> list[str]:
    texts = [f"leave out the pass {name}" for name in passes.get("skip", ())]
    texts += [f"add the pass {name}" for name in passes.get("add", ()) if name != "InferType"]
    return texts + ["import with run_ep_decomposition=False"] * ("keep_operators" in passes)
