"""Layers and losses beside their twins in PyTorch, and what PyTorch computed for each.

`python -m tests.nn.torch_twins` needs PyTorch, and writes `computed_by_torch.npz` again. The tests
read that file, so they need none.
"""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import burngen as bg
from burngen import Tensor, nn
from burngen.nn import functional as F

STORED = Path(__file__).with_name("computed_by_torch.npz")
LINE, IMAGE, VOLUME = (2, 4, 7), (2, 4, 5, 6), (1, 2, 3, 4, 3)
STEPS, ROWS = (3, 5, 2), (4, 5)
LENGTHS = [5, 1, 3]
CTC = [[1, 1, 2], [3, 0, 0], [2, 3, 0], [0, 0, 0]], [6, 4, 2, 3], [3, 1, 2, 0]
TOO_SHORT = CTC[0], [3, 4, 1, 3], CTC[2]


@dataclass(frozen=True)
class Twins:
    """Two expressions for a function of float inputs with these shapes."""

    ours: str
    theirs: str
    shapes: tuple

    def inputs(self):
        rng = np.random.default_rng(zlib.crc32(self.ours.encode()))
        return [2 * rng.standard_normal(shape, np.float32) for shape in self.shapes]


def layer(ours, theirs, *shapes):
    return Twins(f"nn.{ours}", f"nn.{theirs}", shapes)


def function(ours, *shapes, theirs=None):
    head = f"lambda {', '.join('xy'[: len(shapes)])}: "
    return Twins(head + ours, head + (theirs or ours), shapes)


def recurrent(ours, theirs, lengths=None):
    return Twins(f"Run(nn.{ours}, {lengths})", f"Run(nn.{theirs}, {lengths})", (STEPS,))


BOTH = "batch_first=True, bidirectional=True"
TWINS = [
    layer(
        "Conv3d(2, 4, (2, 3, 1), (1, 2, 1), 1, groups=2)",
        "Conv3d(2, 4, (2, 3, 1), (1, 2, 1), 1, groups=2)",
        VOLUME,
    ),
    layer(
        "ConvTranspose1d(4, 2, 3, 2, 1, 1, groups=2)", "ConvTranspose1d(4, 2, 3, 2, 1, 1, 2)", LINE
    ),
    layer(
        "ConvTranspose3d(2, 1, 2, (1, 2, 1), 1, (0, 1, 0), dilation=2)",
        "ConvTranspose3d(2, 1, 2, (1, 2, 1), 1, (0, 1, 0), dilation=2)",
        VOLUME,
    ),
    function(
        "F.conv1d(x, y, padding=(2, 0))", LINE, (2, 4, 3), theirs="F.conv1d(F.pad(x, (2, 0)), y)"
    ),
    function(
        "F.conv2d(x, y, None, 2, ((0, 1), (2, 1)))",
        IMAGE,
        (2, 4, 2, 3),
        theirs="F.conv2d(F.pad(x, (2, 1, 0, 1)), y, None, 2)",
    ),
    *(
        layer(same, same, LINE if "1d" in same else IMAGE)
        for same in [
            "MaxPool1d(2, 3, 1, 2)",
            "MaxPool1d(2, ceil_mode=True)",
            "MaxPool1d(8, 2, ceil_mode=True)",
            "MaxPool2d(2, 2, 1, ceil_mode=True)",
            "AvgPool1d(3, 2, 1)",
            "AvgPool2d(3, 2, 1, ceil_mode=True)",
            "AvgPool2d(4, 3, 1, ceil_mode=True, count_include_pad=False)",
            "AdaptiveAvgPool1d(3)",
            "PixelShuffle(2)",
            "LocalResponseNorm(3, 0.5, 0.6, 2.0)",
            "GLU(1)",
            "Mish()",
            "Hardtanh(-0.5, 2.0)",
        ]
    ),
    layer("PixelUnshuffle(2)", "PixelUnshuffle(2)", (1, 2, 4, 6)),
    layer("Selu()", "SELU()", ROWS),
    function("nn.Relu6()(3 * x)", ROWS, theirs="F.relu6(3 * x)"),
    function(
        "F.local_response_norm(x, 2, 0.5)",
        LINE,
        theirs="F.local_response_norm(x.flip(1), 2, 0.5).flip(1)",
    ),
    layer("InstanceNorm(4)", "InstanceNorm2d(4, affine=True)", IMAGE),
    layer("InstanceNorm(4, 0.1, False)", "InstanceNorm1d(4, 0.1)", LINE),
    layer("LayerNorm(7, bias=False)", "LayerNorm(7, bias=False)", LINE),
    layer(
        "Unfold4d((2, 3), stride=2, padding=(1, 0), dilation=(2, 1))",
        "Unfold((2, 3), (2, 1), (1, 0), 2)",
        IMAGE,
    ),
    layer(
        "Fold4d((4, 6), (2, 3), stride=2, padding=(1, 0), dilation=(2, 1))",
        "Fold((4, 6), (2, 3), (2, 1), (1, 0), 2)",
        (2, 12, 4),
    ),
    layer(
        "Interpolate1d(11, mode='linear')", "Upsample(11, mode='linear', align_corners=True)", LINE
    ),
    layer(
        "Interpolate2d(scale_factor=0.7, mode='cubic')",
        "Upsample((3, 4), mode='bicubic', align_corners=True)",
        IMAGE,
    ),
    layer("Interpolate2d(scale_factor=(1, 2))", "Upsample(scale_factor=(1, 2))", IMAGE),
    function("F.interpolate(x, (3, 7))", IMAGE),
    function("F.interpolate(x, scale_factor=1.5, mode='nearest-exact')", LINE),
    function("F.interpolate(x, scale_factor=1.7, mode='linear')", LINE),
    function("F.interpolate(x, (7, 1), mode='bilinear', align_corners=True)", IMAGE),
    function("F.interpolate(x, scale_factor=(0.5, 1.4), mode='bicubic')", IMAGE),
    function("F.interpolate(x, (2, 5, 4), mode='trilinear')", VOLUME),
    recurrent("Rnn(2, 3)", "RNN(2, 3, batch_first=True)"),
    recurrent("Rnn(2, 3, False, batch_first=False)", "RNN(2, 3, bias=False)"),
    recurrent(
        "BiRnn(2, 3, hidden_activation=nn.Relu())",
        f"RNN(2, 3, nonlinearity='relu', {BOTH})",
        LENGTHS,
    ),
    recurrent("BiGru(2, 3)", f"GRU(2, 3, {BOTH})"),
    recurrent("BiGru(2, 3)", f"GRU(2, 3, {BOTH})", LENGTHS),
    recurrent("Lstm(2, 3)", "LSTM(2, 3, batch_first=True)", LENGTHS),
    recurrent("BiLstm(2, 3)", f"LSTM(2, 3, {BOTH})", LENGTHS),
    function("F.embedding(ints([[1, 4], [4, 0]]), x, padding_idx=-1)", (5, 3)),
    function("F.cross_entropy(x, y.softmax(1))", ROWS, ROWS),
    function(
        "F.cross_entropy(x, y.softmax(1), weight=floats(range(5)), label_smoothing=0.2)",
        ROWS,
        ROWS,
    ),
    function("F.l1_loss(x, y)", ROWS, ROWS),
    function("F.smooth_l1_loss(x, y, beta=1.5, reduction='none')", ROWS, ROWS),
    function("F.smooth_l1_loss(x, y, beta=0, reduction='sum')", ROWS, ROWS),
    function("F.kl_div(x.log_softmax(1), y.softmax(1), reduction='batchmean')", ROWS, ROWS),
    function("F.kl_div(x, y.log_softmax(1), log_target=True, reduction='none')", ROWS, ROWS),
    function("F.ctc_loss(x.log_softmax(2), *map(ints, CTC))", (6, 4, 4)),
    function(
        "F.ctc_loss(x.log_softmax(2), *map(ints, CTC), blank=4, reduction='none')",
        (6, 4, 5),
    ),
    function(
        "F.ctc_loss(x.log_softmax(2), *map(ints, TOO_SHORT), zero_infinity=True)",
        (6, 4, 4),
    ),
]


