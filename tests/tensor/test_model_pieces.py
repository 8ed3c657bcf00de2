"""Norms, padding, sampling, `einsum` and `at`, against NumPy, JAX and finite differences."""

import math

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor
from burngen.errors import ArgumentError, DTypeError, GradientError, IndexingError, ShapeError
from burngen.nn import functional as F
from tests.tensor.references import agrees

ROWS = np.array([2, 0, 2])


def length(x, axis=-1, ord=2):
    return np.linalg.norm(x, ord, axis, keepdims=True)


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (lambda x: (x * x + 1).rsqrt(), lambda x: (x * x + 1) ** -0.5),
        (Tensor.erf, np.vectorize(math.erf)),
        (Tensor.norm, np.linalg.norm),
        (lambda x: x.norm(0, ord=1, keepdims=True), lambda x: length(x, 0, 1)),
        (lambda x: x.norm(0, ord=3, keepdims=True), lambda x: length(x, 0, 3)),
        (lambda x: x.norm(1, ord=math.inf), lambda x: abs(x).max(1)),
        (F.normalize, lambda x: x / length(x)),
        (lambda x: F.cosine_similarity(x, x[0]), lambda x: x / length(x) @ x[0] / length(x[0])),
        (lambda x: x.pad((2, 1), mode="reflect"), lambda x: np.pad(x, (2, 1), "reflect")),
        (lambda x: x.pad((0, 5), mode="edge"), lambda x: np.pad(x, (0, 5), "edge")),
    ],
)
def test_values_and_gradients(backend, ours, reference):
    agrees(ours, reference, (3, 4))


def test_edge_values(backend):
    points = [0, 1e-20, -1e-4, 0.12, -0.13, 3, -30, math.inf, math.nan]
    np.testing.assert_allclose(Tensor(points).erf(), [*map(math.erf, points)], rtol=1e-6)
    assert bg.einsum("i->", Tensor([100, 100], "int8")).item() == 200 - 256
    zeros = Tensor.zeros(3).require_grad()
    assert zeros.grad(zeros.norm().backward()).tolist() == [0, 0, 0]
    assert Tensor([300, 400], "float16").norm().item() == 500
    assert F.normalize(Tensor.zeros(2, "float16")).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bqd,bkd->bqk", [(2, 3, 4), (2, 5, 4)]),
        ("kj,Ba", [(2, 3), (4, 1)]),
        ("iji->j", [(3, 2, 3)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("ab,cd,bc,->da", [(2, 3), (4, 5), (3, 4), ()]),
    ],
)
def test_einsum(backend, subscripts, shapes):
    agrees(lambda *x: bg.einsum(subscripts, *x), lambda *x: np.einsum(subscripts, *x), *shapes)


@pytest.mark.parametrize("how", ["set", "add", "max", "min"])
@pytest.mark.parametrize(
    ("key", "shape"), [(ROWS, (3, 4)), ((slice(None, None, 2), ROWS), (3,)), ((1, -1), ())]
)
def test_at(backend, how, key, shape):
    def reference(x, values):
        out = x.copy()
        if how == "set":
            out[key] = values
        else:
            {"add": np.add, "max": np.maximum, "min": np.minimum}[how].at(out, key, values)
        return out

    agrees(lambda x, values: getattr(x.at[key], how)(values), reference, (3, 4), shape)


def test_at_counts_and_shares_ties(backend):
    assert Tensor.zeros(3, int).at[Tensor(ROWS)].add(1).tolist() == [1, 0, 2]
    assert Tensor.zeros(1, "float16").at[np.zeros(3000, int)].add(1).item() == 3000
    x = Tensor.ones(3).require_grad()
    grads = x.at[ROWS].max(1).sum().backward()
    np.testing.assert_allclose(x.grad(grads), [1 / 2, 1, 1 / 3])


def test_draws_have_the_right_frequencies(backend):
    bg.seed(0)
    logits = Tensor([0.2, 0.0, 0.7, 0.1]).log().broadcast_to((20000, 4)) + 1000
    counts = np.bincount(logits.categorical().numpy()) / 20000
    assert counts[1] == 0
    np.testing.assert_allclose(counts, [0.2, 0, 0.7, 0.1], atol=0.01)
    assert sorted(Tensor.permutation(300).tolist()) == list(range(300))
    assert len({tuple(Tensor.permutation(3).tolist()) for _ in range(60)}) == 6


def test_compiled_draws_are_the_eager_ones(jax):
    def draw(logits):
        return logits.at[Tensor.permutation(50, "jax")[:9]].add(2).categorical()

    logits, runs = Tensor.zeros((50, 8), device="jax"), []
    for function in (draw, bg.jit(draw)):
        bg.seed(1)
        runs.append([function(logits).tolist() for _ in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]


def test_jax_differentiates_a_primitive_without_a_rule(jax):
    @bg.primitive
    def scaled_sine(x, counts, *, scale):
        return x.__array_namespace__().sin(x) * counts * scale

    def slope(x):
        x = x.require_grad()
        return x.grad(scaled_sine(x, Tensor([1, 2], device=x.device), scale=3).sum().backward())

    x, expected = Tensor([0.0, 1.0], device="jax"), [3, 6 * math.cos(1)]
    np.testing.assert_allclose(slope(x), expected, rtol=1e-6)
    np.testing.assert_allclose(bg.jit(slope)(x), expected, rtol=1e-6)
    assert jax.grad(lambda x: scaled_sine(Tensor(x), 2, scale=3).array)(0.0) == 6
    with pytest.raises(GradientError, match="scaled_sine has no gradient rule"):
        slope(x.to_device("numpy"))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x.pad(2, mode="reflect"), ShapeError, "axis 0 needs more than 2"),
        (lambda x: x.pad(1, mode="replicate"), ArgumentError, "'reflect' or 'edge'"),
        (lambda x: x.pad(1, 5, mode="edge"), ArgumentError, "takes no value"),
        (lambda x: x.norm(ord=0), ArgumentError, "ord must be"),
        (lambda x: x.norm(p=1), TypeError, "ord= for p="),
        (lambda x: x.log().categorical(), ArgumentError, "a finite logit in each row"),
        (lambda x: x.at[2].set(1), IndexingError, "2 is out of range"),
        (lambda x: x.at[0].set(x), ShapeError, r"broadcast to \(3,\)"),
        (lambda x: x.astype(int).at[0].set(0.5), DTypeError, "cannot hold floats"),
        (lambda x: bg.einsum("ij,jk", x, x), ShapeError, "`j` has size 3 in one operand and 2"),
        (lambda x: bg.einsum("i->i", x), ShapeError, "names 1 axes of operand 0"),
        (lambda x: bg.einsum("ij->k", x), ArgumentError, "each letter after"),
        (lambda x: bg.einsum("ij,jk", x), ArgumentError, "takes 2 operands, got 1"),
        (lambda x: bg.einsum("i-j", x), ArgumentError, "expected letters"),
    ],
)
def test_mistakes(backend, call, error, words):
    with pytest.raises(error, match=words):
        call(Tensor.zeros((2, 3)))
