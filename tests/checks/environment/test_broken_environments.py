"""Real TVM, really broken. Each fault must be the first finding."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.checks.environment.clones import assert_first, checked, rules, statuses, wording
from tests.support.cli import TVMDOCTOR, require_program
from tests.support.environments import Unavailable, build, interpreter, site_packages

pytestmark = pytest.mark.slow


def only_on_path(folder, monkeypatch, *programs):
    folder.mkdir()
    for program in programs:
        (folder / program).symlink_to(require_program(program))
    monkeypatch.setenv("PATH", str(folder))


def test_no_tvm(kb):
    report = checked(kb, interpreter("no-tvm"), needs=["tuning"], targets=["llvm"])
    assert_first(report, "tvm-not-installed", "pip install", "apache-tvm==")
    assert (statuses(report)["import"], statuses(report)["tuning"]) == ("failed", "skipped")


def test_a_checkout_on_the_path_instead_of_its_python_folder(kb, tmp_path, monkeypatch):
    (tmp_path / "checkout/python").mkdir(parents=True)
    (tmp_path / "checkout/python/tvm").symlink_to(site_packages(interpreter("0.9")) / "tvm")
    monkeypatch.setenv("PYTHONPATH", "../checkout")
    report = checked(kb, interpreter("no-tvm"))
    assert_first(report, "tvm-not-installed", f"export PYTHONPATH={tmp_path}/checkout/python")
    assert "search-path-wrong" in rules(report)


def test_the_unrelated_package_named_tvm(kb, clone):
    """A fake that owns a tvm module. The real tvm 1.0.0 installs only bin/tvm, and no module."""
    env = clone("no-tvm")
    env.tvm.mkdir()
    (env.tvm / "__init__.py").write_text("")
    env.distribution("tvm", "1.0.0", top_level="tvm\n")
    assert_first(checked(kb, env.python), "wrong-tvm-package", "pip uninstall tvm")


@pytest.mark.parametrize("place", ["beside the script", "on PYTHONPATH"])
def test_a_file_named_tvm_is_found_and_not_run(kb, tmp_path, monkeypatch, place):
    (tmp_path / "tvm.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "train.py").write_text("import tvm\n")
    if place == "on PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", "..")
        report = checked(kb, interpreter("0.9"))
    else:
        report = checked(kb, interpreter("0.9"), paths=[tmp_path / "train.py"])
    assert_first(report, "tvm-shadowed", "tvm.py", "Rename")
    assert statuses(report)["import"] == "failed"
    assert not (tmp_path / "ran").exists()


def test_ffi_too_new_segfaults_on_0_27(kb):
    report = checked(kb, interpreter("0.27-ffi-too-new"))
    assert_first(report, "tvm-ffi-mismatch", "0.1.16", "apache-tvm-ffi==0.1.14.post1")
    assert rules(report) == ["tvm-ffi-mismatch"]
    assert (statuses(report)["llvm"], statuses(report)["serialize"]) == ("passed", "crashed")


@pytest.mark.parametrize(
    ("era", "donor", "pin"), [("0.25", "0.27", "0.1.12"), ("0.27", "0.25", "0.1.14.post1")]
)
def test_ffi_of_another_release_stops_the_import(kb, clone, era, donor, pin):
    env = clone(era)
    env.take_ffi_from(donor)
    report = checked(kb, env.python)
    assert_first(report, "tvm-ffi-mismatch", f"apache-tvm-ffi=={pin}")
    assert rules(report) == ["tvm-ffi-mismatch"]


@pytest.mark.parametrize(
    ("era", "files", "advice"),
    [
        ("0.27", "*tvm_ffi*", "apache-tvm-ffi==0.1.14.post1"),
        ("0.9", "decorator*", "python decorator"),
    ],
)
def test_a_dependency_is_missing(kb, clone, era, files, advice):
    env = clone(era)
    env.uninstall(files)
    assert_first(checked(kb, env.python), "optional-package-missing", advice)


def test_no_library_at_all(kb, clone):
    env = clone("0.9")
    for library in env.tvm.glob("libtvm*.so"):
        library.unlink()
    assert_first(checked(kb, env.python), "libtvm-not-found")


@pytest.mark.parametrize(
    ("era", "library"), [("0.9", "libtvm.so"), ("0.27", "lib/libtvm_compiler.so")]
)
def test_only_the_runtime_was_built(kb, clone, era, library):
    env = clone(era)
    (env.tvm / library).unlink()
    report = checked(kb, env.python)
    assert_first(report, "runtime-only-library", "was not built")
    assert rules(report) == ["runtime-only-library"]


def test_the_runtime_is_forced_which_suits_a_board(kb, monkeypatch):
    monkeypatch.setenv("TVM_USE_RUNTIME_LIB", "1")
    assert_first(
        checked(kb, interpreter("0.9")), "runtime-only-library", "unset TVM_USE_RUNTIME_LIB"
    )
    assert rules(checked(kb, interpreter("0.9"), needs=["rpc"])) == []


def test_each_unresolved_library_is_named(kb, clone):
    env = clone("0.25")
    env.patch(
        "lib/libtvm_runtime.so", (b"libgcc_s.so.1", b"libgone1.so.1"), (b"libm.so.6", b"libx.so.6")
    )
    report = checked(kb, env.python)
    assert rules(report) == ["shared-library-missing"] * 2
    assert {finding.values["library"] for finding in report.findings} == {
        "libgone1.so.1",
        "libx.so.6",
    }


def test_the_compiler_library_fails_to_load_in_silence(kb, clone, tmp_path):
    env = clone("0.25")
    compiler, gcc = (
        env.tvm / "lib/libtvm_compiler.so",
        [require_program("gcc"), "-shared", "-xc", os.devnull],
    )
    compiler.unlink()
    subprocess.run([*gcc, "-o", tmp_path / "libLLVM-99.so"], check=True)
    subprocess.run(
        [*gcc, "-o", compiler, "-Wl,--no-as-needed", f"-L{tmp_path}", "-lLLVM-99"], check=True
    )
    report = checked(kb, env.python)
    assert_first(report, "shared-library-missing", "libLLVM-99.so")
    assert [symptom.rule for symptom in report.findings[0].symptoms] == ["runtime-only-library"]


def test_libstdcxx_is_too_old(kb, clone):
    env = clone("0.25")
    env.patch("lib/libtvm_runtime.so", (b"GLIBCXX_3.4.21", b"GLIBCXX_3.4.99"))
    assert_first(checked(kb, env.python), "libstdcxx-too-old", "3.4.99")


def test_a_library_of_another_architecture(kb, clone):
    env = clone("0.9")
    (env.tvm / "libtvm.so").unlink()
    cross = require_program("aarch64-linux-gnu-gcc")
    subprocess.run([cross, "-shared", "-xc", os.devnull, "-o", env.tvm / "libtvm.so"], check=True)
    report = checked(kb, env.python)
    assert_first(report, "wrong-architecture-library", "built for aarch64")
    assert rules(report) == ["wrong-architecture-library"]


def test_the_library_path_leads_to_another_release(kb, monkeypatch):
    """Its error is an undefined ffi symbol, but apache-tvm-ffi is not at fault."""
    monkeypatch.setenv("TVM_LIBRARY_PATH", str(site_packages(interpreter("0.27")) / "tvm/lib"))
    report = checked(kb, interpreter("0.25"))
    assert_first(report, "tvm-library-overridden", "TVM_LIBRARY_PATH")
    assert rules(report) == ["tvm-library-overridden"]


def test_no_llvm(kb, clone):
    """The real library, with its LLVM code generator renamed out of reach."""
    env = clone("0.9")
    env.patch("libtvm.so", (b"target.build.llvm\0", b"target.build.none\0"))
    assert_first(checked(kb, env.python), "built-without-llvm", "USE_LLVM")
    (env.tvm / "libtvm.so").unlink()


def test_a_stale_checkout_hides_a_wheel(kb, clone, tmp_path, monkeypatch):
    root = tmp_path / "checkout"
    for folder in ("python", "build", "src"):
        (root / folder).mkdir(parents=True)
    shutil.move(clone("0.9").tvm, root / "python")
    shutil.move(root / "python/tvm/libtvm.so", root / "build")
    (root / "CMakeLists.txt").touch()
    (root / "src/module.cc").touch()
    later = max(path.stat().st_mtime for path in root.rglob("libtvm*.so")) + 3600
    os.utime(root / "src/module.cc", (later, later))
    monkeypatch.setenv("PYTHONPATH", str(root / "python"))
    monkeypatch.setenv("TVM_LIBRARY_PATH", str(root / "build/libtvm.so"))
    Path("decorator.py").touch()
    report = checked(kb, interpreter("0.9"))
    assert rules(report, "warning") == [
        "tvm-shadowed",
        "tvm-library-stale",
        "several-tvm-copies",
        "search-path-wrong",
    ]
    assert rules(report, "error") == []


def test_no_compiler_and_no_tar(kb, tmp_path, monkeypatch):
    only_on_path(tmp_path / "bin", monkeypatch)
    report = checked(kb, interpreter("0.9"))
    assert_first(report, "compiler-missing", "g++")
    assert rules(report) == ["compiler-missing", "tar-unusable"]


def test_a_compiler_without_binutils(kb, tmp_path, monkeypatch):
    only_on_path(tmp_path / "bin", monkeypatch, "g++", "tar", "gzip")
    assert_first(checked(kb, interpreter("0.9")), "compiler-missing", "cannot link")


def test_cxx_still_names_a_cross_compiler(kb, monkeypatch):
    monkeypatch.setenv("CXX", require_program("aarch64-linux-gnu-g++"))
    assert_first(checked(kb, interpreter("0.9")), "compiler-missing", "builds for aarch64")


def test_tar_without_gzip(kb, tmp_path, monkeypatch):
    only_on_path(tmp_path / "bin", monkeypatch, "g++", "as", "ld", "tar")
    assert_first(checked(kb, interpreter("0.9"), needs=["rpc"]), "tar-unusable", "gzip")


@pytest.mark.parametrize(
    ("options", "fault"), [("noexec", "mounted noexec"), ("size=600k", "full")]
)
def test_an_unusable_temporary_folder(tmp_path, options, fault):
    namespace = [require_program("unshare"), "-rm", "sh", "-c"]
    mount = f"mount -t tmpfs -o {options} tmpfs {tmp_path}/project"
    if subprocess.run([*namespace, mount], capture_output=True).returncode:
        raise Unavailable("this user cannot mount a tmpfs in a namespace")
    command = (
        f"{mount} && TMPDIR={tmp_path}/project {TVMDOCTOR} check --python {interpreter('0.9')}"
    )
    done = subprocess.run([*namespace, command], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stdout.startswith(
        f"error: The folder where TVM builds and loads libraries is {fault}"
    )
    assert done.stdout.endswith("\n1 error.\n")


def test_an_import_that_hangs(kb, clone):
    env = clone("0.9")
    env.patch("__init__.py", (b"import multiprocessing\n", b"import time; time.sleep(3600)\n"))
    report = checked(kb, env.python, timeout=12)
    assert_first(report, "import-hangs", "tvm/__init__.py")
    assert statuses(report)["import"] == "timed-out"


def test_an_import_that_crashes(kb, clone):
    env = clone("0.9")
    env.patch("__init__.py", (b"import multiprocessing\n", b"import ctypes; ctypes.string_at(0)\n"))
    report = checked(kb, env.python)
    assert_first(report, "process-crashed")
    assert statuses(report)["import"] == "crashed"


@pytest.mark.parametrize(
    "fault",
    [b"raise LookupError('a quaint fault')", b"import os; os._exit(0)"],
    ids=["error", "exit"],
)
def test_a_failure_that_no_rule_knows_is_unexplained(kb, clone, fault):
    env = clone("0.9")
    env.patch("__init__.py", (b"import multiprocessing", fault))
    report = checked(kb, env.python)
    assert [error.text.partition(":")[0] for error in report.unexplained] == ["import tvm"]
    assert statuses(report)["import"] == "failed"


def test_tuning_without_its_packages(kb):
    report = checked(kb, interpreter("0.27-bare"), needs=["tuning"])
    assert rules(report) == ["optional-package-missing"] * 3
    assert {each.values["package"] for each in report.findings} == {
        "xgboost",
        "cloudpickle",
        "psutil",
    }


def test_a_second_llvm_in_the_process(kb, clone, monkeypatch):
    """TVM 0.9 exports its LLVM 14, and PoCL brings the system's."""
    monkeypatch.delenv("OCL_ICD_VENDORS")
    if not Path("/etc/OpenCL/vendors/pocl.icd").exists():
        raise Unavailable("PoCL is not installed")
    env = clone("0.9")
    for entry in site_packages(
        build("pyopencl-3.8", ("3.8",), ("pyopencl", "numpy<1.24"))
    ).iterdir():
        if not (env.site / entry.name).exists():
            (env.site / entry.name).symlink_to(entry)
    report = checked(kb, env.python)
    assert_first(report, "llvm-symbol-clash", "import tvm, pyopencl", severity="info")
    assert "works in this order" in wording(report.findings[0])
