"""Options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from tvmdoctor.render.formats import FORMATS


def _known_format(name: str) -> str:
    if name not in FORMATS:
        raise BadParameter(f"{name!r} is not one of {', '.join(FORMATS)}.")
    return name


class Threshold(str, Enum):
    error = "error"
    warning = "warning"
    never = "never"


FormatOption = Annotated[
    str,
    Option(
        "--format",
        metavar="NAME",
        callback=_known_format,
        autocompletion=lambda: list(FORMATS),
        help=f"Output format: {', '.join(FORMATS)}.",
    ),
]
FailOnOption = Annotated[
    Threshold | None, Option("--fail-on", help="Lowest severity that exits 1. Default: error.")
]
KbOption = Annotated[
    list[Path] | None,
    Option("--kb", metavar="DIR", envvar="TVMDOCTOR_KB", help="A folder of your own rules."),
]
ConfigOption = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Settings to use instead of the nearest ones."),
]
RedactOption = Annotated[
    bool, Option("--redact", help="Hide user names, home folders, hosts, addresses and tokens.")
]
VerboseOption = Annotated[bool, Option("--verbose", "-v", help="Show passing detail too.")]
PythonOption = Annotated[
    str | None, Option("--python", metavar="P", help="The interpreter or environment to examine.")
]
TargetOption = Annotated[
    list[str] | None,
    Option("--target", metavar="T", help="A TVM target, as a string or JSON. Repeatable."),
]
NeedOption = Annotated[
    list[str] | None,
    Option("--need", metavar="NAME", help="A feature that must work, such as tuning. Repeatable."),
]
SnapshotOption = Annotated[
    Path | None, Option("--snapshot", metavar="F", help="Take the facts from a snapshot.")
]
TrackerOption = Annotated[str | None, Option("--tracker", metavar="H:P", help="An RPC tracker.")]
RpcOption = Annotated[str | None, Option("--rpc", metavar="H:P", help="An RPC server.")]
KeyOption = Annotated[str | None, Option("--key", metavar="K", help="The RPC device key.")]
TimeoutOption = Annotated[
    float, Option("--timeout", metavar="SECONDS", help="The limit for each step of a probe.")
]
