import subprocess

import pytest

from tests.checks.scripts.support import examine, lines, rules
from tests.support.environments import interpreter

SUM = """import numpy as np, tvm
from tvm.script import tirx as T
@T.prim_func(s_tir=True)
def total(A: T.Buffer((4, 8), "float32"), B: T.Buffer((4,), "float32")):
    for i, k in T.grid(4, 8):
        with T.sblock("sum"):
            vi, vk = T.axis.remap("SR", [i, k])
            B[vi] = B[vi] + A[vi, vk]
out = tvm.runtime.tensor(np.full(4, 100, "float32"))
tvm.compile(total, "llvm")(tvm.runtime.tensor(np.ones((4, 8), "float32")), out)
print(out.numpy()[0])
"""
UPDATE = "B[vi] = B[vi] + A[vi, vk]"
NEXT = "\n" + " " * 12
FIXED = SUM.replace(UPDATE, f"with T.init():{NEXT}    B[vi] = 0.0{NEXT}{UPDATE}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        (UPDATE, "B[vi] += A[vi, vk]"),
        (UPDATE, "B[vi] = T.max(B[vi], A[vi, vk])"),
        (UPDATE, f"T.reads(B[vi], A[vi, vk]); T.writes(B[vi]){NEXT}{UPDATE}"),
        ('vi, vk = T.axis.remap("SR", [i, k])', "vi = T.axis.S(4, i); vk = T.axis.reduce(8, k)"),
        ("    for i, k", "    B = T.match_buffer(b, (4,))\n    for i, k"),
        ("    for i, k", "    B = T.alloc_buffer((4,))\n    for i, k"),
    ],
)
def test_a_reduction_without_init(old, new, tmp_path):
    program = SUM.replace(old, new)
    (seen,) = (s for s in examine(tmp_path, program) if s.rule == "reduction-without-init")
    assert seen.values == {"buffer": "B"}
    assert "A[vi, vk]" in program.splitlines()[lines(seen)[0] - 1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (SUM, FIXED),
        ('"SR"', '"SS"'),
        (UPDATE, "B[vi] = A[vi, vk]"),
        (UPDATE, "B[vi] = T.if_then_else(vk == 0, 0.0, B[vi]) + A[vi, vk]"),
        (UPDATE, f"if vk == 0:{NEXT}    B[vi] = 0.0{NEXT}{UPDATE}"),
        ("    for i, k", "    for j in range(4):\n        B[j] = 0.0\n    for i, k"),
        ("    for i, k", '    T.call_extern("int32", "clear", B.data)\n    for i, k'),
        ("    for i, k", "    B = T.match_buffer(whole[0:4], (4,))\n    for i, k"),
        ("out = ", 'TensorIntrin.register("sum", total, total)\nout = '),
    ],
)
def test_a_buffer_that_may_have_a_first_value(old, new, tmp_path):
    assert "reduction-without-init" not in rules(examine(tmp_path, SUM.replace(old, new)))


@pytest.mark.slow
def test_real_tvm_adds_to_the_old_values_until_the_fix(tmp_path):
    (tmp_path / "job.py").write_text(SUM + FIXED)
    assert subprocess.check_output([interpreter("0.27"), tmp_path / "job.py"]) == b"108.0\n8.0\n"
