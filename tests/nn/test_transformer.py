import math
import pickle

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, errors, nn
from tests.gradients import check_gradients
from tests.nn import sequence_support as plain
from tests.nn.sequence_support import below, dense, normal, varied
from tests.support import assert_close

X = normal(2, 3, 4)
PAD = np.array([[0, 0, 1], [0, 0, 0]], bool)
FUTURE = np.triu(np.ones((3, 3), bool), 1)


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


def feed_forward(weights, x, activation=gelu):
    return dense(weights, "linear_outer", activation(dense(weights, "linear_inner", x)))


def encoder_layer(weights, x, norm_first, activation=gelu, epsilon=1e-5, **options):
    def norm(name, x):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + epsilon)
        return unit * weights[f"{name}.gamma"] + weights[f"{name}.beta"]

    def attend(x):
        return plain.attention(below(weights, "mha"), x, x, x, **options)

    if norm_first:
        x = x + attend(norm("norm_2", x))
        return x + feed_forward(below(weights, "pwff"), norm("norm_1", x), activation)
    x = norm("norm_1", x + attend(x))
    return norm("norm_2", x + feed_forward(below(weights, "pwff"), x, activation))


def test_feed_forward(backend):
    block, weights = varied(nn.PositionWiseFeedForward(4, 6, dropout=1))
    assert_close(block.valid()(Tensor(X)), feed_forward(weights, X), dtype="float32")
    assert_close(block(Tensor(X)), np.broadcast_to(weights["linear_outer.bias"], X.shape))


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("custom", [False, True])
def test_encoder(backend, norm_first, custom):
    options = {"activation": nn.Tanh(), "epsilon": 0.1, "quiet_softmax": True} if custom else {}
    formula = {"activation": np.tanh, "epsilon": 0.1, "quiet": True} if custom else {}
    encoder, weights = varied(nn.TransformerEncoder(4, 6, 2, 2, norm_first=norm_first, **options))
    expected, masked = X, PAD[:, None] | FUTURE
    for at in range(2):
        own = below(weights, f"layers.{at}")
        expected = encoder_layer(own, expected, norm_first, masked=masked, **formula)
    for masks in ({"mask_attn": Tensor(FUTURE)}, {"causal": True}):
        out = encoder.valid()(Tensor(X), mask_pad=Tensor(PAD), **masks)
        assert_close(out, expected, dtype="float32")


def test_both_branches_end_in_dropout():
    assert_close(nn.TransformerEncoderLayer(4, 6, 2, dropout=1, norm_first=True)(Tensor(X)), X)


@pytest.mark.parametrize("norm_first", [False, True])
def test_encoder_gradients(norm_first):
    encoder = nn.TransformerEncoder(4, 6, 2, 2, 0, norm_first, dtype="float64")
    check_gradients(lambda x: encoder(x, mask_pad=Tensor(PAD), causal=True), X)


def test_cached_decoding_equals_the_full_pass(backend):
    encoder = varied(nn.TransformerEncoder(4, 6, 2, 2))[0].valid()
    step = bg.jit(lambda encoder, x, cache: encoder(x, causal=True, cache=cache))
    cache = encoder.new_cache(2, 5)
    out = np.concatenate([step(encoder, Tensor(X[:, [t]]), cache) for t in range(3)], 1)
    assert_close(out, encoder(Tensor(X), causal=True))
    for wrong in (cache[0], cache[:1], cache[:1] * 2):
        with pytest.raises(errors.ArgumentError, match="list of 2 distinct caches"):
            encoder(Tensor(X), cache=wrong)


def test_each_layer_has_its_own_copy_of_a_learned_activation():
    encoder = nn.TransformerEncoder(4, 6, 2, 3, activation=nn.PRelu())
    assert len({param.id for path, param in encoder.named_params() if "gelu" in path}) == 3


def test_positional_encoding(backend):
    table = [
        [(math.sin, math.cos)[c % 2](t / 50 ** ((c - c % 2) / 5)) for c in range(5)]
        for t in range(6)
    ]
    encoding, x = nn.PositionalEncoding(5, 6, 50), normal(2, 3, 5)
    assert_close(encoding(Tensor(x)), x + table[:3], dtype="float32")
    assert_close(encoding(Tensor(x), offset=3), x + table[3:])
    assert encoding(Tensor(x, "float16")).dtype == "float16"
    assert encoding.state_dict() == {}


def rotated(x, start, theta=10_000, slower=1):
    positions = start + np.arange(x.shape[-2])[:, None]
    turns = np.exp(1j * positions / slower / theta ** (np.arange(0, x.shape[-1], 2) / x.shape[-1]))
    return (x.astype("float64").view("complex128") * turns).view("float64")


