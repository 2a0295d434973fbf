"""TVM targets, read without TVM."""

from tvmdoctor.checks.targets.parser import parse_target
from tvmdoctor.checks.targets.target import Target

__all__ = ["Target", "parse_target"]
