"""Throwaway copies of the real TVM environments, for tests to break."""

import os
import shutil

from tests.support.environments import interpreter, site_packages, uv
from tvmdoctor import api
from tvmdoctor.checks.environment.examination import examine_environment
from tvmdoctor.checks.probes.questions import ask
from tvmdoctor.gate import Config


class Clone:
    """Its files are links to the original's, so they are replaced and never written to."""

    def __init__(self, name, folder):
        original = interpreter(name)
        self.python = folder / "bin" / "python"
        self.python.parent.mkdir(parents=True)
        self.python.symlink_to(original.resolve())
        shutil.copy(original.parents[1] / "pyvenv.cfg", folder)
        self.site = folder / site_packages(original).relative_to(original.parents[1])
        self.site.mkdir(parents=True)
        self.tvm = self.site / "tvm"
        for entry in site_packages(original).iterdir():
            if entry.name == "tvm":
                unneeded = shutil.ignore_patterns("3rdparty", "src", "include", "web")
                shutil.copytree(entry, self.tvm, copy_function=_link, ignore=unneeded)
            else:
                (self.site / entry.name).symlink_to(entry)

    def uninstall(self, *patterns):
        for pattern in patterns:
            for entry in self.site.glob(pattern):
                entry.unlink()

    def take_ffi_from(self, name):
        self.uninstall("*tvm_ffi*")
        for entry in site_packages(interpreter(name)).glob("*tvm_ffi*"):
            (self.site / entry.name).symlink_to(entry)

    def borrow_from(self, name, *but):
        """Link the packages of another environment, except those that match a pattern."""
        for entry in site_packages(interpreter(name)).iterdir():
            if not (any(map(entry.match, but)) or (self.site / entry.name).exists()):
                (self.site / entry.name).symlink_to(entry)

    def install(self, *requirements):
        """For real. No link may stand in the way: the installer would follow it."""
        uv("pip", "install", "--no-deps", "--python", self.python, *requirements)

    def patch(self, relative, *replacements):
        """Replace bytes in a file of the tvm package."""
        path = self.tvm / relative
        data = path.read_bytes()
        for old, new in replacements:
            assert old in data
            data = data.replace(old, new)
        path.unlink()
        path.write_bytes(data)

    def distribution(self, name, version, **files):
        folder = self.site / f"{name}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        for stem, text in files.items():
            (folder / f"{stem}.txt").write_text(text)


def _link(source, destination):
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def check(kb, tvm_range=None, paths=(), **arguments):
    return api.check(*paths, kb=kb, config=Config(tvm=tvm_range), **arguments)


def examine(kb, **arguments):
    return examine_environment(kb, ask(), **arguments)


def checked(kb, python, **arguments):
    return check(kb, python=str(python), **{"timeout": 240} | arguments)


def rules(report, *severities):
    wanted = severities or ("error", "warning")
    return [finding.rule for finding in report.findings if finding.severity in wanted]


def wording(finding):
    fixes = [f"{fix.text} {fix.command or ''}" for fix in finding.fixes]
    return " ".join(
        [finding.title, *(line.text for line in finding.evidence), *finding.causes, *fixes]
    )


def statuses(report, target=None):
    return {step.name: step.status for step in report.steps if step.target == target}


def assert_first(report, rule, *words, severity="error"):
    first = report.findings[0]
    assert (first.rule, first.severity) == (rule, severity), report.findings
    for word in words:
        assert word in wording(first)
    assert report.unexplained == []
