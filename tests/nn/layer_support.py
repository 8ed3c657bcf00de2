"""An independent judge of a function: JAX's own operations and autodiff."""

import numpy as np
import pytest

from burngen import Tensor
from tests.support import assert_close


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(np.float32) for shape in shapes]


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
