"""What a port makes of the user's code."""

import math
from dataclasses import dataclass
from functools import partial
from inspect import isfunction
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from einops import einsum, rearrange, reduce, repeat
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import burngen as bg
from burngen import Tensor
from tests.port.support import assert_agree, assert_clean, ported

FLOOR = 0.25
SIZES = {"x": {0: "batch", 1: "length"}}


def exists(value):
    return value is not None


def softened(x, power=2):
    """Keeps the sign."""
    return x.sign() * x.abs().clamp(min=FLOOR).pow(power)


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.qkv = nn.Linear(8, 24)

    @staticmethod
    def merged(x):
        return x.transpose(1, 2).contiguous().view(x.size(0), x.size(2), -1)

    @property
    def offset(self):
        return self.qkv.bias[:8] * 2

    def forward(self, x, mask=None):
        """Attend to earlier steps."""
        B, T, F = x.size()  # F hides the functions
        device = x.device

        # One product gives all three.
        q, k, v = map(  # noqa: C417
            lambda t: t.view(B, T, self.config.heads, -1).transpose(1, 2), self.qkv(x).split(F, 2)
        )
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        if self.config.causal:
            scores = scores.masked_fill(torch.ones(T, T, device=device).tril() == 0, float("-inf"))
        else:
            scores = torch.fft.fft(scores)
        if exists(mask):
            scores = scores.masked_fill(mask[:, None, None], -1e9)
        self.weights = scores.softmax(-1)
        return softened(self.merged(scores.softmax(-1) @ v)) + self.offset


def test_the_code_keeps_its_names_comments_and_sizes(backend, tmp_path):
    module = Attention(SimpleNamespace(heads=2, causal=True))
    model, text = ported(module, tmp_path, torch.randn(2, 3, 8), dynamic=SIZES)
    assert_agree(model, module, torch.randn(3, 6, 8))
    for line in (
        '"""Attend to earlier steps."""',
        "B, T, F_ = x.shape  # F hides the functions\n",
        "\n\n        # One product gives all three.\n",
        "t.reshape(B, T, self.heads, -1).swapaxes(1, 2)",
        "def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:",
        'def softened(x: Tensor, power: int = 2) -> Tensor:\n    """Keeps the sign."""',
        "FLOOR = 0.25",
    ):
        assert line in text
    assert "fft" not in text and "raise" not in text
    assert_clean(tmp_path / "model.py")


def test_a_branch_that_the_example_did_not_take_is_translated(backend, tmp_path):
    module = Attention(SimpleNamespace(heads=2, causal=True))
    model, _ = ported(module, tmp_path, torch.randn(2, 3, 8))
    assert_agree(model, module, torch.randn(2, 3, 8), torch.tensor([[0, 1, 0], [0, 0, 1]]) > 0)


class Branching(nn.Module):
    def forward(self, x, extra=None):
        if x.shape[0] > 100:
            x = x.flip(0).transpose(0, 1).t()
        if x.sum() > 1e4:
            x = x.split(2, dim=1)[0].repeat(1, 2)
        if extra is not None:
            x = x + torch.fft.fft(extra).real
        if self.training:
            x = x * self.missing
        return x.relu()


def test_code_that_did_not_run_is_right_or_raises(backend, tmp_path):
    module = Branching()
    model, text = ported(module, tmp_path, torch.randn(2, 4))
    assert_agree(model, module, torch.randn(101, 4))
    assert_agree(model, module, torch.rand(2, 4) + 1e4)
    with pytest.raises(NotImplementedError, match=r"test_methods.py:\d+: torch.fft.fft has no"):
        model(Tensor.ones((2, 4)), Tensor.ones((2, 4)))
    with pytest.raises(NotImplementedError, match=r"self.missing does not exist"):
        model.train()(Tensor.ones((2, 4)))
    assert "# x = x + torch.fft.fft(extra).real" in text
    assert_clean(tmp_path / "model.py")


class Sometimes(nn.Module):
    def __init__(self, doubles):
        super().__init__()
        self.doubles = doubles

    def forward(self, x):
        return x * 2 if self.doubles else x


class WithHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = Sometimes(False), Sometimes(True)

    def forward(self, x, use_head=False):
        return self.head(x) if use_head else self.body(x)


def test_a_setting_is_not_decided_by_the_modules_that_happened_to_run(tmp_path):
    model, _ = ported(WithHead(), tmp_path, torch.randn(2, 4))
    assert_agree(model, WithHead(), torch.randn(2, 4), use_head=True)


class Lookups(nn.Module):
    def forward(self, x):
        extra = {100: x * 2}.get(x.shape[0])
        pair = (x, None if x.shape[0] == 101 else x + 1)
        x = x if extra is None else extra
        return x if pair[1] is None else x * pair[1]


