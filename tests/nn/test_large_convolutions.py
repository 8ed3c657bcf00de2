"""NumPy's paths for large convolutions, and the layers that meet their channels-last results."""

import numpy as np
import pytest

from burngen import Tensor, nn
from burngen.backend.kernels import numpy_windows
from burngen.backend.kernels.layout import channels_first, channels_last, is_channels_last
from burngen.nn import functional as F
from tests.support import assert_close

# The shape of the input and of the weight, stride, padding and dilation.
CASES = {
    "square": ((3, 16, 16, 16), (24, 16, 3, 3), 1, ((1, 1), (1, 1)), 1),
    "odd sizes": ((5, 20, 13, 14), (16, 20, 3, 3), 1, ((1, 1), (1, 1)), 1),
    "no padding": ((1, 16, 31, 29), (16, 16, 3, 3), 1, ((0, 0), (0, 0)), 1),
    "windows of padding alone": ((2, 16, 9, 17), (16, 16, 3, 3), 1, ((11, 9), (0, 3)), 1),
    "few channels in": ((2, 3, 41, 40), (16, 3, 7, 7), 2, ((3, 3), (3, 3)), 1),
    "strided": ((4, 16, 28, 29), (17, 16, 3, 2), 2, ((0, 1), (1, 0)), 1),
    "dilated": ((2, 16, 21, 22), (16, 16, 3, 3), 1, ((2, 2), (1, 3)), 2),
    "one element": ((2, 16, 40, 41), (16, 16, 1, 1), 2, ((0, 0), (0, 0)), 1),
    "1d": ((2, 16, 1100), (16, 16, 5), 3, ((2, 7),), 2),
    "3d": ((1, 16, 9, 10, 11), (16, 16, 2, 3, 1), 1, ((1, 0), (1, 1), (0, 0)), 1),
}


def draw(shape, last=False, seed=0):
    array = np.random.default_rng(seed).standard_normal(shape, np.float32)
    return channels_first(channels_last(array).copy()) if last else array


def leaf(array):
    """A tensor with the memory layout of `array`."""
    if not is_channels_last(array):
        return Tensor(array, device="numpy").require_grad()
    x = Tensor(channels_last(array).copy(), device="numpy")
    x = x.transpose(0, -1, *range(1, x.ndim - 1)).require_grad()
    assert is_channels_last(x.array)
    return x


