"""The parts that need no TVM."""

import ast
import struct
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.cli import require_program, tvmdoctor
from tests.support.environments import find_python
from tvmdoctor.reproducer.child import toolchain
from tvmdoctor.reproducer.child.control_kernels import CUDA_KERNEL, kernel_signature
from tvmdoctor.reproducer.child.wording import telling_line
from tvmdoctor.reproducer.excerpts import definitions_for, named_parts
from tvmdoctor.reproducer.launcher import CHILD_CODE
from tvmdoctor.reproducer.stages import STAGES, prerequisites, select_stages


@pytest.mark.parametrize("remote", [False, True])
def test_nothing_depends_on_control_or_rpc(remote):
    assert not {"control", "rpc"} & {
        name for stage in STAGES for name in prerequisites(stage, remote)
    }


def test_a_stage_brings_those_that_it_needs():
    assert select_stages(["load,control"], remote=False, record=False) == list(STAGES[:5])
    assert select_stages(["tune"], remote=True, record=False) == [
        "import",
        "build",
        "export",
        "tune",
    ]
    assert select_stages([], remote=False, record=True)[-1] == "measure"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--stage", "tuen"], "Did you mean tune?"),
        (["--tracker", "127.0.0.1:9"], "needs --key"),
        (["--rpc", "board"], "is not HOST:PORT"),
        (["--rpc", ""], "is not HOST:PORT"),
        (["--rpc", "127.0.0.1:70000"], "is not HOST:PORT"),
        (["--key", "board"], "--key"),
        (["--target", "{"], "not valid JSON"),
        (["--timeout", "nan"], "--timeout"),
        (["--record", "absent.log:3"], "absent.log: No such file"),
        (["--save", f"{sys.executable}/bug"], "not a folder"),
        (["wrong-result", "--stage", "run"], "takes only --python"),
        (["wrong-reslt"], "Did you mean wrong-result?"),
    ],
)
def test_misuse_is_one_line(tmp_path, arguments, message):
    done = tvmdoctor("reproduce", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("triple", "compiler"),
    [
        ("aarch64-unknown-linux-gnu", "aarch64-linux-gnu-g++"),
        ("armv7l-linux-gnueabihf", "arm-linux-gnueabihf-g++"),
        ("riscv64-unknown-linux-gnu", "riscv64-linux-gnu-g++"),
        ("arm-none-eabi", "arm-none-eabi-g++"),
    ],
)
def test_the_cross_compiler_of_a_triple(triple, compiler):
    assert toolchain.cross_compiler_names(triple)[0] == compiler


def test_a_triple_is_foreign_by_architecture_or_by_system(monkeypatch):
    monkeypatch.setattr(toolchain, "binary_architecture", lambda path: "aarch64")
    monkeypatch.setattr(sys, "platform", "linux")
    assert not any(
        map(
            toolchain.is_foreign,
            ["", "aarch64-conda-linux-gnu", "arm64-linux-gnu", "aarch64-none-linux-gnu"],
        )
    )
    assert all(
        map(
            toolchain.is_foreign,
            [
                "aarch64-linux-android",
                "arm64-apple-darwin",
                "armv7l-linux-gnueabihf",
                "aarch64-none-elf",
            ],
        )
    )


def test_the_architecture_of_a_binary(tmp_path):
    (tmp_path / "library").write_bytes(b"\x7fELF\x02\x01".ljust(18, b"\0") + struct.pack("<H", 243))
    (tmp_path / "text").write_text("not a library, though long enough")
    assert [
        toolchain.binary_architecture(str(tmp_path / name)) for name in ("library", "text")
    ] == ["riscv64", None]


def test_the_order_of_a_generated_kernels_parameters():
    declared = 'extern "C" __global__ void scale_add_kernel(float* __restrict__ c_ptr, float* __restrict__ a_ptr, float* b_ptr);\n'
    source = declared + declared.replace("void", "void __launch_bounds__(64)").replace(";", " {}")
    assert kernel_signature(source) == ("scale_add_kernel", [2, 0, 1])
    assert kernel_signature(CUDA_KERNEL) == ("scale_add", [0, 1, 2])


def test_the_telling_line_skips_traces_and_banners():
    text = "TVMError: Traceback (most recent call last):\n  0: tvm::Build\nTVMError: \n" + "-" * 60
    assert (
        telling_line(
            text + "\nAn error occurred during the execution of TVM.\n  Check failed: x\nmore"
        )
        == "TVMError: Check failed: x"
    )


def test_the_telling_line_skips_the_source_that_a_compiler_rejects():
    text = "RuntimeError: #ifdef X\n#endif\nCompilation error:\nnvcc fatal: no such GPU"
    assert telling_line(text) == "Compilation error: nvcc fatal: no such GPU"


def test_names_are_unique_across_the_child_code():
    """A saved script holds definitions from several modules."""
    statements = [
        statement
        for path in CHILD_CODE.glob("*.py")
        for statement in ast.parse(path.read_text()).body
    ]
    spellings = {
        (name, ast.unparse(part))
        for statement in statements
        for name, part in named_parts(statement)
    }
    assert [
        name for name, count in Counter(name for name, _ in spellings).items() if count > 1
    ] == []


def test_an_excerpt_leaves_out_the_branches_that_were_not_taken():
    def excerpt(**settings):
        return "\n".join(map(ast.unparse, definitions_for(["build_with_te"], settings)))

    on_cpu = excerpt(is_gpu=False, kind="llvm", is_cross=False)
    assert "vectorize" in on_cpu and "thread_axis" not in on_cpu and "announce" not in on_cpu
    assert "thread_axis" in excerpt(is_gpu=True)


@pytest.mark.slow
def test_nvcc_accepts_the_cupy_control_kernel(tmp_path):
    (tmp_path / "control.cu").write_text(CUDA_KERNEL)
    subprocess.run([require_program("nvcc"), "--ptx", "control.cu"], cwd=tmp_path, check=True)
    assert ".entry scale_add(" in (tmp_path / "control.ptx").read_text()


@pytest.mark.slow
def test_the_child_code_and_its_excerpts_are_python_3_6(tmp_path):
    sources = [path.read_text() for path in CHILD_CODE.glob("*.py")]
    names = [
        node.name
        for source in sources
        for node in ast.parse(source).body
        if isinstance(node, ast.FunctionDef)
    ]
    (tmp_path / "excerpt.py").write_text("\n".join(map(ast.unparse, definitions_for(names, {}))))
    check = "import sys\nfor path in sys.argv[1:]: compile(open(path).read(), path, 'exec')"
    subprocess.run(
        [find_python("3.6"), "-c", check, tmp_path / "excerpt.py", *CHILD_CODE.glob("*.py")],
        check=True,
    )
