"""Output to a stream that is not UTF-8, as a redirected one is on Windows."""

import contextlib
import io
import sys

import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.cli import main

SOURCE = """\
import burngen as bg
from burngen import nn


@bg.module
class Réseau(bg.Module):
    λ: nn.Linear

    def forward(self, x):
        self.μ = x


def build():
    return nn.Sequential(nn.Linear(2, 2))
"""


@bg.module
class Greek(bg.Module):
    λ: list[nn.Linear]
    label: str = "é→"


@pytest.fixture(params=["cp1252", "ascii"])
def stream(request):
    return io.TextIOWrapper(io.BytesIO(), request.param, write_through=True)


def written(stream):
    return stream.buffer.getvalue().decode(stream.encoding)


def test_a_model_and_its_summary_suit_any_file(backend, stream):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.Relu())
    print(model, bg.summary(model, Tensor.ones((3, 2))), file=stream)
    assert written(stream).count("2 x Linear") == 2


def test_names_that_standard_output_cannot_spell_are_escaped(stream):
    model = Greek([nn.Linear(2, 2)])
    with contextlib.redirect_stdout(stream):
        print(model, bg.summary(model))
    assert r"\u03bb: list" in written(stream) and r"\u03bb.0" in written(stream)
    assert ("é" in written(stream)) == (stream.encoding == "cp1252")
    with contextlib.redirect_stdout(io.StringIO()):
        assert "λ: list" in str(model)


@pytest.mark.parametrize(
    ("command", "status", "expected"),
    [
        ("gen greek.py -o λ", 0, r"\u03bb: 1 written"),
        ("show greek.py", 0, r"self.\u03bb.visit(visitor)"),
        ("check greek.py", 1, r"\u03bc is not a declared field"),
        ("inspect λ.bpk", 0, r"\u03bb.0.weight"),
        ("inspect --stats λ.bpk", 0, r"\u03bb.0.weight"),
        ("diff λ.bpk other.bpk", 1, r"\u03bb.0.weight"),
        ("convert λ.bpk λ.safetensors", 0, ""),
        ("export greek:build -o λ", 0, r"wrote \u03bb"),
        ("--help", 0, "usage: burngen"),
    ],
)
def test_every_command(stream, tmp_path, monkeypatch, command, status, expected):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "greek.py").write_text(SOURCE, encoding="utf-8")
    for name in ("λ.bpk", "other.bpk"):
        Greek([nn.Linear(2, 2)]).save_file(name)
    with contextlib.redirect_stdout(stream), pytest.raises(SystemExit) as stop:
        sys.exit(main(command.split()))
    sys.modules.pop("greek", None)
    assert stop.value.code == status
    assert expected in written(stream)
