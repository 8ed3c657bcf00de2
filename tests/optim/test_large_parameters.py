"""Adam on parameters that NumPy updates in blocks."""

import numpy as np
import pytest

from burngen import Param, Tensor, nn, optim
from burngen.optim.adam_step import BLOCK
from tests.support import assert_close


def stepped(start, gradients):
    """The values and both moments after a step with each gradient."""
    param, adam = Param(Tensor(start, start.dtype, "numpy")), optim.Adam(0.1)
    for gradient in gradients:
        grads = optim.GradientsParams()
        grads.register(param.id, Tensor(gradient, start.dtype, "numpy"))
        param = adam.step(param, grads)
    return [x.numpy() for x in (param, *adam.into_record().states[param.id].values())]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_blocks_give_the_very_numbers_of_a_small_parameter(dtype):
    limits = np.finfo(dtype)
    edges = [0, -0.0, 1.5, -0.3, np.nan, np.inf, -np.inf, limits.max, limits.smallest_subnormal]
    small = np.array(np.meshgrid(edges, edges, edges), dtype).reshape(3, -1)
    rows = BLOCK // small.shape[1] + 2
    start, *gradients = (np.tile(x[:, None], rows).T for x in small)
    for large, expected in zip(
        stepped(start, gradients), stepped(small[0], small[1:]), strict=True
    ):
        np.testing.assert_array_equal(large, np.tile(expected, (rows, 1)), strict=True)


def test_rows_that_a_batch_leaves_out_move_on_as_in_dense_adam():
    model, adam = nn.Embedding(BLOCK // 2 + 5, 4, device="numpy"), optim.Adam(0.1)
    first, before = model, model.weight.numpy().copy()
    expected, m, v = before.astype("float64"), 0, 0
    for time, tokens in enumerate([[0, 7, 7, BLOCK // 2 + 4], [7, BLOCK // 4], [1]], 1):
        loss = (model(Tensor(tokens, device="numpy")) ** 2).sum()
        model = adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model))
        g = 2 * expected * np.bincount(tokens, minlength=len(expected))[:, None]
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        expected -= 0.1 * m / (1 - 0.9**time) / (np.sqrt(v / (1 - 0.999**time)) + 1e-5)
    assert_close(model.weight, expected, dtype="float32")
    np.testing.assert_array_equal(first.weight.numpy(), before)
