"""Shared key heads, a bias, a scale, filling a cache by hand, and long inputs in blocks."""

import itertools
import tracemalloc

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, errors, nn
from burngen.backend.kernels import attention_of
from burngen.nn import functional as F
from tests.gradients import check_gradients
from tests.nn.sequence_support import dense, normal, varied
from tests.support import assert_close

Q, K, V = normal(2, 4, 3, 2), normal(2, 2, 5, 2), normal(2, 2, 5, 2, seed=1)
BIAS = normal(4, 3, 5)
MASK = np.arange(5) >= np.array([4, 2]).reshape(2, 1, 1, 1)


def plain(q, k, v, bias=0, mask=False, causal=False, scale=None):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1).astype("float64") for x in (k, v))
    scores = q @ k.mT * (q.shape[3] ** -0.5 if scale is None else scale) + bias
    later = ~np.tri(q.shape[2], k.shape[2], k.shape[2] - q.shape[2], bool)
    exps = np.where(mask | (later & causal), 0, np.exp(scores))
    return exps / exps.sum(-1, keepdims=True) @ v


def everything(q, k, v, bias):
    return F.attention(q, k, v, bias=bias, mask=Tensor(MASK), causal=True, scale=0.4)


def test_values_and_gradients(backend):
    expected = plain(Q, K, V, BIAS, MASK, True, 0.4)
    assert_close(everything(*map(Tensor, (Q, K, V, BIAS))), expected, dtype="float32")
    check_gradients(everything, Q, K, V, BIAS)


@pytest.mark.slow
def test_jax_differentiates_it_as_the_tape_does(jax):
    inputs = [Tensor(x).require_grad() for x in (Q, K, V, BIAS)]
    grads = (everything(*inputs) ** 2).sum().backward()
    loss = jax.grad(lambda arrays: (everything(*map(Tensor, arrays)) ** 2).sum().array)
    for x, theirs in zip(inputs, jax.jit(loss)([Q, K, V, BIAS]), strict=True):
        assert_close(x.grad(grads), theirs)


def test_a_bias_of_minus_infinity_is_a_mask(backend):
    mask = MASK | np.array([True, False]).reshape(2, 1, 1, 1)  # The whole first row.
    results = []
    for option in ({"mask": Tensor(mask)}, {"bias": Tensor(np.where(mask, -np.inf, 0))}):
        query = Tensor(Q).require_grad()
        out = F.attention(query, Tensor(K), Tensor(V), **option)
        results.append([out.numpy(), query.grad((out**2).sum().backward()).numpy()])
    assert np.isfinite(results).all()
    assert_close(*results)


def test_a_wider_bias_does_not_widen_the_result(backend):
    out = F.attention(*(Tensor(x, "float16") for x in (Q, K, V)), bias=Tensor(BIAS))
    assert_close(out, plain(Q, K, V, BIAS), dtype="float16")


def test_a_cache_that_was_filled_by_hand(backend):
    bias = normal(7)

    @bg.jit
    def read(cache):
        return F.attention(Tensor(Q), cache=cache, causal=True, bias=Tensor(bias))

    cache = nn.AttentionCache(2, 2, 7, 2)
    with pytest.raises(errors.IndexingError, match="3 or more keys, got one at position 0"):
        read(cache)
    for part in (np.s_[:, :, :2], np.s_[:, :, 2:]):
        cache.append(Tensor(K[part]), Tensor(V[part]))
    assert_close(cache.keys[:, :, :5], K)
    assert_close(read(cache), plain(Q, K, V, normal(7)[:5], causal=True))
    assert int(cache.position) == 5
    with pytest.raises(errors.IndexingError, match="at position 5 has no room for 5 more"):
        cache.append(Tensor(K), Tensor(V))
    cache.position = Tensor(4)
    assert_close(read(cache), plain(Q, K[:, :, :4], V[:, :, :4], normal(7)[:4], causal=True))


def test_the_layers_settings(backend):
    mha, weights = varied(nn.MultiHeadAttention(8, 4, 0, n_heads_kv=2, kdim=3, vdim=5, scale=0.3))
    inputs = {"query": normal(2, 3, 8), "key": normal(2, 5, 3), "value": normal(2, 5, 5)}
    heads = (
        dense(weights, name, x).reshape(*x.shape[:2], -1, 2).swapaxes(1, 2)
        for name, x in inputs.items()
    )
    mixed = plain(*heads, BIAS, scale=0.3).swapaxes(1, 2).reshape(2, 3, 8)
    query, key, value = map(Tensor, inputs.values())
    out = mha(query, key, value, bias=Tensor(BIAS))
    assert_close(out, dense(weights, "output", mixed))
    assert_close(mha(query, projected=mha.project(key, value), bias=Tensor(BIAS)), out)


