"""PyTorch is optional, and what needs it says so."""

import sys

import pytest

import burngen as bg
from burngen import port


@pytest.fixture(autouse=True)
def no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_from_torch_names_the_repair(tmp_path):
    with pytest.raises(bg.BurngenError, match="pip install torch"):
        port.from_torch(object(), tmp_path / "model.py", {})


@pytest.mark.parametrize(("command", "output"), [("port", "model.py"), ("export", "crate")])
def test_the_commands_name_it_too(run, tmp_path, command, output):
    (tmp_path / "needs_torch.py").write_text("import torch\n")
    said = run(command, "needs_torch.py:build", "-o", output, "--input", "x=float32[2]", status=2)
    assert "pip install torch" in said.err and not (tmp_path / output).exists()
