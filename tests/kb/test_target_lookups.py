"""The lookups that word advice about a user's own target."""

import ast
import subprocess

import pytest

from tests.support.environments import interpreter
from tvmdoctor.kb.lookups.targets import mcpu, target_attribute, target_string

REWRITES = {
    "llvm -target=aarch64-linux-gnu -mattr=+neon": {
        "kind": "llvm",
        "mtriple": "aarch64-linux-gnu",
        "mattr": ["+neon"],
    },
    "llvm --num-cores 4 -fast-math": {"kind": "llvm", "num-cores": 4, "fast-math": True},
    "cuda -arch=sm_80 -libs=cudnn,cublas -model=1080": {
        "kind": "cuda",
        "arch": "sm_80",
        "libs": ["cudnn", "cublas"],
        "model": "1080",
    },
    "vulkan -supports_float16=1": {"kind": "vulkan", "supports_float16": 1},
}


def rewritten(target):
    return target_string({"target": target})["dictionary"]


@pytest.mark.parametrize("target", REWRITES)
def test_an_option_string_becomes_a_python_dictionary(target):
    assert ast.literal_eval(rewritten(target)) == REWRITES[target]


@pytest.mark.parametrize("target", ["", "llvm mcpu=x", "llvm -mcpu=a b", "-mcpu=a"])
def test_a_malformed_string_gets_no_rewrite(target):
    assert target_string({"target": target}) == {}


def test_a_rewrite_too_long_to_be_shown_whole_is_not_offered():
    assert target_string({"target": "llvm -mattr=" + "+avx2," * 40}) == {}


@pytest.mark.slow
def test_current_tvm_accepts_the_rewrites():
    program = "import tvm\n" + "".join(f"tvm.target.Target({rewritten(t)})\n" for t in REWRITES)
    done = subprocess.run(
        [interpreter("0.27"), "-c", program], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("cpu", "triple", "fits"),
    [
        ("core-avx2", "aarch64-unknown-linux-gnu", "no"),
        ("cortex-a53", "x86_64-pc-linux-gnu", "no"),
        ("apple-m4", "arm64-apple-darwin", "yes"),
        ("native", "x86_64-pc-linux-gnu", None),
        ("skylake", "wasm32-unknown-unknown", None),
    ],
)
def test_a_cpu_is_matched_with_the_architecture_of_the_triple(cpu, triple, fits):
    assert mcpu({"mcpu": cpu, "triple": triple}).get("fits") == fits


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("num_cores", {"meant": "num-cores"}),
        ("target", {"meant": "mtriple"}),
        ("system-lib", {"moved": "yes"}),
        ("arch", {}),
    ],
)
def test_an_unknown_attribute_is_corrected_only_to_a_close_one(name, found):
    known = " 'kind', 'mcpu', 'num-cores'. Target creation from config dict failed: " + name
    assert target_attribute({"name": name, "known": known}) == found
