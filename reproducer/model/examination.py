"""Examining a model from start to end. What was found is kept at a timeout or Ctrl-C."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from tvmdoctor.checks.child.errors import telling_line
from tvmdoctor.checks.process.runner import run_together
from tvmdoctor.checks.process.worker import Reply
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.errors import InputError
from tvmdoctor.kb.results import Node, Status, Step
from tvmdoctor.reproducer.model.faults import Fault, grouped
from tvmdoctor.reproducer.model.lab import STEPS, Data, Lab, OutOfTime, SetupFails, Trial
from tvmdoctor.reproducer.model.locate import Locator
from tvmdoctor.reproducer.model.remedies import Remedy, RemedySearch
from tvmdoctor.reproducer.model.request import Request
from tvmdoctor.reproducer.model.speed import SpeedSearch


class TargetRun(Struct, kw_only=True):
    """What became of the model on one target."""

    target: Target
    setup: Data = {}
    whole: Trial | None = None  # The model as given.
    broken_setup: Reply | None = None
    faults: list[Fault] = []
    remedy: Remedy | None = None
    tried: list[str] | None = None  # The remedies that failed, once all were tried.
    random: list[Node] = []
    untried: int = 0
    speed: SpeedSearch | None = None

    @property
    def blamed(self) -> list[Fault]:
        return [fault for fault in self.faults if not fault.is_excused]


class Examination:
    def __init__(self, lab: Lab, targets: Sequence[Target]) -> None:
        self.lab, self.request = lab, lab.request
        self.runs = [TargetRun(target=target) for target in targets]
        self.steps: list[Step] = []  # Those that do not depend on a target.
        self.reference: Data = {}  # As the reader's `reference` gives it.
        self.missing: str | None = None  # A package that the examined interpreter lacks.
        self.stopped: str | None = None  # "timeout" or "interrupt".

    def run(self) -> None:
        try:
            self._run()
        except (OutOfTime, KeyboardInterrupt) as reason:
            self.stopped = "timeout" if isinstance(reason, OutOfTime) else "interrupt"
        for run in self.runs:
            run.faults = grouped(run.faults)

    def _run(self) -> None:
        lab, needed = self.lab, "torch" if self.request.is_torch else "onnx"
        lab.show("loading the model and TVM")
        examined = lab.packages(self.request.python)
        self.missing = None if needed in examined else needed
        if not lab.choose_reader(examined):
            return
        if self.missing:
            self._read_model()
            return
        # TVM takes seconds to import.
        _, first = run_together([self._read_model, lambda: self._describe(self.runs[0])])
        for run in self.runs if "piece" in self.reference else ():
            lab.label = (run.target.tag or run.target.kind) if len(self.runs) > 1 else ""
            try:
                self._examine(run, first or self._describe(run))
                self._examine_speed(run)
            except SetupFails as failure:
                run.broken_setup = failure.reply
            first = None

    def _describe(self, run: TargetRun) -> Reply:
        return self.lab.ask_tvm("describe", spellings=[run.target.text, run.target.as_config()])

    def _read_model(self) -> None:
        request, lab = self.request, self.lab
        path, inputs = (
            str(each.absolute()) if each else "" for each in (request.path, request.inputs)
        )
        loaded = lab.request_reply("load", path=path)
        if loaded.status != "passed":
            raise InputError(f"{request.path}: cannot be read: {telling_line(loaded.transcript())}")
        self.steps.append(
            Step(name="load", status="passed", seconds=loaded.seconds, detail=loaded.value)
        )
        started = time.monotonic()
        while True:
            reply = lab.request_reply(
                "reference", path=path, shapes=request.shapes, inputs=inputs, engines=lab.engines
            )
            if reply.status == "passed" or not lab.engines:
                break
            lab.engines = lab.engines[1:]  # A reference can crash or hang too.
        self.reference = reply.value or {"error": telling_line(reply.transcript())}
        error, engine = self.reference.get("error"), self.reference.get("engine")
        if error and (request.shapes or request.inputs) and not self.reference.get("is_invalid"):
            option = "--inputs" if request.inputs else "--shape"
            raise InputError(
                f"{request.path}: the model does not run with this {option}, even without TVM: "
                + " ".join(error.split())[:400]
            )
        status: Status = "failed" if error else "passed" if engine else "skipped"
        lacking = ", ".join(self.reference.get("lacking", ()))
        detail = engine or (f"no reference has {lacking}" if lacking else "")
        seconds = time.monotonic() - started
        self.steps.append(Step(name="reference", status=status, seconds=seconds, detail=detail))

    def _examine(self, run: TargetRun, described: Reply) -> None:
        if described.status != "passed":
            raise SetupFails(described)
        lab, piece = self.lab, self.reference["piece"]
        run.setup = lab.setup = described.value
        if self.request.is_remote:
            self._run_control("compare", limit=min(30, lab.stall_limit))
        run.whole = whole = lab.trial(piece, "the whole model", {"timed": self.request.speed})
        has_reference = bool(self.reference["engine"] or self.reference["lacking"])
        is_checked = self.reference["is_whole"] or whole.step != "compare" or not has_reference
        if whole.passed and is_checked:
            return
        if not (whole.passed or self.request.is_remote):
            self._run_control(whole.step)
        locator = Locator(lab, piece, run.faults)
        run.random = [node.named() for node in locator.graph.nodes if node.is_random]
        if not has_reference:
            locator.name_only(whole)
            return
        fixed = whole
        if piece["is_open"] and not whole.passed:
            fixed_piece = lab.ask("with_fixed_shapes", piece=piece)
            fixed = lab.trial(fixed_piece, "with fixed shapes") if fixed_piece else whole
        if not (fixed.passed and self.reference["is_whole"]):
            locator.locate(fixed)
        if not whole.passed and (fixed.passed or fixed.signature != whole.signature):
            locator.locate_open(whole)
        run.faults, run.untried = grouped(run.faults), len(locator.untried)
        if run.blamed and self.request.tries_remedies:
            search = RemedySearch(lab, piece, run.blamed)
            run.remedy = search.find()
            run.tried = list(dict.fromkeys(search.tried))

    def _examine_speed(self, run: TargetRun) -> None:
        """Of the model as given or, if that fails, with its remedy."""
        trial = run.remedy.trial if run.remedy else None if run.blamed else run.whole
        if self.request.speed and trial and trial.reply.step == "compare":
            run.speed = SpeedSearch(self.lab, run.target, trial, run.remedy)
            run.speed.run()

    def _run_control(self, last_step: str, limit: float | None = None) -> None:
        """If a model of one Add fails no later than the user's, no node is to blame."""
        if piece := self.lab.ask("control"):
            trial = self.lab.trial(piece, "a control model", limit=limit)
            if not trial.passed and STEPS.index(trial.step) <= STEPS.index(last_step):
                raise SetupFails(trial.reply._replace(error=trial.reply.error or trial.text))


@contextlib.contextmanager
def examine_model(
    request: Request, targets: Sequence[Target], on_step: Callable[[str], None] | None
) -> Iterator[Examination]:
    """The pieces that the examination refers to last until the end of the block."""
    with contextlib.ExitStack() as stack:
        examination = Examination(Lab(request, stack, on_step), targets)
        examination.run()
        examination.lab.extend_time()
        yield examination
