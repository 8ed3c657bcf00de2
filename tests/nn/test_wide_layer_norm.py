"""LayerNorm over several axes."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.errors import ArgumentError, ShapeError
from burngen.nn import functional as F
from tests.gradients import check_gradients
from tests.nn.sequence_support import normal, varied
from tests.support import assert_close


def test_the_last_axes_are_standardised_together(backend):
    (layer, weights), x = varied(nn.LayerNorm((3, 4))), normal(2, 3, 4)
    unit = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5)
    expected = unit * weights["gamma"] + weights["beta"]
    assert_close(layer(Tensor(x)), expected)
    assert_close(bg.jit(lambda layer, x: layer(x))(layer, Tensor(x[0])), expected[0])
    check_gradients(F.layer_norm, x, weights["gamma"], weights["beta"])


def test_wrong_shapes_are_named():
    with pytest.raises(ShapeError, match=r"an input of shape \[\.\.\., 3, 4\], got \(4, 3\)"):
        nn.LayerNorm([3, 4])(Tensor.ones((4, 3)))
    with pytest.raises(ShapeError, match=r"beta of shape \[3, 4\], got \(4, 3\)"):
        F.layer_norm(*map(Tensor.ones, [(3, 4), (3, 4), (4, 3)]))
    for sizes in ((), (3, 0)):
        with pytest.raises(ArgumentError, match="d_model must be an integer of at least 1"):
            nn.LayerNorm(sizes)