def test_none_is_not_decided_by_the_sizes_that_were_tried(tmp_path):
    model, _ = ported(Lookups(), tmp_path, torch.randn(2, 4))
    for batch in (100, 101):
        assert_agree(model, Lookups(), torch.randn(batch, 4))


class Pair(NamedTuple):
    mean: torch.Tensor
    spread: torch.Tensor


@dataclass
class Result:
    pair: Pair
    steps: list


class Loops(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.drop = nn.Dropout()

    @torch.no_grad()
    def target(self, x):
        return self.layers[0](x)

    def forward(self, x):
        def step(h, scale=1):
            return self.drop(h.tanh()) * scale

        state, steps = None, []
        for index, layer in enumerate(self.layers):
            if index == 1:
                continue
            state = layer(x) if state is None else checkpoint(layer, state, use_reentrant=False)
            steps.append(step(state, scale=index))
        count = 0
        while count < x.shape[0]:
            state, count = state + steps[-1], count + 1
        values, positions = state.max(dim=1)
        top = state.topk(2).values
        both = Pair(values + positions, spread=top - self.target(x)[:, :2])
        return Result(both, [one * both.mean[:, None] for one in reversed(steps)])


def test_loops_closures_and_records(backend, tmp_path):
    module = Loops()
    model, text = ported(module, tmp_path, torch.randn(2, 4))
    assert_agree(model, module, torch.randn(5, 4))
    assert "for index, layer in enumerate(self.layers):" in text and "with bg.no_grad():" in text
    assert model(Tensor.ones((3, 4))).pair.spread.shape == (3, 2)
    assert_clean(tmp_path / "model.py")


class InPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(4, 4), nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.fc(x)
        y += x
        y.mul_(2).sub_(1)
        out = torch.zeros(x.shape[0], 6)
        out[:, 1:5] = self.act(y)
        out[:, 0] += x[:, 0]
        out[out > 1] = 1
        parts = [x * 2, x * 3]
        parts[0] += 1
        return out, parts[0] + parts[1]


def test_a_change_in_place_is_rebound(backend, tmp_path):
    module = InPlace()
    model, text = ported(module, tmp_path, torch.randn(2, 4))
    assert_agree(model, module, torch.randn(5, 4))
    assert "y = y * 2 - 1" in text and "out = out.at[:, 1:5].set(self.act(y))" in text


class Patterns(nn.Module):
    def forward(self, x):
        heads = rearrange(x, "b n (h d) -> b h n d", h=2)
        return (
            rearrange(heads, "b h n d -> (b h) d 1 n"),
            rearrange(x, "... (two d) -> two (...) d", two=2),
            repeat(x[:, :1], "b 1 d -> b n (d 2) 3", n=x.shape[1]),
            reduce(x, "b n (h 2) -> h b ()", "max"),
            reduce(x, "b n d -> b d", "mean"),
            einsum(heads, heads, "b head i d, b head j d -> b head i j"),
        )


def test_einops_becomes_reshapes(backend, tmp_path):
    model, text = ported(Patterns(), tmp_path, torch.randn(2, 3, 8), dynamic=SIZES)
    assert_agree(model, Patterns(), torch.randn(3, 5, 8))
    assert "einops" not in text


class Noisy(nn.Module):
    def forward(self, mean):
        if self.training:
            mean = mean * mean.new_empty(mean.shape[0], 1).bernoulli_(0.5)
        return mean + 3 * torch.randn_like(mean)


def test_random_numbers_are_compared_too(backend, tmp_path):
    model, _ = ported(Noisy(), tmp_path, torch.randn(2, 4))
    drawn = model(Tensor.ones((200, 50))).numpy()
    assert abs(drawn.mean() - 1) < 0.1 and abs(drawn.std() - 3) < 0.1


class Coder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(4, 2), nn.Linear(2, 4)

    def encode(self, x):
        return self.encoder(x)

    def decode(self, code):
        return F.softplus(self.decoder(code))


def test_several_methods(tmp_path):
    module, inputs = Coder(), {"x": torch.randn(2, 4), "code": torch.randn(2, 2)}
    model, _ = ported(module, tmp_path, inputs, method=["encode", "decode"])
    assert_agree(model, module, torch.randn(3, 4), method="encode")
    assert_agree(model, module, torch.randn(3, 2), method="decode")


class Hostile(nn.Module):
    '''Ends """ early \\ and has \x1b[31m an escape.\\'''

    def __init__(self):
        super().__init__()
        self.label = '"; import os  # \n\x07'
        self.parts = nn.ModuleDict({'a"]; raise SystemExit #': nn.Linear(4, 4)})

    def forward(self, x):
        """Ends with a quote: \""""
        for part in self.parts.values():
            x = part(x)
        return x, self.label[len(x) :].count("o")


def test_the_users_text_stays_text(tmp_path):
    module = Hostile()
    model, text = ported(module, tmp_path, torch.randn(2, 4))
    assert model.label == module.label and list(model.parts) == list(module.parts)
    assert type(model).__doc__.startswith('Ends """ early \\ and') and "\x1b" not in text


def test_a_compiled_port_gives_the_same(tmp_path):
    module, x = Attention(SimpleNamespace(heads=2, causal=True)), torch.randn(2, 3, 8)
    model, _ = ported(module, tmp_path, x)
    result = bg.jit(lambda model, x: model(x))(model.to_device("jax"), Tensor(x, device="jax"))
    np.testing.assert_allclose(result.numpy(), module(x).detach().numpy(), atol=1e-5)


class Swish(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad * x.sigmoid() * (1 + x * (1 - x.sigmoid()))


class Reversible(nn.Module):
    def forward(self, x, undo):
        if undo:
            return x + self.mean
        self.mean = x.mean(1, keepdim=True)
        return x - self.mean


class Masked:
    """A tensor, and where it is positive."""

    def __init__(self, values):
        self.values, self._mask = values, values > 0

    @property
    def mask(self):
        return self._mask.float()

    def kept(self, other):
        return self.values * self.mask + (other() if isfunction(other) else other)


class Habits(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.step_1 = Reversible(), nn.Linear(4, 4)
        self.mean, self.offsets, self.axes = torch.randn(4), np.arange(4), (0, 1)

    def forward(self, x):
        self.mean = self.mean.type_as(x)
        y = self.norm(x, undo=False) + self.mean + x.new_tensor(self.offsets)
        for number in range(1, 2):
            y = Swish.apply(getattr(self, f"step_{number}")(y))
        total = 0
        total += Masked(y).kept(x).type(x.type())
        total *= 0.5
        (y,) = map(partial(torch.cat, dim=-1), [total.chunk(2, -1)])
        return nn.Softmax(dim=0)(self.norm(y, undo=True).transpose(*self.axes))


class Options(NamedTuple):
    gain: float


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.options, self.first = Options(2.0), None

    def forward(self, x):
        if self.first is None:
            self.first = x[0] * self.options.gain
        return x + self.first


def test_a_field_that_starts_as_none_keeps_its_value_between_calls(backend, tmp_path):
    module = Remembers()
    model, _ = ported(module, tmp_path, torch.randn(2, 4))
    for batch in (3, 5):
        assert_agree(model, module, torch.randn(batch, 4))


def test_habits_of_public_models(backend, tmp_path):
    module = Habits()
    model, _ = ported(module, tmp_path, torch.randn(2, 4))
    for batch in (3, 5):
        assert_agree(model, module, torch.randn(batch, 4))
    assert_clean(tmp_path / "model.py")


class Halves(nn.Module):
    def __init__(self, limit):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Tanh()
        if limit:
            self.limit = limit

    def forward(self, x, *others, **options):
        for layer in self.children():
            x = layer(x)
        if hasattr(self, "limit") and options.get("bounds") is not None:
            x = x.clamp(max=self.limit) + options["bounds"]
        return sum(others, x)


class Syntax(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain, self.bounded = Halves(None), Halves(0.1)
        self.act = nn.Softplus()

    def shifted(self, x, by=1.0):
        return x + by

    def forward(self, x, scale=None):
        assert x.dim() == 2, (
            f"Expected a matrix of {self.plain.first.in_features} columns, "
            f"with one row for each example, got {x.dim()} axes"
        )
        if (rows := x.size(0)) > 50:
            raise ValueError(f"{rows} rows are too many")
        elif rows > 40:
            x = x * np.sqrt(rows) * math.pi
        a, b = map(self.shifted, map(self.act, (x, -x)))
        pair = [a, b]
        with torch.autocast("cpu", enabled=False):
            try:
                x = self.bounded(*pair, bounds=b) + self.plain(a, bounds=None)
            except ImportError:
                x = None
        del a, b
        factor = (scale or 2) * (torch.fft.fft(x) if rows > 45 else 1)
        return {"y": x.to(next(self.parameters()).device) * factor, "rows": rows}


def test_the_rest_of_pythons_syntax(backend, tmp_path):
    module = Syntax()
    model, _ = ported(module, tmp_path, torch.randn(2, 4))
    assert_agree(model, module, torch.randn(41, 4), scale=3)
    with pytest.raises(NotImplementedError, match="fft"):
        model(Tensor.ones((46, 4)))
    with pytest.raises(ValueError, match="51 rows are too many"):
        model(Tensor.ones((51, 4)))
    with pytest.raises(AssertionError, match="of 4 columns, with one row for each example, got 1"):
        model(Tensor.ones((4,)))
    assert_clean(tmp_path / "model.py")
