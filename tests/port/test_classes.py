"""What a port keeps of the live module: names, settings, ties, flags and tensors."""

from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import burngen as bg
from burngen import Tensor, optim, port
from tests.port.support import assert_agree, assert_clean, load, ported


class Block(nn.Module):
    """Two convolutions and a shortcut."""

    def __init__(self, channels_in, channels_out, slope):
        super().__init__()
        self.conv = nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels_out, eps=1e-3)
        self.skip = nn.Conv2d(channels_in, channels_out, 1) if channels_in != channels_out else None
        self.slope = slope

    def forward(self, x):
        y = F.leaky_relu(self.norm(self.conv(x)), self.slope)
        return y + (x if self.skip is None else self.skip(x))


class Tower(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(3, 4, 0.1), Block(4, 4, 0.2), Block(4, 6, 0.2))
        self.gain = nn.Parameter(torch.rand(6))
        self.register_buffer("shift", torch.randn(6), persistent=False)
        self.table = torch.randn(6)

    def forward(self, x):
        return self.blocks(x).mean((2, 3)) * self.gain + self.shift + self.table


def test_classes_have_the_users_names_and_take_what_differs(backend, tmp_path):
    module = Tower()
    module(torch.randn(8, 3, 5, 5))  # Moves the statistics.
    model, text = ported(module, tmp_path, torch.randn(2, 3, 5, 5))
    assert_agree(model, module, torch.randn(3, 3, 7, 6))
    assert [type(model).__name__, type(model.blocks[0]).__name__] == ["Tower", "Block"]
    assert text.count("@bg.module") == 2 and "import torch" not in text
    assert "self.norm = nn.BatchNorm(channels_out, epsilon=0.001)" in text
    assert "skip: nn.Conv2d | None" in text and '"""Two convolutions and a shortcut."""' in text
    assert [block.slope for block in model.blocks] == [0.1, 0.2, 0.2]
    assert_clean(tmp_path / "model.py")


def test_the_file_holds_what_pytorch_does_not_save(tmp_path):
    module = Tower()
    ported(module, tmp_path, torch.randn(2, 3, 5, 5))
    stored = bg.record.load_tensors(tmp_path / "model.bpk")
    for name in ("gain", "shift", "table"):
        assert np.array_equal(stored[name], getattr(module, name).detach().numpy())


@pytest.mark.parametrize("training", [False, True])
def test_load_gives_the_mode_that_the_module_had(tmp_path, training):
    path = port.from_torch(Tower().train(training), tmp_path / "model.py", torch.randn(2, 3, 5, 5))
    assert load(path).training is training


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 4)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.rounds = nn.ModuleList([nn.Linear(4, 4)] * 2)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 11, bias=False)
        self.head.weight = self.embed.weight
        self.first.bias.requires_grad = False
        self.norm.requires_grad_(False)

    def forward(self, tokens):
        x = self.second(self.first(self.embed(tokens)).tanh())
        for layer in self.rounds:
            x = layer(x).tanh()
        return self.head(self.norm(x))


def test_ties_and_frozen_weights_train_as_in_pytorch(backend, tmp_path):
    module, tokens = Tied(), torch.tensor([1, 5, 7, 2])
    model = load(port.from_torch(module, tmp_path / "model.py", tokens))
    assert model.head.weight is model.embed.weight and model.rounds[0] is model.rounds[1]
    assert model.second.weight is model.first.weight
    trains = sum(one.numel() for one in module.parameters() if one.requires_grad)
    assert model.num_params(trainable=True) == trains

    loss = (model(Tensor(tokens.tolist())) ** 2).mean()
    sgd = optim.Sgd(lr=0.1)
    model = sgd.step(model, optim.GradientsParams.from_grads(loss.backward(), model))
    (module(tokens) ** 2).mean().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    for ours, theirs in [
        (model.embed.weight, module.embed.weight),
        (model.first.weight.T, module.first.weight),
        (model.first.bias, module.first.bias),
        (model.rounds[1].bias, module.rounds[1].bias),
        (model.norm.running_mean.value(), module.norm.running_mean),
    ]:
        np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), atol=1e-4)


class Wrap(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, **kwargs):
        return x + self.inner(x, **kwargs)


class Stage(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 4), nn.Tanh())


class Branches(nn.ModuleDict):
    def forward(self, x):
        return sum(branch(x) for branch in self.values())


def scaled(factor):
    return lambda x: x * factor


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Cast(nn.Linear):
    def forward(self, x):
        return super().forward(x.float()) * self.out_features


class Containers(nn.Module):
    def __init__(self):
        super().__init__()
        self.nested = Wrap(nn.Sequential(Stage(), Wrap(Wrap(Cast(4, 4)))))
        self.named = nn.Sequential(OrderedDict(up=nn.Linear(4, 8), down=nn.Linear(8, 4)))
        self.branches = Branches({"a": nn.Linear(4, 4), "b-c": nn.Linear(4, 4)})
        self.parts = nn.ModuleDict({"act": nn.Tanh(), "pair": nn.ModuleList([Stage(), nn.GELU()])})
        self.gains = nn.ParameterList([nn.Parameter(torch.rand(4)) for _ in range(2)])
        functions = scaled(2), scaled(3), torch.sin, partial(F.softmax, dim=0), F.relu
        self.functions = nn.Sequential(*map(Lambda, functions))
        self.map, self.unused = nn.Linear(4, 4), nn.Linear(2, 2)

    def forward(self, x):
        x = self.parts.act(self.branches(self.named(self.nested(x))))
        first, second = self.parts["pair"]
        x = second(first[0](x)) + self.named.down(self.named[0](x))
        for gain in self.gains:
            x = x * gain
        return self.map(self.functions(x)) @ self.map.weight + self.map.in_features


def test_containers_subclasses_and_functions_in_fields(backend, tmp_path):
    module = Containers()
    model, _ = ported(module, tmp_path, torch.randn(2, 4))
    assert_agree(model, module, torch.randn(5, 4))
    assert model.num_params() == sum(one.numel() for one in module.parameters())
    assert model.named.up.weight.shape == (4, 8) and model.map_.weight.shape == (4, 4)
    assert_clean(tmp_path / "model.py")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_becomes_float32_and_says_so(tmp_path, dtype):
    module = nn.Sequential(nn.Linear(4, 3), nn.Tanh()).to(dtype)
    model, text = ported(module, tmp_path, torch.randn(2, 4).to(dtype))
    assert module[0].weight.dtype == dtype and "has become float32" in text
    assert_agree(model, module.float(), torch.randn(3, 4))
