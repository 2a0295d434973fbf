"""What a check may know: the script, the TVM release, the machine, and what the logs showed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tvmdoctor.checks.scripts.guards import Guards
from tvmdoctor.checks.scripts.install import Answers
from tvmdoctor.checks.scripts.mentions import Mention
from tvmdoctor.checks.scripts.script import Script
from tvmdoctor.kb.api_history import ReleaseSet
from tvmdoctor.kb.results import Confidence, Observation


class Context(NamedTuple):
    script: Script
    guards: Guards
    releases: ReleaseSet  # The script runs on one of these.
    facts: Mapping[str, str]
    logged: Sequence[Observation]
    names: Sequence[Mention]  # The dotted names of TVM that the script evaluates.
    answers: Answers  # Empty unless the examined TVM was asked.

    @property
    def is_development_build(self) -> bool:
        return "dev" in self.facts.get("tvm_version", "")

    def log_shows(self, *rules: str) -> bool:
        return any(seen.rule in rules for seen in self.logged)

    def confidence(self, *rules: str) -> Confidence:
        """A script alone does not show that its line is ever reached."""
        return "confirmed" if self.log_shows(*rules) else "likely"
