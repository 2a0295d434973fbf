import functools
import platform

import pytest

import tvmdoctor
from tests.checks.libraries.real import export
from tests.support.cli import require_program
from tests.support.environments import interpreter


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """The folder of an era's libraries."""
    if platform.machine() != "x86_64":
        pytest.skip("the libraries are exported on x86-64")

    @functools.cache
    def folder(era):
        require_program("aarch64-linux-gnu-g++")
        return export(interpreter(era), tmp_path_factory.mktemp("exported"))[0].parent

    return folder


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """The snapshot file of an era's environment."""

    @functools.cache
    def snapshot(era):
        path = tmp_path_factory.mktemp("machine") / "snapshot.json"
        path.write_text(tvmdoctor.snapshot(python=interpreter(era)))
        return path

    return snapshot
