"""On inputs that no trial had, a port gives PyTorch's result or raises. It is never wrong."""

import functools

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import burngen as bg
from burngen import port
from tests.port.support import as_burngen, assert_agree, ported
from tests.port.test_proof import StraightThrough, report

X, HEADS = torch.randn(3, 4), torch.randn(2, 2, 3, 4)
MASK = X > 0


class Breaks(nn.Module):
    def forward(self, x, stop=None):
        for step in range(3):
            if stop is not None and step == 1:
                y = x * 5
                break
            y = x + step
        return y


class LateClosure(nn.Module):
    def forward(self, x, other=None):
        flip = False

        def finish(y):
            return -y if flip else y

        if other is not None:
            flip = True
        return finish(x)


class Batch(nn.Module):
    def forward(self, batch):
        weight = batch.get("weight")
        return batch["x"] if weight is None else batch["x"] * weight


class Caches(nn.Module):
    def forward(self, x, caches):
        for cache in caches:
            if cache is not None:
                x = x + cache
        return x


class Pixels(nn.Module):
    def forward(self, x):
        if not torch.is_floating_point(x) or x.dtype == torch.long:
            x = x.float() / 255
        return x


class Scale(nn.Module):
    def forward(self, x, by):
        return x * by if isinstance(by, torch.Tensor) else x + by


class Past(nn.Module):
    def forward(self, x, past=None):
        keys = x if past is None else torch.cat([past, x], 2)
        return F.scaled_dot_product_attention(x, keys * 2, keys, is_causal=True)


class CausalOrMasked(nn.Module):
    def forward(self, x, mask=None):
        return F.scaled_dot_product_attention(x, x, x, mask, is_causal=mask is None)


class Underscore(nn.Module):
    def forward(self, x):
        _, unread = x.chunk(2, 1)  # noqa: RUF059
        return self.__doubled(_)

    def __doubled(self, x):
        return x * 2


@pytest.mark.parametrize(
    ("cls", "example", "other"),
    [
        (Breaks, {"x": X}, {"x": X, "stop": X}),
        (LateClosure, {"x": X}, {"x": X, "other": X}),
        (Batch, {"batch": {"x": X}}, {"batch": {"x": X, "weight": X}}),
        (Caches, {"x": X, "caches": [None, None]}, {"x": X, "caches": [X, None]}),
        (Pixels, {"x": X}, {"x": torch.full((3, 4), 200, dtype=torch.uint8)}),
        (Scale, {"x": X, "by": X}, {"x": X, "by": 3}),
        (Past, {"x": HEADS}, {"x": HEADS, "past": HEADS + 1}),
        (CausalOrMasked, {"x": HEADS}, {"x": HEADS, "mask": torch.ones(3, 3).triu() > 0}),
        (CausalOrMasked, {"x": HEADS}, {"x": HEADS, "mask": X[:, :3]}),
        (Underscore, {"x": X}, {"x": X + 1}),
    ],
)
def test_it_is_right(backend, tmp_path, cls, example, other):
    model, _ = ported(cls(), tmp_path, example)
    assert_agree(model, cls(), **other)


def hide(scores, mask):
    scores.masked_fill_(mask, 0)


class ThroughAHelper(nn.Module):
    def forward(self, x, mask=None):
        y = x * 2
        if mask is not None:
            hide(y, mask)
        return y


class ThroughAView(nn.Module):
    def forward(self, x, mask=None):
        y = x * 2
        if mask is not None:
            first = y[0]
            first += 1
        return y


class ThroughALayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU(inplace=True)

    def forward(self, x, mask=None):
        y = x * 2
        if mask is not None:
            self.act(y)
        return y


class TwoPops(nn.Module):
    def forward(self, x, mask=None):
        stack = [x * 2, x * 3]
        if mask is not None:
            return stack.pop() - F.softsign(stack.pop())
        return stack[0]


@pytest.mark.parametrize("cls", [ThroughAHelper, ThroughAView, ThroughALayer, TwoPops])
def test_it_raises(tmp_path, cls):
    model, _ = ported(cls(), tmp_path, X)
    with pytest.raises(NotImplementedError, match=r"test_unseen.py:\d+: "):
        model(*as_burngen((X, MASK)))


class FrozenNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()
        return self

    def forward(self, x):
        return self.norm(x)


class AlwaysTraining(FrozenNorm):
    def train(self, mode=True):
        return nn.Module.train(self, True)


def test_a_part_that_does_not_follow_the_mode(tmp_path):
    model, _ = ported(FrozenNorm(), tmp_path, X)
    assert_agree(model, FrozenNorm(), X)
    with pytest.raises(NotImplementedError, match="norm stays in inference"):
        model.train()(as_burngen(X))
    assert "eval() leaves" in report(AlwaysTraining(), tmp_path, X)


class RoundedInTraining(nn.Module):
    def forward(self, x):
        return StraightThrough.apply(x) if self.training else x


def test_gradients_are_compared_in_training_too(tmp_path):
    assert "the gradient of an input differs in training" in report(RoundedInTraining(), tmp_path)


def wrapping(change):
    def decorate(forward):
        @functools.wraps(forward)
        def wrapper(self, x):
            return change(forward(self, x))

        return wrapper

    class Wrapped(nn.Module):
        @decorate
        def forward(self, x):
            return x * 2

    return nn.Sequential(Wrapped())


class Clamped(nn.Module):
    def __call__(self, x):
        return super().__call__(x).clamp(max=1e6)

    def forward(self, x):
        return x * 2


@pytest.mark.parametrize("module", [wrapping(torch.nan_to_num), Clamped()])
def test_a_wrapper_that_changes_nothing_in_the_trials_is_still_named(tmp_path, module):
    with pytest.raises(bg.BurngenError, match=r"test_unseen.py:\d+: this changes the result"):
        port.from_torch(module, tmp_path / "model.py", X)


def finite(method):
    return functools.wraps(method)(lambda self, x: method(self, x).nan_to_num())


class TwoMethods(nn.Module):
    def first(self, x):
        return x * 2

    @finite
    def second(self, x):
        return x * 3


def test_a_wrapper_of_a_later_method_is_named_too(tmp_path):
    text = report(TwoMethods(), tmp_path, {"x": X}, method=["first", "second"])
    assert "this changes the result" in text


def test_a_wrapper_that_passes_the_result_on_is_no_fault(tmp_path):
    module = wrapping(lambda y: y)
    assert_agree(ported(module, tmp_path, X)[0], module, X)


def signed(x, *, negate=True):
    return -x if negate else x


def to_a_function(x, **options):
    return signed(x, **options)


def to_an_operation(x, **options):
    return x.std(**options)


class LeavesOut(nn.Module):
    def function(self, x, other=None):
        return to_a_function(x, negate=False) if other is None else to_a_function(x)

    def operation(self, x, other=None):
        return to_an_operation(x, unbiased=False) if other is None else to_an_operation(x)


@pytest.mark.parametrize(
    ("method", "reason"),
    [("function", "only some calls pass negate on"), ("operation", "std has no spelling")],
)
def test_a_keyword_that_one_call_leaves_out_does_not_lose_its_default(tmp_path, method, reason):
    assert reason in report(LeavesOut(), tmp_path, {"x": X}, method=method)


def test_a_weight_that_a_hook_computes_is_named(tmp_path):
    module = nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 4)))
    assert "SpectralNorm: a hook changes a value of 0" in report(module, tmp_path)
