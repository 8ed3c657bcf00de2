"""The layers of torch.nn against PyTorch itself: as their twins, and from their own source."""

import functools
import warnings

import pytest
import torch
from einops.layers.torch import Rearrange, Reduce
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations

from burngen import BurngenError
from burngen.port import layers
from tests.port.support import assert_agree, ported

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch")
ROW, SIGNAL, IMAGE, VOLUME = (4,), (4, 7), (4, 6, 9), (4, 3, 4, 5)
Encoder = functools.partial(nn.TransformerEncoderLayer, 8, 2, 12)
Decoder = functools.partial(nn.TransformerDecoderLayer, 8, 2, 12)


def old_weight_norm(layer, **options):
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(layer, **options)


# Each has the shape of one sample, and what the port's text has for it.
TWINS = [
    (nn.Linear(7, 3, bias=False), SIGNAL, "nn.Linear(7, 3, bias=False)"),
    (nn.Conv1d(4, 6, 3, 2, 1, 2, 2, bias=False), SIGNAL, "nn.Conv1d(4, 6, 3, stride=2"),
    (nn.Conv1d(4, 2, 4, padding="same"), SIGNAL, "nn.Conv1d("),
    (nn.Conv2d(4, 2, (3, 2), (1, 2), (2, 0), (2, 1)), IMAGE, "nn.Conv2d(4, 2, (3, 2)"),
    (nn.Conv3d(4, 2, (1, 2, 3), padding="valid", groups=2), VOLUME, "nn.Conv3d("),
    (nn.ConvTranspose1d(4, 6, 3, 3, 1, 2, 2, dilation=2), SIGNAL, "nn.ConvTranspose1d("),
    (nn.ConvTranspose2d(4, 4, 3, (2, 1), (0, 1), (1, 0)), IMAGE, "nn.ConvTranspose2d("),
    (nn.ConvTranspose3d(4, 2, 2, 2, bias=False), VOLUME, "nn.ConvTranspose3d("),
    (nn.BatchNorm1d(4, 0.1, 0.3), ROW, "nn.BatchNorm(4, epsilon=0.1, momentum=0.3)"),
    (nn.BatchNorm2d(4, 0.2), IMAGE, "nn.BatchNorm("),
    (nn.BatchNorm3d(4, 0.3), VOLUME, "nn.BatchNorm("),
    (nn.SyncBatchNorm(4, 0.4), SIGNAL, "nn.BatchNorm("),
    (nn.InstanceNorm1d(4, 0.1, affine=True), SIGNAL, "nn.InstanceNorm("),
    (nn.InstanceNorm2d(4, 0.2), IMAGE, "nn.InstanceNorm("),
    (nn.InstanceNorm3d(4, 0.3), VOLUME, "nn.InstanceNorm("),
    (nn.LayerNorm(7, 0.1, bias=False), SIGNAL, "nn.LayerNorm(7"),
    (nn.LayerNorm((6, 9)), IMAGE, "nn.LayerNorm((6, 9))"),
    (nn.LayerNorm((4, 4)), (4, 4), "nn.LayerNorm((4, 4))"),
    (nn.RMSNorm(7), SIGNAL, "nn.RmsNorm(7"),
    (nn.RMSNorm(7, 0.5), SIGNAL, "nn.RmsNorm(7, epsilon=0.5)"),
    (nn.GroupNorm(2, 4, 0.1), IMAGE, "nn.GroupNorm(2, 4"),
    (nn.GroupNorm(1, 4, affine=False), ROW, "nn.GroupNorm(1, 4"),
    (nn.LocalResponseNorm(3, 0.5, 0.6, 2.0), IMAGE, "nn.LocalResponseNorm(3"),
    (nn.MaxPool1d(2, 3, 1, 2, ceil_mode=True), SIGNAL, "nn.MaxPool1d(2"),
    (nn.MaxPool2d((2, 4), ceil_mode=True), IMAGE, "nn.MaxPool2d((2, 4)"),
    (nn.AvgPool1d(3, 2, 1, count_include_pad=False), SIGNAL, "nn.AvgPool1d(3"),
    (nn.AvgPool2d(3, (2, 3), 1, ceil_mode=True), IMAGE, "nn.AvgPool2d(3"),
    (nn.AdaptiveAvgPool1d(3), SIGNAL, "nn.AdaptiveAvgPool1d(3)"),
    (nn.AdaptiveAvgPool2d((4, 2)), IMAGE, "nn.AdaptiveAvgPool2d((4, 2))"),
    (nn.Upsample(scale_factor=3, mode="linear"), SIGNAL, "nn.Interpolate1d("),
    (nn.Upsample((7, 4), mode="bicubic"), IMAGE, "nn.Interpolate2d("),
    (nn.Upsample(8, mode="nearest-exact"), IMAGE, "nn.Interpolate2d("),
    (nn.UpsamplingNearest2d(scale_factor=(2, 3)), IMAGE, "nn.Interpolate2d("),
    (nn.UpsamplingBilinear2d((5, 11)), IMAGE, "nn.Interpolate2d("),
    (nn.Fold((3, 4), 2, (1, 2)), (4, 4), "nn.Fold4d("),
    (nn.Unfold((2, 3), 2, 1, (1, 2)), IMAGE, "nn.Unfold4d("),
    (nn.PixelShuffle(2), IMAGE, "nn.PixelShuffle(2)"),
    (nn.PixelUnshuffle(3), IMAGE, "nn.PixelUnshuffle(3)"),
    (nn.Dropout(0.2), ROW, "nn.Dropout(p=0.2)"),
    (nn.Flatten(0, -2), IMAGE, "nn.Flatten("),
    *[(getattr(nn, x)(), SIGNAL, f"nn.{x}()") for x in ("Identity", "Sigmoid", "Tanh", "Mish")],
    *[(getattr(nn, x)(), SIGNAL, x.capitalize()) for x in ("ReLU", "ReLU6", "SELU", "SiLU")],
    (nn.GELU("tanh"), SIGNAL, "nn.Gelu(approximate=True)"),
    (nn.ELU(0.3), SIGNAL, "nn.Elu("),
    (nn.GLU(1), SIGNAL, "nn.GLU("),
    (nn.LeakyReLU(0.3), SIGNAL, "nn.LeakyRelu("),
    (nn.PReLU(4), IMAGE, "nn.PRelu("),
    (nn.Hardsigmoid(), SIGNAL, "nn.HardSigmoid("),
    (nn.Hardswish(), SIGNAL, "nn.HardSwish()"),
    (nn.Hardtanh(-0.5, 2.0), SIGNAL, "nn.Hardtanh("),
    (nn.Softplus(0.3), SIGNAL, "nn.Softplus("),
    (nn.Softmax(1), SIGNAL, "nn.Softmax("),
    (nn.LogSoftmax(-2), IMAGE, "nn.LogSoftmax("),
    *[
        (normed(layer(), dim=dim), shape, "nn.WeightNorm(")
        for normed in (old_weight_norm, parametrizations.weight_norm)
        for layer, shape, dim in [
            (lambda: nn.Linear(4, 4), ROW, 0),
            (lambda: nn.Linear(4, 3), ROW, 1),
            (lambda: nn.Linear(4, 3), ROW, None),
            (lambda: nn.Conv1d(4, 2, 3), SIGNAL, 2),
            (lambda: nn.ConvTranspose1d(4, 2, 3), SIGNAL, 0),
        ]
    ],
]

