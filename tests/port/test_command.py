"""`burngen port` and `burngen export` on a PyTorch module, bad input, and the user's files."""

import copy
import itertools
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import burngen as bg
from burngen import port
from burngen.cli import main
from tests.port.support import assert_agree, load

NET = '''\
import torch
from torch import nn


class Net(nn.Module):
    """Naïve."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 4)
        self.head = nn.Linear(4, 3)

    def forward(self, tokens):
        x = self.embed(tokens).mean(dim=1)  # One vector for each row.
        x = torch.tanh(x)
        return self.head(x)


def build():
    torch.manual_seed(0)
    return Net()
'''
INPUT = ["--input", "tokens=int64[batch, length=5]"]
NUMBERS = itertools.count()


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command on `source`, saved under a new name. Gives its status and all that it said."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command, *words, source=NET):
        name = f"net{next(NUMBERS)}.py"
        (tmp_path / name).write_bytes(source if isinstance(source, bytes) else source.encode())
        status = main([command, f"{name}:build", *words])
        return status, "".join(capsys.readouterr())

    return run


def original(source=NET):
    exec(source, names := {})
    return names["build"]()


def test_port_writes_both_files(run, tmp_path):
    assert run("port", "-o", "model.py", *INPUT) == (0, "model.py matches PyTorch.\n")
    assert_agree(load(tmp_path / "model.py").valid(), original(), torch.tensor([[3, 9, 4]]))


@pytest.mark.parametrize(
    "saved",
    [
        NET.replace("\n", "\r\n").encode(),
        NET.encode("utf-8-sig"),
        NET.replace("    ", "\t").encode(),
        ("# coding: latin-1\n" + NET).encode("latin-1"),
        NET.rstrip().encode(),
        NET.replace("One vector", "One\N{NO-BREAK SPACE}vector").encode(),
    ],
)
def test_a_source_as_people_save_it_gives_the_same_port(run, tmp_path, saved):
    assert run("port", "-o", "clean.py", *INPUT)[0] == 0
    assert run("port", "-o", "model.py", *INPUT, source=saved)[0] == 0
    assert (tmp_path / "model.py").read_bytes() == (tmp_path / "clean.py").read_bytes()


def test_a_draft_is_finished_by_hand_and_checked(run, tmp_path):
    source = NET.replace("torch.tanh(x)", "torch.special.erfc(x).sinc() * 0 + x * 2")
    status, said = run("port", "-o", "model.py", *INPUT, source=source)
    assert status == 1 and ".py:15: " in said and "--check" in said
    status, said = run("port", "-o", "model.py", *INPUT, "--check", source=source)
    assert status == 1 and "The port fails on the example, at model.py:" in said

    path = tmp_path / "model.py"
    start, _, rest = path.read_text().partition("        raise NotImplementedError(")
    end = rest[rest.index("        return self.head") :]
    path.write_text(f"{start}        x = x * 3\n{end}")
    status, said = run("port", "-o", "model.py", *INPUT, "--check", source=source)
    assert status == 1 and "The first layer that differs is head (Linear)" in said
    path.write_text(edited := f"{start}        x = x * 2\n{end}")
    assert run("port", "-o", "model.py", *INPUT, "--check", source=source)[0] == 0

    status, said = run("port", "-o", "model.py", *INPUT, source=source)
    assert status == 2 and "may hold your own work" in said and path.read_text() == edited


def test_an_unchanged_port_is_replaced_but_trained_weights_are_not(run, tmp_path):
    path, weights = tmp_path / "model.py", tmp_path / "model.bpk"
    assert run("port", "-o", "model.py", *INPUT)[0] == 0
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert run("port", "-o", "model.py", *INPUT, source=NET.replace("4, 3", "4, 2"))[0] == 0
    load(path).map(lambda weight: weight + 1).save_file(weights)
    before = path.read_bytes(), weights.read_bytes()
    status, said = run("port", "-o", "model.py", *INPUT)
    assert status == 2 and "model.bpk: the file exists" in said
    assert (path.read_bytes(), weights.read_bytes()) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "model.py", "--input", "tokens=float32[2, 5]"], "rejects the example in PyTorch"),
        (["-o", "model.py", "--input", "x=int64[2, 5]"], "do not fit forward, which takes"),
        (["-o", "model.py"], "do not fit forward, which takes"),
        (["-o", "model.py", *INPUT, "--method", "run"], "Net has no method 'run'"),
        (["-o", "model.bpk", *INPUT], "name a .py file"),
        (["-o", "model.py", *INPUT, "--check"], "no such file"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(run, tmp_path, words, message):
    status, said = run("port", *words)
    assert status == 2 and message in said and not list(tmp_path.glob("model.*"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (original, "Net.forward has no source"),
        (lambda: torch.jit.trace(original(), torch.ones(1, 2).long()), "is TorchScript"),
        (lambda: original().double(), "call float"),
        (lambda: bg.nn.Linear(2, 2), "Expected a torch.nn.Module"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*jit")
def test_a_module_that_cannot_be_ported_is_refused(tmp_path, make, message):
    with pytest.raises(bg.BurngenError, match=message):
        port.from_torch(make(), tmp_path / "model.py", torch.ones(1, 2).long())
    assert not list(tmp_path.iterdir())


def test_the_users_module_inputs_and_random_state_stay(tmp_path):
    module = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())
    x = torch.randn(3, 4)
    before = copy.deepcopy((module.state_dict(), x)), torch.get_rng_state()
    names, draws = [set(vars(one)) for one in module.modules()], bg.tensor.random.get_state()
    port.from_torch(module, tmp_path / "model.py", x)
    torch.testing.assert_close(
        ((module.state_dict(), x), torch.get_rng_state()), before, rtol=0, atol=0
    )
    assert all(one.training for one in module.modules())
    assert all(one.grad is None for one in module.parameters())
    assert [set(vars(one)) for one in module.modules()] == names
    assert bg.tensor.random.get_state() == draws


def test_export_ports_first(run, tmp_path):
    assert run("export", "-o", "net.onnx", *INPUT) == (0, "wrote net.onnx\n")
    tokens = torch.tensor([[3, 9, 4]])
    (result,) = onnxruntime.InferenceSession("net.onnx").run(None, {"tokens": tokens.numpy()})
    np.testing.assert_allclose(result, original()(tokens).detach().numpy(), atol=1e-5)
    assert run("export", "-o", "crate", *INPUT)[0] == 0
    rust = (tmp_path / "crate/src/lib.rs").read_text()
    assert "pub struct Net" in rust and "// One vector for each row." in rust
    assert not list(tmp_path.glob("model.*"))


def test_export_blames_the_port_only_for_its_own_lines(run, tmp_path):
    source = NET.replace("torch.tanh(x)", "x.squeeze()")
    status, said = run("export", "-o", "net.onnx", *INPUT, source=source)
    assert status == 2 and said.startswith("model.py:") and "That line is the port's" in said
    (tmp_path / "net.onnx").write_text("mine")
    status, said = run("export", "-o", "net.onnx", *INPUT)
    assert status == 2 and "That line" not in said


def test_export_writes_nothing_if_the_port_fails(run, tmp_path):
    source = NET.replace("torch.tanh(x)", "torch.sinc(x)")
    status, said = run("export", "-o", "crate", *INPUT, source=source)
    assert status == 1 and ".py:15: torch.sinc" in said and "`burngen port`" in said
    assert not (tmp_path / "crate").exists()