def test_decoding_with_shared_heads_and_a_bias(backend):
    mha, x, bias = nn.MultiHeadAttention(8, 4, 0, n_heads_kv=1), normal(2, 3, 8), Tensor(BIAS)
    cache = mha.new_cache(2, 5)
    assert cache.keys.shape == (2, 1, 5, 2)
    step = bg.jit(lambda mha, x, bias, cache: mha(x, bias=bias, causal=True, cache=cache))
    steps = [step(mha, Tensor(x[:, [at]]), bias[:, at : at + 1], cache) for at in range(3)]
    assert_close(bg.concat(steps, 1), mha(Tensor(x), bias=bias[..., :3], causal=True))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"key": normal(2, 3, 5, 2), "value": normal(2, 3, 5, 2)}, "ShapeError", "heads divide"),
        ({"value": normal(2, 4, 5, 2)}, "ShapeError", r"value of shape \[2, 2, 5, d_v\]"),
        ({"value": None}, "ArgumentError", "both key and value"),
        ({"bias": MASK}, "DTypeError", "bias of floats, got bool.*pass a mask"),
        ({"bias": normal(2, 3, 5)}, "ShapeError", r"bias that broadcasts to \(2, 4, 3, 5\)"),
        ({"scale": float("nan")}, "ArgumentError", "scale"),
    ],
)
def test_refusals(options, error, words):
    given = {"query": Q, "key": K, "value": V} | options
    with pytest.raises(getattr(errors, error), match=words):
        F.attention(**{k: Tensor(x) if isinstance(x, np.ndarray) else x for k, x in given.items()})


def test_the_layers_refusals():
    with pytest.raises(errors.ArgumentError, match="n_heads_kv must divide n_heads, got 3 and 4"):
        nn.MultiHeadAttention(8, 4, n_heads_kv=3)
    mha, x = nn.MultiHeadAttention(8, 4), Tensor(normal(2, 3, 8))
    with pytest.raises(errors.ArgumentError, match="projected replaces key and value"):
        mha(x, x, projected=mha.project(x))
    with pytest.raises(errors.ArgumentError, match=r"the pair that project\(\) returns"):
        mha(x, projected=x)
    with pytest.raises(errors.ShapeError, match=r"projected keys of shape \[2, 4, keys, 2\]"):
        mha(x, projected=mha.project(x[:1]))


QUICK = (4, 7, 9), {"dropout": 0.3, "quiet_softmax": True, "causal": True}, False
BLOCKED = [
    pytest.param(*case, marks=() if case == QUICK else pytest.mark.slow)
    for case in itertools.product(
        [(), (9,), (7, 1), (4, 7, 9), (2, 1, 7, 9)],
        [{}, {"causal": True}, {"dropout": 0.3, "quiet_softmax": True, "causal": True}],
        [False, True],
    )
]


@pytest.mark.parametrize(("bias_shape", "options", "cached"), BLOCKED)
def test_blocks_give_what_the_whole_gives(backend, monkeypatch, bias_shape, options, cached):
    arrays = normal(2, 4, 7, 3), normal(2, 2, 9, 3), normal(2, 2, 9, 3, seed=1), normal(*bias_shape)

    def results():
        bg.seed(0)
        query, key, value, bias = inputs = [Tensor(x).require_grad() for x in arrays]
        given = {"bias": bias, "mask": Tensor(normal(2, 1, 7, 9) > 0), **options}
        if cached:  # Rewound, so that the last slot is to be hidden.
            cache = nn.AttentionCache(2, 2, 9, 3)
            cache.append(key, value)
            cache.position = Tensor(8)
            out = F.attention(query, cache=cache, **given)
        else:
            out = F.attention(query, key, value, **given)
        grads = (out**2).sum().backward()
        return [out, *(x.grad(grads) for x in inputs)]

    whole, kernels = results(), attention_of(Tensor(0).array)
    monkeypatch.setattr(kernels, "is_long", lambda query, key: True)
    monkeypatch.setattr(kernels, "_ROWS", 3)
    for ours, expected in zip(results(), whole, strict=True):
        assert_close(ours, expected, dtype="float32")


def test_a_long_step_compiles_to_little_memory(jax):
    def loss(*arrays):
        return F.attention(*map(Tensor, arrays), causal=True).sum().array

    x = jax.ShapeDtypeStruct((1, 2, 4096, 4), "float32")
    memory = jax.jit(jax.grad(loss, (0, 1, 2))).lower(x, x, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2 * 4096 * 4096 * 4 / 3


def test_a_long_training_step_never_holds_all_its_scores():
    arrays = [normal(1, 2, 2048, 4, seed=seed) for seed in range(3)]
    with bg.use_backend("numpy"):
        inputs = [Tensor(x).require_grad() for x in arrays]
        tracemalloc.start()
        try:
            out = F.attention(*inputs, causal=True)
            out.sum().backward()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert peak < 2 * 2048 * 2048 * 4 / 3
    assert_close(out[:, :, -300:], plain(arrays[0][:, :, -300:], *arrays[1:], causal=True))
