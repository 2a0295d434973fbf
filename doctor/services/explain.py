"""Explaining logs, together with any scripts, records and facts that come with them."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tvmdoctor.checks.logs.sources import OnProgress
from tvmdoctor.kb.base import KnowledgeBase
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.releases import ANY_RELEASE
from tvmdoctor.kb.results import Report
from tvmdoctor.services.inputs import examine_inputs


def explain(
    kb: KnowledgeBase,
    paths: Sequence[Path],
    *,
    check: bool = False,
    snapshot: Path | None = None,
    python: str | None = None,
    targets: Sequence[str] = (),
    needs: Sequence[str] = (),
    on_step: Callable[[str], None] | None = None,
    on_progress: OnProgress | None = None,
) -> Report:
    inputs = examine_inputs(paths, kb, targets=targets, with_logs=True, on_progress=on_progress)
    notes = inputs.notes
    if inputs.releases != ANY_RELEASE and (inputs.observations or inputs.unexplained):
        notes = [*notes, f"The log looks like {inputs.releases.describe()}."]
    return Report(
        findings=conclude(inputs.observations, kb, releases=inputs.releases),
        unexplained=inputs.unexplained,
        steps=inputs.steps,
        tables=inputs.tables,
        notes=notes,
    )
