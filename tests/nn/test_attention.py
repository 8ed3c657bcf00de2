from itertools import pairwise

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, errors, nn
from burngen.nn import functional as F
from tests.gradients import check_gradients
from tests.nn import sequence_support as plain
from tests.nn.sequence_support import normal, varied
from tests.support import assert_close

X, MEMORY = normal(2, 3, 4), normal(2, 5, 4)
PAD = np.array([[0, 0, 1], [1, 1, 1]], bool)
FUTURE = np.triu(np.ones((3, 3), bool), 1)


def layer(**options):
    return varied(nn.MultiHeadAttention(4, 2, dropout=0, **options))


@pytest.mark.parametrize("options", [{}, {"quiet_softmax": True}, {"bias": False}])
def test_self_attention(backend, options):
    mha, weights = layer(**options)
    expected = plain.attention(weights, X, X, X, quiet="quiet_softmax" in options)
    assert_close(mha(Tensor(X)), expected, dtype="float32")


def test_cross_attention_and_its_defaults(backend):
    mha, weights = layer()
    x, memory = Tensor(X), Tensor(MEMORY)
    assert_close(mha(x, memory), plain.attention(weights, X, MEMORY, MEMORY))
    assert_close(mha(x, memory, -memory), plain.attention(weights, X, MEMORY, -MEMORY))


def test_a_batch_of_one_with_one_position(backend):
    mha, weights = layer()
    x = X[:1, :1]
    expected = plain.dense(weights, "output", plain.dense(weights, "value", x))
    assert_close(mha(Tensor(x), causal=True), expected)


@pytest.mark.parametrize("low", [-1e4, 0.5])
def test_masks_replace_scores_by_min_float(backend, low):
    mha, weights = layer(min_float=low)
    pairs = normal(2, 3, 3) > 0
    for masks, masked in [
        ({"mask_pad": PAD}, PAD[:, None]),
        ({"mask_attn": pairs}, pairs),
        ({"mask_attn": FUTURE}, FUTURE),
        ({"mask_pad": PAD, "mask_attn": pairs}, PAD[:, None] | pairs),
    ]:
        out = mha(Tensor(X), **{name: Tensor(mask) for name, mask in masks.items()})
        assert_close(out, plain.attention(weights, X, X, X, masked=masked, low=low))


def test_a_fully_masked_row_is_uniform_over_the_keys_that_it_may_see(backend):
    mha, weights = layer()
    values = plain.dense(weights, "value", X[1])
    everything = np.broadcast_to(values.mean(0), (3, 4))
    so_far = values.cumsum(0) / np.arange(1, 4)[:, None]
    for causal, mean in [(False, everything), (True, so_far)]:
        out = mha(Tensor(X), mask_pad=Tensor(PAD), causal=causal)
        assert_close(out[1], plain.dense(weights, "output", mean))


def test_causal_lines_the_last_query_up_with_the_last_key(backend):
    mha, weights = layer()
    masked = np.triu(np.ones((3, 5), bool), 3)
    expected = plain.attention(weights, X, MEMORY, MEMORY, masked=masked)
    assert_close(mha(Tensor(X), Tensor(MEMORY), causal=True), expected)


def test_large_scores_neither_overflow_nor_reveal_the_future(backend):
    query = Tensor(np.full((1, 1, 2, 1), 1e3))
    key, value = Tensor([[[[-1e3], [1e3]]]]), Tensor([[[[1.0], [2.0]]]])
    assert F.attention(query, key, value, causal=True).flatten().tolist() == [1, 2]


def test_half_precision_stays_half(backend):
    mha, weights = varied(nn.MultiHeadAttention(4, 2, dropout=0, dtype="float16"))
    out = mha(Tensor(X, "float16"), mask_pad=Tensor(PAD))
    expected = plain.attention(weights, X, X, X, masked=PAD[:, None])
    assert_close(out, expected, dtype="float16")


def test_dropout_acts_on_the_weights(backend):
    zeros, identity = Tensor(np.zeros((1, 1, 32, 32))), Tensor(np.eye(32)[None, None])
    weights = bg.jit(F.attention)(zeros, zeros, identity, dropout=0.25).numpy()
    assert_close(np.unique(weights), [0, 1 / 32 / 0.75])
    assert 0.2 < (weights == 0).mean() < 0.3


def test_dropout_acts_only_while_training():
    mha, state = varied(nn.MultiHeadAttention(4, 2, dropout=1))
    assert_close(mha(Tensor(X)), np.broadcast_to(state["output.bias"], X.shape))
    assert_close(mha.valid()(Tensor(X)), plain.attention(state, X, X, X))


QKV = [normal(2, 2, 3, 2), normal(2, 2, 5, 2), normal(2, 2, 5, 3)]
SOME = normal(2, 1, 3, 5) > 0.3
SOME[0, 0, 1] = True


