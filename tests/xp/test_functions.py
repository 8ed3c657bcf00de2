"""Each function of the standard against NumPy's, which has the same names and signatures."""

import math
import pickle

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, xp
from burngen.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from tests.tensor.references import agrees, slow_on_jax

pytestmark = pytest.mark.skipif(
    not hasattr(np, "unstack"), reason="NumPy before 2.1 lacks parts of the standard"
)

UNARY = """abs acos asin asinh atan atanh ceil conj cos cosh exp expm1 floor log1p negative positive
real round sign sin sinh square tan tanh trunc"""
POSITIVE = "acosh log log2 log10 reciprocal sqrt"
BINARY = "add atan2 copysign divide floor_divide hypot logaddexp maximum minimum multiply subtract"
STATISTICS = "max mean min prod std sum var"
COMPARISONS = """equal greater greater_equal less less_equal not_equal
logical_and logical_or logical_xor"""

# `x` and `y` are floats of shape (3, 4), and `i` holds integers from 0 to 2, of that shape too.
DIFFERENTIABLE = [
    *(f"xp.{name}(x)" for name in UNARY.split()),
    *(f"xp.{name}(x + 2)" for name in POSITIVE.split()),
    *(f"xp.{name}(x, y[0])" for name in BINARY.split()),
    *(f"xp.{name}(x, axis=1, keepdims=True)" for name in STATISTICS.split()),
    *"""\
xp.pow(x + 1, y) + xp.remainder(x, y + 1)
xp.atan2(0.5, x) + xp.nextafter(x, 1)
xp.clip(x, y[0], 0.95)
xp.where(x > 0, x, y)
xp.std(x, axis=0, correction=1.5)
xp.cumulative_sum(x, axis=0, include_initial=True)
xp.cumulative_prod(x, axis=0, include_initial=True)
xp.cumulative_prod(xp.reshape(x - x[1, 1] + 1, (-1,))[:11])
xp.diff(x, n=2, prepend=y[:, :1], append=y)
xp.matmul(x, xp.matrix_transpose(y))
xp.tensordot(x, y) + xp.tensordot(x, y, axes=([0], [0]))
xp.tensordot(x[0], y, axes=0)
xp.vecdot(x, y[:, :1], axis=-2)
xp.broadcast_arrays(x[:, :1], y[0])[0] + xp.broadcast_to(y[0], (3, 4))
xp.concat([x, y], axis=None)
xp.stack([x, xp.flip(y, axis=0)], axis=-1)
xp.unstack(x, axis=1)[2]
xp.squeeze(xp.expand_dims(x, axis=-1)[:1], axis=0)
xp.moveaxis(x[None], (0, 1), (2, 0)) + xp.permute_dims(y[None], (1, 2, 0))
xp.repeat(x, 2)
xp.tile(x, (2, 1, 2))
xp.roll(x, (1, -5), axis=(0, 1)) + xp.roll(y, 5)
xp.tril(x, k=1) + xp.triu(y)
xp.take(x, i[0], axis=1) + xp.take_along_axis(y, i, axis=0)
xp.sort(x, axis=0)
xp.stack(xp.meshgrid(x[0], y[:, 0], y[1, :2]))
xp.stack(xp.meshgrid(x[0], y[:, 0], indexing="ij"))
xp.asarray(x) + xp.astype(y, x.dtype)""".splitlines(),
]
EXACT = [
    *(f"xp.{name}(i, i[0])" for name in COMPARISONS.split()),
    *(f"xp.bitwise_{name}(i, 2)" for name in ("and", "or", "xor", "left_shift", "right_shift")),
    *(f"xp.{name}(i, axis=1)" for name in ("all", "any", "argmax", "argmin", "count_nonzero")),
    *(f"xp.{name}(xp.where(i > 0, x, -xp.inf))" for name in ("isfinite", "isinf", "signbit")),
    *(f"xp.{name}_like(i)" for name in ("zeros", "ones")),
    *"""\
xp.isnan(xp.where(i > 0, x, xp.nan)) | xp.logical_not(i)
xp.bitwise_invert(i) + (1 << i) + (i >> 1)
xp.argsort(i, axis=0, stable=True)
xp.searchsorted(xp.sort(i[0]), i) + 10 * xp.searchsorted(xp.sort(i[0]), i, side="right")
xp.searchsorted(x[0], y, sorter=xp.argsort(x[0]))
xp.cumulative_prod(i + 1, axis=1)
xp.arange(2, 10, 3) + xp.linspace(0, 1.5, 3, endpoint=False)
xp.eye(3, 4, k=-1) + xp.full((4,), 2) + xp.full_like(x, 3) + xp.ones(4) + xp.zeros((3, 1))
xp.eye(2, k=2**40)
xp.flip(xp.sort([3, 1, 2])) + xp.max(INTEGERS) + xp.vecdot(INTEGERS, i)
xp.empty((0, 4)) + xp.empty_like(x[:0])""".splitlines(),
]
# Values decide the shapes of these, so they cannot be compiled.
READING = """\
xp.stack(xp.nonzero(i))
xp.repeat(x, i[0], axis=1)
xp.sort(xp.unique_values(i))
xp.stack(xp.unique_counts(i))
xp.unique_inverse(i).inverse_indices
xp.unique_all(i).indices""".splitlines()

