"""Taking one target through the stages, past any crash or hang."""

import sys
from typing import Any

from msgspec import Struct, convert

from tvmdoctor.checks.environment.subjects.rpc import remote_fault
from tvmdoctor.checks.probes.child.relay import Relay
from tvmdoctor.checks.probes.snapshot import Remote
from tvmdoctor.checks.targets import Target
from tvmdoctor.kb.results import Observation
from tvmdoctor.reproducer.launcher import Launcher, Outcome
from tvmdoctor.reproducer.recorded_trial import RecordedTrial
from tvmdoctor.reproducer.stages import prerequisites, with_prerequisites

Address = tuple[str, int]
CONTROL_LIBRARIES = {
    "llvm": "llvmlite",
    "c": "llvmlite",
    "cuda": "cupy",
    "nvptx": "cupy",
    "opencl": "pyopencl",
}


class Settings(Struct, kw_only=True, frozen=True):
    python: str
    stages: list[str]
    timeout: float
    full: bool = False
    tracker: Address | None = None
    server: Address | None = None
    key: str = ""
    trial: RecordedTrial | None = None

    @property
    def remote(self) -> bool:
        return bool(self.tracker or self.server)


class Experiment:
    def __init__(self, target: Target, settings: Settings, launcher: Launcher) -> None:
        self.target, self.settings, self._launcher = target, settings, launcher
        self.outcomes: dict[str, Outcome] = {}
        self._job: dict[str, Any] = {
            "timeout": settings.timeout,
            "full": settings.full,
            "target_text": target.text,
            "target_string": target.as_string(),
            "target_config": target.as_config(),
            "tracker": settings.tracker,
            "server": settings.server,
            "relay": None,
            "key": settings.key,
            "may_run_here": True,
            "may_use_tracker": True,
            "record": settings.trial and settings.trial.for_child(),
            "library": None,
            "source": None,
        }

    def run(self) -> None:
        """One child runs as many stages as it can. After a failure a fresh one goes on."""
        while pending := self._pending():
            stages = with_prerequisites(pending, self.settings.remote)
            results = self._launch(self._job | {"stages": stages})
            for outcome in results:
                # A stage that is repeated for another's sake counts only if it fails this time.
                if outcome.stage not in self.outcomes or outcome.broke:
                    self.outcomes[outcome.stage] = outcome
                    self._learn_from(outcome)
            if not any(stage in self.outcomes for stage in pending) and not results[-1].broke:
                self._note(pending[0], "failed", "the interpreter ended between two stages")
        if "run" in self.outcomes and self.outcomes["run"].last("source"):
            self._run_generated_source()
        if "control" in self.settings.stages:
            self._run_control()  # Last, since only TVM knows what a tag stands for.
        self.outcomes = {stage: self.outcomes[stage] for stage in self.settings.stages}

    def status(self, stage: str) -> str | None:
        return self.outcomes[stage].status if stage in self.outcomes else None

    def machine(self) -> dict[str, Any]:
        """The target as TVM resolved it or, failing that, as it was written."""
        resolved = self.outcomes["build"].last("machine") if "build" in self.outcomes else None
        options = {"triple": "mtriple", "cpu": "mcpu", "features": "mattr"}
        written = {name: self.target.option(key) or "" for name, key in options.items()}
        return dict(resolved or written | {"kind": self.target.kind})

    @property
    def _label(self) -> str:
        return self.target.tag or self.target.kind

    def _launch(self, job: dict[str, Any]) -> list[Outcome]:
        settings = self.settings
        if not settings.remote:
            return self._launcher.run(settings.python, job, self._label)
        with Relay(settings.tracker, settings.server, settings.timeout / 2, priority=1) as relay:
            job = job | {"relay": relay.address}
            results = self._launcher.run(settings.python, job, self._label)
        if results[-1].broke and relay.visits:
            _explain_connection(results[-1], relay.visits[-1])
        return results

    def _note(self, stage: str, status: Any, detail: str) -> None:
        self.outcomes[stage] = Outcome(stage=stage, status=status, detail=detail)

    def _pending(self) -> list[str]:
        pending = []
        for stage in self.settings.stages:
            if stage == "control" or stage in self.outcomes:
                continue
            needed = prerequisites(stage, self.settings.remote)
            earlier = [self.outcomes[name] for name in needed if name in self.outcomes]
            if broken := next((outcome for outcome in earlier if outcome.broke), None):
                self._note(stage, "skipped", f"needs {broken.stage}")
            elif stage == "replay" and self.status("tune") == "skipped":
                self._note(stage, "skipped", "needs tune")
            else:
                pending.append(stage)
        return pending

    def _learn_from(self, outcome: Outcome) -> None:
        if outcome.broke and outcome.stage == "rpc":
            self._job["may_use_tracker"] = False
        if outcome.broke and outcome.stage in ("load", "run", "measure"):
            self._job["may_run_here"] = False
            if self.settings.remote and outcome.detail.startswith("Illegal instruction"):
                reason = "this CPU lacks the target's instructions; the rpc stage runs it remotely"
                self._note(outcome.stage, "skipped", reason)

    def _without_tvm(self, stage: str, **job: Any) -> Outcome:
        """In the examined interpreter if it has the library, else in the tool's."""
        job = self._job | self.machine() | {"stages": [stage]} | job
        for python in dict.fromkeys((self.settings.python, sys.executable)):
            (outcome,) = self._launcher.run(python, job, self._label)
            if not outcome.last("absent"):
                break
        return outcome

    def _run_control(self) -> None:
        kind = self.machine()["kind"]
        if kind in CONTROL_LIBRARIES:
            self.outcomes["control"] = self._without_tvm("control", library=CONTROL_LIBRARIES[kind])
        else:
            self._note("control", "skipped", f"there is no control for {kind or 'this target'}")

    def _run_generated_source(self) -> None:
        refused = self.outcomes["run"]
        outcome = self._without_tvm(
            "run", library=refused.last("library"), source=refused.last("source")
        )
        if outcome.status == "skipped":
            refused.detail += f"; {outcome.detail}"
            return
        if self.settings.remote and outcome.broke:
            return  # This machine's device is not the one that was asked about.
        reason = refused.detail.partition(";")[0]
        if not outcome.broke:
            outcome.detail = f"TVM's generated kernel, through {outcome.detail}"
            if fault := refused.last("fault"):
                seen = {"rule": "kernel-ran-without-tvm", "values": fault["values"], "text": reason}
                outcome.messages.append({"observed": seen})
            for other in self.outcomes.values():
                if other.detail == "needs run":
                    other.detail = reason
        self.outcomes["run"] = outcome


def _explain_connection(outcome: Outcome, visit: dict[str, Any]) -> None:
    """The child saw only the relay hang up. The relay knows which leg was broken."""
    connecting = (outcome.last("doing") or "").startswith(("connecting to", "waiting for a free"))
    if not visit["leg"] and connecting and visit["answers"] == 1 and outcome.status == "failed":
        visit = visit | {"leg": "version"}
    # A wait without end is reported as a hang.
    if visit["leg"] not in ("", "queue", "silent") and outcome.stage in ("rpc", "tune", "replay"):
        seen = remote_fault(convert(visit, Remote))
        assert isinstance(seen, Observation)
        outcome.status, outcome.detail, outcome.output = "failed", seen.evidence[0].text, ""
        outcome.messages.append({"fault": {"rule": seen.rule, "values": seen.values}})