@pytest.mark.parametrize("quiet", [False, True])
@pytest.mark.parametrize("dropout", [0, 0.4])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"min_float": -1e4}, {"min_float": 0.7}])
def test_gradients_match_finite_differences(options, dropout, quiet):
    def attend(*inputs):
        bg.seed(1)
        mask = Tensor(SOME) if "min_float" in options else None
        return F.attention(*inputs, mask=mask, dropout=dropout, quiet_softmax=quiet, **options)

    check_gradients(attend, *QKV)


def test_gradients_match_those_of_jax_attention(jax):
    def theirs(*inputs):
        inputs = [x.swapaxes(1, 2) for x in inputs]
        return (jax.nn.dot_product_attention(*inputs, is_causal=True) ** 2).sum()

    def ours(*inputs):
        return (F.attention(*inputs, causal=True) ** 2).sum()

    arrays = [normal(2, 2, 3, 2, seed=seed) for seed in range(3)]
    expected = jax.jit(jax.grad(theirs, (0, 1, 2)))(*arrays)
    by_jax = jax.jit(jax.grad(lambda *xs: ours(*map(Tensor, xs)).array, (0, 1, 2)))(*arrays)
    tensors = [Tensor(array).require_grad() for array in arrays]
    grads = ours(*tensors).backward()
    for tensor, traced, reference in zip(tensors, by_jax, expected, strict=True):
        assert_close(tensor.grad(grads), reference)
        assert_close(traced, reference)


def decoded(mha, x, cache, sizes, **masks):
    parts = x.split(np.cumsum(sizes)[:-1].tolist(), axis=1)
    return Tensor.cat([mha(part, causal=True, cache=cache, **masks) for part in parts], 1)


@pytest.mark.parametrize(("capacity", "quiet"), [(5, False), (7, True)])
def test_cached_decoding_equals_the_full_pass(backend, capacity, quiet):
    mha, x = layer(quiet_softmax=quiet)[0].valid(), Tensor(MEMORY)
    left_padded = Tensor(np.arange(capacity) < np.array([[0], [2]]))
    cache = mha.new_cache(2, capacity)
    out = decoded(mha, x, cache, [2, 1, 2], mask_pad=left_padded)
    assert_close(out, mha(x, causal=True, mask_pad=left_padded[:, :5]))
    assert cache.position.item() == 5


def test_gradients_flow_through_a_cache(backend):
    @bg.jit
    def gradients(mha, x, cache):
        x = x.detach().require_grad()
        outputs = mha(x, causal=True), decoded(mha, x, cache, [2, 1, 2])
        passes = [(out**2).sum().backward() for out in outputs]
        return [[tensor.grad(grads) for grads in passes] for tensor in (x, mha.key.weight)]

    mha = layer()[0]
    for full, cached in gradients(mha, Tensor(MEMORY), mha.new_cache(2, 7)):
        assert_close(cached, full)


def test_forks_and_rewinds_of_a_cache_do_not_disturb_each_other(backend):
    mha, x = layer()[0].valid(), Tensor(MEMORY)
    first = mha.new_cache(2, 7)
    mha(x[:, :2], causal=True, cache=first)
    second, earlier = first.clone(), first.keys
    seen = earlier.numpy().copy()

    def check(cache, *history):
        out = mha(x[:, history[-1], None], causal=True, cache=cache)
        assert_close(out, mha(x[:, list(history)], causal=True)[:, -1:])

    check(first, 0, 1, 2)
    check(second, 0, 1, 4)
    third = first.clone()
    first.position = first.position - 1
    check(first, 0, 1, 3)
    check(third, 0, 1, 2, 3)
    check(second, 0, 1, 4, 3)
    assert_close(earlier, seen, tol=0)


def test_numpy_appends_without_copying_and_keeps_only_what_is_filled():
    mha, x = layer()[0].valid(), Tensor(X)
    cache = mha.new_cache(2, 1000)
    mha(x, cache=cache)
    before = cache.keys
    mha(x[:, :1], cache=cache)
    assert cache.keys.shape == (2, 2, 4, 2)
    assert np.shares_memory(before.array, cache.keys.array)


def test_a_cache_moves_between_backends_in_mid_sequence(jax):
    mha, x = layer()[0].valid(), Tensor(MEMORY)
    full, cache = mha(x, causal=True).numpy(), mha.new_cache(2, 7)
    for device, part in [("jax", np.s_[:, :2]), ("numpy", np.s_[:, 2:3]), ("jax", np.s_[:, 3:])]:
        cache = cache.to_device(device)
        out = mha.to_device(device)(x[part].to_device(device), causal=True, cache=cache)
        assert_close(out, full[part])