INTEGERS = np.array([[2, 0, 1, 1], [0, 0, 2, 1], [1, 2, 2, 1]])
FLOATS = np.random.default_rng(0).uniform(-0.9, 0.9, (2, 3, 4)).astype("float32")


def as_function(line):
    return eval(f"lambda xp, x, y, i: {line}", {"INTEGERS": INTEGERS})


def run(line, library, x, y):
    return as_function(line)(library, x, y, library.asarray(INTEGERS))


@slow_on_jax
@pytest.mark.parametrize("line", DIFFERENTIABLE)
def test_values_and_gradients(backend, line):
    # Adding both operands gives each a gradient, whether the line uses it or not.
    def on(library):
        return lambda x, y: run(line, library, x, y) + x[0, 0] + y[0, 0]

    agrees(on(xp), on(np), (3, 4), (3, 4))


@slow_on_jax
@pytest.mark.parametrize("line", EXACT + READING)
def test_exact_values(backend, line):
    ours, expected = run(line, xp, *map(Tensor, FLOATS)), Tensor(run(line, np, *FLOATS))
    assert (ours.tolist(), ours.dtype, ours.device) == (expected.tolist(), expected.dtype, backend)


def test_all_compile_with_their_gradients(jax):
    lines = as_function(", ".join(DIFFERENTIABLE + EXACT).join("[]"))

    def everything(x, y):
        x, y = x.require_grad(), y.require_grad()
        results = lines(xp, x, y, Tensor(INTEGERS))
        grads = sum(each.sin().sum() for each in results if each.is_require_grad).backward()
        return bg.stack([x.grad(grads), y.grad(grads)]), *(each.detach() for each in results)

    compiled = bg.jit(everything)(*map(Tensor, FLOATS))
    with bg.use_backend("numpy"):
        eager = everything(*map(Tensor, FLOATS))
    for line, a, b in zip(["gradient", *DIFFERENTIABLE, *EXACT], compiled, eager, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-4, 1e-5, err_msg=line)


def test_no_function_is_left_untested():
    lines = "\n".join(DIFFERENTIABLE + EXACT + READING)
    functions = {name for name in xp.__all__ if callable(getattr(xp, name))}
    assert len(functions) == 132  # All the standard's but `imag`.
    below = {"can_cast", "finfo", "from_dlpack", "iinfo", "isdtype", "result_type"}
    assert {name for name in functions if f"xp.{name}(" not in lines} == below