# These have no twin, or a setting that their twin lacks.
OTHERS = [
    (nn.Conv1d(4, 2, 4, padding="same", padding_mode="circular"), SIGNAL),
    (nn.Conv2d(4, 2, 3, padding=(1, 2), padding_mode="reflect"), IMAGE),
    (nn.Conv3d(4, 2, 3, 2, 1, bias=False, padding_mode="replicate"), VOLUME),
    (nn.Upsample(scale_factor=1.5, mode="bilinear"), IMAGE),
    (nn.Upsample(scale_factor=2), VOLUME),
    (nn.LayerNorm(7, elementwise_affine=False), SIGNAL),
    (nn.RMSNorm(7, elementwise_affine=False), SIGNAL),
    (nn.BatchNorm1d(4, 0.1, affine=False), SIGNAL),
    (nn.BatchNorm2d(4, track_running_stats=False), IMAGE),
    (nn.BatchNorm3d(4, momentum=None), VOLUME),
    (nn.InstanceNorm2d(4, 0.1, affine=True, track_running_stats=True), IMAGE),
    (nn.LocalResponseNorm(2, 0.5), IMAGE),
    (nn.ZeroPad2d((1, 0, 2, 3)), IMAGE),
    (nn.ConstantPad1d((2, -1), 3.5), SIGNAL),
    (nn.ReflectionPad2d(2), IMAGE),
    (nn.ReplicationPad1d((1, 3)), SIGNAL),
    (nn.CircularPad2d(1), IMAGE),
    (nn.Dropout1d(0.2), SIGNAL),
    (nn.Dropout2d(0.2), IMAGE),
    (nn.Dropout3d(0.2), VOLUME),
    (nn.MaxPool3d(3, 2, 1), VOLUME),
    (nn.AvgPool3d((1, 2, 2)), VOLUME),
    (nn.AdaptiveAvgPool2d((None, 2)), IMAGE),
    (nn.AdaptiveAvgPool3d(1), VOLUME),
    (nn.AdaptiveMaxPool1d(1), SIGNAL),
    (nn.AdaptiveMaxPool2d(1), IMAGE),
    (nn.Unflatten(1, (2, 2)), SIGNAL),
    (nn.CELU(0.3), SIGNAL),
    (nn.Softplus(2, 1), SIGNAL),
    (nn.Threshold(0.5, -2), SIGNAL),
    (nn.Softmax(), SIGNAL),
    (nn.LogSoftmax(), ROW),
    (nn.Softmin(1), SIGNAL),
    (nn.Softmax2d(), IMAGE),
    *[(getattr(nn, x)(), SIGNAL) for x in ("LogSigmoid", "Softsign", "Tanhshrink", "Softshrink")],
    (Rearrange("b (c two) h w -> b h (w two) c", two=2), IMAGE),
    (Reduce("b c (h two) w -> b c h", "max", two=2), IMAGE),
]


