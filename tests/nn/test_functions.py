"""Every function of `nn.functional`, against JAX's own operations and finite differences."""

import functools

import numpy as np
import pytest

from burngen import Tensor, use_backend
from burngen.nn import functional as F
from burngen.tensor.ops import norm
from tests.gradients import check_gradients
from tests.nn.layer_support import assert_like_jax, draw
from tests.support import assert_close

MATRIX, IMAGES = (3, 4), (2, 4, 7, 6)
LABELS = np.array([[2, 0, -100], [3, 3, 1]])
MEAN, VARIANCE, WEIGHT = np.float32([[1, 0, -2, 3], [1, 2, 0.5, 4], [1, 2, 3, 0.5]])


def conv(function, weight, stride=1, padding=0, dilation=1, groups=1):
    axes = len(weight) - 2

    def each(value):
        return np.broadcast_to(value, axes).tolist()

    def reference(jax, x, w, b):
        pads = padding.upper() if isinstance(padding, str) else [(p, p) for p in each(padding)]
        out = jax.lax.conv_general_dilated(
            x, w, each(stride), pads, None, each(dilation), feature_group_count=groups
        )
        return out + b.reshape(-1, *[1] * axes)

    ours = functools.partial(
        function, stride=stride, padding=padding, dilation=dilation, groups=groups
    )
    return ours, reference, [IMAGES[: axes + 2], weight, weight[:1]]


def transposed(stride, padding, extra, dilation=1, groups=1):
    def reference(jax, x, w, b):
        w = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2).reshape(-1, 4 // groups, 3, 2)
        pads = [(dilation * k - padding, dilation * k - padding + extra) for k in (2, 1)]
        out = jax.lax.conv_general_dilated(
            x, w[..., ::-1, ::-1], (1, 1), pads, (stride,) * 2, (dilation,) * 2, None, groups
        )
        return out + b[:, None, None]

    def ours(x, w, b):
        return F.conv_transpose2d(x, w, b, stride, padding, extra, dilation=dilation, groups=groups)

    return ours, reference, [IMAGES, (4, 3, 3, 2), (3 * groups,)]


def windows(jax, x, size, stride, padding, fill, dilation=1):
    """[..., rows, columns, size, size], by plain indexing."""
    x = jax.numpy.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2, constant_values=fill)
    taps = np.arange(size) * dilation
    rows, columns = (np.arange(0, n - taps[-1], stride)[:, None] + taps for n in x.shape[2:])
    return x[:, :, rows[:, None, :, None], columns[None, :, None, :]]


def max_pool(size, stride, padding, dilation=1):
    return (
        lambda x: F.max_pool2d(x, size, stride, padding, dilation),
        lambda jax, x: windows(jax, x, size, stride, padding, -np.inf, dilation).max((4, 5)),
        [IMAGES],
    )


def adaptive(rows, columns):
    def reference(jax, x):
        return np.float32(rows) @ x @ np.float32(columns).T

    return lambda x: F.adaptive_avg_pool2d(x, (len(rows), len(columns))), reference, [IMAGES]


def standard(x, axes):
    return (x - x.mean(axes, keepdims=True)) / (x.var(axes, keepdims=True) + 1e-5) ** 0.5


def affine(x, gamma, beta):
    return x * gamma[:, None, None] + beta[:, None, None]


def smoothed_cross_entropy(jax, x):
    targets = (0.8 * np.eye(4)[LABELS % 4] + 0.05) * WEIGHT * (LABELS >= 0)[..., None]
    return -(targets * jax.nn.log_softmax(x)).sum() / WEIGHT[LABELS[LABELS >= 0]].sum()


def binary(jax, x, t, pos_weight=1):
    t = jax.nn.sigmoid(t)
    return -(pos_weight * t * jax.nn.log_sigmoid(x) + (1 - t) * jax.nn.log_sigmoid(-x)).mean()


def activation(ours, reference):
    return lambda x: ours(3 * x), lambda jax, x: reference(jax.nn, 3 * x), [MATRIX]


def stored_batch_norm(x, gamma, beta):
    mean, variance = (Tensor(each, device=x.device) for each in (MEAN, VARIANCE))
    return norm.batch_norm(x, mean, variance, gamma, beta, 1e-5)


