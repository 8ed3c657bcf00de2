"""No port succeeds with a wrong result, and one that fails says where."""

import functools
import inspect
import random

import pytest
import torch
from torch import nn

import burngen as bg
from burngen import Tensor, port
from tests.port.support import assert_agree, load

X = torch.rand(2, 4) + 1


def report(module, folder, inputs=X, **options):
    with pytest.raises(bg.BurngenError) as caught:
        port.from_torch(module, folder / "model.py", inputs, **options)
    assert (folder / "model.py").exists() and (folder / "model.bpk").exists()
    return str(caught.value)


def place_of(cls, words):
    lines, first = inspect.getsourcelines(cls)
    return f"test_proof.py:{first + next(at for at, x in enumerate(lines) if words in x)}: "


class Spectral(nn.Module):
    def forward(self, x):
        y = x * 2
        z = torch.fft.fft(y).abs()
        w = torch.special.zeta(z, 2)
        return w + 1


def test_each_line_that_is_left_is_listed_and_raises(tmp_path):
    text = report(Spectral(), tmp_path)
    assert place_of(Spectral, "fft") + "torch.fft.fft has no spelling" in text
    assert place_of(Spectral, "zeta") + "torch.special.zeta has no spelling" in text
    draft = (tmp_path / "model.py").read_text()
    assert "y = x * 2\n        # z = torch.fft.fft(y).abs()\n" in draft and "return w + 1" in draft
    with pytest.raises(NotImplementedError, match=r"torch.fft.fft has no spelling"):
        load(tmp_path / "model.py")(Tensor.ones((2, 4)))


class ReusedInput(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.Sequential(nn.ReLU(inplace=True))

    def forward(self, x):
        y = self.act(x)  # here
        return x + y


class Alias(nn.Module):
    def forward(self, x):
        y = kept = x * 2
        y += 0  # here
        return y + kept


class View(nn.Module):
    def forward(self, x):
        y = x * 2
        first = y[:, 0]
        first.clamp_(min=0)  # here
        return y


class InAList(nn.Module):
    def forward(self, x):
        y = x * 2
        seen = [y]
        y[y < 0] = 0  # here
        return torch.cat(seen)


class Counter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1  # here
        return x


class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total.add_(x.sum(0))  # here
        return x


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.past = []

    def forward(self, x):
        self.past.append(x)  # here
        return x


@pytest.mark.parametrize("cls", [ReusedInput, Alias, View, InAList, Counter, Average, History])
def test_a_change_that_shows_elsewhere_is_left_even_if_the_example_hides_it(tmp_path, cls):
    assert place_of(cls, "# here") + "it changes" in report(cls(), tmp_path)


def test_a_hook_that_changes_a_value_is_named(tmp_path):
    module = nn.Sequential(nn.Linear(4, 4))
    module[0].register_forward_hook(lambda layer, inputs, output: output.clamp(max=1e6))
    line = inspect.currentframe().f_lineno - 1
    assert f"test_proof.py:{line}: a hook changes a value of 0" in report(module, tmp_path)


def test_a_hook_that_only_looks_is_no_fault(tmp_path):
    module, seen = nn.Sequential(nn.Linear(4, 4)), []
    module[0].register_forward_hook(lambda layer, inputs, output: seen.append(output))
    assert_agree(load(port.from_torch(module, tmp_path / "model.py", X)).valid(), module, X)


def changed(change):
    """A layer whose decorator, which a port drops, changes its result."""

    def decorate(forward):
        return functools.wraps(forward)(lambda self, x: change(self, x, forward(self, x)))

    class Inner(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = nn.Parameter(torch.ones(4))

        @decorate
        def forward(self, x):
            return x * self.gain if not self.training else x

    return nn.Sequential(nn.Identity(), nn.Sequential(Inner(), nn.Tanh()), nn.Linear(4, 2))


@pytest.mark.parametrize(
    ("change", "occasion"),
    [
        (lambda self, x, y: y * 1.01, "on the example"),
        (lambda self, x, y: y.relu(), "on other inputs"),
        (lambda self, x, y: y * (len(x) == 2), "at batch=3"),
        (lambda self, x, y: y * self.gain, "with other weights"),
        (lambda self, x, y: y * (1 + self.training), "in training"),
    ],
)
def test_the_first_layer_that_differs_is_named(tmp_path, change, occasion):
    text = report(changed(change), tmp_path)
    assert f"It differs {occasion}" in text
    assert "The first layer that differs is layers.1.layers.0 (Inner)" in text


def test_a_gradient_that_differs_is_named(tmp_path):
    text = report(changed(lambda self, x, y: y.detach()), tmp_path)
    assert "the gradient of layers.1.layers.0.gain differs" in text


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad


class Rounded(nn.Module):
    def forward(self, x):
        return StraightThrough.apply(x)


def test_a_custom_backward_is_not_lost_in_silence(tmp_path):
    assert "the gradient of an input differs" in report(Rounded(), tmp_path)


class Shuffled(nn.Module):
    def forward(self, x):
        return x + random.random()


def test_a_random_number_is_not_taken_for_a_setting(tmp_path):
    assert place_of(Shuffled, "random") in report(Shuffled(), tmp_path)


class Opaque(nn.Module):
    def forward(self, x):
        return x, torch.Generator()


def test_a_result_that_no_port_can_give_is_a_fault(tmp_path):
    assert place_of(Opaque, "Generator") in report(Opaque(), tmp_path)
