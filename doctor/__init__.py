"""A diagnostic assistant for Apache TVM. docs/formats.md describes what is exported here."""

TYPE_CHECKING = False  # Importing `typing` would delay the handling of Ctrl-C.
if TYPE_CHECKING:
    from typing import Any

    from tvmdoctor.api import check, explain, reproduce
    from tvmdoctor.gate.verdict import exit_code
    from tvmdoctor.kb.errors import InputError
    from tvmdoctor.kb.results import Evidence, Finding, Fix, Report, Step, Unexplained

__version__ = "0.1.0"
__all__ = [
    "Evidence",
    "Finding",
    "Fix",
    "InputError",
    "Report",
    "Step",
    "Unexplained",
    "check",
    "exit_code",
    "explain",
    "reproduce",
]
_HOMES = dict.fromkeys(("check", "explain", "reproduce"), "api")
_HOMES |= {"exit_code": "gate.verdict", "InputError": "kb.errors"}


def __getattr__(name: str) -> "Any":
    """Import on first use: every command starts by importing this package."""
    import importlib

    if name not in __all__:
        raise AttributeError(f"module 'tvmdoctor' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tvmdoctor.{_HOMES.get(name, 'kb.results')}"), name)
