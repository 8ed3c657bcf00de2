"""The commands in the pages on porting print what the pages show, and the example finds faults."""

import importlib
import sys
import types

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from tests.codegen.project import ROOT
from tests.support import assert_close
from tests.test_docs import FENCE, script


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return [block[3] for block in FENCE.finditer(text) if block[2] == language]


def assert_consoles_hold(run, page, count, status=0):
    consoles = blocks(page, "console")
    assert len(consoles) == count
    for console in consoles:
        command, _, expected = console.partition("\n")
        assert run(*command.removeprefix("$ burngen ").split(), status=status).out == expected


def test_the_port_gives_the_originals_outputs(run, backend, monkeypatch):
    page, main = ROOT / "docs" / "porting.md", types.ModuleType("walk_through")
    monkeypatch.setitem(sys.modules, main.__name__, main)
    exec(compile(script(page), page, "exec", dont_inherit=True), vars(main))
    assert_consoles_hold(run, page, 2)

    config = main.ModelConfig.load("tiny.bpk")
    assert (config.layers, config.epsilon) == (3, 1e-3)
    model = config.init().load_file("tiny.bpk")
    assert_close(model(Tensor(main.tokens)), main.reference["head"])


def test_the_page_on_check(run, tmp_path):
    page = ROOT / "docs" / "check.md"
    (tmp_path / "net.py").write_text(*blocks(page, "py"))
    assert_consoles_hold(run, page, 1, status=1)


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("first_difference")


def test_the_example_finds_the_wrong_gelu(example, backend, capsys):
    example.main()
    wrong, right = capsys.readouterr().out.splitlines()
    assert wrong.startswith("Gelu(approximate=False): layers.0.act: off by ")
    assert right == "Gelu(approximate=True): every layer agrees"


def test_the_example_names_the_first_of_each_kind_of_fault(example):
    model, x = example.port(approximate=True), np.ones((2, 8), "float32")
    reference = example.original(model.state_dict(), x)

    def found(model, **changes):
        changed = {f"layers.1.{name}": value for name, value in changes.items()}
        return example.first_difference(model, reference | changed, Tensor(x))

    assert found(bg.replace(model, "layers.1.down", nn.Linear(32, 8))).startswith("layers.1.down:")
    assert found(model, up=np.zeros((2, 3))) == "layers.1.up: shape (2, 32), expected (2, 3)"
    assert found(model, act=np.full((2, 32), np.nan)).startswith("layers.1.act: off by nan")