def by_definition(x, weight, stride, padding, dilation):
    """The result, a gradient for it, and the two gradients that follow, tap by tap in float64."""
    padded = np.pad(x.astype(np.float64), ((0, 0), (0, 0), *padding))
    sizes = zip(padded.shape[2:], weight.shape[2:], strict=True)
    counts = [(n - dilation * (k - 1) - 1) // stride + 1 for n, k in sizes]
    grad = draw((len(x), len(weight), *counts), seed=2)
    out, for_x, for_weight = np.zeros(grad.shape), np.zeros(padded.shape), np.zeros(weight.shape)
    others = (0, *range(2, x.ndim))
    for tap in np.ndindex(weight.shape[2:]):
        starts = zip(np.multiply(tap, dilation), counts, strict=True)
        read = (..., *(slice(at, at + (n - 1) * stride + 1, stride) for at, n in starts))
        matrix = weight[..., *tap].astype(np.float64)
        out += np.einsum("oi,bi...->bo...", matrix, padded[read])
        for_x[read] += np.einsum("oi,bo...->bi...", matrix, grad)
        for_weight[..., *tap] = np.tensordot(grad, padded[read], (others, others))
    inside = (slice(pad, pad + n) for (pad, _), n in zip(padding, x.shape[2:], strict=True))
    return out, grad, for_x[..., *inside], for_weight


@pytest.mark.parametrize("scratch", [1, 1 << 19])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_follow_the_definition(monkeypatch, name, last, scratch):
    monkeypatch.setattr(numpy_windows, "_SCRATCH", scratch)
    monkeypatch.setattr(numpy_windows, "_MANY_BLOCKS", 3)
    shape, kernel, *settings = CASES[name]
    x, weight = draw(shape, last), draw(kernel, seed=1) / np.float32(np.prod(kernel[1:]) ** 0.5)
    expected, grad, for_x, for_weight = by_definition(x, weight, *settings)
    x, weight, bias = leaf(x), leaf(weight), leaf(draw(kernel[:1]))
    out = getattr(F, f"conv{x.ndim - 2}d")(x, weight, bias, *settings)
    assert is_channels_last(out.array) == (last or name != "one element")
    assert_close(out, expected + bias.numpy().reshape(-1, *[1] * (x.ndim - 2)), dtype="float32")
    grads = (out * leaf(grad).detach()).sum().backward()
    assert_close(x.grad(grads), for_x, dtype="float32")
    terms = (grad.size / len(weight)) ** 0.5
    assert_close(weight.grad(grads) / terms, for_weight / terms, dtype="float32")


@pytest.mark.parametrize("scratch", [1, 1 << 19])
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("name", [name for name in CASES if name != "few channels in"])
@pytest.mark.parametrize("lane", [0, 64])
def test_a_depthwise_convolution_follows_the_definition(monkeypatch, lane, name, last, scratch):
    monkeypatch.setattr(numpy_windows, "_SHORTEST_LANE", lane)
    monkeypatch.setattr(numpy_windows, "_SCRATCH", scratch)
    monkeypatch.setattr(numpy_windows, "_LANE", 100)
    shape, (_, channels, *size), *settings = CASES[name]
    x, weight = draw(shape, last), draw((channels, 1, *size), seed=1) / 4
    diagonal = np.einsum("oi,oj...->oi...", np.eye(channels), weight)
    expected, grad, for_x, for_diagonal = by_definition(x, diagonal, *settings)
    x, weight = leaf(x), leaf(weight)
    out = getattr(F, f"conv{x.ndim - 2}d")(x, weight, None, *settings, channels)
    assert_close(out, expected, dtype="float32")
    grads = (out * leaf(grad).detach()).sum().backward()
    assert_close(x.grad(grads), for_x, dtype="float32")
    terms, for_weight = (grad.size / channels) ** 0.5, np.einsum("ii...->i...", for_diagonal)
    assert_close(weight.grad(grads)[:, 0] / terms, for_weight / terms, dtype="float32")


def test_a_window_of_zeros_gives_exactly_zero(backend):
    image = np.abs(draw((1, 16, 30, 30)))
    image[..., 5:18, 7:20] = 0
    out = F.conv2d(Tensor(image), Tensor.ones((16, 16, 3, 3))).numpy()
    assert (out == 0).sum() == (out[..., 5:16, 7:18] == 0).sum() == 16 * 11 * 11


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_a_value_that_is_not_finite_reaches_only_its_own_windows(value):
    x, weight = draw((1, 16, 30, 30)), draw((16, 16, 3, 3)) / 12
    x[0, 3, 0, 9] = value
    with np.errstate(invalid="ignore"):
        expected, grad, _, for_weight = by_definition(x, weight, 1, ((0, 0), (0, 0)), 1)
    out = F.conv2d(leaf(x), weight := leaf(weight))
    assert (~np.isfinite(expected)).sum() == 3 * 16
    assert_close(out, expected)
    assert_close(weight.grad((out * leaf(grad)).sum().backward()) / 28, for_weight / 28)


LAYERS = {
    "batch norm": lambda: nn.BatchNorm(6, device="numpy"),
    "stored batch norm": lambda: nn.BatchNorm(6, device="numpy").valid(),
    "group norm": lambda: nn.GroupNorm(2, 6, device="numpy"),
    "depthwise": lambda: nn.Conv2d(6, 6, 3, groups=6, device="numpy"),
    "max pool": lambda: nn.MaxPool2d(3, 2, 1),
    "max pool of ties": lambda: lambda x: F.max_pool2d(F.relu(x), 2),
    "average pool": lambda: nn.AvgPool2d(3, 2, 1),
    "gelu": nn.Gelu,
    "nearest": lambda: nn.Interpolate2d((11, 8)),
    "doubled": lambda: nn.Interpolate2d(scale_factor=2),
    "bilinear": lambda: nn.Interpolate2d((11, 8), mode="linear"),
}


@pytest.mark.parametrize("shape", [(3, 6, 7, 9), (4, 6, 64, 96), (2, 6, 3, 3)])
@pytest.mark.parametrize("name", LAYERS)
def test_the_layout_of_an_input_changes_nothing(name, shape):
    layer, results = LAYERS[name](), []
    for last in (False, True):
        x = leaf(draw(shape, last))
        out = layer(x)
        grads = (out * leaf(draw(out.shape, last, seed=1))).sum().backward()
        results.append((out, x.grad(grads)))
    for first, second in zip(*results, strict=True):
        assert_close(second, first)


@pytest.mark.parametrize("shape", [(0, 16, 4, 4), (2, 16, 0, 4)])
def test_group_norm_of_nothing_has_gradients_of_zero(backend, shape):
    layer, x = nn.GroupNorm(4, 16), Tensor.zeros(shape).require_grad()
    grads = layer(x).sum().backward()
    assert x.grad(grads).shape == shape
    assert layer.gamma.grad(grads).tolist() == layer.beta.grad(grads).tolist() == [0] * 16


@pytest.mark.parametrize("name", ["depthwise", "max pool", "bilinear"])
def test_an_empty_batch_passes_both_ways(name):
    layer = nn.Conv2d(16, 16, 3, groups=16) if name == "depthwise" else LAYERS[name]()
    x = leaf(draw((0, 16, 5, 5)))
    assert x.grad(layer(x).sum().backward()).shape == x.shape


@pytest.mark.parametrize("junk", [0, np.nan, np.inf, -np.inf, 1e38])
@pytest.mark.parametrize("size", [1, 9, 70, 113, 140, 420])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "linear", "cubic"])
def test_many_lines_are_resized_as_each_is_alone(mode, size, junk):
    """Many lines are multiplied by blocks of a matrix, and a single one is gathered."""

    def both_ways(x, grad):
        out = F.interpolate(x := leaf(x), size, mode=mode)
        return out.numpy(), x.grad((out * leaf(grad).detach()).sum().backward()).numpy()

    x, grad = draw((2, 8, 70)), draw((2, 8, size), seed=1)
    x[0, 0, [0, 35]] = grad[0, 0, size // 2] = junk
    for together, alone in zip(both_ways(x, grad), both_ways(x[:1, :1], grad[:1, :1]), strict=True):
        np.testing.assert_allclose(together[:1, :1], alone, rtol=1e-5, atol=1e-5)
        assert np.isfinite(together.reshape(16, -1)[1:]).all()


@pytest.mark.parametrize(("size", "stride"), [(2, 2), (4, 2), ((6, 3), 3), (3, 2)])
def test_fold_is_the_transpose_of_unfold(backend, size, stride):
    x, settings = Tensor(draw((2, 3, 9, 11))).require_grad(), {"stride": stride, "padding": 1}
    windows = F.unfold4d(x, size, **settings)
    grad = Tensor(draw(windows.shape, seed=1))
    expected = x.grad((windows * grad).sum().backward())
    assert_close(F.fold4d(grad, (9, 11), size, **settings), expected)


@pytest.mark.parametrize("shape", [(2, 64, 121, 121), (1, 64, 10001, 3), (5000, 64, 3, 3)])
def test_the_gradient_of_a_depthwise_weight_does_not_drift(shape):
    weight = Tensor.ones((64, 1, 3, 3)).require_grad()
    out = F.conv2d(Tensor.full(shape, 0.1), weight, stride=2, groups=64)
    np.testing.assert_allclose(weight.grad(out.sum().backward()), out.size / 640, rtol=1e-5)
