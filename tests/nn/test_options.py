"""The corners of layers and losses that test_like_torch.py has no twin for."""

import itertools
import math
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.errors import ArgumentError, DTypeError, IndexingError, LoadingError, ShapeError
from burngen.nn import functional as F
from tests.gradients import check_gradients
from tests.interop.models import Later, wave
from tests.nn.layer_support import draw
from tests.support import assert_close

RECURRENT = {
    "Lstm": lambda: nn.Lstm(2, 3),
    "Gru": lambda: nn.Gru(2, 3, reset_after=False),
    "reversed": lambda: nn.Rnn(2, 3, reverse=True, clip=0.5),
    "BiLstm": lambda: nn.BiLstm(2, 3),
}


def results(layer, x, **options):
    """The outputs, and the last states with the batch before their last axis."""
    out = layer(x, **options)
    if isinstance(out, Tensor):
        return out, []
    return out[0], [out[1].cell, out[1].hidden] if isinstance(out[1], nn.LstmState) else [out[1]]


@pytest.mark.parametrize("build", RECURRENT.values(), ids=RECURRENT)
def test_a_padded_row_gives_what_it_would_alone(build):
    layer, (x,), lengths = build(), draw((3, 4, 2)), [2, 4, 1]
    for row, length in enumerate(lengths):
        x[row, length:] = np.nan
    padded = Tensor(x).require_grad()
    out, states = results(layer, padded, lengths=lengths)
    grads = sum(each.sum() for each in (out, *states)).backward()
    assert all(np.isfinite(param.grad(grads).numpy()).all() for _, param in layer.named_params())
    for row, length in enumerate(lengths):
        alone = Tensor(x[row : row + 1, :length]).require_grad()
        own, own_states = results(layer, alone)
        slope = alone.grad(sum(each.sum() for each in (own, *own_states)).backward())
        after = [(0, 4 - length), (0, 0)]
        assert_close(out[row], own[0].pad(after))
        assert_close(padded.grad(grads)[row], slope[0].pad(after))
        for state, expected in zip(states, own_states, strict=True):
            assert_close(state[..., row, :], expected[..., 0, :])


def test_lengths_may_change_between_compiled_calls(backend):
    layer, x = nn.BiGru(2, 3), Tensor(draw((2, 3, 2))[0])
    last = bg.jit(lambda layer, x, lengths: layer(x, lengths=lengths)[1])
    for length in (3, 1):
        assert_close(last(layer, x, Tensor([length] * 2)), last(layer, x[:, :length], None))


def test_long_padding_does_not_overflow_a_relu_rnn():
    layer = nn.Rnn(1, 2, hidden_activation=nn.Relu(), initializer=nn.init.Ones())
    out, last = layer(Tensor.ones((1, 200, 1)), lengths=[2])
    assert last.tolist() == [[9, 9]]
    assert layer.gate.hidden_transform.weight.grad(out.sum().backward()).tolist() == [[3, 3]] * 2


@pytest.mark.parametrize("activation", [nn.Tanh(), nn.Relu()], ids=repr)
def test_a_clipped_rnn_has_the_gradient_of_its_values(activation):
    layer = nn.Rnn(2, 3, clip=0.6, hidden_activation=activation, dtype="float64", device="numpy")
    with bg.use_backend("numpy"):
        assert layer(Tensor(3 * draw((2, 4, 2))[0], "float64"))[0].max().item() == 0.6
        check_gradients(lambda x, state: layer(x, state)[0], *draw((2, 4, 2), (2, 3)))


def test_the_padding_row_starts_at_zero_and_stays_there(backend):
    layer = nn.Embedding(3, 2, padding_idx=-2, initializer=nn.init.Ones())
    assert (layer.padding_idx, layer.weight.tolist()) == (1, [[1, 1], [0, 0], [1, 1]])
    grads = layer(Tensor([1, 2, 2, 1])).sum().backward()
    assert layer.weight.grad(grads).tolist() == [[0, 0], [0, 0], [2, 2]]


def test_a_norm_with_a_bias_and_one_without_refuse_each_others_files(tmp_path):
    for saved, loaded in itertools.permutations([nn.LayerNorm(2), nn.LayerNorm(2, bias=False)]):
        with pytest.raises(LoadingError, match="beta"):
            loaded.load_file(saved.save_file(tmp_path / "norm.bpk"))