def test_dtypes_and_the_namespace(backend):
    x = xp.from_dlpack(np.arange(3, dtype="int8"))
    assert (x.__array_namespace__(), x.dtype, x.tolist()) == (xp, xp.int8, [0, 1, 2])
    assert (xp.result_type(x, xp.uint8), xp.result_type(x, 1.5)) == (xp.int16, xp.float32)
    assert [xp.can_cast(x, to) for to in (xp.int16, xp.uint8, xp.float32)] == [True, False, True]
    assert (xp.iinfo(x).max, xp.finfo(xp.float16).max) == (127, 65504)
    assert xp.finfo("bfloat16").eps == 2**-7
    assert xp.isdtype("bfloat16", ("bool", "real floating"))
    assert not xp.isdtype(xp.bool, "numeric")
    assert (xp.sum(x).dtype, xp.sum(x + 100, dtype=xp.int8).item()) == (xp.int32, 303 - 256)
    info = xp.__array_namespace_info__()
    assert ("float64" in info.dtypes(), info.default_device()) == (backend == "numpy", backend)


def test_gradients_at_awkward_points(backend):
    def slope(function, *values):
        x = Tensor(values).require_grad()
        return x.grad(function(x).sum().backward()).tolist()

    assert slope(xp.cumulative_prod, 2.0, 0.0, 3.0, 0.0) == [1, 8, 0, 0]
    assert slope(lambda x: xp.hypot(x, 0) + xp.atan2(x, 0), 0.0) == [0]
    assert slope(lambda x: xp.logaddexp(x, -math.inf), -math.inf, 1.0) == [0.5, 1]
    assert slope(xp.unique_values, 3.0, 1.0, 3.0) == [1, 1, 0]


def test_host_data_keeps_its_digits_beside_float64():
    x = Tensor([1.0], "float64", "numpy").require_grad()
    assert bg.einsum("i,i,->", x, np.array([0.1]), 0.3).item() == 0.1 * 0.3
    assert np.dot(x, np.array([0.1])).item() == xp.concat([x, [0.1]], axis=None)[1].item() == 0.1
    assert xp.searchsorted(x * 0.1, np.array([0.1])).tolist() == [0]


@pytest.mark.parametrize(
    ("line", "error", "words"),
    [
        ("xp.hypot(x, x.T)", ShapeError, "hypot: shapes .* do not broadcast"),
        ("x << 1", DTypeError, "left_shift: expected integers"),
        ("xp.cumulative_sum(x)", ArgumentError, "needs axis="),
        ("xp.tensordot(x, y, axes=1)", ShapeError, "tensordot: axes .* differ"),
        ("xp.vecdot(x, y[:, :1])", ShapeError, "differ along axis -1"),
        ("xp.expand_dims(x, axis=3)", IndexError, "expand_dims: axis 3 is out of range"),
        ("xp.repeat(x, i[0], axis=0)", ArgumentError, "expected 1 or 3 counts"),
        ("xp.roll(x, (1, 2), axis=0)", ArgumentError, "2 shifts for 1 axes"),
        ("xp.take(x, i > 0)", IndexingError, "For a mask"),
        ("xp.searchsorted(x, y)", ShapeError, "expected a vector"),
        ("xp.asarray([1], copy=False)", ArgumentError, "needs a copy"),
        ("xp.linspace(x[0, 0], 1, 3)", ArgumentError, "expected numbers"),
        ("x.to_device('numpy', stream=1)", ArgumentError, "no streams"),
        ("xp.finfo(i)", DTypeError, "Use iinfo"),
        ("x.__array_namespace__(api_version='2030.12')", ArgumentError, "standard of 2024.12"),
    ],
)
def test_mistakes(backend, line, error, words):
    with pytest.raises(error, match=words):
        run(line, xp, *map(Tensor, FLOATS))


def test_every_function_pickles_and_opens_under_its_released_name():
    functions = {name: f for name in xp.__all__ if callable(f := getattr(xp, name))}
    assert len(functions) == 132
    assert all(pickle.loads(pickle.dumps(f)) is f for f in functions.values())
    released = {"_elementwise": "tanh pow atan2", "_reductions": "mean", "_shapes": "where roll"}
    for file, names in released.items():
        for name in names.split():
            assert pickle.loads(f"cburngen.xp.{file}\n{name}\n.".encode()) is functions[name]
