import pickle
import tracemalloc

import numpy as np
import pytest

from burngen import Tensor
from burngen.errors import ArgumentError
from burngen.tensor import linear, quantize
from tests.support import assert_close

rng = np.random.default_rng(0)


@pytest.fixture(scope="module")
def large():
    return quantize(Tensor(rng.normal(size=(1100, 1000)), device="numpy"))


def test_rounding_is_burns(backend):
    q = quantize(Tensor([-254.0, 1.0, -1.0, 5.0, 0.99999994]))
    assert (q.values.tolist(), q.scale.item()) == ([-127, 1, -1, 3, 0], 2)
    assert (q.dtype, q.device, (q + 0).tolist()) == ("float32", backend, [-254, 2, -2, 6, 0])
    assert pickle.loads(pickle.dumps(q)).values.tolist() == q.values.tolist()
    assert quantize(Tensor.zeros(2)).scale == np.float32(0.1)
    with pytest.raises(ArgumentError, match="finite"):
        quantize(Tensor([np.nan]))


@pytest.mark.parametrize("batch", [(), (2, 3), (40,)])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_equal_those_of_the_floats(large, batch, transposed):
    matrix = large.T if transposed else large
    floats = matrix.values * matrix.scale.astype("float64")
    data = rng.normal(size=(*batch, len(floats)))
    x = Tensor(data).require_grad()
    out = linear(x, matrix)
    assert_close(out, data @ floats, dtype="float32", tol=1e-3)
    assert_close(x.grad(out.sum().backward()), np.ones(out.shape) @ floats.T, tol=1e-3)
    column = data if data.ndim == 1 else data.mT
    assert_close(matrix.T @ column, floats.T @ column, tol=1e-3)


def test_no_float_copy_is_made(large):
    tracemalloc.start()
    try:
        rows = large[[3, 3, 7]]
        (rows @ large.T) @ large
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < large.values.nbytes
    assert_close(rows, large.numpy()[[3, 3, 7]])