@pytest.mark.parametrize(
    "name", ["later-0.18.bin", "later-0.21.bin", "later-0.21.mpk", "later.bpk"]
)
def test_stored_layers_open(name):
    model = Later().load_file(Path(__file__).parents[1] / "stored" / "layers1" / name)
    for at, array in enumerate(model.state_dict().values()):
        assert_close(array, wave(*array.shape) + at)


def test_bounded_activations_have_no_slope_at_their_bounds(backend):
    x = Tensor([-1.0, 0, 3, 6]).require_grad()
    assert x.grad(F.relu6(x).sum().backward()).tolist() == [0, 0, 1, 0]
    assert x.grad(F.hardtanh(x, -1, 3).sum().backward()).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.Interpolate2d(5, mode=mode) for mode in ("nearest", "cubic")),
        *(nn.LocalResponseNorm(3), nn.Selu(), nn.Mish(), nn.Relu6(), nn.GLU(1)),
        *(nn.PixelShuffle(2), nn.Unfold4d(2), nn.AvgPool2d(2, ceil_mode=True)),
    ],
    ids=repr,
)
def test_half_precision_and_an_empty_batch(layer):
    x = Tensor(300 * draw((2, 4, 3, 3))[0], "float16")
    assert_close(layer(x), layer(x.astype("float32")), dtype="float16")
    assert layer(x[:0]).shape == (0, *layer(x).shape[1:])


def test_ctc_is_the_sum_over_every_alignment():
    (logits,) = draw((4, 1, 3))
    log_probs = Tensor(logits).log_softmax()
    for target in ([], [2], [1, 1], [1, 2, 1]):
        total = sum(
            math.exp(log_probs.numpy()[range(4), 0, path].sum())
            for path in itertools.product(range(3), repeat=4)
            if [label for label, _ in itertools.groupby(path) if label] == target
        )
        targets = np.array([target], int)
        loss = F.ctc_loss(log_probs, targets, [4], [len(target)], reduction="sum")
        assert loss.item() == pytest.approx(-math.log(total), rel=1e-5)


def test_ctc_ignores_padding_and_gives_an_impossible_target_no_gradient():
    array = np.log(np.full((3, 2, 2), 0.5, np.float32))
    array[2], array[0, 0] = np.nan, [-np.inf, 0]
    x = Tensor(array).require_grad()
    losses = F.ctc_loss(x, [[1, -100], [1, 1]], [2, 2], [1, 2], reduction="none")
    assert_close(losses, [0, np.inf])
    expected = np.zeros_like(array)
    expected[:2, 0] = [[0, -1], [-0.5, -0.5]]
    assert_close(x.grad(losses.sum().backward()), expected)


def test_a_target_of_zero_outweighs_a_masked_logit(backend):
    logits, targets = Tensor([[0, 0, -math.inf]]).require_grad(), [[0.25, 0.75, 0]]
    divergence = F.kl_div(logits.log_softmax(), targets, reduction="sum")
    assert_close(divergence, 0.25 * math.log(0.5) + 0.75 * math.log(1.5))
    for loss in (divergence, F.cross_entropy(logits, targets)):
        assert_close(logits.grad(loss.backward()), [[0.25, -0.25, 0]])


def test_a_truncated_normal_has_its_bounds_and_moments():
    bg.seed(0)
    values = nn.init.TruncatedNormal(1, 2, 1, 41).param((400, 500)).numpy()  # Half of a normal.
    assert 1 <= values.min() < 1.001
    assert values.mean() == pytest.approx(1 + 2 * math.sqrt(2 / math.pi), abs=0.01)
    assert values.std() == pytest.approx(2 * math.sqrt(1 - 2 / math.pi), abs=0.01)
    assert 1.99 < nn.init.TruncatedNormal().param((400, 500)).numpy().max() <= 2


def ones(*shape):
    return Tensor.ones(shape)


def ctc(targets=((1,),), steps=(3,), counts=(1,), shape=(3, 1, 2), **options):
    return F.ctc_loss(ones(*shape), targets, steps, counts, **options)


