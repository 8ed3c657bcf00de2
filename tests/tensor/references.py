"""Comparing a function of tensors with a float64 NumPy formula."""

import numpy as np
import pytest

from burngen import Tensor
from tests.conftest import needs_jax

slow_on_jax = pytest.mark.parametrize(
    "backend", ["numpy", pytest.param("jax", marks=[needs_jax, pytest.mark.slow])], indirect=True
)
"""For a long list of cases: outside `bg.jit`, JAX compiles each operation of each on its own."""


def agrees(ours, reference, *shapes):
    """Values agree, and so does each gradient with a central difference in a random direction."""
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.uniform(-0.9, 0.9, shape)) for shape in shapes]
    tensors = [Tensor(array).require_grad() for array in arrays]
    out, expected = ours(*tensors), np.asarray(reference(*arrays))
    assert (type(out), out.shape, out.dtype) == (Tensor, expected.shape, np.float32)
    np.testing.assert_allclose(out.numpy(), expected, rtol=1e-4, atol=1e-5)
    weights = rng.normal(size=out.shape)
    grads = (out * weights).sum().backward()
    for at, tensor in enumerate(tensors):
        step = rng.normal(size=tensor.shape)
        ahead, behind = (
            reference(*arrays[:at], np.asarray(arrays[at] + h * step), *arrays[at + 1 :])
            for h in (1e-6, -1e-6)
        )
        slope = np.sum((ahead - behind) * weights) / 2e-6
        np.testing.assert_allclose((tensor.grad(grads).numpy() * step).sum(), slope, 1e-3, 1e-4)