def test_rotary_encoding(backend):
    rotary = nn.RotaryEncoding(6, 4, theta=50)
    assert_close(rotary(Tensor(X)), rotated(X, 0, 50), dtype="float32")
    assert_close(rotary(Tensor(X[0]), 2), rotated(X[0], 2, 50))
    far = nn.RotaryEncoding(6, 4, start_offset=100_000)
    assert_close(far(Tensor(X), Tensor(1)), rotated(X, 100_001))


def test_rotary_frequencies_are_scaled(backend):
    given = []

    def scale(frequencies):
        given.append(frequencies.tolist())
        return bg.where(frequencies < 0.5, frequencies / Tensor(3.0), frequencies)

    rotary = nn.RotaryEncoding(6, 4, theta=100, start_offset=100_000, scale_frequencies=scale)
    assert given == [[1, 0.1]] and rotary.devices() == [backend]
    expected = rotated(X, 100_002, 100, np.array([1, 3]))
    for layer in (rotary, pickle.loads(pickle.dumps(rotary))):
        assert_close(layer(Tensor(X), 2), expected, dtype="float32")
    same = nn.RotaryEncoding(6, 4, scale_frequencies=lambda frequencies: frequencies)
    assert same.scaled_frequencies is None
    assert_close(same.freq_complex, nn.RotaryEncoding(6, 4).freq_complex, tol=0)


@pytest.mark.parametrize(
    ("scale", "words"),
    [
        (4, "scale_frequencies must be a function, such as .* got int"),
        (lambda f: None, "the result of scale_frequencies to be a Tensor, got NoneType"),
        (lambda f: f[:1], r"scale_frequencies of shape \[2\], got \(1,\)"),
        (lambda f: f > 0, "scale_frequencies to be floats, got bool"),
        (lambda f: f * np.inf, "scale_frequencies to be finite"),
    ],
)
def test_bad_scaled_frequencies_are_refused(backend, scale, words):
    with pytest.raises(bg.BurngenError, match=f"RotaryEncoding: .*{words}"):
        nn.RotaryEncoding(6, 4, scale_frequencies=scale)


def test_rotary_gradients():
    rotary = nn.RotaryEncoding(6, 4, dtype="float64")
    check_gradients(lambda x: rotary(x, 1), X)


def test_a_tensor_offset_compiles_once_and_is_never_clamped(backend):
    traces = []

    @bg.jit
    def step(rotary, x, offset):
        traces.append(1)
        return rotary(x, offset)

    rotary = nn.RotaryEncoding(6, 4)
    for offset in range(4):
        assert_close(step(rotary, Tensor(X), Tensor(offset)), rotated(X, offset))
    assert len(traces) == (1 if backend == "jax" else 4)
    for offset in (4, -1):
        with pytest.raises(errors.IndexingError, match=f"from offset {offset} do not fit its 6"):
            step(rotary, Tensor(X), Tensor(offset))


def test_bad_inputs_name_the_layer(backend):
    x = Tensor(X)
    for call, words in [
        (lambda: nn.TransformerEncoder(6, 6, 2, 1)(x), r"TransformerEncoder: .*6\], got \(2, 3, 4"),
        (lambda: nn.TransformerEncoderLayer(4, 6, 2)(x[0]), r"Layer: .*\[batch, length, 4\], got"),
        (lambda: nn.PositionWiseFeedForward(5, 6)(x), r"FeedForward: .*\[\.\.\., 5\].*\(2, 3, 4"),
        (
            lambda: nn.PositionWiseFeedForward(5, 6, activation=nn.Relu),
            "activation must be a module",
        ),
        (lambda: nn.PositionalEncoding(6, 8)(x), r"PositionalEncoding: .*length, 6\], got \(2, 3"),
        (lambda: nn.PositionalEncoding(4, 2)(x), "PositionalEncoding: 3 positions .* fit its 2"),
        (lambda: nn.PositionalEncoding(4, 8)(x, -1), "offset must be an integer of at least 0"),
        (lambda: nn.RotaryEncoding(8, 4)(x, Tensor([1])), "RotaryEncoding: .* be one integer"),
        (lambda: nn.RotaryEncoding(8, 4)(x > 0), "RotaryEncoding: expected an input of floats"),
        (lambda: nn.RotaryEncoding(8, 3), "RotaryEncoding: d_model must be even, got 3"),
    ]:
        with pytest.raises(bg.BurngenError, match=words):
            call()
