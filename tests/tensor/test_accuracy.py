"""Long sums and half precision, against float64. Equal terms are the worst case for a naive sum."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.backend.kernels import sums
from burngen.nn import functional as F
from tests.gradients import check_gradients
from tests.support import assert_close

N = 100_003  # A naive float32 sum of this many equal terms is wrong in its fourth digit.
TENTH = float(np.float32(0.1))


def assert_accurate(actual, expected, tol=4e-6):
    np.testing.assert_allclose(np.asarray(actual, np.float64), expected, rtol=tol)


def gradient(function, x):
    x = x.require_grad()
    return x.grad(function(x).astype("float32").sum().backward())


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((N, 2), (0,)),
        ((3, N, 2), (1,)),
        ((300, 301, 2), (1, 0)),
        ((9001, 2, 5), (0, 2)),
        ((3001, 2, 40), (0, 2)),
        ((2, 2_200_000), (1,)),
        ((N, 0), (0,)),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_numpy_sums_any_axes_of_any_layout_accurately(shape, axes, order):
    steps = np.arange(np.prod(shape), dtype=np.int32).reshape(shape) % 3
    x = np.asarray(steps + 0.1, np.float32, order=order)
    for keepdims in (False, True):
        expected = x.sum(axes, np.float64, keepdims=keepdims)
        assert_close(sums.total(x, axes, keepdims), expected, dtype="float32", tol=4e-6)


def test_reductions_over_a_leading_axis(backend):
    x = Tensor.full((N, 2), 0.1)
    assert_accurate(x.sum(0), N * TENTH)
    assert_accurate(x.mean(0), TENTH)
    assert_accurate(x.cumsum(0)[-1], N * TENTH)
    assert_accurate(gradient(lambda x: x.cumsum(0) * 0.1, x)[0], N * TENTH)
    assert_accurate(x.softmax(0), 1 / N)
    assert_accurate(x.logsumexp(0), TENTH + np.log(N))
    assert_accurate(x.log_softmax(0), -np.log(N))
    signs = Tensor(np.resize([[0.1, 0.1], [-0.1, -0.1]], (N - 1, 2)))
    assert_accurate(signs.std(0), TENTH)


@pytest.mark.parametrize(
    ("left", "right"),
    [((N,), (N,)), ((2, N), (N,)), ((N,), (3, N, 2)), ((2, N), (N, 3)), ((3, 2, N), (1, N, 2))],
)
def test_long_thin_products_on_numpy(left, right):
    a, b = np.full(left, 0.1, np.float32), np.ones(right, np.float32)
    b[..., 0] = 2
    assert_close(Tensor(a) @ Tensor(b), a.astype(float) @ b, dtype="float32", tol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((3, 700, 2), 1), ((512,), 0), ((0, 300), 1)])
def test_long_cumulative_sums_on_numpy(shape, axis):
    x = np.random.default_rng(0).integers(0, 9, shape[::-1]).T.astype(np.float32)
    assert_close(Tensor(x.T).T.cumsum(axis), x.cumsum(axis), dtype="float32", tol=0)


def test_gradients_of_broadcast_operands(backend):
    x = Tensor.full((N, 2), 0.1)
    assert_accurate(gradient(lambda scale: x * scale, Tensor.ones(2)), N * TENTH)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(2, 2), (N, 2)),
        (lambda: nn.Conv1d(2, 2, 1), (N, 2, 1)),
        (lambda: nn.LayerNorm(2), (N, 2)),
        (lambda: nn.GroupNorm(1, 2), (N, 2, 1)),
        (lambda: nn.BatchNorm(2).freeze("running_*"), (N, 2)),
        (lambda: nn.Gru(2, 2), (N, 1, 2)),
    ],
)
def test_the_gradients_of_layers_over_a_long_batch_on_numpy(make, shape):
    layer = make()
    sample = np.float32([0.3, -0.7]).reshape(1, *shape[1:])
    one, many = (
        (layer(Tensor(x)) * 0.1).sum().backward() for x in (sample, np.broadcast_to(sample, shape))
    )
    for _, param in layer.named_params():
        assert_accurate(param.grad(many), N * param.grad(one).numpy().astype(float), tol=2e-5)


@pytest.mark.parametrize("shape", [(N, 2), (1, 2, 10 * N), (N // 10, 2, 3)])
def test_batch_norm_statistics_on_numpy(shape):
    norm = nn.BatchNorm(2, momentum=1.0)
    norm(Tensor.full(shape, 0.1))
    assert_accurate(norm.running_mean.value(), TENTH)


def test_attention_over_many_keys_on_numpy():
    keys = Tensor(np.resize(np.float32([0, 1]), (1, 1, N - 1, 1)))
    out = F.attention(Tensor.ones((1, 1, 2, 1)), keys, Tensor.full((1, 1, N - 1, 2), 0.1))
    assert_accurate(out, TENTH, tol=1e-5)


PIECES = {
    "rows": lambda x: list(x),
    "split": lambda x: x.split(12, axis=1),
    "uneven": lambda x: x.split([1, 2, 3, 5, 5, 6, 7, 8, 10], axis=-2),
    "elements": lambda x: [x[-i, ..., None, i % 2] for i in range(12)],
    "prefixes": lambda x: [x[:i] for i in range(11)],
    "narrow": lambda x: [x.narrow(1, Tensor(i), 3) for i in range(10)],
    "with the whole": lambda x: [x, *x, x[::2], x[[0, 0]], x * x],
    "few": lambda x: [x[0], x[0, 1:]],
}


@pytest.mark.parametrize("name", PIECES)
def test_gradients_through_many_pieces(name):
    x = np.random.default_rng(0).normal(size=(11, 12, 2))
    check_gradients(lambda x: bg.concat([p.reshape(-1) for p in PIECES[name](x * 2)]), x)


@pytest.mark.parametrize(
    "name", [x if x == "elements" else pytest.param(x, marks=pytest.mark.slow) for x in PIECES]
)
def test_jax_agrees_on_gradients_through_many_pieces(jax, name):
    def through(x):
        return gradient(lambda x: bg.stack([(p * p).sum() for p in PIECES[name](x)]), x)

    x = np.random.default_rng(0).normal(size=(11, 12, 2))
    compiled = bg.jit(through)(Tensor(x))
    with bg.use_backend("numpy"):
        assert_close(compiled, through(Tensor(x)))


def test_a_loop_over_rows_makes_few_whole_gradients(backend, monkeypatch):
    xp, made = bg.backend.backend_named(backend).xp, []
    x = Tensor.ones((64, 3)).require_grad()
    loss, zeros = sum(row.sum() for row in x), xp.zeros
    monkeypatch.setattr(xp, "zeros", lambda shape, *rest: made.append(shape) or zeros(shape, *rest))
    assert x.grad(loss.backward()).tolist() == [[1] * 3] * 64
    assert 1 <= made.count(x.shape) <= 2


@pytest.mark.parametrize("use", [lambda x: x * 1.5, lambda x: x[:1] * 1.5])
def test_the_tape_adds_half_precision_gradients_in_float32(backend, use):
    grad = gradient(lambda x: sum(use(x) for _ in range(320)), Tensor([1.0], "bfloat16"))
    assert (grad.item(), grad.dtype) == (480, "bfloat16")


@pytest.mark.parametrize(
    ("function", "value", "expected"),
    [
        (lambda x: x / 1e5, 1000, 0.01),
        (lambda x: x / 65536, 1024, 1 / 64),
        (lambda x: 1e5 * x, 0.001, 100),
        (lambda x: x * 1e-8, 1e4, 1e-4),
        (lambda x: x * 1e-7, 1e4, 1e-3),
        (lambda x: 1e-8 / x, 1e-4, 1e-4),
        (lambda x: x - 70000, 60000, -10000),
        (lambda x: x % 1e5, -60000, 40000),
        (lambda x: 1e6**x, 0.5, 1000),
        (lambda x: F.leaky_relu(x, 1e-8), -1e4, -1e-4),
        (lambda x: F.elu(x, 1e5), -0.001, -99.95),
        (lambda x: F.softplus(x, 100), 1000, 1000),
        (lambda x: gradient(lambda x: (x * 1e-8).astype("float32") * 1e4, x), 1, 1e-4),
    ],
)
def test_a_scalar_beyond_float16_keeps_its_value(backend, function, value, expected):
    out = function(Tensor(value, "float16"))
    assert out.dtype == "float16"
    assert out.item() == pytest.approx(expected, rel=2e-3)


def test_comparisons_of_float16_with_scalars(backend):
    assert Tensor(0, "float16") < 1e-9
    assert Tensor(np.inf, "float16") > 1e9
    assert Tensor(0.1, "float16") == 0.1  # Within range, the scalar is rounded like the tensor.


def test_counts_beyond_float16(backend):
    x = Tensor.ones((1, 1, 256, 512), "float16")
    share = 2.0**-17
    assert (x.flatten().softmax() == share).all()
    assert_close(x.logsumexp(), 1 + 17 * np.log(2), dtype="float16")
    for reduce in (Tensor.mean, Tensor.max, lambda x: F.avg_pool2d(x, (256, 512))):
        assert (gradient(reduce, x) == share).all()
    assert Tensor([-300, 300], "float16").std().item() == 300
    assert Tensor([512, 512, 1 / 512], "float16").prod().item() == 512
    assert Tensor.ones(1024, "bfloat16").cumsum()[-1].item() == 1024


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
def test_integer_powers_wrap_alike(backend, dtype):
    exponents = [0, 5, 64, 70, 255]
    expected = np.array([pow(3, n, 2**32) for n in exponents]).astype(dtype)
    assert (Tensor(3, dtype) ** Tensor(exponents, dtype)).tolist() == expected.tolist()


def over_columns(array):
    return gradient(lambda x: sum(x[:, t] * t for t in range(10)), Tensor(array)).array


@pytest.mark.parametrize("sizes", ["b, 10", "4, n + 9"])
def test_a_loop_over_columns_with_symbolic_sizes(jax, sizes):
    from jax import export

    spec = jax.ShapeDtypeStruct(export.symbolic_shape(sizes), np.float32)
    exported = export.export(jax.jit(over_columns))(spec)
    assert_close(exported.call(np.ones((4, 10), np.float32)), [range(10)] * 4)


def test_a_loop_over_columns_on_an_explicit_mesh(jax):
    with jax.set_mesh(jax.make_mesh((4,), ("data",), (jax.sharding.AxisType.Explicit,))):
        batch = jax.device_put(np.ones((4, 10), np.float32), jax.P("data"))
        assert_close(jax.jit(over_columns)(batch), [range(10)] * 4)
