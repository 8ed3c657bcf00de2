"""A nan, an infinity or a huge value changes only the results that depend on it."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.backend.kernels import attention_of
from burngen.nn import functional as F
from tests.support import assert_close

JUNK = (np.nan, np.inf, 1e30)


def draw(*shape):
    """Positive numbers, so that no dependency cancels."""
    return np.random.default_rng(len(shape)).uniform(0.5, 1, shape).astype(np.float32)


def conv(*kernel, function=F.conv2d, **options):
    return lambda x: function(x, Tensor(draw(*kernel)), **options)


LINEAR = {
    "large conv": (conv(16, 16, 3, 3, padding=1), (2, 16, 20, 20)),
    "strided conv": (conv(16, 16, 3, 3, stride=2), (2, 16, 41, 41)),
    "dilated conv": (conv(2, 3, 3, 3, dilation=2), (2, 3, 12, 12)),
    "grouped conv": (conv(4, 2, 3, 3, groups=2), (2, 4, 9, 9)),
    "depthwise conv": (conv(4, 1, 3, 3, groups=4), (2, 4, 9, 9)),
    "wide depthwise conv": (conv(16, 1, 3, 3, groups=16, padding=1), (2, 16, 9, 9)),
    "transposed conv": (conv(3, 2, 3, 3, function=F.conv_transpose2d, stride=2), (2, 3, 9, 9)),
    "average pool": (lambda x: F.avg_pool2d(x, 3, 2, 1), (2, 2, 9, 9)),
    "adaptive pool": (lambda x: F.adaptive_avg_pool2d(x, (4, 6)), (2, 2, 9, 14)),
    "nearest": (lambda x: F.interpolate(x, (13, 7)), (2, 2, 9, 9)),
    "bilinear": (lambda x: F.interpolate(x, (14, 8), mode="bilinear"), (2, 2, 9, 9)),
    "bicubic": (lambda x: F.interpolate(x, (14, 8), mode="bicubic"), (2, 2, 9, 9)),
    "unfold": (lambda x: F.unfold4d(x, 3), (2, 2, 9, 9)),
    "fold": (lambda x: F.fold4d(x, (9, 9), 3, stride=2), (2, 18, 16)),
    "cumsum": (lambda x: x.cumsum(1), (2, 1300, 2)),
}


def assert_confined(function, x, at, inside):
    clean = function(x)
    assert not inside.all()
    for junk in JUNK:
        spoilt = x.copy()
        spoilt[at] = junk
        np.testing.assert_array_equal(function(spoilt)[~inside], clean[~inside], err_msg=str(junk))


def middle(x):
    return tuple(size // 2 for size in x.shape)


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_operation_and_its_gradient(backend, name):
    operation, shape = LINEAR[name]
    x = draw(*shape)

    def forward(x):
        return operation(Tensor(x)).numpy()

    def backward(grad):
        leaf = Tensor(x).require_grad()
        return leaf.grad((operation(leaf) * Tensor(grad)).sum().backward()).numpy()

    for function, given in ((forward, x), (backward, draw(*forward(x).shape))):
        impulse = np.zeros_like(given)
        impulse[middle(given)] = 1
        # The threshold keeps the rounding of a fast path from passing for a dependency.
        assert_confined(function, given, middle(given), abs(function(impulse)) > 1e-5)


@pytest.mark.parametrize("size", [3, 4])
def test_max_pooling(backend, size):
    x, inside = draw(2, 2, 9, 9), np.zeros((2, 2, 10 - size, 10 - size), bool)
    inside[1, 1, 5 - size : 5, 5 - size : 5] = True
    assert_confined(lambda x: F.max_pool2d(Tensor(x), size, 1).numpy(), x, middle(x), inside)


def test_local_response_norm(backend):
    x, inside = draw(2, 9, 2, 2), np.zeros((2, 9, 2, 2), bool)
    inside[1, 3:6, 1, 1] = True
    assert_confined(lambda x: nn.LocalResponseNorm(3)(Tensor(x)).numpy(), x, middle(x), inside)


BY_ROW = {
    "quantized product": (lambda: nn.Linear(512, 300).quantize_weights(), (3, 512)),
    "half product": (lambda: nn.Linear(512, 300, dtype="bfloat16"), (3, 512)),
    "layer norm": (lambda: nn.LayerNorm(5), (3, 4, 5)),
    "group norm": (lambda: nn.GroupNorm(2, 4), (3, 4, 5)),
    "stored batch norm": (lambda: nn.BatchNorm(4).valid(), (3, 4, 5)),
    "softmax": (lambda: lambda x: x.softmax(), (3, 4, 5)),
    "max pool": (lambda: nn.MaxPool2d(3, 2), (3, 2, 7, 7)),
    "attention": (lambda: lambda x: F.attention(x, x, x, causal=True), (3, 2, 4, 5)),
}


@pytest.mark.parametrize("name", BY_ROW)
def test_the_other_rows_of_a_batch_and_their_gradients(backend, name):
    make, shape = BY_ROW[name]
    layer, x, inside = make(), draw(*shape), np.zeros(3, bool)
    inside[1] = True

    def run(x):
        leaf = Tensor(x).require_grad()
        out = layer(leaf)
        slope = leaf.grad((out * out).sum().backward())
        return np.hstack([one.numpy().reshape(3, -1) for one in (out, slope)])

    assert_confined(run, x, middle(x), inside)


@pytest.mark.parametrize(("channels", "groups"), [(16, 1), (4, 2), (4, 4), (16, 16)])
def test_a_kernels_gradient_spares_the_other_channels(backend, channels, groups):
    x, depth = draw(2, channels, 21, 21), channels // groups
    inside, outputs = np.zeros((channels, depth), bool), np.arange(channels)
    group, channel = divmod(channels // 2, depth)
    inside[outputs // depth == group, channel] = True

    def slope(x):
        weight = Tensor(draw(channels, depth, 3, 3)).require_grad()
        return weight.grad(F.conv2d(Tensor(x), weight, groups=groups).sum().backward()).numpy()

    assert_confined(slope, x, middle(x), inside)


@pytest.mark.parametrize("kind", [nn.Rnn, nn.Lstm, nn.Gru])
def test_a_recurrence_spares_other_rows_earlier_steps_and_padding(backend, kind):
    layer, x = kind(3, 3), draw(2, 6, 3)

    def run(x, lengths=None):
        """The result and the input's gradient."""
        leaf = Tensor(x).require_grad()
        out = layer(leaf, lengths=lengths)
        out = out[0] if isinstance(out, tuple) else out
        return np.stack([out.numpy(), leaf.grad(out.sum().backward()).numpy()])

    inside = np.zeros((2, *x.shape), bool)
    inside[0, 1, 3:] = inside[1, 1] = True
    assert_confined(run, x, middle(x), inside)
    assert_confined(lambda x: run(x, [6, 3]), x, middle(x), np.zeros_like(inside))