class Caller(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


def shaken(module):
    """With other weights and statistics than 0 and 1."""
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(0.5 * torch.randn(tensor.shape))
            tensor.copy_(tensor.exp() if name.endswith("_var") else tensor)
    return module


def shape_of(value):
    return shape_of(value[0]) if isinstance(value, tuple) else getattr(value, "shape", ())


def check(module, folder, make):
    """Port with the inputs `make(2)`, compare on `make(3)`, and give the text on one line."""
    module, example, others = shaken(module), make(2), make(3)
    shapes = {name: (shape_of(x), shape_of(others[name])) for name, x in example.items()}
    axes = {
        name: {at: "n" for at, pair in enumerate(zip(*both, strict=True)) if pair == (2, 3)}
        for name, both in shapes.items()
    }
    model, text = ported(module, folder, example, dynamic={k: x for k, x in axes.items() if x})
    # With a tape, PyTorch leaves its fast path, which gives zeros for padding.
    assert_agree(model, module, **others)
    return " ".join(text.split()).replace("( ", "(")


def name_of(value):
    return type(value).__name__ if isinstance(value, nn.Module) else ""


@pytest.mark.parametrize(("layer", "shape", "twin"), TWINS, ids=name_of)
def test_a_layer_becomes_its_twin(backend, tmp_path, layer, shape, twin):
    text = check(Caller(layer), tmp_path, lambda n: {"x": 4 * torch.randn(n, *shape)})
    assert twin in text
    assert text.count("class ") == 1


@pytest.mark.parametrize(("layer", "shape"), OTHERS, ids=name_of)
def test_a_layer_without_a_twin_is_ported_from_its_source(backend, tmp_path, layer, shape):
    text = check(Caller(layer), tmp_path, lambda n: {"x": 4 * torch.randn(n, *shape)})
    assert f"class {type(layer).__name__}" in text


def test_each_twin_has_a_case():
    others = [*RECURRENT, *(layer for layer, *_ in ATTENDING), EMBEDDING]
    cases = [layer for layer, *_ in TWINS] + others
    assert {layers.torch_class(x).__name__ for x in cases if layers.twin(x)} == set(layers._TWINS)


EMBEDDING = nn.Embedding(5, 3, padding_idx=-2)


def test_a_built_in_layer_can_be_the_root(backend, tmp_path):
    text = check(EMBEDDING, tmp_path, lambda n: {"input": torch.arange(5 * n).view(n, 5) % 5})
    assert "nn.Embedding(5, 3, padding_idx=3)" in text


def labels(n):
    return {"input": torch.randn(n, 4), "target": torch.arange(n) + 1}


def pairs(n):
    return {"input": torch.rand(n, 4), "target": torch.rand(n, 4)}


@pytest.mark.parametrize(
    ("layer", "make"),
    [
        (nn.Bilinear(4, 5, 6), lambda n: {"input1": torch.randn(n, 4), "input2": torch.ones(n, 5)}),
        (nn.CosineSimilarity(-1), lambda n: {"x1": torch.randn(n, 4), "x2": torch.randn(n, 4)}),
        (nn.PairwiseDistance(1), lambda n: {"x1": torch.randn(n, 4), "x2": torch.randn(n, 4)}),
        (nn.CrossEntropyLoss(torch.ones(4), ignore_index=2, reduction="sum"), labels),
        (nn.CrossEntropyLoss(label_smoothing=0.1), pairs),
        (nn.NLLLoss(ignore_index=2), labels),
        (nn.MSELoss(reduction="none"), pairs),
        (nn.L1Loss(reduction="sum"), pairs),
        (nn.SmoothL1Loss(beta=0.2), pairs),
        (nn.HuberLoss(delta=0.2), pairs),
        (nn.BCELoss(), pairs),
        (nn.BCEWithLogitsLoss(pos_weight=torch.ones(4)), pairs),
        (nn.KLDivLoss(reduction="batchmean"), pairs),
    ],
    ids=name_of,
)
def test_a_layer_with_two_inputs(backend, tmp_path, layer, make):
    check(layer, tmp_path, make)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.AdaptiveMaxPool2d(2), IMAGE),
        (nn.AvgPool2d(2, divisor_override=3), IMAGE),
        (nn.MaxPool2d(2, return_indices=True), IMAGE),
        (nn.LSTM(7, 5, proj_size=3), SIGNAL),
    ],
    ids=name_of,
)
def test_a_setting_that_burngen_lacks_is_left_to_the_user(tmp_path, layer, shape):
    with pytest.raises(BurngenError, match="has no spelling"):
        ported(Caller(layer), tmp_path, torch.randn(2, *shape))


