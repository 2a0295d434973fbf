"""The result model that every command fills and every renderer reads."""

from typing import Literal

from msgspec import Struct

Severity = Literal["error", "warning", "info"]
Confidence = Literal["confirmed", "likely", "possible"]
Status = Literal["passed", "failed", "skipped", "crashed", "timed-out"]

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
CONFIDENCES: tuple[Confidence, ...] = ("confirmed", "likely", "possible")


class Evidence(Struct, frozen=True):
    """A line that shows the problem. A fact about the machine has no file and no line."""

    file: str | None
    line: int | None
    text: str


class Observation(Struct, kw_only=True):
    """A check's claim that a rule applies. `conclude` words, merges and ranks these."""

    rule: str
    confidence: Confidence = "confirmed"
    values: dict[str, str] = {}
    evidence: list[Evidence] = []
    count: int = 1
    severity: Severity | None = None  # None: the rule's own
    weight: int = 0  # Breaks ties in the ranking; the heavier comes first.


class Fix(Struct, frozen=True):
    text: str
    command: str | None = None


class Symptom(Struct, frozen=True):
    rule: str
    title: str
    evidence: list[Evidence]
    count: int


class Finding(Struct, kw_only=True):
    rule: str
    severity: Severity
    confidence: Confidence
    title: str
    causes: list[str]
    fixes: list[Fix]
    evidence: list[Evidence]
    count: int = 1
    symptoms: list[Symptom] = []
    values: dict[str, str] = {}
    proof: str | None = None  # The command that proves the advice on the user's TVM.


class Ignored(Struct, frozen=True):
    finding: Finding
    reason: str


class Unexplained(Struct, kw_only=True):
    """An error that no rule knows."""

    file: str | None
    line: int | None
    text: str
    count: int = 1
    frame: str | None = None  # The innermost frame inside TVM.
    guesses: list[str] = []  # Ids of the nearest rules. They did not match.


class Step(Struct, kw_only=True):
    name: str
    target: str | None = None
    status: Status
    seconds: float = 0.0
    detail: str = ""


class Table(Struct, kw_only=True):
    """Facts to show beside the findings, such as devices or a summary of tuning tasks."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    verbose: bool = False  # Text output shows it only with --verbose.


class Report(Struct, kw_only=True):
    schema: int = 1
    findings: list[Finding] = []
    unexplained: list[Unexplained] = []
    steps: list[Step] = []
    tables: list[Table] = []
    notes: list[str] = []  # What was examined, what was written, limits that were reached.
    ignored: list[Ignored] = []