@bg.module
class Run(bg.Module):
    """A recurrent layer, with its outputs and last states in one vector."""

    layer: bg.Module
    lengths: list[int] | None

    def forward(self, x):
        out, last = self.layer(x, lengths=self.lengths)
        states = [last.hidden, last.cell] if isinstance(last, nn.LstmState) else [last]
        return bg.concat([each.flatten() for each in (out, *states)])


def ours(twins):
    names = {"nn": nn, "F": F, "Run": Run, "ints": Tensor}
    return eval(twins.ours, globals() | names | {"floats": lambda values: Tensor([*values], float)})


def cotangent(shape):
    return np.cos(np.arange(np.prod(shape, dtype=int), dtype=np.float32)).reshape(shape)


def computed_by_torch(twins):
    """The result, each weight, and the gradient of each input and weight."""
    import torch
    from torch.nn.utils import rnn

    class Run(torch.nn.Module):
        def __init__(self, layer, lengths):
            super().__init__()
            self.layer, self.lengths = layer, lengths

        def forward(self, x):
            if self.lengths is None:
                out, last = self.layer(x)
            else:
                out, last = self.layer(rnn.pack_padded_sequence(x, self.lengths, True, False))
                out, _ = rnn.pad_packed_sequence(out, True, total_length=x.shape[1])
            states = last if isinstance(last, tuple) else [last]
            return torch.cat([each.flatten() for each in (out, *states)])

    names = {"nn": torch.nn, "F": torch.nn.functional, "Run": Run}
    twin = eval(
        twins.theirs, globals() | names | {"ints": torch.tensor, "floats": torch.FloatTensor}
    )
    weights = dict(twin.named_parameters()) if isinstance(twin, torch.nn.Module) else {}
    rng = np.random.default_rng(0)
    for weight in weights.values():
        weight.data = torch.tensor(rng.uniform(-0.8, 0.8, weight.shape), dtype=torch.float32)
    inputs = [torch.tensor(array, requires_grad=True) for array in twins.inputs()]
    out = twin(*inputs)
    out.backward(torch.tensor(cotangent(out.shape)))
    found = {"out": out} | {f"input {at}": x.grad for at, x in enumerate(inputs)}
    for name, weight in weights.items():
        found |= {f"weight {name}": weight, f"gradient {name}": weight.grad}
    return {name: tensor.detach().numpy() for name, tensor in found.items()}


def key(twins):
    return f"{zlib.crc32(repr(twins).encode()):08x}"


if __name__ == "__main__":
    arrays = {
        f"{key(twins)} {name}": array
        for twins in TWINS
        for name, array in computed_by_torch(twins).items()
    }
    np.savez_compressed(STORED, **arrays)