@pytest.fixture(params=["whole", "in blocks"])
def path(request, backend, monkeypatch):
    if request.param == "in blocks":
        kernels = attention_of(Tensor(0.0).array)
        monkeypatch.setattr(kernels, "is_long", lambda query, key: query.shape[2] > 3)
        monkeypatch.setattr(kernels, "_ROWS", 3)


IS_FIFTH = np.arange(7) == 4
HIDING = {
    "mask": lambda: {"mask": Tensor(IS_FIFTH)},
    "bias": lambda: {"bias": Tensor(np.where(IS_FIFTH, -np.inf, 0.5))},
}


@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize("how", HIDING)
def test_a_hidden_key_changes_no_result_and_no_gradient(path, how, queries):
    query, key, value = draw(1, 4, queries, 3), draw(1, 2, 7, 3), draw(1, 2, 7, 3) ** 2

    def run(*arrays, **options):
        leaves = [Tensor(x).require_grad() for x in arrays]
        out = F.attention(*leaves, **options)
        grads = (out * out).sum().backward()
        return [out.numpy(), *(x.grad(grads).numpy() for x in leaves)]

    expected = run(query, key[:, :, ~IS_FIFTH], value[:, :, ~IS_FIFTH])
    expected[2:] = [np.insert(grad, 4, 0, axis=2) for grad in expected[2:]]
    for junk in (np.nan, -np.inf, 3e38):
        key[:, :, 4] = value[:, :, 4] = junk
        for found, wanted in zip(run(query, key, value, **HIDING[how]()), expected, strict=True):
            assert_close(found, wanted)


def test_jax_grad_ignores_a_hidden_key_too(jax):
    def slope(junk):
        key = np.where(IS_FIFTH[:, None], np.float32(junk), draw(1, 1, 7, 3))

        def loss(query):
            out = F.attention(Tensor(query), Tensor(key), Tensor(key), mask=Tensor(IS_FIFTH))
            return out.sum().array

        return jax.grad(loss)(draw(1, 1, 2, 3))

    for junk in (np.nan, 3e38):
        assert_close(slope(junk), slope(0))


def test_a_causal_query_meets_no_later_key(path):
    x = draw(1, 1, 7, 3)
    later = np.zeros(x.shape, bool)
    later[:, :, 4:] = True

    def attend(key, value):
        return F.attention(Tensor(x), Tensor(key), Tensor(value), causal=True).numpy()

    assert_confined(lambda key: attend(key, x), x, (0, 0, 4, 1), later)
    later[..., ::2] = False
    value = x.copy()
    for junk in (np.nan, np.inf, -np.inf):
        value[0, 0, 4, 1] = junk
        assert_close(attend(x, value), np.where(later, junk, attend(x, x)))


def test_heads_that_share_keys_may_hide_different_ones(backend):
    query, key = Tensor(draw(1, 2, 1, 1)), Tensor.ones((1, 1, 2, 1))
    mask = Tensor([False, True, False, False]).reshape(1, 2, 1, 2)
    out = F.attention(query, key, Tensor([3, np.inf]).reshape(key.shape), mask=mask)
    assert out.flatten().tolist() == [3, np.inf]


@pytest.mark.parametrize("added", [1, 2])
@pytest.mark.parametrize("is_appended_first", [False, True])
def test_a_rewound_cache_ignores_its_later_slots(backend, added, is_appended_first):
    x = draw(1, 2, 1 + added, 3)
    new = Tensor(x[:, :, 1:])
    expected = F.attention(new, Tensor(x), Tensor(x), causal=True)

    @bg.jit
    def step(cache, new):
        if is_appended_first:
            cache.append(new, new)
            return F.attention(new, cache=cache, causal=True)
        return F.attention(new, new, new, cache=cache, causal=True)

    for junk in (np.nan, np.inf, 3e38):
        cache, old = nn.AttentionCache(1, 2, 6, 3), np.full((1, 2, 5, 3), junk, np.float32)
        old[:, :, 0] = x[:, :, 0]
        cache.append(Tensor(old), Tensor(old))
        cache.position = Tensor(1)
        assert_close(F.attention(new, cache=cache), np.repeat(x[:, :, :1], added, 2))
        assert_close(step(cache, new), expected)
