"""The layers by hand-worked numbers: their settings, state, edge cases and complaints."""

import math
import pickle
import re

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.errors import ArgumentError, DeviceError, DTypeError, IndexingError, ShapeError
from burngen.nn import functional as F
from tests.nn.layer_support import draw
from tests.support import assert_close

ONES = {"initializer": nn.init.Ones()}
SQUARE = [[[[1.0, 2.0], [3.0, 4.0]]]]
SIGMOID = 1 / (1 + math.exp(-1))


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (lambda: nn.Linear(2, 1, **ONES), [[1.0, 2.0]], [[4]]),
        (lambda: nn.Embedding(3, 2, **ONES), [[2]], [[[1, 1]]]),
        (lambda: nn.Conv1d(1, 1, 2, 2, 1, **ONES), [[[1.0, 2.0, 3.0]]], [[[2, 6]]]),
        (lambda: nn.Conv2d(1, 1, 2, padding="same", **ONES), SQUARE, [[[[11, 7], [8, 5]]]]),
        (
            lambda: nn.ConvTranspose2d(1, 1, (1, 2), bias=False, **ONES),
            SQUARE,
            [[[[1, 3, 2], [3, 7, 4]]]],
        ),
        (lambda: nn.MaxPool2d(2), SQUARE, [[[[4]]]]),
        (lambda: nn.AvgPool2d(2, padding=1), SQUARE, np.divide(SQUARE, 4)),
        (lambda: nn.AvgPool2d(2, padding=1, count_include_pad=False), SQUARE, SQUARE),
        (lambda: nn.AdaptiveAvgPool2d((1, 3)), SQUARE, [[[[2, 2.5, 3]]]]),
        (lambda: nn.LayerNorm(2, epsilon=3), [[1.0, 3.0]], [[-0.5, 0.5]]),
        (lambda: nn.RmsNorm(2, epsilon=4), [[1.0, 3.0]], [[1 / 3, 1]]),
        (lambda: nn.GroupNorm(1, 2, epsilon=3, affine=False), [[1.0, 3.0]], [[-0.5, 0.5]]),
        (lambda: nn.BatchNorm(2), [[1.0, 3.0]], [[0, 0]]),
        (lambda: nn.Relu(), [-1.0, 1.0], [0, 1]),
        (lambda: nn.LeakyRelu(0.5), [-1.0, 1.0], [-0.5, 1]),
        (lambda: nn.PRelu(), [-1.0, 1.0], [-0.25, 1]),
        (lambda: nn.Elu(2), [-1.0, 1.0], [2 * math.expm1(-1), 1]),
        (lambda: nn.Gelu(), [-1.0, 1.0], [-0.158655, 0.841345]),
        (lambda: nn.Gelu(approximate=True), [-1.0, 1.0], [-0.158808, 0.841192]),
        (lambda: nn.Sigmoid(), [-1e4, 1.0], [0, SIGMOID]),
        (lambda: nn.Silu(), [-1e4, 1.0], [0, SIGMOID]),
        (lambda: nn.Tanh(), [0.0, 1.0], [0, math.tanh(1)]),
        (lambda: nn.HardSigmoid(), [-3.0, 1.0], [0, 0.7]),
        (lambda: nn.HardSwish(), [-3.0, 1.0], [0, 2 / 3]),
        (lambda: nn.Softplus(), [0.0, 1e4], [math.log(2), 1e4]),
        (lambda: nn.Softmax(), [0.0, 1.0], [1 - SIGMOID, SIGMOID]),
        (lambda: nn.LogSoftmax(), [0.0, 1.0], np.log([1 - SIGMOID, SIGMOID])),
        (lambda: nn.SwiGlu(2, 1, **ONES), [[-1.0, 2.0]], [[SIGMOID]]),
        (lambda: nn.Sequential(nn.Flatten(), F.relu, nn.Identity()), SQUARE, [[1, 2, 3, 4]]),
    ],
)
def test_hand_worked_outputs(backend, build, x, expected):
    assert_close(build()(Tensor(x)), expected, dtype="float32")


@pytest.mark.parametrize(
    ("layer", "fields"),
    [
        (nn.Linear, "weight bias"),
        (nn.Conv1d, "weight bias stride kernel_size dilation groups padding"),
        (nn.Conv2d, "weight bias stride kernel_size dilation groups padding"),
        (
            nn.ConvTranspose2d,
            "weight bias stride kernel_size dilation groups padding padding_out channels",
        ),
        (nn.LayerNorm, "gamma beta epsilon"),
        (nn.RmsNorm, "gamma epsilon"),
        (nn.MaxPool1d, "stride kernel_size padding dilation ceil_mode"),
        (nn.AvgPool1d, "stride kernel_size padding count_include_pad ceil_mode"),
        (nn.Interpolate2d, "output_size scale_factor mode align_corners"),
        (nn.Fold4d, "output_size kernel_size stride dilation padding"),
        (nn.LocalResponseNorm, "size alpha beta k"),
        (nn.GroupNorm, "gamma beta num_groups num_channels epsilon affine"),
        (nn.BatchNorm, "gamma beta running_mean running_var momentum epsilon"),
        (nn.PRelu, "alpha alpha_value"),
        (nn.SwiGlu, "linear_inner linear_outer"),
    ],
)
def test_fields_are_burns_in_burns_order(layer, fields):
    assert list(layer.__burngen__.by_name) == fields.split()