RECURRENT = [
    nn.RNN(4, 5),
    nn.RNN(4, 5, 2, "relu", batch_first=True, bidirectional=True),
    nn.LSTM(4, 5, batch_first=True),
    nn.LSTM(4, 5, 3, dropout=0.2, bidirectional=True),
    nn.GRU(4, 5, 2, bias=False),
    nn.GRU(4, 5, batch_first=True, bidirectional=True),
]


def state_of(layer, *shape):
    is_pair = isinstance(layer, nn.LSTM | nn.LSTMCell)
    return (torch.randn(shape), torch.randn(shape)) if is_pair else torch.randn(shape)


@pytest.mark.parametrize("form", ["no state", "state", "no batch"])
@pytest.mark.parametrize("layer", RECURRENT, ids=name_of)
def test_a_recurrent_layer(backend, tmp_path, layer, form):
    def make(n):
        count = layer.num_layers * (1 + layer.bidirectional)
        if form == "no batch":
            return {"input": torch.randn(n, 4), "hx": state_of(layer, count, 5)}
        x = torch.randn((n, 4, 4) if layer.batch_first else (4, n, 4))
        return {"input": x} | ({"hx": state_of(layer, count, n, 5)} if form == "state" else {})

    assert "nn.RecurrentStack(" in check(layer, tmp_path, make)


