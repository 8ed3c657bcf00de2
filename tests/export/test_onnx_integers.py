"""Integers in an ONNX file are exact at any magnitude, and wrap as NumPy's do."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, export
from tests.export.onnx_support import session_of

DYNAMIC = {"x": {0: "rows", 1: "columns"}}


def exported(function, folder, dtype):
    @bg.module
    class Net(bg.Module):
        def forward(self, x):
            return function(x)

    example = Tensor([[1, 2, 3], [4, 5, 6]], dtype, "numpy")
    session = session_of(export.to_onnx(Net(), folder / "net.onnx", example, dynamic=DYNAMIC))
    return lambda x: session.run(None, {"x": x})


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_arithmetic_and_order_are_exact(dtype, tmp_path):
    def results(x, maximum, minimum, sign, **same):
        odd, turned = x | 1, x[::-1]
        return [
            *(x.sum(axes, **same) for axes in (0, 1, (0, 1))),
            *(odd.prod(axes, **same) for axes in (0, 1, (0, 1))),
            *(x.max(1), x.min(0), x.max(), x.min(1, keepdims=True), x.cumsum(1, **same)),
            *(x**0, x**5, 3 ** (x % 60), odd ** (x & (top // 2)), x @ x.T),
            *(maximum(x, turned), minimum(x, turned), x.clip(5, top // 2), sign(x)),
        ]

    top, rng = int(np.iinfo(dtype).max), np.random.default_rng(0)
    run = exported(lambda x: results(x, bg.maximum, bg.minimum, Tensor.sign), tmp_path, dtype)
    for low, high in [(-top, top), (top // 2, top // 2 + 9), (0, min(top, 2**32))]:
        x = rng.integers(low, high, (5, 40), dtype)
        expected = results(x, np.maximum, np.minimum, np.sign, dtype=dtype)
        for at, (found, wanted) in enumerate(zip(run(x), expected, strict=True)):
            np.testing.assert_array_equal(found, wanted, f"result {at}", strict=True)


@pytest.mark.parametrize(
    "bounds",
    [lambda n: (n - 1, -1, -1), lambda n: (-n, 0), lambda n: (-2, 2), lambda n: (-1, -n - 1, -2)],
)
def test_an_arange_with_a_negative_bound_indexes_as_in_numpy(bounds, tmp_path):
    run = exported(lambda x: x[:, Tensor.arange(*bounds(x.shape[1]))], tmp_path, "int32")
    x = np.arange(14, dtype="int32").reshape(2, 7)
    np.testing.assert_array_equal(run(x)[0], x[:, np.arange(*bounds(7))])