def test_batch_norm_tracks_the_biased_variance_only_while_training(backend):
    layer, x = nn.BatchNorm(1, epsilon=0, momentum=0.5), Tensor([[0.0], [4.0]])
    assert_close(layer(x), [[-1], [1]])
    layer(x)
    for twin in (layer.valid(), layer.freeze("*")):
        assert_close(twin(x), (np.array([[0], [4]]) - 1.5) / math.sqrt(3.25))
        assert_close(twin.running_mean.value_sync(), [1.5])
        assert_close(twin.running_var.value_sync(), [3.25])


def test_dropout_scales_what_it_keeps_and_its_gradient(backend):
    layer, x = nn.Dropout(0.25), Tensor.ones((4000,)).require_grad()
    out = layer(x)
    assert_close(np.unique(out.numpy()), [0, 4 / 3])
    assert abs(out.numpy().mean() - 1) < 0.04
    assert_close(x.grad(out.sum().backward()), out)
    assert not np.array_equal(layer(x).numpy(), out.numpy())
    assert_close(layer.valid()(x), x)
    assert not nn.Dropout(1)(x).numpy().any()


@pytest.mark.parametrize("size", [2, 4])
def test_the_first_of_tied_maxima_takes_the_gradient(backend, size):
    pixels, expected = np.ones((1, 1, size, size)), np.zeros((1, 1, size, size))
    pixels[0, 0, 0, 0], expected[0, 0, 0, 1] = 0, 1
    x = Tensor(pixels).require_grad()
    assert_close(x.grad(F.max_pool2d(x, size).sum().backward()), expected)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 2e-7), ("float64", 5e-16)])
def test_gelu_on_numpy_is_as_accurate_as_its_dtype(dtype, error):
    x = np.r_[np.linspace(-12, 12, 40001), -1e30, 1e30].astype(dtype)
    expected = [value * math.erfc(-value / math.sqrt(2)) / 2 for value in x.tolist()]
    out = F.gelu(Tensor(x, dtype, "numpy")).numpy()
    assert (abs(out - expected) <= error * np.maximum(abs(x), 1)).all()


def test_losses_at_their_extremes(backend):
    logits = Tensor([[1e4, -1e4], [0, -np.inf]]).require_grad()
    loss = F.cross_entropy(logits, [1, 0])
    assert_close(loss, 1e4)
    assert_close(logits.grad(loss.backward()), [[0.5, -0.5], [0, 0]])
    loss = F.cross_entropy(logits, [7, 7], ignore_index=7)
    assert_close(loss, 0)
    assert_close(logits.grad(loss.backward()), np.zeros((2, 2)))
    assert_close(F.binary_cross_entropy_with_logits(Tensor([1e4, -1e4]), [0, 0]), 5e3)
    assert_close(F.binary_cross_entropy(Tensor([1.0, 0.0]), [0, 0]), 50)


def test_an_unchecked_label_out_of_range_gives_nan(jax):
    losses = bg.jit(lambda x, y: F.cross_entropy(x, y, reduction="none"), check=False)
    assert np.isnan(losses(Tensor.zeros((2, 2)), Tensor([-1, 2])).numpy()).all()


def test_one_hot(backend):
    assert_close(F.one_hot(Tensor([2, 0]), 3), [[0, 0, 1], [1, 0, 0]], dtype="float32")


def test_half_precision_keeps_its_dtype_and_does_not_overflow(backend):
    x = Tensor([[300, -300], [-300, 300]], "float16")
    for layer in (nn.LayerNorm, nn.RmsNorm, nn.BatchNorm):
        assert_close(layer(2, dtype="float16")(x), [[1, -1], [-1, 1]], dtype="float16")


def test_an_empty_batch(backend):
    model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.MaxPool2d(2), nn.Flatten(), nn.LayerNorm(2))
    assert model(Tensor.zeros((0, 1, 3, 3))).shape == (0, 2)


def test_sequential_is_a_sequence():
    first, last = nn.Linear(1, 2), nn.Relu()
    model = nn.Sequential([first, F.tanh, last])
    assert (len(model), model[0], model[-1], list(model[1:])) == (3, first, last, [F.tanh, last])
    assert [path for path, _ in model.named_params()] == ["layers.0.weight", "layers.0.bias"]


