"""The stages, and what each depends on."""

from collections.abc import Sequence

from tvmdoctor.kb.errors import InputError, did_you_mean

STAGES = ("control", "import", "build", "export", "load", "run", "measure", "rpc", "tune", "replay")
_NEEDS = {
    "build": "import",
    "export": "build",
    "load": "export",
    "run": "load",
    "measure": "run",
    "rpc": "run",
    "tune": "measure",
    "replay": "tune",
}


def prerequisites(stage: str, remote: bool) -> list[str]:
    """In order. A remote device can work although nothing runs on this machine."""
    needs = _NEEDS | ({"rpc": "export", "tune": "export"} if remote else {})
    return [*prerequisites(needs[stage], remote), needs[stage]] if stage in needs else []


def select_stages(asked: Sequence[str], *, remote: bool, record: bool) -> list[str]:
    offered = [*STAGES[1:7], *["rpc"] * remote] if record else list(STAGES)
    names = [name.strip() for listed in asked for name in listed.split(",")]
    for name in names:
        if name not in offered:
            subject = " of --record" if record else ""
            hint = did_you_mean(name, offered) or f" The stages are {', '.join(offered)}."
            raise InputError(f"there is no stage '{name}'{subject}.{hint}")
    wanted = {name for stage in names or offered for name in (*prerequisites(stage, remote), stage)}
    return [stage for stage in STAGES if stage in wanted]