class Steps(Caller):
    def forward(self, x, state=None):
        for step in x.unbind(-2):
            state = self.layer(step, state)
        return state


@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize(
    "cell",
    [nn.LSTMCell(4, 5), nn.GRUCell(4, 5), nn.RNNCell(4, 5), nn.RNNCell(4, 5, False, "relu")],
    ids=name_of,
)
def test_a_recurrent_cell(backend, tmp_path, cell, has_state):
    def make(n):
        return {"x": torch.randn(n, 4, 4)} | ({"state": state_of(cell, n, 5)} if has_state else {})

    check(Steps(cell), tmp_path, make)


def hidden(*shape):
    """True for a key that is hidden, which the first never is."""
    return (torch.rand(shape) < 0.4) & (torch.arange(shape[-1]) > 0)


def added(*shape):
    return torch.randn(shape).masked_fill(hidden(*shape), -torch.inf)


def attending(batch, key=8, value=8, pairs=None, padding=None, each=False, **options):
    """The inputs of attention from 4 queries to 5 keys. `batch` is that axis, if there is one."""

    def make(n):
        shapes = {"query": (4, 8), "key": (5, key), "value": (5, value)}
        rows = () if batch is None else (n,)
        found = {name: torch.randn(*rows, *shape) for name, shape in shapes.items()}
        found = {name: x.movedim(0, batch or 0) for name, x in found.items()}
        if pairs:
            found["attn_mask"] = pairs(*[2 * n if rows else 2] * each, 4, 5)
        return found | options | ({"key_padding_mask": padding(*rows, 5)} if padding else {})

    return make


def encoding(batch, mask="src_mask", pairs=None, padding=None, **options):
    def make(n):
        found = {"src": torch.randn(n, 4, 8).movedim(0, batch)} | options
        found |= {mask: pairs(4, 4)} if pairs else {}
        return found | ({"src_key_padding_mask": padding(n, 4)} if padding else {})

    return make


def decoding(batch, memory="memory", pairs=None, padding=None):
    def make(n):
        found = {"tgt": torch.randn(n, 4, 8), memory: torch.randn(n, 5, 8)}
        found = {name: x.movedim(0, batch) for name, x in found.items()}
        if pairs:
            found |= {"tgt_mask": causal(4, 4), "memory_mask": pairs(4, 5)}
        if padding:
            found["tgt_key_padding_mask"] = padding(n, 4)
            found["memory_key_padding_mask"] = padding(n, 5)
        return found

    return make


def causal(queries, _):
    return nn.Transformer.generate_square_subsequent_mask(queries)


class Causal(Caller):
    def forward(self, src):
        return self.layer(src, nn.Transformer.generate_square_subsequent_mask(4), is_causal=True)


