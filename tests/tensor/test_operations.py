"""Every operation: its value against NumPy, its gradient against finite differences and JAX."""

import functools

import numpy as np
import pytest

from burngen import Tensor, concat, stack, where
from burngen.tensor import linear
from tests.gradients import check_gradients, float64
from tests.support import assert_close

rng = np.random.default_rng(0)
A, B = rng.normal(size=(2, 3, 4))
P = np.abs(B) + 0.5
V, W, X = rng.normal(size=4), rng.normal(size=(4, 3)), rng.normal(size=(2, 3, 4))
ROWS = np.array([[0, 2], [2, -1]])
PICKS = np.array([[0, 0], [3, 1], [-1, 2]])


def same(function, *inputs):
    """A case that is spelled alike for tensors and arrays."""
    return function, function, inputs


def named(name, *inputs, **options):
    """A case of a method that is one of NumPy's functions."""
    return (
        lambda x, *rest: getattr(x, name)(*rest, **options),
        lambda *arrays: getattr(np, name)(*arrays, **options),
        inputs,
    )


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


CASES = {
    "add": same(lambda a, v: 1 + a + v, A, V),
    "subtract": same(lambda a, v: 1 - (v - a), A, V),
    "multiply": same(lambda a, b: -a * b[:, :1] * 2, A, B),
    "divide": same(lambda a, p: a / p + 2 / p, A, P),
    "floor_divide": same(lambda a, p: a // p, A, P),
    "remainder": same(lambda a, p: a % p, A, P),
    "power": same(lambda p, a: p**a + a**3 + 2**a + p**-0.5 + a**0, P, A),
    **{name: named(name, A) for name in ("exp", "expm1", "sin", "cos", "tanh", "abs", "sign")},
    **{name: named(name, A) for name in ("floor", "ceil", "round", "flip", "transpose")},
    **{name: named(name, P) for name in ("log", "log1p", "sqrt")},
    **{name: named(name, A, B) for name in ("maximum", "minimum")},
    **{name: named(name, A, axis=1) for name in ("sum", "mean", "max", "min", "cumsum", "sort")},
    **{name: named(name, A, axis=0, ddof=1, keepdims=True) for name in ("var", "std")},
    "prod": named("prod", assigned(X, (0, 1, 2), 0), axis=(0, 2)),
    "tril": named("tril", A, k=1),
    "triu": named("triu", A),
    "repeat": named("repeat", A, repeats=2, axis=1),
    "broadcast_to": named("broadcast_to", V, shape=(3, 4)),
    "expand_dims": named("expand_dims", A, axis=(0, -1)),
    "clip": same(lambda a: a.clip(-0.5, 0.5), A),
    "reshape": same(lambda x: x.reshape(1, -1, 4).squeeze().flatten(), X),
    "permute": same(lambda x: x.transpose(1, 2, 0).swapaxes(0, 1).mT, X),
    "slices": same(lambda x: x[1, ..., None, ::-2], X),
    "rows": same(lambda a: a[ROWS], A),
    "pairs": same(lambda x: x[[0, 0, -1], [1, 1, 2]], X),
    "split_indices": same(lambda x: x[1, :, [3, 3, 0]], X),
    "mask": same(lambda a: a[B > 0], A),
    "matrix_matrix": same(lambda x, w: x @ w, X, W),
    "matrix_vector": same(lambda x, v: x @ v, X, V),
    "vector_matrix": same(lambda v, w: v @ w, V, W),
    "vector_batch": same(lambda v, x: v @ x.mT, V, X),
    "vector_vector": same(lambda v: v @ v, V),
    "batched": same(lambda w, x: w @ x, W, X),
    "linear": (linear, lambda x, w, b: x @ w + b, (X, W, V[:3])),
    "linear_vector": (linear, lambda v, w, b: v @ w + b, (V, W, V[:3])),
    "where": (lambda a, v: where(a > 0, a, v), lambda a, v: np.where(a > 0, a, v), (A, V)),
    "mask_fill": (lambda a: a.mask_fill(V > 0, 7), lambda a: np.where(V > 0, 7, a), (A,)),
    "softmax": (Tensor.softmax, softmax, (A,)),
    "log_softmax": (Tensor.log_softmax, lambda a: np.log(softmax(a)), (A,)),
    "logsumexp": (lambda a: a.logsumexp(1), lambda a: np.log(np.exp(a).sum(1)), (A,)),
    "concat": (lambda *parts: concat(parts, -1), lambda *parts: np.hstack(parts), (A, B)),
    "stack": (lambda *parts: stack(parts, 1), lambda *parts: np.stack(parts, 1), (A, B)),
    "split": (lambda a: a.split([1, 3], 1)[1], lambda a: a[:, 1:3], (A,)),
    "pad": (lambda a: a.pad((1, 2), 5), lambda a: np.pad(a, (1, 2), constant_values=5), (A,)),
    "gather": (lambda a: a.gather(1, PICKS), lambda a: np.take_along_axis(a, PICKS, 1), (A,)),
    "topk": (lambda a: a.topk(2, 0)[0], lambda a: np.sort(a, 0)[:0:-1], (A,)),
    "narrow": (lambda a: a.narrow(1, Tensor(1), 2), lambda a: a[:, 1:3], (A,)),
    "slice_assign": (
        lambda a, v: a.slice_assign(slice(1, 3), v),
        lambda a, v: assigned(a, slice(1, 3), v),
        (A, V),
    ),
    "slice_assign_at": (
        lambda a, b: a.slice_assign((..., Tensor(1)), b[:, :2]),
        lambda a, b: assigned(a, np.s_[:, 1:3], b[:, :2]),
        (A, B),
    ),
    "slice_assign_column": (
        lambda a, v: a.slice_assign((slice(None), -2), v[:3]),
        lambda a, v: assigned(a, np.s_[:, -2], v[:3]),
        (A, V),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(backend, name):
    function, reference, inputs = CASES[name]
    with float64():
        out = function(*(Tensor(array, "float64") for array in inputs))
    assert out.device == backend
    assert_close(out, reference(*inputs), dtype="float64")
    check_gradients(function, *inputs)


@pytest.mark.parametrize("name", CASES)
def test_float32_stays_float32(name):
    function, reference, inputs = CASES[name]
    assert_close(function(*map(Tensor, inputs)), reference(*inputs), dtype="float32")


@pytest.mark.parametrize("name", CASES)
def test_jax_differentiates_as_the_tape_does(jax, name):
    function, _, inputs = CASES[name]

    @functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
    def both(arrays):
        by_jax = jax.grad(lambda arrays: function(*map(Tensor, arrays)).sin().sum().array)(arrays)
        tensors = [Tensor(array).require_grad() for array in arrays]
        grads = function(*tensors).sin().sum().backward()
        return by_jax, [tensor.grad(grads).array for tensor in tensors]

    for by_jax, by_tape in zip(*both([x.astype("float32") for x in inputs]), strict=True):
        assert_close(by_tape, by_jax, tol=1e-4)


def gradient(function, data):
    x = Tensor(data).require_grad()
    return x.grad(function(x).sum().backward()).tolist()


def test_ties_share_the_gradient(backend):
    assert gradient(Tensor.max, [1.0, 3.0, 3.0]) == [0, 0.5, 0.5]
    assert gradient(lambda x: x.minimum(1), [0.0, 1.0, 3.0]) == [1, 0.5, 0]
    assert gradient(lambda x: x.clip(0, 1), [0.0, 1.0, 3.0]) == [1, 1, 0]


def test_a_constant_row_has_no_spread_and_no_gradient(backend):
    rows = [[2.0, 2.0], [1.0, 5.0]]
    assert Tensor(rows).std(1).tolist() == [0, 2]
    assert gradient(lambda x: x.std(1), rows) == [[0, 0], [-0.5, 0.5]]


def test_a_fill_value_that_is_a_tensor_gets_its_gradient(backend):
    assert gradient(lambda x: Tensor.full((2, 3), x), 1.0) == 6
    assert gradient(lambda x: Tensor.ones((1, 2)).pad(1, x), 1.0) == 10
    assert Tensor([1, 2]).pad((2, 1), Tensor(7)).tolist() == [7, 7, 1, 2, 7]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_repeated_indices_accumulate_beyond_half_precision(backend, dtype):
    x, repeats = Tensor.ones((2, 1), dtype).require_grad(), Tensor.zeros(4096, "int32")
    for picked in (x[repeats], x.gather(0, repeats[:, None])):
        assert x.grad(picked.sum().backward()).tolist() == [[4096], [0]]


def test_large_and_masked_logits(backend):
    logits = [[1e4, 1e4, -np.inf], [-np.inf] * 3]
    x = Tensor(logits)
    assert x.softmax().tolist() == [[0.5, 0.5, 0], [0, 0, 0]]
    assert_close(x.log_softmax(), [[-np.log(2), -np.log(2), -np.inf], [-np.inf] * 3])
    assert_close(x.logsumexp(1), [1e4 + np.log(2), -np.inf])
    assert gradient(lambda x: x.logsumexp(1), logits) == [[0.5, 0.5, 0], [0, 0, 0]]
    assert gradient(lambda x: x.softmax()[:, 0], logits) == [[0.25, -0.25, 0], [0, 0, 0]]


def test_orderings_are_stable(backend):
    x = Tensor([2, 5, 2, 5])
    assert x.argsort().tolist() == [0, 2, 1, 3]
    assert x.argsort(descending=True).tolist() == [1, 3, 0, 2]
    assert [part.tolist() for part in x.topk(3)] == [[5, 5, 2], [1, 3, 0]]
    assert_close(stack([x.argmax(), x.argmin()]), [1, 0], dtype="int32")


def test_comparisons_and_logic(backend):
    x = Tensor([1, 2, 3, 4])
    assert ((x > 1) & (x <= 3) | (x == 4)).tolist() == [False, True, True, True]
    assert (~(x < 2) ^ (x >= 4) ^ (x != 1)).tolist() == [False, False, False, True]
    assert (x > 3).any() and not (x > 3).all()
    assert (x == "four") is False


def test_empty_tensors(backend):
    x = Tensor.zeros((0, 4))
    assert x.sum(0).tolist() == [0] * 4
    assert np.isnan(x.mean().item())
    assert (x.T @ x).tolist() == [[0] * 4] * 4
    assert x.softmax(0).shape == (0, 4)
    assert gradient(lambda x: x[[]], [1.0, 2.0]) == [0, 0]


def test_infinities_come_without_warnings(backend, recwarn):
    zero = Tensor([0.0])
    assert (1 / zero).item() == (1 // zero).item() == -zero.log().item() == np.inf
    assert gradient(Tensor.sqrt, [0.0]) == [np.inf]
    assert not recwarn.list
    assert np.geterr()["divide"] == "warn"


def test_a_start_may_have_one_axis_as_burns_scalars_do(backend):
    x = Tensor.zeros(4).slice_assign(Tensor([1]), Tensor([7.0, 8.0]))
    assert x.tolist() == [0, 7, 8, 0]
    assert x.narrow(0, Tensor([2]), 2).tolist() == [8, 0]
