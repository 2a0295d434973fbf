"""Why a model is slow. Each remedy is built, checked and timed on top of those that helped."""

import shutil
import statistics
import time
from pathlib import Path

from msgspec import Struct, convert

from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.errors import InputError
from tvmdoctor.reproducer.model.graph import Graph
from tvmdoctor.reproducer.model.lab import Data, Lab, Trial
from tvmdoctor.reproducer.model.remedies import Remedy

_SLOW, _NOTICEABLE_MS = 2.0, 0.3  # Against the reference. A call of the VM alone takes some time.
_GAIN = 0.93  # Of the best time so far. Less is noise.
_HOT = 0.9  # The share of the time that the hot kernels take together.
_LONGEST_TUNING = 0.15  # Of the budget.
_DATABASE_FILES = ("database_workload.json", "database_tuning_record.json")


class Timing(Struct):
    """Milliseconds: the median, and the quartiles around it."""

    ms: float
    low: float
    high: float
    runs: int

    @classmethod
    def of(cls, times: list[float]) -> "Timing":
        low, middle, high = statistics.quantiles(times, n=4, method="inclusive")
        return cls(middle, low, high, len(times))


class Attempt(Struct):
    cause: str  # What it cures.
    text: str
    recipe: Data
    trial: Trial
    saved_ms: float = 0.0  # If it was kept.

    @property
    def timing(self) -> Timing | None:
        """None unless its results match too."""
        times = self.trial.reply.last("times")
        return Timing.of(times) if times and not self.trial.wrong else None

    @property
    def ms(self) -> float:
        return self.timing.ms if self.timing else float("inf")

    @property
    def kernels(self) -> list[Data]:
        return list(self.trial.reply.last("kernels") or ())

    @property
    def hot(self) -> list[Data]:
        hot: list[Data] = []
        for kernel in self.kernels:
            if sum(each["ms"] for each in hot) < _HOT * sum(each["ms"] for each in self.kernels):
                hot.append(kernel)
        return hot


