"""A target, and its spelling for each era of TVM."""

import json
import re
from typing import Any

from msgspec import Struct

CPU_KINDS = frozenset({"llvm", "c", "stackvm"})
_DEVICE_OF_KIND = dict.fromkeys(CPU_KINDS, "cpu") | {"nvptx": "cuda"}


class Target(Struct, frozen=True):
    kind: str  # "" for a tag whose kind only TVM can tell.
    options: dict[str, Any]  # Typed as in TVM's JSON, however they were written.
    text: str  # As the user wrote it.
    tag: str | None = None  # Such as nvidia/jetson-nano. Only TVM knows a tag's options.

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def device(self) -> str:
        """The device that runs this target's code, as tvm.device names it."""
        return _DEVICE_OF_KIND.get(self.kind, self.kind)

    @property
    def is_json(self) -> bool:
        return self.text.startswith("{")

    def option(self, name: str) -> str | None:
        """An option as text; a list is joined with commas."""
        return _spelled(self.options[name]) if name in self.options else None

    def as_config(self) -> dict[str, Any]:
        """The dictionary that TVM 0.7 and newer accept."""
        return ({"tag": self.tag} if self.tag else {"kind": self.kind}) | self.options

    def as_json(self) -> str:
        return json.dumps(self.as_config())

    def as_string(self) -> str:
        """The option string of older TVM. It cannot hold a nested target, such as the host."""
        flat = (name for name, value in self.options.items() if not isinstance(value, dict))
        words = [f"-{name}={_quoted(_spelled(self.options[name]))}" for name in flat]
        return " ".join([self.tag or self.kind, *words])


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_spelled, value))
    return str(int(value) if isinstance(value, bool) else value)


def _quoted(text: str) -> str:
    if not re.search(r"[\s'\"\\]", text):
        return text
    return "'" + re.sub(r"(['\\])", r"\\\1", text) + "'"
