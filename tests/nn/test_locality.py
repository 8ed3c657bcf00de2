"""A nan, an infinity or a huge value changes only the results that depend on it."""

import numpy as np
import pytest

from burngen import Tensor, nn
from burngen.nn import functional as F

JUNK = (np.nan, np.inf, 1e30)


def draw(*shape):
    """Positive numbers, so that no dependency cancels."""
    return np.random.default_rng(len(shape)).uniform(0.5, 1, shape).astype(np.float32)


def conv(*kernel, function=F.conv2d, **options):
    return lambda x: function(x, Tensor(draw(*kernel)), **options)


LINEAR = {
    "large conv": (conv(16, 16, 3, 3, padding=1), (2, 16, 20, 20)),
    "strided conv": (conv(16, 16, 3, 3, stride=2), (2, 16, 41, 41)),
    "dilated conv": (conv(2, 3, 3, 3, dilation=2), (2, 3, 12, 12)),
    "grouped conv": (conv(4, 2, 3, 3, groups=2), (2, 4, 9, 9)),
    "depthwise conv": (conv(4, 1, 3, 3, groups=4), (2, 4, 9, 9)),
    "transposed conv": (conv(3, 2, 3, 3, function=F.conv_transpose2d, stride=2), (2, 3, 9, 9)),
    "average pool": (lambda x: F.avg_pool2d(x, 3, 2, 1), (2, 2, 9, 9)),
    "adaptive pool": (lambda x: F.adaptive_avg_pool2d(x, (4, 6)), (2, 2, 9, 14)),
    "nearest": (lambda x: F.interpolate(x, (13, 7)), (2, 2, 9, 9)),
    "bilinear": (lambda x: F.interpolate(x, (14, 8), mode="bilinear"), (2, 2, 9, 9)),
    "bicubic": (lambda x: F.interpolate(x, (14, 8), mode="bicubic"), (2, 2, 9, 9)),
    "unfold": (lambda x: F.unfold4d(x, 3), (2, 2, 9, 9)),
    "fold": (lambda x: F.fold4d(x, (9, 9), 3, stride=2), (2, 18, 16)),
    "cumsum": (lambda x: x.cumsum(1), (2, 1300, 2)),
}


def assert_confined(function, x, at, inside):
    clean = function(x)
    assert not inside.all()
    for junk in JUNK:
        spoilt = x.copy()
        spoilt[at] = junk
        np.testing.assert_array_equal(function(spoilt)[~inside], clean[~inside], err_msg=str(junk))


def middle(x):
    return tuple(size // 2 for size in x.shape)


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_operation_and_its_gradient(backend, name):
    operation, shape = LINEAR[name]
    x = draw(*shape)

    def forward(x):
        return operation(Tensor(x)).numpy()

    def backward(grad):
        leaf = Tensor(x).require_grad()
        return leaf.grad((operation(leaf) * Tensor(grad)).sum().backward()).numpy()

    for function, given in ((forward, x), (backward, draw(*forward(x).shape))):
        impulse = np.zeros_like(given)
        impulse[middle(given)] = 1
        # The threshold keeps the rounding of a fast path from passing for a dependency.
        assert_confined(function, given, middle(given), abs(function(impulse)) > 1e-5)


@pytest.mark.parametrize("size", [3, 4])
def test_max_pooling(backend, size):
    x, inside = draw(2, 2, 9, 9), np.zeros((2, 2, 10 - size, 10 - size), bool)
    inside[1, 1, 5 - size : 5, 5 - size : 5] = True
    assert_confined(lambda x: F.max_pool2d(Tensor(x), size, 1).numpy(), x, middle(x), inside)


def test_local_response_norm(backend):
    x, inside = draw(2, 9, 2, 2), np.zeros((2, 9, 2, 2), bool)
    inside[1, 3:6, 1, 1] = True
    assert_confined(lambda x: nn.LocalResponseNorm(3)(Tensor(x)).numpy(), x, middle(x), inside)


@pytest.mark.parametrize("kind", [nn.Rnn, nn.Lstm, nn.Gru])
def test_a_recurrence_spares_other_rows_earlier_steps_and_padding(backend, kind):
    layer, x = kind(3, 3), draw(2, 6, 3)

    def run(x, lengths=None):
        """The result and the input's gradient."""
        leaf = Tensor(x).require_grad()
        out = layer(leaf, lengths=lengths)
        out = out[0] if isinstance(out, tuple) else out
        return np.stack([out.numpy(), leaf.grad(out.sum().backward()).numpy()])

    inside = np.zeros((2, *x.shape), bool)
    inside[0, 1, 3:] = inside[1, 1] = True
    assert_confined(run, x, middle(x), inside)
    assert_confined(lambda x: run(x, [6, 3]), x, middle(x), np.zeros_like(inside))
