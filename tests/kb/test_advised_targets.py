"""No target that we advise trips a rule of ours, on the real TVM that it is advised for."""

import ast
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.environments import ERAS, interpreter
from tvmdoctor.checks.logs.diagnosis import diagnose_text
from tvmdoctor.kb.conclusion import conclude
from tvmdoctor.kb.releases import Releases
from tvmdoctor.kb.templates import fill

pytestmark = pytest.mark.slow
REJECTED = 'ValueError: Cannot parse target string "{}". CLI target string form'
OLD_STYLE = [
    "llvm -mcpu=native",
    "llvm -mtriple=aarch64-linux-gnu -mcpu=native",
    "llvm -mcpu=core-avx2 -num-cores 4",
    "llvm -device=arm_cpu -target=armv7l-linux-gnueabihf -mattr=+neon",
    "llvm -system-lib -runtime=c",
    "cuda -arch=sm_86 -libs=cudnn",
    "opencl -device=mali",
]
_START = re.compile(r'\{"(?:kind|tag)":|(?<=Target)\(["{]')
_OPTIONS = re.compile(r"\b(?:llvm|cuda|opencl|rocm|vulkan|metal)(?: -[a-z][\w-]*=[\w+,.-]*\w)+")


def targets_in(text):
    """As Python source: dictionaries, the literal arguments of Target, and option strings."""
    text = " ".join(text.split())
    yield from map(repr, _OPTIONS.findall(text))
    for start in (found.start() for found in _START.finditer(text)):
        ends = (found.end() for found in re.compile(r"[})]").finditer(text, start))
        prefix = "tvm.target.Target" if text[start] == "(" else ""
        sources = (prefix + text[start:end] for end in ends)
        source = next(filter(is_expression, sources), "...")
        if "..." not in source and "from_device" not in source:  # That needs the device.
            yield source


def is_expression(source):
    try:
        return bool(ast.parse(source, mode="eval"))
    except SyntaxError:
        return False


def advice(kb, era):
    """Each rule's fixes with no values, then as they are worded for its examples."""
    release = Releases.of_version(era)
    logs = [REJECTED.format(target) for target in OLD_STYLE]
    for rule in kb:
        for fix in rule.fixes:
            if Releases.parse(fix.tvm).overlaps(release):
                yield rule.id, fill(f"{fix.text} {fix.command or ''}", {}) or ""
        if any(
            re.search(r"\{\{.*(\"kind\"|Target)|(\"kind\"|Target).*\{\{", fix.text, re.S)
            for fix in rule.fixes
        ):
            logs += [example.log for example in rule.examples]
    for log in logs:
        diagnosis = diagnose_text(log, kb)
        too_new = era == "0.9" and "CLI target string form" in log
        if diagnosis.releases.overlaps(release) and not too_new:
            for finding in conclude(diagnosis.observations, kb, releases=release):
                yield from ((finding.rule, fix.text) for fix in finding.fixes)


def findings_for(sources, kb, era):
    done = subprocess.run(
        [interpreter(era), Path(__file__).parent / "child" / "try_targets.py"],
        input=json.dumps(sources),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )
    for source, output in zip(sources, done.stdout.split("\n=== target\n")[1:], strict=True):
        diagnosis = diagnose_text(output, kb, from_tvm=True)
        found = [seen.rule for seen in diagnosis.observations if kb.severity_of(seen) != "info"]
        if '"arch"' not in source:  # TVM asks the GPU, and there may be none here.
            found = [rule for rule in found if rule != "cuda-arch-undetected"]
        # This vendor build's LLVM has few back ends, which is no fault of the advice.
        if era != "0.9" or "No available targets are compatible" not in output:
            yield source, found + [error.text for error in diagnosis.unexplained]


@pytest.mark.parametrize("era", ERAS)
def test_every_advised_target_is_accepted(kb, era):
    advised = {source: rule for rule, text in advice(kb, era) for source in targets_in(text)}
    assert len(advised) > 15
    bad = '{"kind": "llvm", "mcpu": "native"}'
    found = dict(findings_for([*advised, bad], kb, era))
    assert "mcpu-unknown" in found.pop(bad)
    assert [(advised[source], source, rules) for source, rules in found.items() if rules] == []