@pytest.mark.parametrize("compiled", [False, True])
def test_overflow_raises_and_leaves_the_cache_as_it_was(backend, compiled):
    def step(mha, x, cache):
        return mha(x, causal=True, cache=cache)

    step = bg.jit(step) if compiled else step
    mha = layer()[0].valid()
    cache = mha.new_cache(2, 5)
    step(mha, Tensor(X), cache)
    keys = cache.keys.numpy().copy()
    with pytest.raises(errors.IndexingError, match="capacity 5 at position 3 has no room for 3"):
        step(mha, Tensor(X + 1), cache)
    assert cache.position.item() == 3
    assert_close(cache.keys, keys, tol=0)


def test_decoding_compiles_once_for_all_positions(jax):
    traces = []

    @bg.jit
    def step(mha, x, cache):
        traces.append(x.shape)
        return mha(x, causal=True, cache=cache)

    mha, weights = layer()
    mha, cache = mha.valid(), mha.new_cache(2, 7)
    out = np.concatenate([step(mha, Tensor(MEMORY[:, [t]]), cache) for t in range(5)], 1)
    future = np.triu(np.ones((5, 5), bool), 1)
    assert_close(out, plain.attention(weights, MEMORY, MEMORY, MEMORY, masked=future))
    assert len(traces) == 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("bare", [False, True])
def test_a_cache_holds_the_models_dtype(backend, dtype, bare):
    traces = []

    @bg.jit
    def step(mha, x, cache):
        traces.append(x.shape[1])
        return mha(x, causal=True, cache=cache)

    mha, x = layer()[0].valid().map(lambda weight: weight.astype(dtype)), Tensor(MEMORY, dtype)
    for _ in range(2):
        cache = nn.AttentionCache(2, 2, 5, 2) if bare else mha.new_cache(2, 5)
        out = bg.concat([step(mha, x[:, a:b], cache) for a, b in pairwise([0, 2, 3, 4, 5])], 1)
        assert out.dtype == cache.keys.dtype == cache.values.dtype == dtype
        assert_close(out, mha(x, causal=True))
    assert backend == "numpy" or traces == [2, 1]


@pytest.mark.parametrize("compiled", [False, True])
def test_only_an_empty_cache_changes_its_dtype(backend, compiled):
    def step(mha, x, cache):
        return mha(x, cache=cache)

    step = bg.jit(step) if compiled else step
    mha = layer()[0].valid().map(lambda weight: weight.astype("float16"))
    cache = mha.new_cache(2, 7)
    assert step(mha, Tensor(X), cache).dtype == cache.keys.dtype == "float32"
    with pytest.raises(errors.DTypeError, match="a cache of float16, got 3 positions of float32"):
        step(mha, Tensor(X, "float16"), cache)
    assert cache.keys.dtype == "float32" and cache.position.item() == 3


def test_bad_inputs_name_the_layer(backend):
    mha, x, memory = layer()[0], Tensor(X), Tensor(MEMORY)
    half = nn.AttentionCache(2, 2, 5, 2, dtype="float16")
    for call, words in [
        (lambda: mha(x[0]), "query of shape [batch, queries, 4], got (3, 4)"),
        (lambda: mha(X), "query to be a Tensor, got ndarray"),
        (lambda: mha(x, memory[:1]), "key of shape [2, keys, 4], got (1, 5, 4)"),
        (lambda: mha(x, memory, x), "value of shape [2, 5, 4], got (2, 3, 4)"),
        (lambda: mha(x, memory, mask_pad=Tensor(PAD)), "mask_pad of shape [2, 5], got (2, 3)"),
        (lambda: mha(x, mask_attn=Tensor(PAD)), "mask_attn of shape [3, 3], got (2, 3)"),
        (lambda: mha(x, mask_pad=Tensor(PAD, "int32")), "mask_pad to be bool, with true meaning"),
        (lambda: mha(memory, x, causal=True), "5 or more keys for 5 queries, got 3"),
        (
            lambda: mha(x, cache=mha.new_cache(1, 5)),
            "cached keys of shape [2, 2, slots, 2], got (1",
        ),
        (lambda: mha(x, cache=half), "a cache of float32, got float16"),
    ]:
        with pytest.raises(bg.BurngenError) as caught:
            call()
        assert f"MultiHeadAttention: expected {words}" in str(caught.value)
    with pytest.raises(errors.ArgumentError, match="n_heads must divide d_model, got 3 and 4"):
        nn.MultiHeadAttention(4, 3)
    with pytest.raises(errors.ShapeError, match=r"attention: .* broadcasts to \(2, 2, 3, 5\)"):
        F.attention(*map(Tensor, QKV), mask=Tensor(PAD))


@pytest.mark.parametrize("width", [1, 2])
def test_huge_scores_pick_the_best_key(backend, width):
    x = (np.random.default_rng(0).normal(size=(1, 8, 16, width)) * 1e6).astype("float32")
    best = (x.astype("float64") @ x.swapaxes(2, 3)).argmax(-1)
    out = F.attention(Tensor(x), Tensor(x), Tensor(x))
    assert_close(out, np.take_along_axis(x, best[..., None], 2))
