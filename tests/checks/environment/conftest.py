import pytest

from tests.checks.environment.clones import Clone


@pytest.fixture(autouse=True)
def plain_surroundings(tmp_path, monkeypatch):
    """An empty working folder, none of the developer's variables, and no slow OpenCL driver."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for name in ("PYTHONPATH", "TVM_LIBRARY_PATH", "TVM_HOME", "TVM_NDK_CC", "CC", "CXX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path / "project"))
    monkeypatch.setattr("tvmdoctor.checks.probes.collection._CONTROLS", {"cpu": "llvmlite"})


@pytest.fixture
def clone(tmp_path):
    return lambda name: Clone(name, tmp_path / "venv")
