"""`F.scaled_dot_product_attention` against its formula. The port's tests have PyTorch's."""

import numpy as np
import pytest

from burngen import Tensor
from burngen.errors import ShapeError
from burngen.nn import functional as F
from tests.nn.sequence_support import normal
from tests.support import assert_close

SEEN = np.array([[0, 0, 0, 0, 0], [0, 1, 1, 0, 1], [1, 0, 1, 1, 1]]) > 0


@pytest.mark.parametrize("leading", [(2,), (2, 2)])
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("mask", [None, SEEN, np.where(SEEN, normal(3, 5), -np.inf)])
def test_it_has_pytorchs_conventions(backend, leading, is_causal, mask):
    query, key, value = normal(*leading, 3, 4), normal(*leading, 5, 4), normal(*leading, 5, 2)
    exps = np.exp(query @ key.swapaxes(-1, -2) / 2) * (np.tri(3, 5) if is_causal else 1)
    if mask is not None:
        exps = exps * (mask if mask.dtype == bool else np.exp(mask))
    expected = exps / np.maximum(exps.sum(-1, keepdims=True), 1e-30) @ value
    given = None if mask is None else Tensor(mask)
    tensors = map(Tensor, (query, key, value))
    assert_close(F.scaled_dot_product_attention(*tensors, given, is_causal=is_causal), expected)


def test_another_rank_is_named():
    with pytest.raises(ShapeError, match="scaled_dot_product_attention: expected query"):
        F.scaled_dot_product_attention(*[Tensor.ones((3, 4))] * 3)