CASES = {
    "conv1d": conv(F.conv1d, (6, 2, 3), stride=2, padding=2, dilation=2, groups=2),
    "conv2d": conv(F.conv2d, (3, 4, 3, 2), stride=(3, 1), padding=(1, 2), dilation=(1, 2)),
    "conv2d 1x1": conv(F.conv2d, (3, 4, 1, 1), padding="valid"),
    "conv2d same": conv(F.conv2d, (6, 2, 2, 3), stride=2, padding="same", groups=2),
    "conv2d depthwise": conv(F.conv2d, (4, 1, 3, 3), padding="same", groups=4),
    "conv_transpose2d": transposed(2, 1, 1, groups=2),
    "conv_transpose2d past the kernel": transposed(1, 0, 1, dilation=2),
    "max_pool2d": max_pool(3, 2, 1),
    "max_pool2d wide": max_pool(4, 3, 0),
    "max_pool2d dilated": max_pool(2, 1, 1, dilation=2),
    "avg_pool2d": (
        lambda x: F.avg_pool2d(x, 3, 2, 1),
        lambda jax, x: windows(jax, x, 3, 2, 1, 0).mean((4, 5)),
        [IMAGES],
    ),
    "avg_pool2d without padding": (
        lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        lambda jax, x: jax.numpy.nanmean(windows(jax, x, 3, 2, 1, np.nan), (4, 5)),
        [IMAGES],
    ),
    "adaptive global": adaptive([[1 / 7] * 7], [[1 / 6] * 6]),
    "adaptive even": adaptive(np.eye(7), np.repeat(np.eye(2), 3, 1) / 3),
    "adaptive overlapping": adaptive(
        np.array([[1, 1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1, 1]]) / 4, [[1 / 6] * 6]
    ),
    "layer_norm": (
        F.layer_norm,
        lambda _, x, g, b: standard(x, -1) * g + b,
        [(2, 3, 4), (4,), (4,)],
    ),
    "rms_norm": (
        F.rms_norm,
        lambda _, x, g: g * x / ((x * x).mean(-1, keepdims=True) + 1e-5) ** 0.5,
        [MATRIX, (4,)],
    ),
    "group_norm": (
        lambda x, g, b: F.group_norm(x, 2, g, b),
        lambda _, x, g, b: affine(standard(x.reshape(2, 2, -1), -1).reshape(IMAGES), g, b),
        [IMAGES, (4,), (4,)],
    ),
    "batch_norm training": (
        lambda x, g, b: norm.batch_norm_training(x, g, b, 1e-5)[0],
        lambda _, x, g, b: affine(standard(x, (0, 2, 3)), g, b),
        [IMAGES, (4,), (4,)],
    ),
    "batch_norm stored": (
        stored_batch_norm,
        lambda _, x, g, b: (x - MEAN) / (VARIANCE + 1e-5) ** 0.5 * g + b,
        [MATRIX, (4,), (4,)],
    ),
    "relu": activation(F.relu, lambda nn, x: nn.relu(x)),
    "leaky_relu": activation(F.leaky_relu, lambda nn, x: nn.leaky_relu(x)),
    "prelu": (F.prelu, lambda jax, x, a: jax.numpy.where(x > 0, x, a * x), [MATRIX, (4,)]),
    "elu": activation(lambda x: F.elu(x, 0.5), lambda nn, x: nn.elu(x, 0.5)),
    "gelu": activation(F.gelu, lambda nn, x: nn.gelu(x, False)),
    "gelu tanh": activation(lambda x: F.gelu(x, True), lambda nn, x: nn.gelu(x, True)),
    "sigmoid": activation(F.sigmoid, lambda nn, x: nn.sigmoid(x)),
    "log_sigmoid": activation(F.log_sigmoid, lambda nn, x: nn.log_sigmoid(x)),
    "silu": activation(F.silu, lambda nn, x: nn.silu(x)),
    "softplus": activation(lambda x: F.softplus(x, 2), lambda nn, x: nn.softplus(2 * x) / 2),
    "hard_sigmoid": activation(F.hard_sigmoid, lambda nn, x: nn.hard_sigmoid(1.2 * x)),
    "hard_swish": activation(F.hard_swish, lambda nn, x: nn.hard_swish(x)),
    "embedding": (lambda w: F.embedding([2, 0, 2], w), lambda _, w: w[np.r_[2, 0, 2]], [MATRIX]),
    "cross_entropy": (
        lambda x: F.cross_entropy(x, [1, 0, 3], reduction="none"),
        lambda jax, x: -jax.nn.log_softmax(x)[np.arange(3), np.r_[1, 0, 3]],
        [MATRIX],
    ),
    "cross_entropy with every option": (
        lambda x: F.cross_entropy(x, LABELS, ignore_index=-100, label_smoothing=0.2, weight=WEIGHT),
        smoothed_cross_entropy,
        [(2, 3, 4)],
    ),
    "binary_cross_entropy": (
        lambda x, t: F.binary_cross_entropy(F.sigmoid(x), F.sigmoid(t)),
        binary,
        [MATRIX, MATRIX],
    ),
    "binary_cross_entropy_with_logits": (
        lambda x, t: F.binary_cross_entropy_with_logits(x, F.sigmoid(t), pos_weight=WEIGHT),
        functools.partial(binary, pos_weight=WEIGHT),
        [MATRIX, MATRIX],
    ),
    "mse_loss": (F.mse_loss, lambda _, x, t: ((x - t) ** 2).mean(), [MATRIX, MATRIX]),
    "huber_loss": (
        lambda x, t: F.huber_loss(x, t, delta=0.5, reduction="sum"),
        lambda jax, x, t: jax.numpy.where(
            abs(x - t) < 0.5, (x - t) ** 2 / 2, (abs(x - t) - 0.25) / 2
        ).sum(),
        [MATRIX, MATRIX],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_jax(backend, name):
    function, reference, shapes = CASES[name]
    assert_like_jax(function, reference, draw(*shapes), backend)


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_finite_differences(name):
    function, _, shapes = CASES[name]
    with use_backend("numpy"):
        check_gradients(function, *draw(*shapes))


@pytest.mark.parametrize("scratch", [1, 300, 2000])
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("conv")])
def test_the_size_of_numpy_blocks_changes_nothing(monkeypatch, name, scratch):
    function, _, shapes = CASES[name]
    arrays = draw(*shapes)
    inputs = [Tensor(array, device="numpy") for array in arrays]
    whole = function(*inputs)
    monkeypatch.setattr("burngen.backend.kernels.numpy_windows._SCRATCH", scratch)
    assert_close(function(*inputs), whole)
    with use_backend("numpy"):
        check_gradients(function, *arrays)


def test_idle_dropout_gives_a_tensor_too():
    assert isinstance(F.dropout(np.ones(2), training=False), Tensor)
