"""Two independent judges of a function: finite differences, and JAX's own autodiff."""

import numpy as np
import pytest

from burngen import Tensor
from tests.support import assert_close


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


def value_and_gradients(function, arrays, **settings):
    """The output, a fixed random cotangent, and each input's gradient for that cotangent."""
    inputs = [Tensor(array, **settings).require_grad() for array in arrays]
    out = function(*inputs)
    cotangent = np.random.default_rng(1).standard_normal(out.shape).astype(np.float32)
    grads = (out * cotangent).sum().backward()
    return out, cotangent, [x.grad(grads) for x in inputs]


def assert_finite_differences(function, arrays):
    """Compare each gradient with a central difference along a random direction, in float64."""
    exact = {"dtype": "float64", "device": "numpy"}
    out, cotangent, gradients = value_and_gradients(function, arrays, **exact)
    assert out.dtype == np.float64
    for position, gradient in enumerate(gradients):
        direction = np.random.default_rng(2).standard_normal(gradient.shape)
        ends = []
        for step in (1e-6, -1e-6):
            moved = [array.astype(np.float64) for array in arrays]
            moved[position] += step * direction
            ends.append((function(*(Tensor(a, **exact) for a in moved)).numpy() * cotangent).sum())
        assert_close((gradient.numpy() * direction).sum(), (ends[0] - ends[1]) / 2e-6, tol=1e-6)


def assert_like_jax(function, reference, arrays, backend):
    """Compare values and gradients with `reference(jax, *arrays)` and its `jax.vjp`."""
    jax = pytest.importorskip("jax")
    import burngen as bg

    @jax.jit
    def expected(arrays, cotangent):
        out, pullback = jax.vjp(lambda *arrays: reference(jax, *arrays), *arrays)
        return out, pullback(cotangent)

    @bg.jit  # One compilation is much quicker than one for each eager operation.
    def actual(inputs):
        inputs = [x.require_grad() for x in inputs]
        out = function(*inputs)
        grads = (out * cotangent).sum().backward()
        return out.detach(), [x.grad(grads) for x in inputs]

    shape = jax.eval_shape(lambda *arrays: reference(jax, *arrays), *arrays).shape
    cotangent = np.random.default_rng(1).standard_normal(shape).astype(np.float32)
    out, gradients = actual([Tensor(array) for array in arrays])
    expected_out, expected_gradients = expected(arrays, cotangent)
    assert out.device.backend == backend
    for got, wanted in zip([out, *gradients], [expected_out, *expected_gradients], strict=True):
        assert_close(got, wanted, dtype="float32", tol=1e-4)
