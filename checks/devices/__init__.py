"""The kinds of device that are probed and judged: the files of kinds/."""

import importlib
import pkgutil

from tvmdoctor.checks.devices import kinds
from tvmdoctor.checks.devices.offers import Offer
from tvmdoctor.checks.probes.snapshot import Snapshot

GPU_KINDS = tuple(module.name for module in pkgutil.iter_modules(kinds.__path__))


def offer(snapshot: Snapshot, kind: str) -> Offer:
    module = importlib.import_module(f"{kinds.__name__}.{kind}")
    return module.offer(snapshot) or Offer(None, "not known")


def rule_for_absent(kind: str) -> str:
    return str(importlib.import_module(f"{kinds.__name__}.{kind}").ABSENT)