class SpeedSearch:
    def __init__(self, lab: Lab, target: Target, trial: Trial, cure: Remedy | None) -> None:
        self._lab, self._target, self.cure = lab, target, cure
        self._deadline = time.monotonic() + lab.request.budget
        self.given = self.best = Attempt("", "as given", dict(cure.passes) if cure else {}, trial)
        self.attempts: list[Attempt] = []
        self.kept: list[Attempt] = []  # The steps that make up the best build.
        self.not_reached: list[str] = []
        self.reference: Timing | None = None
        self.machine: Data = {}
        self.graph: Graph | None = None
        self.tuning: Data = {}
        self.is_relay = lab.setup["has_relay"] and not lab.request.is_torch
        self.is_local_cpu = lab.setup["device"] == "cpu" and not lab.request.is_remote

    @property
    def is_slow(self) -> bool:
        """Without a reference on the same device, only a remedy can show it."""
        given = self.given.ms
        other = self.reference.ms if self.reference and self.is_local_cpu else self.best.ms
        return given > _SLOW * other and given - other > _NOTICEABLE_MS

    def run(self) -> None:
        lab, piece = self._lab, self.given.trial.piece
        self.machine = lab.ask_tvm("describe_machine").value or {"threads": 1, "cpu": ""}
        if lab.request.records:
            self.given = self.best = self._with_records(lab.request.records)
        elif not self.given.timing:
            self.given = self.best = self._build("", "as given", self.given.recipe, piece)
        lab.show("timing the reference")
        times = lab.ask("time_reference", piece=piece, threads=self.machine["threads"])
        self.reference = Timing.of(times) if times else None
        if traced := lab.ask("trace", piece=piece, engines=lab.engines):
            self.graph = convert(traced, Graph)
        if self.given.timing and (self.is_slow or not (self.is_local_cpu and self.reference)):
            self._try_remedies()

    def _build(self, cause: str, text: str, recipe: Data, piece: Data) -> Attempt:
        limit = max(10, self._deadline - time.monotonic()) if cause else None
        trial = self._lab.trial(piece, f"timing: {text}", recipe | {"timed": True}, limit)
        return Attempt(cause, text, recipe, trial)

    def _with_records(self, path: Path) -> Attempt:
        piece, recipe = self.given.trial.piece, self.given.recipe
        if self.is_relay:
            if not path.is_file():
                raise InputError(f"--records: {path}: with Relay, give an AutoTVM log")
            return self._build("", "as given", recipe | {"records": str(path.absolute())}, piece)
        source, copy = path if path.is_dir() else path.parent, self._lab.folder / "given"
        if not all((source / name).is_file() for name in _DATABASE_FILES):
            raise InputError(f"--records: {path}: with Relax, give a MetaSchedule database folder")
        copy.mkdir(exist_ok=True)  # TVM opens a database for writing.
        for name in _DATABASE_FILES:
            shutil.copyfile(source / name, copy / name)
        # Kernels differ with fusion. The user's build is the one that the records fit.
        attempts = []
        for fuse in (True, False):
            changes = {"database": str(copy), "fuse": fuse}
            attempts.append(self._build("", "as given", recipe | changes, piece))
            if any(kernel["is_scheduled"] for kernel in attempts[-1].kernels):
                return attempts[-1]
        if not attempts[0].timing:
            raise InputError(f"--records: {path}: TVM cannot use it: {attempts[0].trial.text}")
        return attempts[0]

    def _try_remedies(self) -> None:
        lab, piece = self._lab, self.given.trial.piece
        if piece["is_open"] and (fixed := lab.ask("with_fixed_shapes", piece=piece)):
            # Schedules need it, so it stays even if it gains nothing by itself.
            self._try("dynamic shapes", "fix the input shapes", {}, fixed, is_needed=True)
        cpu, is_llvm = self.machine["cpu"], self._target.kind == "llvm"
        is_generic = self._target.option("mcpu") in (None, "generic", "native")
        if self.is_local_cpu and is_llvm and is_generic and cpu not in ("", "generic"):
            target = self._target.as_config() | {"mcpu": cpu}
            self._try("generic mcpu", f"set mcpu to {cpu}", {"target": target}, is_needed=True)
        if self.is_relay:
            return
        if lab.setup["device"] == "cpu":  # For a GPU, TVM fuses and schedules by default.
            if "database" not in self.given.recipe:
                self._try("no fusion", 'fuse with the "zero" pipeline', {"fuse": True})
            lowered = {"add": [*self.best.recipe.get("add", ()), "LegalizeOps"]}
            plain = self.best
            self._try("no schedule", "tile the large reductions", lowered | {"tile": True})
            # TVM's own schedules suit a matrix times a vector, and seldom anything else.
            if self.best is plain or any(
                1 in each["shapes"][-1][-2:] for each in self.best.hot[:1]
            ):
                self._try("no schedule", "apply dlight's CPU schedules", lowered | {"dlight": True})
        if not (lab.request.is_remote or "database" in self.given.recipe):
            self._tune()

    def _has_time(self, text: str, builds: int = 1) -> bool:
        has_time = time.monotonic() + builds * self.best.trial.reply.seconds < self._deadline
        self.not_reached += [] if has_time else [text]
        return has_time

    def _try(
        self,
        cause: str,
        text: str,
        changes: Data,
        piece: Data | None = None,
        is_needed: bool = False,
    ) -> None:
        if not self._has_time(text):
            return
        recipe = self.best.recipe | changes
        attempt = self._build(cause, text, recipe, piece or self.best.trial.piece)
        self.attempts.append(attempt)
        is_gain = attempt.ms < _GAIN * self.best.ms
        if is_gain or (is_needed and attempt.ms < 1.3 * self.best.ms):
            before = self.given.ms - sum(each.saved_ms for each in self.attempts)
            attempt.saved_ms = max(0.0, before - attempt.ms) if is_gain else 0.0
            self.best = attempt
            self.kept.append(attempt)

    def _tune(self) -> None:
        lab, text = self._lab, "tune the hottest kernels briefly"
        if not (self.best.hot and self._has_time(text, builds=2)):
            return
        left = self._deadline - time.monotonic() - 2 * self.best.trial.reply.seconds
        is_cpu = lab.setup["device"] == "cpu"
        target = self.best.recipe.get("target", self._target.as_config())
        if is_cpu:  # MetaSchedule insists on it.
            target = {"num-cores": self.machine["threads"]} | target
        changes = {"target": target} | ({} if is_cpu else {"fuse": True})
        lab.show(text)
        folder = str(lab.folder / f"database-{id(self)}")
        reply = lab.ask_tvm(
            "tune",
            limit=5 + self.best.trial.reply.seconds,  # LLVM can take minutes over one candidate.
            piece=self.best.trial.piece,
            setup=lab.setup,
            recipe=self.best.recipe | changes,
            hot=[kernel["name"] for kernel in self.best.hot],
            folder=folder,
            seconds=min(left, _LONGEST_TUNING * lab.request.budget),
        )
        self.tuning = {
            "trials": len(reply.all("tried")),
            "kept": reply.all("kept"),
            "error": reply.error,
        }
        if self.tuning.get("kept"):
            # Its time was set aside above.
            self._deadline = time.monotonic() + 3 * self.best.trial.reply.seconds
            self._try("not tuned", text, changes | {"database": folder})
