"""What can be wrong with a model's nodes, and whether a wrong result is TVM's doing."""

from msgspec import Struct

from tvmdoctor.kb.results import Confidence, Node
from tvmdoctor.reproducer.model.lab import Lab, Trial

# Differences for which TVM is not to blame.
EXCUSES = (
    "model-rounding",
    "model-ill-conditioned",
    "model-references-differ",
    "model-differs-on-nan",
)
_ROUNDING = 0.01  # The largest relative error that is still called so.


class Fault(Struct, kw_only=True):
    rule: str
    nodes: list[Node]
    trial: Trial  # Of the smallest piece that shows it.
    confidence: Confidence = "confirmed"
    values: dict[str, str] = {}  # For the rule's wording.
    passes: list[str] = []  # Leaving out one of them cures the piece.

    @property
    def is_excused(self) -> bool:
        return self.rule in EXCUSES

    @property
    def likeness(self) -> tuple[object, ...]:
        """Faults with the same one are reported together."""
        operators = frozenset(node.op for node in self.nodes)
        how = "" if self.rule == "model-no-converter" else self.trial.signature
        return self.rule, operators, how, self.values.get("together")


def judge(lab: Lab, trial: Trial, nodes: list[Node]) -> Fault:
    fault = Fault(rule=trial.rule, nodes=nodes, trial=trial)
    if trial.rule == "model-hangs":
        fault.confidence = "likely"  # It may only be slow.
    if not trial.wrong:
        return fault
    lab.show("asking for a second opinion")
    opinion = lab.ask(
        "second_opinion", piece=trial.piece, tolerance=lab.request.tolerance, engines=lab.engines
    )
    if opinion == "tvm":
        fault.rule = "model-references-differ"
    elif opinion != "reference":
        fault.confidence = "possible" if opinion == "neither" else "likely"
    fault.values = {"opinion": opinion or "none"}
    if fault.rule == "model-wrong-numbers":
        _judge_numbers(lab, fault)
    if fault.is_excused:
        fault.confidence = "likely"
    return fault


def _judge_numbers(lab: Lab, fault: Fault) -> None:
    def retry(how: str) -> Trial | None:
        piece = lab.ask("vary", piece=fault.trial.piece, how=how, engines=lab.engines)
        return piece and lab.trial(piece, "telling rounding from a wrong kernel", epsilons=1000)

    if (finite := retry("finite")) and finite.matched:
        fault.rule = "model-differs-on-nan"
        return
    # A wrong kernel stays wrong with more digits.
    wider = retry("wider")
    if wider and wider.wrong:
        return
    is_right_wider = bool(wider and wider.matched)
    if is_right_wider and is_small(fault.trial):
        fault.rule = "model-rounding"
    elif excuse := noise_excuse(lab, fault.trial):
        fault.rule = excuse
    elif is_right_wider:
        fault.values["loses_digits"] = "yes"
    elif is_small(fault.trial) and fault.confidence == "confirmed":
        fault.confidence = "likely"


def noise_excuse(lab: Lab, trial: Trial) -> str | None:
    """The rule that excuses TVM, if noise in the last digits moves the reference as far."""
    lab.show("measuring how far rounding moves the result")
    outputs = [each["output"] for each in trial.wrong]
    if lab.ask("is_sensitive", piece=trial.piece, outputs=outputs, engines=lab.engines):
        return "model-rounding" if is_small(trial) else "model-ill-conditioned"
    return None


def is_small(trial: Trial) -> bool:
    return all((each.get("relative") or 1) <= _ROUNDING for each in trial.wrong)


def grouped(faults: list[Fault]) -> list[Fault]:
    """One for each way of failing, with all its nodes and the first one's piece."""
    groups: dict[tuple[object, ...], Fault] = {}
    for fault in faults:
        if (first := groups.setdefault(fault.likeness, fault)) is not fault:
            first.nodes += [node for node in fault.nodes if node not in first.nodes]
    return list(groups.values())
