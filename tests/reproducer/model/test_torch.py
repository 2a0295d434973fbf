"""Real programs from torch.export."""

import subprocess

import pytest

import tvmdoctor
from tests.support.environments import interpreter
from tests.support.models import Examiner, blamed, first_failing_step

pytestmark = pytest.mark.slow
# As in transformers, the program loads only once this module has been imported.
OUTPUTS = """
import dataclasses, torch

@dataclasses.dataclass
class Output:
    last: torch.Tensor

torch.export.register_dataclass(Output, serialized_type_name="own_outputs.Output")
"""
EXPORT = """
import torch
from own_outputs import Output

class Sound(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(11, 8)
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, ids):
        return Output(self.layer(self.words(ids)))

class Faulty(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        first, second = self.linear(x).relu_().chunk(2, 1)
        return torch.add(torch.lgamma(first + 1), second, alpha=3).tanh()

torch.manual_seed(0)
torch.export.save(torch.export.export(Sound().eval(), (torch.randint(11, (1, 5)),)), "sound.pt2")
torch.export.save(torch.export.export(Faulty().eval(), (torch.randn(3, 4),)), "faulty.pt2")
"""


def test_programs(tmp_path, monkeypatch):
    """In one test, since torch is slow to import."""
    python = interpreter("0.27-models")
    (tmp_path / "own_outputs.py").write_text(OUTPUTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    subprocess.run([python, "-c", EXPORT], cwd=tmp_path, check=True)
    with Examiner(python) as examine:
        check_programs(examine, python, tmp_path)


def check_programs(examine, python, tmp_path):
    report = examine(tmp_path / "sound.pt2")
    assert first_failing_step(report) == "none" and not report.findings

    report = examine(tmp_path / "faulty.pt2", save=tmp_path / "saved", tries_remedies=False)
    assert blamed(report) == {"lgamma": "model-no-converter", "add_1": "model-wrong-numbers"}
    (script,) = (tmp_path / "saved").glob("*add*/reproduce.py")
    assert "Mismatched" in subprocess.run([python, script], capture_output=True, text=True).stderr

    (tmp_path / "cut.pt2").write_bytes((tmp_path / "sound.pt2").read_bytes()[:3000])
    with pytest.raises(tvmdoctor.InputError, match="cut short"):
        examine(tmp_path / "cut.pt2")
