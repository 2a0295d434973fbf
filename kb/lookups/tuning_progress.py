"""Tells a task that has measured nothing from one whose first few trials failed."""

from collections.abc import Mapping


def look_up(values: Mapping[str, str]) -> dict[str, str] | None:
    """Accept a progress line that reached its last trial, or at least `enough` trials."""
    trials = int(values["trials"])
    return {} if trials >= min(int(values["planned"]), int(values["enough"])) > 0 else None
