"""CrossAttention and TransformerDecoder, and the encodings of position that decoders use."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, errors, nn
from burngen.tensor.ops.attention import rotate
from tests.gradients import check_gradients
from tests.nn import sequence_support as plain
from tests.nn.sequence_support import below, normal, varied
from tests.support import assert_close

X, MEMORY = normal(2, 3, 4), normal(2, 5, 4)
PAD = np.arange(5) >= np.array([[5], [2]])


def test_cross_attention(backend):
    layer, weights = varied(nn.CrossAttention(4, 7, n_heads=4, n_heads_kv=2, d_head=3, dropout=0))
    for path in ("key.weight", "key.bias", "value.weight", "value.bias"):  # A head for each query.
        rows = weights[path].shape[:-1]
        weights[path] = weights[path].reshape(*rows, 2, 3).repeat(2, -2).reshape(*rows, 12)
    context = normal(2, 5, 7)
    expected = plain.attention(weights, X, context, context, 4, PAD[:, None])
    assert_close(layer(Tensor(X), Tensor(context), Tensor(PAD)), expected, dtype="float32")
    projected = layer.project(Tensor(context))
    assert projected[0].shape == (2, 2, 5, 3)
    assert_close(layer(Tensor(X), mask=Tensor(PAD), projected=projected), expected)


def decoded(weights, x, norm_first):
    def norm(number, x):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return unit * weights[f"norm_{number}.gamma"] + weights[f"norm_{number}.beta"]

    def own(x):
        return plain.attention(below(weights, "self_attn"), x, x, x, masked=~np.tri(3, dtype=bool))

    def cross(x):
        return plain.attention(below(weights, "cross_attn"), x, MEMORY, MEMORY, 2, PAD[:, None])

    def feed(x):
        inner = plain.dense(weights, "pwff.linear_inner", x)
        return plain.dense(weights, "pwff.linear_outer", inner.clip(0))

    for branch, before, after in ((own, 3, 1), (cross, 1, 2), (feed, 2, 3)):
        x = x + branch(norm(before, x)) if norm_first else norm(after, x + branch(x))
    return x


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_decoder_follows_the_formula(backend, norm_first):
    decoder, weights = varied(
        nn.TransformerDecoder(4, 6, 2, 1, 0, norm_first, activation=nn.Relu())
    )
    out = decoder(Tensor(X), Tensor(MEMORY), causal=True, memory_mask_pad=Tensor(PAD))
    assert_close(out, decoded(below(weights, "layers.0"), X, norm_first), dtype="float32")


def test_decoding_step_by_step(backend):
    decoder, traced = nn.TransformerDecoder(4, 6, 2, 2).valid(), []

    @bg.jit
    def step(decoder, x, **state):
        traced.append(None)
        return decoder(x, causal=True, memory_mask_pad=Tensor(PAD), **state)

    state = {"cache": decoder.new_cache(2, 4), "projected": decoder.project(Tensor(MEMORY))}
    steps = [step(decoder, Tensor(X[:, [at]]), **state) for at in range(3)]
    whole = decoder(Tensor(X), Tensor(MEMORY), causal=True, memory_mask_pad=Tensor(PAD))
    assert_close(bg.concat(steps, 1), whole)
    assert len(traced) == (1 if backend == "jax" else 3)


def test_the_memory_is_given_exactly_once():
    x, decoder, cross = (
        Tensor(X),
        nn.TransformerDecoder(4, 6, 2, 2),
        nn.CrossAttention(4, 4, 2, 1, 2),
    )
    for layer in (decoder, cross):
        with pytest.raises(errors.ArgumentError, match=r"pass either \w+ or projected"):
            layer(x)
        with pytest.raises(errors.ArgumentError, match=r"pass either \w+ or projected"):
            layer(x, x, projected=layer.project(x))
    with pytest.raises(errors.ArgumentError, match="a list of 2 pairs"):
        decoder(x, projected=decoder.project(x)[:1])
    with pytest.raises(errors.ShapeError, match=r"memory of shape \[2, keys, 4\]"):
        decoder(x, x[:1])


def test_rotary_encoding_by_halves(backend):
    x = normal(2, 3, 6)
    turned = (x[..., :3] + 1j * x[..., 3:]) * np.exp(1j * np.outer([2, 3, 4], [1, 1 / 2, 1 / 4]))
    out = nn.RotaryEncoding(5, 6, theta=8, halves=True)(Tensor(x), 2)
    assert_close(out, np.concatenate([turned.real, turned.imag], -1), dtype="float32")


@pytest.mark.parametrize("halves", [False, True])
def test_the_gradients_of_a_rotation(backend, halves):
    check_gradients(
        lambda *inputs: rotate(*inputs, halves=halves), normal(3, 3, 4), normal(2, 3, 4)
    )


@pytest.mark.parametrize("kind", ["rotary", "sinusoids"])
def test_each_row_has_its_own_positions(backend, kind):
    layer = nn.RotaryEncoding(9, 4) if kind == "rotary" else nn.PositionalEncoding(4, 9)
    x, compiled = Tensor(normal(2, 2, 3, 4)), bg.jit(lambda layer, x, offset: layer(x, offset))
    expected = bg.stack([layer(x[0], 6), layer(x[1], 1)])
    assert_close(compiled(layer, x, Tensor([6, 1])), expected)
    assert_close(layer(x.flip(2), Tensor([[8, 7, 6], [3, 2, 1]])), expected.flip(2))
    for offsets, outside in (([0, 7], 9), ([-1, 0], -1)):
        with pytest.raises(errors.IndexingError, match=f"position {outside} is outside its 9"):
            compiled(layer, x, Tensor(offsets))
    with pytest.raises(errors.ShapeError, match=r"\[batch\] or \[batch, length\].*Got \(3,\)"):
        layer(x, Tensor([0, 1, 2]))
