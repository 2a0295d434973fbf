import pytest

from tests.support.environments import interpreter
from tests.support.models import Examiner, write_model


@pytest.fixture(scope="session")
def examine():
    with Examiner(interpreter("0.27-models")) as examiner:
        yield examiner


@pytest.fixture
def model(tmp_path):
    return lambda text, **options: write_model(tmp_path / "model.onnx", text, **options)