MISTAKES = {
    ArgumentError: [
        (lambda: nn.Conv2d(1, 1, 3, padding=((1, 2, 3), 0)), "Conv2d: padding must be"),
        (lambda: nn.Conv1d(1, 1, 3, padding=(1, -1)), "Conv1d: padding.*at least 0"),
        (lambda: nn.MaxPool1d(2, padding=(0, 2)), "MaxPool1d: padding must be at most half"),
        (lambda: nn.AvgPool2d(2, ceil_mode=1), "ceil_mode must be True or False"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, padding_out=1), "padding_out must be smaller"),
        (lambda: nn.Interpolate2d(), "either output_size or scale_factor"),
        (lambda: nn.Interpolate1d(3, mode="bilinear"), 'resizes 2 axes.*"linear"'),
        (lambda: nn.Interpolate2d(3, mode="area"), 'mode must be one of "nearest"'),
        (lambda: F.interpolate(ones(1, 1, 2), 3, 2.0), "and not both"),
        (lambda: F.interpolate(ones(1, 1, 2), None, (2, 2)), "a sequence of 1"),
        (lambda: F.interpolate(ones(1, 1, 2), 3, align_corners=True), "no meaning for 'nearest'"),
        (lambda: nn.Rnn(1, 1, hidden_activation=nn.Gelu()), r"nn.Tanh\(\) or nn.Relu\(\)"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), "padding_idx must be one of the 3 rows"),
        (lambda: nn.Hardtanh(1, 0), "max_val must be a number that is at least 1"),
        (lambda: nn.init.TruncatedNormal(0, 1, 5, 6), "less than 1%"),
        (lambda: F.cross_entropy(ones(1, 2), ones(1, 2), ignore_index=0), "needs integer labels"),
        (lambda: F.cross_entropy(ones(1, 2), 2 * ones(1, 2)), "soft targets from 0 to 1"),
        (lambda: F.kl_div(ones(2), -ones(2)), "log_target=True"),
        (lambda: ctc(blank=2), "blank must be one of the 2 classes"),
    ],
    ShapeError: [
        (lambda: nn.Conv3d(1, 1, 1)(ones(1, 1, 2, 2)), "Conv3d: .*depth, height, width"),
        (lambda: nn.Interpolate1d(None, 0.1)(ones(1, 1, 2)), "Interpolate1d: .*leaves nothing"),
        (lambda: nn.PixelShuffle(2)(ones(1, 6, 1, 1)), "PixelShuffle: .*multiple of 4"),
        (lambda: nn.PixelUnshuffle(2)(ones(1, 1, 2, 3)), "multiples of 2"),
        (lambda: nn.Fold4d(3, 2)(ones(1, 4, 5)), r"Fold4d: .*\[batch, channels \* 4, 4\]"),
        (lambda: nn.InstanceNorm(2)(ones(3, 2)), r"\[batch, 2, length, ...\]"),
        (lambda: nn.GLU()(ones(3)), "GLU: expected an even size"),
        (lambda: nn.BiGru(1, 1)(ones(2, 3, 1), ones(2, 1)), r"BiGru: .*\[2, 2, 1\]"),
        (lambda: nn.Gru(1, 1)(ones(2, 3, 1), lengths=[1]), r"Gru: expected lengths of shape \[2\]"),
        (lambda: ctc(shape=(1, 3, 2)), r"read as \[length, batch, classes\]"),
    ],
    IndexingError: [
        (lambda: nn.BiLstm(1, 1)(ones(1, 3, 1), lengths=[4]), "BiLstm: .*from 1 to 3, got 4"),
        (lambda: nn.Rnn(1, 1)(ones(1, 3, 1), lengths=[0]), "Rnn: .*from 1 to 3, got 0"),
        (lambda: ctc([[0]]), "holds the blank"),
        (lambda: ctc([[2]]), "targets from 0 to 1, got 2"),
        (lambda: ctc(steps=[4]), "input_lengths from 0 to 3, got 4"),
    ],
    DTypeError: [
        (lambda: nn.Lstm(1, 1)(ones(1, 3, 1), lengths=[1.5]), "expected integer lengths"),
        (lambda: F.cross_entropy(ones(2, 3), ones(2)), "expected integer labels"),
    ],
}


@pytest.mark.parametrize(
    ("error", "call", "text"), [(error, *case) for error in MISTAKES for case in MISTAKES[error]]
)
def test_mistakes_are_named(error, call, text):
    with pytest.raises(error, match=text):
        call()