Attention = functools.partial(nn.MultiheadAttention, 8, 2)
FIRST = {"batch_first": True}
ATTENDING = [
    (Attention(0.2), attending(1)),
    (Attention(bias=False, **FIRST), attending(0, need_weights=False)),
    (Attention(), attending(None, pairs=hidden, padding=hidden)),
    (Attention(**FIRST), attending(None, pairs=added, padding=added, each=True)),
    (Attention(kdim=6, vdim=7), attending(1, 6, 7, average_attn_weights=False)),
    (Attention(), attending(1, pairs=hidden, padding=hidden)),
    (Attention(**FIRST), attending(0, pairs=added, padding=added)),
    (Attention(), attending(1, pairs=hidden, padding=hidden, each=True)),
    (Attention(**FIRST), attending(0, pairs=added, padding=hidden, each=True)),
    (Encoder(), encoding(1)),
    (Encoder(0.2, "gelu", 0.1, True, True), encoding(0, pairs=hidden, padding=hidden)),
    (Encoder(activation=nn.SiLU(), bias=False), encoding(1, pairs=causal)),
    (Encoder(activation=F.silu, **FIRST), encoding(0, padding=added)),
    (Decoder(activation="gelu"), decoding(1)),
    (Decoder(activation=nn.GELU()), decoding(1)),
    (nn.TransformerEncoder(Encoder(), 2, enable_nested_tensor=False), encoding(1, "mask", causal)),
    (Decoder(), decoding(1, pairs=added, padding=hidden)),
    (Decoder(norm_first=True, bias=False, **FIRST), decoding(0, pairs=hidden, padding=added)),
    (nn.TransformerEncoder(Encoder(**FIRST), 2), encoding(0, "mask", causal, hidden)),
    (nn.TransformerEncoder(Encoder(norm_first=True), 2, None, False), encoding(1)),
    (nn.TransformerDecoder(Decoder(), 2), decoding(1, pairs=hidden, padding=hidden)),
]
UNBIASED = nn.TransformerEncoder(Encoder(bias=False), 2, nn.LayerNorm(8, bias=False), False)
AROUND_TWINS = [
    (nn.TransformerEncoder(Encoder(), 2, nn.LayerNorm(8), False), encoding(1, "mask", added)),
    (Causal(nn.TransformerEncoder(Encoder(), 2, nn.LayerNorm(8), False)), encoding(1)),
    (Causal(Encoder(**FIRST)), encoding(0)),
    (nn.TransformerDecoder(Decoder(**FIRST), 2, nn.LayerNorm(8)), decoding(0, padding=hidden)),
    (nn.Transformer(8, 2, 1, 2, 12, **FIRST), decoding(0, "src", hidden, hidden)),
    (nn.Transformer(8, 2, 2, 1, 12, custom_encoder=UNBIASED, bias=False), decoding(1, "src")),
    (Caller(nn.Sequential(nn.ReLU(), Encoder(**FIRST))), lambda n: {"x": torch.randn(n, 4, 8)}),
]


@pytest.mark.parametrize(("layer", "make"), ATTENDING, ids=name_of)
def test_attention_becomes_its_twin(backend, tmp_path, layer, make):
    name = type(layer).__name__.replace("head", "Head")
    assert f"nn.{name}(" in check(layer, tmp_path, make)


@pytest.mark.parametrize(("layer", "make"), AROUND_TWINS, ids=name_of)
def test_a_stack_without_a_twin_has_those_of_its_layers(backend, tmp_path, layer, make):
    assert "coderLayer(8, 12, 2" in check(layer, tmp_path, make)


@pytest.mark.parametrize("first", [False, True])
def test_a_transformer_layer_in_a_sequential(backend, tmp_path, first):
    inner = nn.Sequential(nn.Linear(8, 8), Encoder(batch_first=first), Encoder(batch_first=first))
    text = check(nn.Sequential(inner), tmp_path, lambda n: {"input": torch.randn(n, 4, 8)})
    assert ("swapaxes" in text) is not first


@pytest.mark.parametrize("layer", [nn.Conv1d(4, 2, 3), nn.AdaptiveAvgPool1d(2), nn.MaxPool1d(2)])
def test_a_layer_that_gets_no_batch_axis(backend, tmp_path, layer):
    module, x = nn.Sequential(layer), torch.randn(4, 7)
    assert_agree(ported(module, tmp_path, x)[0], module, x + 1)


class Repeating(Caller):
    def forward(self, x, y):
        return self.layer(x, x, x)[0], self.layer(x, y, y, need_weights=False)[0]


def test_attention_leaves_out_a_sequence_that_repeats(backend, tmp_path):
    def make(n):
        return {"x": torch.randn(n, 4, 8), "y": torch.randn(n, 5, 8)}

    text = check(Repeating(Attention(**FIRST)), tmp_path, make)
    assert "return self.layer(x), self.layer(x, y)" in text
