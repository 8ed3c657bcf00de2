"""Long float32 arrays take other paths on NumPy. These give what the plain functions give."""

import math

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor
from burngen.backend.kernels.numpy_choices import MANY
from burngen.nn import functional as F

pytestmark = pytest.mark.usefixtures("backend")

INFO = np.finfo(np.float32)
EDGES = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, INFO.max, INFO.min, INFO.tiny, -INFO.tiny]


def values(seed=0):
    """Rows with ties, every magnitude, and the edges."""
    rng = np.random.default_rng(seed)
    spread = rng.normal(size=MANY) * 10.0 ** rng.integers(-12, 3, MANY)
    flat = np.concatenate([spread, rng.integers(-2, 3, 352), EDGES * 10])
    return rng.permutation(flat).astype("float32").reshape(5, -1)


def test_where_passes_on_the_very_bits_and_no_gradient_of_the_other_choice():
    a, b, weights = values(1), values(2), values(3)
    mask = np.random.default_rng(0).random(a.shape) < 0.5
    for first, second in [(a, b), (a, b[:1]), (a[:, :1], b), (a[::-1, ::-1], b[0, 0])]:
        got = bg.where(mask, Tensor(first), Tensor(second)).numpy()
        assert got.tobytes() == np.where(mask, first, second).tobytes()
    x = Tensor(a).require_grad()
    grad = x.grad((bg.where(mask, x, 0) * weights).sum().backward())
    np.testing.assert_array_equal(grad, np.where(mask, weights, 0))


@pytest.mark.parametrize("axis", [0, 1])
def test_orders_are_stable_and_nan_is_the_largest(axis):
    x = values()
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    descending = np.argsort(-ranks, axis, stable=True)
    np.testing.assert_array_equal(Tensor(x).argsort(axis), np.argsort(ranks, axis, stable=True))
    np.testing.assert_array_equal(Tensor(x).argsort(axis, descending=True), descending)
    for k in (0, 3, x.shape[axis]):
        np.testing.assert_array_equal(Tensor(x).topk(k, axis)[1], descending.take(range(k), axis))


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (F.softplus, lambda x: np.logaddexp(x, 0)),
        (F.log_sigmoid, lambda x: -np.logaddexp(-x, 0)),
        (Tensor.erf, np.vectorize(math.erf)),
        (F.elu, lambda x: np.where(x > 0, x, np.expm1(x))),
        (
            lambda x: F.binary_cross_entropy_with_logits(x, x.ones_like(), reduction="none"),
            lambda x: np.logaddexp(-x, 0),
        ),
    ],
)
def test_activations_keep_their_digits(ours, reference):
    x = values()
    with np.errstate(all="ignore"):
        expected = reference(x.astype("float64"))
    np.testing.assert_allclose(ours(Tensor(x)), expected, rtol=1e-6, atol=2 * INFO.tiny)
