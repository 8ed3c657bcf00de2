"""One row times a large matrix of 16-bit floats, which JAX's CPU takes in forms of its own."""

import numpy as np
import pytest

from burngen import Tensor
from burngen.tensor import linear
from tests.support import assert_close

PAIRS = [("float32", "bfloat16"), ("bfloat16", "bfloat16"), ("float32", "float16")]


@pytest.mark.parametrize(("dtype", "stored"), [*PAIRS, ("float16", "float16")])
def test_it_agrees_with_float64_at_special_values(jax, dtype, stored):
    rng = np.random.default_rng(0)
    weight, rows = rng.normal(size=(500, 300)) / 16, rng.normal(size=(6, 1, 500))
    weight[1, :4] = np.inf, -np.inf, np.nan, 0
    rows[1:, 0, 1] = 0, 1, np.inf, np.nan, 6e4 if dtype == "float16" else 3.3e38
    weight, rows = Tensor(weight, stored), Tensor(rows, dtype)
    compiled = jax.jit(linear)
    for row in rows.numpy():
        with np.errstate(invalid="ignore"):
            expected = row.astype("float64") @ weight.numpy().astype("float64")
        out, tol = compiled(Tensor(row), weight), 2e-5 if dtype == "float32" else 0.01
        assert out.dtype == dtype
        np.testing.assert_allclose(out.numpy().astype("float64"), expected, tol, tol)


def test_jax_differentiates_a_float32_row(jax):
    rng = np.random.default_rng(0)
    row, weight = Tensor(rng.normal(size=(1, 256))), Tensor(rng.normal(size=(256, 256)), "bfloat16")
    slope = jax.jit(jax.grad(lambda row: linear(Tensor(row), weight).sum().array))(row.array)
    assert_close(slope[0], weight.numpy().astype("float32").sum(1), tol=1e-4)
