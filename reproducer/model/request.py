"""What the user asks of `model`, checked before any work starts."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from tvmdoctor.kb.errors import InputError

Address = tuple[str, int]
Shapes = Sequence[str] | Mapping[str, Sequence[int]]
SUFFIXES = (".onnx", ".pt2")
DEFAULT_TIMEOUT = 1200.0
DEFAULT_BUDGET = 90.0
_EXPORT_FROM_TORCH = "save it with torch.export.save(torch.export.export(model, args), 'model.pt2')"
_OTHER_FORMATS = dict.fromkeys((".pt", ".pth", ".bin", ".safetensors"), _EXPORT_FROM_TORCH)


class Request(Struct, kw_only=True, frozen=True):
    path: Path
    python: str
    shapes: dict[str, list[int]] = {}
    inputs: Path | None = None
    tolerance: dict[str, float] = {}
    timeout: float = DEFAULT_TIMEOUT
    tracker: Address | None = None
    server: Address | None = None
    key: str = ""
    speed: bool = False
    budget: float = DEFAULT_BUDGET
    records: Path | None = None
    tries_remedies: bool = True

    def __post_init__(self) -> None:
        for path in filter(None, (self.path, self.inputs)):
            _check_file(path)
        if self.path.suffix.lower() not in SUFFIXES:
            advice = _OTHER_FORMATS.get(self.path.suffix.lower(), "convert it to one of them")
            raise InputError(f"{self.path}: a model is an .onnx or .pt2 file; {advice}")
        if not self.speed and (self.records or self.budget != DEFAULT_BUDGET):
            raise InputError("--records and --budget go with --speed")
        if not (math.isfinite(self.budget) and self.budget >= 0):
            raise InputError("--budget is a number of seconds, 0 or more")
        if self.records and not self.records.exists():
            raise InputError(f"{self.records}: No such file or directory")
        for name, value in self.tolerance.items():
            if not (math.isfinite(value) and value >= 0):
                raise InputError(f"--{name} is a number, 0 or more")

    @property
    def is_torch(self) -> bool:
        return self.path.suffix.lower() == ".pt2"

    @property
    def is_remote(self) -> bool:
        return bool(self.tracker or self.server)


def _check_file(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not start:
        raise InputError(f"{path}: empty")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: a Git LFS pointer, not the file itself; run `git lfs pull`")


def parse_shapes(shapes: Shapes) -> dict[str, list[int]]:
    if isinstance(shapes, Mapping):
        shapes = [f"{name}={'x'.join(map(str, dims))}" for name, dims in shapes.items()]
    parsed: dict[str, list[int]] = {}
    for text in [shapes] if isinstance(shapes, str) else shapes:
        name, _, dims = text.rpartition("=")
        sizes = (
            re.split(r"\s*[xX×,*]\s*", dims.strip().strip("[](), ")) if dims.strip("[]() ") else []
        )
        if not (name.strip() and all(re.fullmatch("[0-9]{1,10}", size) for size in sizes)):
            raise InputError(f"--shape {text}: write it as NAME=1x3x224x224, with whole numbers")
        if parsed.setdefault(name.strip(), list(map(int, sizes))) != list(map(int, sizes)):
            raise InputError(f"--shape: {name} is given two shapes")
    return parsed