def zeros(*shape):
    return Tensor.zeros(shape)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: nn.Linear(2, 3)(zeros(4, 5)), ShapeError, "Linear: expected an input [..., 2]"),
        (lambda: nn.Linear(2, 3)(Tensor([1, 2])), DTypeError, "Linear: expected float input"),
        (
            lambda: nn.Conv2d(3, 1, 1)(zeros(1, 2, 4, 4)),
            ShapeError,
            "Conv2d: expected an input of shape [batch, 3, height, width], got (1, 2, 4, 4).",
        ),
        (lambda: nn.MaxPool2d(5)(zeros(1, 2, 4, 4)), ShapeError, "as large as the window (5, 5)"),
        (lambda: nn.BatchNorm(3)(zeros(4, 1)), ShapeError, "[batch, 3, ...], got (4, 1)"),
        (lambda: nn.BatchNorm(3)(zeros(0, 3)), ShapeError, "BatchNorm: expected a training batch"),
        (lambda: nn.LayerNorm(3)(zeros(4, 1)), ShapeError, "LayerNorm: expected an input of shape"),
        (lambda: nn.GroupNorm(1, 3)(zeros(4, 1)), ShapeError, "GroupNorm: expected an input"),
        (lambda: nn.Embedding(3, 2)(Tensor([-1])), IndexingError, "from 0 to 2, got -1"),
        (lambda: nn.Embedding(3, 2)(zeros(1)), DTypeError, "Embedding: expected integer indices"),
        (lambda: F.cross_entropy(zeros(1, 3), [3]), IndexingError, "labels from 0 to 2, got 3"),
        (lambda: F.cross_entropy(zeros(1, 3), [[0]]), ShapeError, "labels of shape (1,)"),
        (lambda: F.mse_loss(zeros(4, 1), zeros(4)), ShapeError, "shape (4, 1), got (4,)"),
        (lambda: F.mse_loss(zeros(1), [0], reduction="avg"), ArgumentError, "got 'avg'"),
        (lambda: F.binary_cross_entropy(Tensor([2.0]), [1]), ArgumentError, "For logits, use"),
        (lambda: nn.Linear(0, 3), ArgumentError, "d_input must be an integer of at least 1, got 0"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), ArgumentError, "groups must divide"),
        (lambda: nn.Conv2d(3, 4, 1, padding="full"), ArgumentError, "got 'full'"),
        (lambda: nn.ConvTranspose2d(1, 1, 1, padding_out=1), ArgumentError, "padding_out must"),
        (lambda: nn.MaxPool2d(2, padding=2), ArgumentError, "at most half the window"),
        (lambda: nn.Dropout(1.5), ArgumentError, "at least 0 and at most 1, got 1.5"),
        (lambda: nn.Gelu("none"), ArgumentError, "approximate must be True or False"),
        (lambda: nn.Sequential(nn.Relu), ArgumentError, "Pass an instance: Relu(...)"),
    ],
)
def test_mistakes_are_named(backend, call, error, text):
    with pytest.raises(error, match=re.escape(text)):
        call()


def test_only_a_built_in_layer_takes_over_a_complaint():
    class Own(nn.Linear):
        def forward(self, x):
            return F.glu(x)

    class Wrapping(nn.Linear):
        def forward(self, x):
            return super().forward(x)

    for layer, name in [
        (nn.Sequential(F.glu), "glu"),
        (nn.Sequential(nn.GLU()), "GLU"),
        (Own(2, 2), "glu"),
        (Wrapping(2, 2), "Wrapping"),
        (nn.SwiGlu(2, 2), "SwiGlu"),
    ]:
        with pytest.raises(ShapeError, match=f"^{name}: expected"):
            layer(zeros(1, 3))


def test_a_layer_names_itself_when_devices_differ(jax):
    layers = nn.Linear(1, 1), nn.Conv2d(1, 1, 1), nn.BatchNorm(1), nn.LayerNorm(1), nn.PRelu()
    for layer in layers:
        with pytest.raises(DeviceError, match=f"^{type(layer).__name__}: expected tensors on one"):
            layer(Tensor(draw((1, 1, 1, 1))[0], device="numpy"))


@pytest.mark.parametrize(
    ("initializer", "mean", "deviation"),
    [
        (nn.init.DEFAULT, 0, math.sqrt(1 / 300)),
        (nn.init.Constant(3), 3, 0),
        (nn.init.Uniform(1, 3), 2, 2 / math.sqrt(12)),
        (nn.init.Normal(1, 2), 1, 2),
        (nn.init.KaimingUniform(), 0, math.sqrt(2 / 100)),
        (nn.init.KaimingNormal(1, fan_out_only=True), 0, math.sqrt(1 / 400)),
        (nn.init.XavierUniform(2), 0, 2 * math.sqrt(2 / 500)),
        (nn.init.XavierNormal(), 0, math.sqrt(2 / 500)),
    ],
)
def test_initial_distributions(initializer, mean, deviation):
    layers = [
        nn.Linear(100, 400, initializer=initializer),
        nn.Conv2d(50, 200, 2, groups=2, initializer=initializer),
    ]
    for layer in pickle.loads(pickle.dumps(layers)):
        weight = layer.weight.numpy()
        assert weight.mean() == pytest.approx(mean, abs=0.05 * deviation)
        assert weight.std() == pytest.approx(deviation, rel=0.04)


def test_orthogonal_rows():
    layer = nn.Linear(3, 5, initializer=nn.init.Orthogonal(gain=2))
    assert_close(layer.weight @ layer.weight.T, 4 * np.eye(3))
    assert_close(layer.bias, np.zeros(5))
