"""`MultiHeadAttention.attention_weights`."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.errors import ShapeError
from tests.nn.sequence_support import dense, normal, varied
from tests.support import assert_close

QUERY, KEY, BIAS = normal(2, 3, 4), normal(2, 5, 4), normal(3, 5)
PADDING = np.arange(5) >= np.array([[5], [4]])


def test_they_are_the_softmax_of_the_scores_without_dropout(backend):
    layer, weights = varied(nn.MultiHeadAttention(4, 2, dropout=0.5, vdim=7))
    q, k = (dense(weights, *x).reshape(2, -1, 2, 2) for x in [("query", QUERY), ("key", KEY)])
    exps = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k) / 2**0.5 + BIAS)
    exps *= ~PADDING[:, None, None] * np.tri(3, 5, 2)

    @bg.jit
    def run(layer, query, key, padding, bias):
        out = layer.attention_weights(query, key, mask_pad=padding, causal=True, bias=bias)
        return out.detach(), layer.key.weight.grad((out * out).sum().backward())

    out, grad = run(layer, *map(Tensor, (QUERY, KEY, PADDING, BIAS)))
    assert_close(out, exps / exps.sum(-1, keepdims=True))
    assert grad.any().item()


@pytest.mark.parametrize(
    "options", [{}, {"quiet_softmax": True}, {"min_float": -1.0}, {"n_heads_kv": 1, "scale": 0.3}]
)
def test_they_are_those_that_forward_uses(options):
    layer, x = nn.MultiHeadAttention(4, 2, 0.0, **options), Tensor(QUERY)
    mask = Tensor([[True, True, True], [False, True, False], [False, False, False]])
    heads = layer.attention_weights(x, mask_attn=mask) @ layer.project(x)[1]
    assert_close(layer.output(heads.swapaxes(1, 2).flatten(2)), layer(x, mask_attn=mask))


def test_they_are_pytorchs():
    torch = pytest.importorskip("torch")
    theirs, ours = torch.nn.MultiheadAttention(4, 2, batch_first=True), nn.MultiHeadAttention(4, 2)
    ours.load_state_dict(theirs.state_dict(), layout="pytorch")
    _, wanted = theirs(*map(torch.tensor, (QUERY, KEY, KEY, PADDING)), average_attn_weights=False)
    found = ours.attention_weights(Tensor(QUERY), Tensor(KEY), mask_pad=Tensor(PADDING))
    assert_close(found, wanted.detach())


def test_wrong_shapes_are_named():
    layer = nn.MultiHeadAttention(4, 2)
    with pytest.raises(ShapeError, match=r"mask_pad of shape \[2, 3\]"):
        layer.attention_weights(Tensor(QUERY), mask_pad=Tensor(PADDING))
    with pytest.raises(ShapeError, match="expected 5 or more keys"):
        layer.attention_weights(Tensor(KEY), Tensor(QUERY), causal=True)
