"""Packages built on TVM, really installed. The command that `check` prints must cure them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import tvmdoctor as api
from tests.checks.environment.clones import assert_first, checked, rules, statuses, wording
from tests.support.cli import TVMDOCTOR, require_program, tvmdoctor
from tests.support.environments import interpreter

pytestmark = pytest.mark.slow

# apache-tvm-ffi 0.1.13 dropped it.
OLD_SYMBOL = "_ZN3tvm3ffi4json9StringifyERKNS0_3AnyENS0_8OptionalIivEE"


def follow(finding):
    path = f"{Path(TVMDOCTOR).parent}{os.pathsep}{os.environ['PATH']}"
    command = next(fix.command for fix in finding.fixes if fix.command)
    subprocess.run(command, shell=True, check=True, env=os.environ | {"PATH": path})


def add_package(env, name, source="", requires=(), files=()):
    """A package that no table knows. `files` are more of its files, which the caller writes."""
    module = name.replace("-", "_")
    (env.site / module).mkdir()
    (env.site / module / "__init__.py").write_text(source)
    env.distribution(module, "1.0")
    metadata = env.site / f"{module}-1.0.dist-info"
    with open(metadata / "METADATA", "a") as file:
        file.writelines(f"Requires-Dist: {each}\n" for each in requires)
    record = (f"{module}/{each},,\n" for each in ("__init__.py", *files))
    (metadata / "RECORD").write_text("".join(record))
    return env.site / module


def listed(report):
    table = next(table for table in report.tables if table.title == "Packages built on TVM")
    return {row[0]: row[1:3] for row in table.rows}


@pytest.fixture
def only_ffi(clone):
    env = clone("no-tvm")
    env.install("apache-tvm-ffi==0.1.16", "typing-extensions")
    return env


def test_tilelang_as_pip_installs_it_is_cured_and_then_passes(kb, clone, tmp_path, monkeypatch):
    env = clone("tilelang-0.1.8")
    env.borrow_from("0.27-models", "*tvm*", "onnx*")
    env.install("apache-tvm-ffi==0.1.16")
    (tmp_path / "home").mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(tmp_path / "home"))
        report = checked(kb, env.python)
    assert_first(report, "package-ffi-mismatch", "0.1.16 does not fit tilelang 0.1.8", "ffi==0.1.9")
    assert (rules(report), report.findings[0].confidence) == (["package-ffi-mismatch"], "confirmed")
    assert list((tmp_path / "home").glob(".tilelang")) == []

    follow(report.findings[0])
    report = checked(kb, env.python)
    assert (rules(report), report.unexplained) == ([], [])
    assert statuses(report)["tilelang"] == "passed"
    assert listed(report) == {"tilelang 0.1.8": ["0.23.dev0, its own", "0.1.9"]}


def test_tilelang_that_imports_and_cannot_lower_a_kernel_is_cured(kb, clone):
    env = clone("tilelang-0.1.8")
    env.borrow_from("0.27-models", "*tvm*", "onnx*")
    env.install("apache-tvm-ffi==0.1.11")
    report = checked(kb, env.python, needs=["tilelang"])
    assert_first(report, "package-ffi-mismatch", "'use tilelang'", "_inst", "ffi==0.1.9")
    follow(report.findings[0])
    assert statuses(checked(kb, env.python, needs=["tilelang"]))["tilelang"] == "passed"


def test_tvm_0_26_as_pip_installs_it_is_cured(kb, clone):
    env = clone("0.26")
    env.uninstall("*tvm_ffi*")
    env.install("apache-tvm-ffi==0.1.16")
    report = checked(kb, env.python)
    assert_first(report, "tvm-ffi-mismatch", "ffi==0.1.14.post1")
    follow(report.findings[0])
    report = checked(kb, env.python, targets=['{"kind": "llvm"}'], needs=["relax"])
    assert (rules(report), report.unexplained) == ([], [])
    assert {statuses(report)[name] for name in ("serialize", "export", "relax")} == {"passed"}


def test_tvm_0_26_builds_and_runs_in_a_reproduction():
    report = api.reproduce(python=interpreter("0.26"), stages=["run"])
    assert ("run", "passed") in [(step.name, step.status) for step in report.steps]
    assert rules(report) == []


def test_an_unknown_library_is_found_by_what_it_links_and_pinned_by_its_symbols(kb, only_ffi):
    source = "import ctypes, tvm_ffi\nctypes.CDLL(__path__[0] + '/libkernels.so')\n"
    folder = add_package(only_ffi, "new-kernels", source, files=["libkernels.so"])
    code = f"void {OLD_SYMBOL}(void); void call(void) {{ {OLD_SYMBOL}(); }}"
    link = [f"-L{only_ffi.site}/tvm_ffi/lib", "-Wl,--no-as-needed", "-ltvm_ffi"]
    build = [require_program("gcc"), "-shared", "-fPIC", "-xc", "-", *link]
    subprocess.run([*build, "-o", folder / "libkernels.so"], input=code, text=True, check=True)

    report = checked(kb, only_ffi.python)
    assert_first(report, "package-ffi-mismatch", "new-kernels 1.0", OLD_SYMBOL, "ffi==0.1.12")
    finding = report.findings[0]
    assert finding.confidence == "likely"
    assert "inferred" in finding.causes[0] and "inferred" in finding.fixes[0].text
    follow(finding)
    assert statuses(checked(kb, only_ffi.python))["new-kernels"] == "passed"


def test_which_packages_count(kb, only_ffi):
    add_package(only_ffi, "needs-it", "import tvm_ffi", ["Apache_TVM.ffi (>=0.1.9)"])
    add_package(only_ffi, "as-an-extra", "1 / 0", ['apache-tvm-ffi; extra == "cuda"'])
    add_package(only_ffi, "similar-name", "1 / 0", ["apache-tvm-ffi-orcjit"])
    add_package(only_ffi, "asked-for")
    damaged = add_package(only_ffi, "damaged", "1 / 0", files=["cut.so", "empty.so", "gone.so"])
    shutil.copy(only_ffi.site / "tvm_ffi/lib/libtvm_ffi.so", damaged / "cut.so")
    os.truncate(damaged / "cut.so", 5000)
    (damaged / "empty.so").touch()
    carrier = add_package(only_ffi, "carrier", files=["vendor/tvm/_ffi/libinfo.py"])
    (carrier / "vendor/tvm/_ffi").mkdir(parents=True)
    (carrier / "vendor/tvm/_ffi/libinfo.py").write_text('__version__ = "0.17.dev0"')

    report = checked(kb, only_ffi.python, needs=["package:Asked_For", "xgrammar"])
    assert listed(report) == {
        "asked-for 1.0": ["none", "none"],
        "carrier 1.0": ["0.17.dev0, its own", "none"],
        "needs-it 1.0": ["none", "0.1.16"],
    }
    assert rules(report) == ["package-not-installed"]
    found = statuses(report)
    assert [found[name] for name in ("asked-for", "xgrammar", "together")] == [
        "passed",
        "failed",
        "passed",
    ]


def test_of_three_packages_the_pair_that_clashes_is_named_with_the_order_that_works(kb, only_ffi):
    register = "import tvm_ffi\ntvm_ffi.register_global_func('demo.shared', len, override={})"
    add_package(only_ffi, "alpha", register.format(False), ["apache-tvm-ffi"])
    add_package(only_ffi, "beta", "", ["apache-tvm-ffi"])
    add_package(only_ffi, "gamma", register.format(True), ["apache-tvm-ffi"])
    snapshot = Path("snapshot.json")
    snapshot.write_text(api.snapshot(python=only_ffi.python))

    report = api.check(snapshot=snapshot, kb=kb)
    assert_first(report, "packages-clash", "alpha and gamma", "demo.shared", severity="warning")
    assert "Import alpha, then gamma" in wording(report.findings[0])
    assert len(rules(report)) == 1
    both = api.check(snapshot=snapshot, needs=["package:alpha", "package:gamma"], kb=kb)
    assert rules(both, "error") == ["packages-clash"]


def test_a_failure_that_has_nothing_to_do_with_the_ffi_gets_no_pin(kb, only_ffi):
    source = "import tvm_ffi\ntvm_ffi.load_module('/nowhere/libgpu.so')"
    add_package(only_ffi, "needs-gpu", source, ["apache-tvm-ffi>=0.1.9"])
    report = checked(kb, only_ffi.python)
    assert statuses(report)["needs-gpu"] == "failed" and api.exit_code(report) == 1
    assert not any("apache-tvm-ffi==" in wording(finding) for finding in report.findings)


def test_run_and_the_standalone_probe_give_the_pin(only_ffi):
    source = "from tvm_ffi import gone_since_0_1_9"
    add_package(only_ffi, "old-api", source, ["apache-tvm-ffi>=0.1.9"])
    done = tvmdoctor("run", "--", only_ffi.python, "-c", "import old_api")
    assert done.returncode == 1 and "apache-tvm-ffi==0.1.9" in done.stderr

    Path("probe.py").write_text(api.snapshot(standalone=True))
    Path("board.json").write_bytes(subprocess.check_output([only_ffi.python, "probe.py"]))
    assert_first(api.check(snapshot="board.json"), "package-ffi-mismatch", "ffi==0.1.9", "inferred")
