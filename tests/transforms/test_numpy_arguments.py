"""Arithmetic on a NumPy argument gives what NumPy gives, or raises."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import TraceError

pytestmark = pytest.mark.usefixtures("jax")


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda t: Tensor(t - 1.7e9), [1.7e9 + 5]),
        (lambda t: Tensor(t[1:] - t[:-1]), [1e9, 1e9 + 1]),
        (lambda t: Tensor((t / 60) % 1), [1.7e9 + 5]),
        (lambda t: Tensor(t > 1.7e9), [1.7e9 + 5]),
        (lambda t: Tensor(t.astype("int32")), [1.7e9 + 5]),
        (lambda t: Tensor(t.astype(bool)), [1e-50]),
        (lambda t: Tensor(t * t / 1e30), [1e30]),
        (lambda t: Tensor(t * 1e30), [1e-50]),
        (lambda t: Tensor(t * 1e-50), [1e30]),
        (lambda t: Tensor(t / 1e-50), [1e-30]),
        (lambda n: Tensor(n * n / 1e9), [100_000]),
        (lambda n: Tensor(n**2 / 1e9), [100_000]),
        (lambda n: Tensor((n + n) / 2), [2_000_000_000]),
        (lambda n: Tensor((n + 5) / 2), [2**31 - 1]),
        (lambda n: Tensor(-n / 2), [-(2**31)]),
        (lambda n: Tensor(n.sum() / 2), [2_000_000_000] * 2),
        (lambda n: Tensor(n / 1 - 1.7e9), [1_700_000_005]),
        (lambda n: Tensor(n - 1.7e9), np.int32([1_700_000_001])),
        (lambda n: Tensor(n.sum() / 2), np.int32([2_000_000_000] * 2)),
        (lambda n: Tensor(n.sum() / 2), np.full(100_000, 65_535, "uint16")),
        (lambda n: Tensor((n > 0).sum() * 100_000 * 100_000 / 2), [1]),
        (lambda t: Tensor((t - 1) * 1e10), [1 + 1e-10]),
        (lambda t: Tensor(1e-10 / (t - 1)), [1 + 1e-10]),
        (lambda t: Tensor(t - 1 > 0), [1 + 1e-10]),
        (lambda t: Tensor(t > 0), [1e-50]),
        (lambda t: Tensor(t - np.full(1, 1.7e9)), [1.7e9 + 5]),
        (lambda t: Tensor(t[Tensor([0]).array] - 1.7e9), [1.7e9 + 5]),
    ],
)
def test_what_32_bits_would_get_wrong_raises_with_its_line(jax, function, value):
    compiled, wide = bg.jit(function), np.array(value)
    with pytest.raises(TraceError, match=r"NumPy argument `[tn]` in 32 bits") as raised:
        compiled(wide)
    assert f"{__file__}:{function.__code__.co_firstlineno}," in str(raised.value)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x[:, 1:].T.reshape(-1) / 255,
        lambda x, n: x * x / abs(x).max(),
        lambda x, n: x[n - 1, 0] * (n == 1),
        lambda x, n: (n * n + n.sum()) // 2 % 5,
        lambda x, n: n / 2,
        lambda x, n: (x / 255 - 0.5) / np.array([0.2, 0.3, 0.4]),
        lambda x, n: (x > 0) * (1 - x[0, 1] / 4),
        lambda x, n: n + np.arange(4),
    ],
)
def test_what_32_bits_get_right_is_computed(function):
    x, n = np.arange(12.0).reshape(4, 3), np.array([1, 2, 3, 1])
    result = bg.jit(lambda x, n: Tensor(function(x, n)))(x, n)
    np.testing.assert_allclose(result.numpy(), function(x, n), rtol=1e-5)


def test_each_call_is_judged_by_its_own_values():
    square = bg.jit(lambda n: Tensor(n * n))
    assert square(np.array([46_340])).tolist() == [46_340**2]
    with pytest.raises(TraceError, match="in 32 bits"):
        square(np.array([46_341]))


def test_a_tensor_or_an_array_of_jax_computes_in_32_bits_either_way():
    def centred(x, mean):
        return Tensor((x - mean.array) % 2) + (Tensor(x) - 0.5)

    x, mean = np.array([1.5, 4.0]), Tensor(1.0)
    assert bg.jit(centred)(x, mean).tolist() == centred(x, mean).tolist() == [1.5, 4.5]


def test_what_has_32_bits_eagerly_too_is_computed(jax):
    def function(wide, pixels, floats, ids):
        by_jax = jax.nn.relu(wide) + jax.numpy.sin(wide) % 2 + wide @ jax.numpy.ones(2)
        scaled = (pixels - pixels.mean()) / 127.5
        return Tensor(by_jax), Tensor(scaled), Tensor((floats - 1e6) % 3), Tensor(ids.cumsum() << 1)

    arrays = np.array([1.5, -2]), np.uint8([0, 255]), np.float32([1, 2]), np.int32([1, 2])
    for found, expected in zip(bg.jit(function)(*arrays), function(*arrays), strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-6)


@pytest.mark.parametrize(
    "pick",
    [
        lambda table, at: table[at],
        lambda table, at: table[-1 - at, 1],
        lambda table, at: table[1:, at],
        lambda table, at: table[at[1]],
        lambda table, at: table[Tensor(at).array],
    ],
)
def test_an_index_out_of_range_raises_as_it_does_in_numpy(pick):
    @bg.jit
    def step(layer, sgd, table, at):
        grads = optim.GradientsParams.from_grads(layer.bias.sum().backward(), layer)
        return sgd.step(layer, grads), Tensor(pick(table, at))

    layer, sgd, table = nn.Linear(1, 1), optim.Sgd(0.1), np.arange(9, dtype="float32").reshape(3, 3)
    good, bad = np.array([0, 2]), np.array([0, 3])
    assert step(layer, sgd, table, good)[1].tolist() == pick(table, good).tolist()
    with pytest.raises(IndexError, match=r"shape \(3, 3\), at .*test_numpy_arguments"):
        step(layer, sgd, table, bad)
    assert sgd.steps == 1


def test_x64_mode_checks_indices_and_refuses_no_arithmetic(jax):
    since = bg.jit(lambda seconds, at: Tensor(seconds[at] - 1.7e9))
    seconds = 1.7e9 + np.arange(3)
    with jax.enable_x64(True):
        assert since(seconds, np.array([2, -2])).tolist() == [2, 1]
        with pytest.raises(IndexError, match=r"shape \(3,\), at .*test_numpy_arguments"):
            since(seconds, np.array([2, 3]))


def test_a_constant_index_out_of_range_raises():
    with pytest.raises(IndexError, match="out of range"):
        bg.jit(lambda table: Tensor(table[5]))(np.ones(3, "float32"))
