"""The transformer layers with additive masks, and without biases of their own."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from tests.nn.sequence_support import normal
from tests.support import assert_close

X, MEMORY = normal(2, 3, 4), normal(2, 5, 4)


def test_a_bias_of_minus_infinity_is_a_mask(backend):
    encoder, decoder = nn.TransformerEncoder(4, 8, 2, 2, 0), nn.TransformerDecoder(4, 8, 2, 2, 0)
    x, memory = Tensor(X), Tensor(MEMORY)
    masks = [Tensor(np.eye(3, keys, 1, bool)) for keys in (3, 5)]
    own, other = (bg.where(mask, -np.inf, 0.0).require_grad() for mask in masks)
    assert_close(
        bg.jit(lambda m, x: m(x, bias=own.detach()))(encoder, x), encoder(x, mask_attn=masks[0])
    )
    out = decoder(x, memory, target_bias=own, memory_bias=other)
    assert_close(out, decoder(x, memory, target_mask_attn=masks[0], memory_mask_attn=masks[1]))
    grads = (out * X).sum().backward()
    assert own.grad(grads).any().item() and other.grad(grads).any().item()


@pytest.mark.parametrize("kind", [nn.TransformerEncoder, nn.TransformerDecoder])
def test_without_biases_only_weights_and_gammas_are_left(kind):
    names = {path.rpartition(".")[2] for path in kind(4, 8, 2, 2, bias=False).state_dict()}
    assert names == {"weight", "gamma"}


@pytest.mark.parametrize("bias", [True, False])
def test_float_masks_are_pytorchs(bias):
    torch, own, other = pytest.importorskip("torch"), normal(3, 3), normal(3, 5)
    for name, inputs, masks in [
        ("TransformerEncoderLayer", [X], {"bias": own}),
        ("TransformerDecoderLayer", [X, MEMORY], {"target_bias": own, "memory_bias": other}),
    ]:
        theirs = getattr(torch.nn, name)(4, 2, 8, 0.0, "gelu", batch_first=True, bias=bias)
        ours = getattr(nn, name)(4, 8, 2, 0.0, bias=bias)
        ours.load_state_dict(theirs.state_dict(), layout="pytorch")
        found = ours(*map(Tensor, inputs), **{k: Tensor(mask) for k, mask in masks.items()})
        assert_close(found, theirs(*map(torch.tensor, [*inputs, *masks.values()])).detach())
