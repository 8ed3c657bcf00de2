"""A case for every public operation and layer: our expression, and PyTorch's where it differs.

Cases are text, so that one can serve both libraries, and so that a test without PyTorch can check
that none is missing. For PyTorch, `bg`, `Tensor` and `xp` all stand for `torch`. A function that
has a layer of its name, such as `conv2d`, is timed through that layer.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from burngen import xp
from burngen.tensor.public import ELEMENTWISE


class Case(NamedTuple):
    ours: str
    theirs: str = ""
    call: str = ""
    """For a layer, how `layer` is called. The two above then construct it."""
    their_call: str = ""


SIZES = {
    "small": {"N": 4, "W": 8, "B": 2, "C": 8, "S": 8, "L": 4, "D": 8},
    "large": {"N": 512, "W": 1024, "B": 8, "C": 64, "S": 56, "L": 128, "D": 256},
}
"""Rows and width of a matrix; batch, channels and side of images; length and width of sequences."""


def inputs(N: int, W: int, B: int, C: int, S: int, L: int, D: int) -> dict[str, np.ndarray]:
    """The arrays that cases name."""
    rng = np.random.default_rng(0)
    shapes = {
        **dict.fromkeys("xy", (N, W)),
        **dict.fromkeys("qkv", (B, 4, L, D // 4)),
        **dict.fromkeys(("sequence", "memory"), (B, L, D)),
        "weight": (W, W),
        "vector": (W,),
        "signal": (B, C, S * S // 4),
        "image": (B, C, S, S),
        "volume": (B, C, *[S // 8 + 2] * 3),
        "patches": (B, 4 * C, S * S // 4),
    }
    found = {name: rng.standard_normal(shape, "float32") for name, shape in shapes.items()}
    found |= {name: rng.uniform(0.1, 0.9, (N, W)).astype("float32") for name in ("p", "r")}
    found |= {name: rng.integers(1, 8, (N, W)) for name in "ij"}
    return found | {
        "mask": rng.random((N, W)) < 0.5,
        "other": rng.random((N, W)) < 0.5,
        "places": rng.integers(W, size=(N, W)),
        "labels": rng.integers(W, size=N),
        "rows": rng.integers(N, size=N),
        "tokens": rng.integers(1, D, (B, L)),
        "lengths": np.full(B, L),
    }


def _elementwise() -> dict[str, Case]:
    """A case for each function of elements in the table of operations."""
    arguments = {"acosh": "p + 1", "floor_divide": "i, j", "remainder": "x, p"}
    cases = {}
    for name, function in ELEMENTWISE.items():
        if name in vars(xp):
            count = function.row.kernel.__code__.co_argcount
            usual = ", ".join(("ij" if name.startswith("bitwise") else "pr")[:count])
            cases[name] = Case(f"xp.{name}({arguments.get(name, usual)})")
    return cases


OPERATIONS = _elementwise() | {
    # Creation
    "empty": Case("Tensor.empty((N, W))", "torch.zeros((N, W))"),
    "zeros": Case("Tensor.zeros((N, W))"),
    "ones": Case("Tensor.ones((N, W))"),
    "full": Case("Tensor.full((N, W), 0.5)"),
    "zeros_like": Case("Tensor.zeros_like(x)"),
    "ones_like": Case("Tensor.ones_like(x)"),
    "full_like": Case("xp.full_like(x, 2)"),
    "arange": Case("Tensor.arange(N * W)"),
    "linspace": Case("xp.linspace(0, 1, N * W)"),
    "eye": Case("Tensor.eye(W)"),
    "meshgrid": Case("xp.meshgrid(vector, vector, indexing='ij')[0]"),
    "random, uniform": Case("Tensor.random((N, W))", "torch.rand(N, W)"),
    "random, normal": Case("Tensor.random((N, W), 'normal')", "torch.randn(N, W)"),
    "permutation": Case("Tensor.permutation(N * W)", "torch.randperm(N * W)"),
    "categorical": Case("x.categorical()", "x.softmax(-1).multinomial(1)[:, 0]"),
    # Element by element
    "equal": Case("i == j"),
    "a number's product": Case("x * 2"),
    "a broadcast sum": Case("x + vector"),
    "square": Case("x**2"),
    "pow": Case("xp.pow(p, r)"),
    "reciprocal": Case("xp.reciprocal(p)"),
    "rsqrt": Case("p.rsqrt()"),
    "erf": Case("x.erf()"),
    "trunc": Case("xp.trunc(x)"),
    "isnan": Case("x.isnan()"),
    "isinf": Case("xp.isinf(x)"),
    "bitwise_invert": Case("~i"),
    "logical_and": Case("xp.logical_and(mask, other)"),
    "logical_or": Case("xp.logical_or(mask, other)"),
    "logical_xor": Case("xp.logical_xor(mask, other)"),
    "logical_not": Case("xp.logical_not(mask)"),
    "clip": Case("x.clip(-0.5, 0.5)"),
    "where": Case("bg.where(mask, x, y)"),
    "mask_fill": Case("x.mask_fill(mask, -1.0)", "x.masked_fill(mask, -1.0)"),
    "astype": Case("x.astype('float64')", "x.double()"),
    "log_sigmoid": Case("F.log_sigmoid(x)", "F.logsigmoid(x)"),
    # Along axes
    "sum": Case("x.sum(-1)"),
    "sum of rows": Case("x.sum(0)"),
    "mean": Case("x.mean(-1)"),
    "var": Case("x.var(-1, ddof=1)", "x.var(-1)"),
    "std": Case("x.std(-1, ddof=1)", "x.std(-1)"),
    "norm": Case("x.norm(-1)", "x.norm(dim=-1)"),
    "prod": Case("(1 + x / W).prod(-1)"),
    "cumsum": Case("x.cumsum(-1)"),
    "cumulative_prod": Case("xp.cumulative_prod(1 + x / W, axis=-1)", "(1 + x / W).cumprod(-1)"),
    "diff": Case("xp.diff(x)"),
    "max": Case("x.max(-1)", "x.amax(-1)"),
    "min": Case("x.min(-1)", "x.amin(-1)"),
    "argmax": Case("x.argmax(-1)"),
    "argmin": Case("x.argmin(-1)"),
    "any": Case("mask.any(-1)"),
    "all": Case("mask.all(-1)"),
    "count_nonzero": Case("xp.count_nonzero(mask)"),
    "logsumexp": Case("x.logsumexp(-1)"),
    "softmax": Case("x.softmax(-1)"),
    "log_softmax": Case("x.log_softmax(-1)"),
    "layer_norm": Case("F.layer_norm(x, vector, vector)", "F.layer_norm(x, (W,), vector, vector)"),
    "normalize": Case("F.normalize(x)"),
    "cosine_similarity": Case("F.cosine_similarity(x, y)"),
    "sort": Case("x.sort()", "x.sort(stable=True).values"),
    "argsort": Case("x.argsort()", "x.argsort(stable=True)"),
    "topk": Case("x.topk(4)[0]"),
    "nonzero": Case("xp.nonzero(mask)[0]", "mask.nonzero(as_tuple=True)[0]"),
    "unique_values": Case("xp.unique_values(places)", "places.unique()"),
    "searchsorted": Case("xp.searchsorted(Tensor.arange(W), places)"),
    # Products
    "matmul": Case("x @ weight"),
    "matmul of batches": Case("q @ k.mT"),
    "einsum": Case("bg.einsum('ij,kj->ik', x, y)"),
    "einsum of batches": Case("bg.einsum('bhqd,bhkd->bhqk', q, k)"),
    "tensordot": Case("xp.tensordot(x, weight, axes=1)", "torch.tensordot(x, weight, 1)"),
    "vecdot": Case("xp.vecdot(x, y)", "torch.linalg.vecdot(x, y)"),
    "attention": Case("F.attention(q, k, v)", "F.scaled_dot_product_attention(q, k, v)"),
    "scaled_dot_product_attention": Case("F.scaled_dot_product_attention(q, k, v, is_causal=True)"),
    # Shapes and parts
    "reshape": Case("x.reshape(W, N)"),
    "flatten": Case("image.flatten(1)"),
    "squeeze": Case("x[None].squeeze(0)"),
    "unsqueeze": Case("x.unsqueeze(0)"),
    "transpose": Case("image.transpose(0, 2, 3, 1)", "image.permute(0, 2, 3, 1)"),
    "swapaxes": Case("x.swapaxes(0, 1)"),
    "moveaxis": Case("xp.moveaxis(image, 1, -1)"),
    "broadcast_to": Case("vector.broadcast_to((N, W))"),
    "expand": Case("vector.expand(N, -1)"),
    "repeat": Case("x.repeat(2, 0)", "x.repeat_interleave(2, 0)"),
    "tile": Case("xp.tile(x, (2, 1))"),
    "flip": Case("x.flip(1)"),
    "roll": Case("xp.roll(x, 3, axis=1)", "x.roll(3, 1)"),
    "tril": Case("x.tril()"),
    "triu": Case("x.triu()"),
    "pad": Case("F.pad(image, (1, 1, 1, 1))"),
    "pad by reflection": Case("F.pad(image, (1, 1, 1, 1), 'reflect')"),
    "concat": Case("bg.concat([x, y], 1)"),
    "stack": Case("bg.stack([x, y])"),
    "unstack": Case("xp.unstack(image)[1]", "image.unbind()[1]"),
    "split": Case("x.split(2)[1]", "x.tensor_split(2)[1]"),
    "split_sizes": Case("x.split_sizes([1, N - 1])[1]", "x.split([1, N - 1])[1]"),
    "chunk": Case("x.chunk(2, 1)[1]"),
    "narrow": Case("x.narrow(1, 1, W // 2)"),
    "a slice": Case("x[1:, ::2]"),
    "an index of rows": Case("x[rows]"),
    "an index by mask": Case("x[mask]"),
    "take": Case("xp.take(x, rows, axis=0)", "x.index_select(0, rows)"),
    "gather": Case("x.gather(1, places)"),
    "take_along_axis": Case("x.take_along_axis(places, 1)", "x.take_along_dim(places, 1)"),
    "slice_assign": Case("x.slice_assign(slice(0, 2), y[:2])", "x.slice_scatter(y[:2], 0, 0, 2)"),
    "at": Case("x.at[rows].add(y)", "x.index_add(0, rows, y)"),
    "one_hot": Case("F.one_hot(labels, W)", "F.one_hot(labels, W).float()"),
    "interpolate, nearest": Case("F.interpolate(image, scale_factor=2)"),
    "interpolate, bilinear": Case("F.interpolate(image, scale_factor=2, mode='bilinear')"),
    # Losses
    "cross_entropy": Case("F.cross_entropy(x, labels)"),
    "binary_cross_entropy": Case("F.binary_cross_entropy(p, r.detach())"),
    "binary_cross_entropy_with_logits": Case("F.binary_cross_entropy_with_logits(x, r.detach())"),
    "mse_loss": Case("F.mse_loss(x, y.detach())"),
    "l1_loss": Case("F.l1_loss(x, y.detach())"),
    "huber_loss": Case("F.huber_loss(x, y.detach())"),
    "smooth_l1_loss": Case("F.smooth_l1_loss(x, y.detach())"),
    "kl_div": Case("F.kl_div(x, p.detach(), reduction='sum')"),
    "ctc_loss": Case(
        "F.ctc_loss(sequence.swapaxes(0, 1).log_softmax(-1), tokens[:, : L // 4], lengths, "
        "lengths // 4, reduction='sum')"
    ),
}


def _layer(ours: str, theirs: str, argument: str) -> Case:
    return Case(f"nn.{ours}", f"nn.{theirs or ours}", f"layer({argument})")


def _recurrent(ours: str, theirs: str, options: str = "") -> Case:
    # A GRU in one direction returns no state.
    call = "layer(sequence)" if ours == "Gru" else "layer(sequence)[0]"
    peer = f"nn.{theirs}(D, D, batch_first=True{options})"
    return Case(f"nn.{ours}(D, D)", peer, call, "layer(sequence)[0]")


_BOTH_WAYS = ", bidirectional=True"
_BLOCK = "D, 4, 4 * D, 0.0, 'gelu', batch_first=True"

LAYERS = {
    "Elu": _layer("Elu()", "ELU()", "x"),
    "GLU": _layer("GLU()", "", "x"),
    "Gelu": _layer("Gelu()", "GELU()", "x"),
    "Gelu, approximate": _layer("Gelu(True)", "GELU('tanh')", "x"),
    "HardSigmoid": _layer("HardSigmoid(1 / 6)", "Hardsigmoid()", "x"),
    "HardSwish": _layer("HardSwish()", "Hardswish()", "x"),
    "Hardtanh": _layer("Hardtanh()", "", "x"),
    "LeakyRelu": _layer("LeakyRelu()", "LeakyReLU()", "x"),
    "LogSoftmax": _layer("LogSoftmax(-1)", "", "x"),
    "Mish": _layer("Mish()", "", "x"),
    "PRelu": _layer("PRelu(C)", "PReLU(C)", "image"),
    "Relu": _layer("Relu()", "ReLU()", "x"),
    "Relu6": _layer("Relu6()", "ReLU6()", "x"),
    "Selu": _layer("Selu()", "SELU()", "x"),
    "Sigmoid": _layer("Sigmoid()", "", "x"),
    "Silu": _layer("Silu()", "SiLU()", "x"),
    "Softmax": _layer("Softmax(-1)", "", "x"),
    "Softplus": _layer("Softplus()", "", "x"),
    "Tanh": _layer("Tanh()", "", "x"),
    "Identity": _layer("Identity()", "", "x"),
    "Flatten": _layer("Flatten()", "", "image"),
    "Dropout": _layer("Dropout(0.1)", "", "x"),
    "Linear": _layer("Linear(W, W)", "", "x"),
    "TiedLinear": _layer("TiedLinear(W, W)", "Linear(W, W)", "x"),
    "Embedding": _layer("Embedding(W, D)", "", "tokens"),
    "Sequential": Case(
        "nn.Sequential([nn.Linear(D, D), nn.Tanh(), nn.Linear(D, D)])",
        "nn.Sequential(nn.Linear(D, D), nn.Tanh(), nn.Linear(D, D))",
        "layer(sequence)",
    ),
    "WeightNorm": _layer(
        "WeightNorm(nn.Conv1d(C, C, 3))",
        "utils.parametrizations.weight_norm(nn.Conv1d(C, C, 3))",
        "signal",
    ),
    "Conv1d": _layer("Conv1d(C, C, 3, padding=1)", "", "signal"),
    "Conv2d": _layer("Conv2d(C, C, 3, padding=1)", "", "image"),
    "Conv2d, 1 by 1": _layer("Conv2d(C, 2 * C, 1)", "", "image"),
    "Conv2d, strided": _layer("Conv2d(C, 2 * C, 3, stride=2, padding=1)", "", "image"),
    "Conv2d, in 4 groups": _layer("Conv2d(C, C, 3, padding=1, groups=4)", "", "image"),
    "Conv2d, depthwise 3 by 3": _layer("Conv2d(C, C, 3, padding=1, groups=C)", "", "image"),
    "Conv2d, depthwise 7 by 7": _layer("Conv2d(C, C, 7, padding=3, groups=C)", "", "image"),
    "Conv3d": _layer("Conv3d(C, C, 3, padding=1)", "", "volume"),
    "ConvTranspose1d": _layer("ConvTranspose1d(C, C, 4, stride=2, padding=1)", "", "signal"),
    "ConvTranspose2d": _layer("ConvTranspose2d(C, C // 2, 2, stride=2)", "", "image"),
    "ConvTranspose3d": _layer("ConvTranspose3d(C, C // 2, 2, stride=2)", "", "volume"),
    "MaxPool1d": _layer("MaxPool1d(2)", "", "signal"),
    "MaxPool2d": _layer("MaxPool2d(3, 2, 1)", "", "image"),
    "AvgPool1d": _layer("AvgPool1d(2)", "", "signal"),
    "AvgPool2d": _layer("AvgPool2d(2)", "", "image"),
    "AdaptiveAvgPool1d": _layer("AdaptiveAvgPool1d(5)", "", "signal"),
    "AdaptiveAvgPool2d": _layer("AdaptiveAvgPool2d(1)", "", "image"),
    "Interpolate1d": _layer("Interpolate1d(None, 2)", "Upsample(None, 2)", "signal"),
    "Interpolate2d": _layer(
        "Interpolate2d(S // 2, None, 'linear')", "Upsample(S // 2, None, 'bilinear', True)", "image"
    ),
    "PixelShuffle": _layer("PixelShuffle(2)", "", "image"),
    "PixelUnshuffle": _layer("PixelUnshuffle(2)", "", "image"),
    "Unfold4d": _layer("Unfold4d(2, stride=2)", "Unfold(2, stride=2)", "image"),
    "Fold4d": _layer("Fold4d((S, S), 2, stride=2)", "Fold((S, S), 2, stride=2)", "patches"),
    "BatchNorm": _layer("BatchNorm(C)", "BatchNorm2d(C)", "image"),
    "GroupNorm": _layer("GroupNorm(C // 2, C)", "", "image"),
    "InstanceNorm": _layer("InstanceNorm(C)", "InstanceNorm2d(C, affine=True)", "image"),
    "LayerNorm": _layer("LayerNorm(W)", "", "x"),
    "RmsNorm": _layer("RmsNorm(W)", "RMSNorm(W, 1e-5)", "x"),
    "LocalResponseNorm": _layer("LocalResponseNorm(5)", "", "image"),
    "Rnn": _recurrent("Rnn", "RNN"),
    "Gru": _recurrent("Gru", "GRU"),
    "Lstm": _recurrent("Lstm", "LSTM"),
    "BiRnn": _recurrent("BiRnn", "RNN", _BOTH_WAYS),
    "BiGru": _recurrent("BiGru", "GRU", _BOTH_WAYS),
    "BiLstm": _recurrent("BiLstm", "LSTM", _BOTH_WAYS),
    "RecurrentStack": Case(
        "nn.RecurrentStack([nn.Lstm(D, D), nn.Lstm(D, D)])",
        "nn.LSTM(D, D, 2, batch_first=True)",
        "layer(sequence)[0]",
    ),
    "MultiHeadAttention": Case(
        "nn.MultiHeadAttention(D, 4, dropout=0.0)",
        "nn.MultiheadAttention(D, 4, batch_first=True)",
        "layer(sequence)",
        "layer(sequence, sequence, sequence, need_weights=False)[0]",
    ),
    "TransformerEncoderLayer": _layer(
        "TransformerEncoderLayer(D, 4 * D, 4, 0.0)",
        f"TransformerEncoderLayer({_BLOCK})",
        "sequence",
    ),
    "TransformerEncoder": _layer(
        "TransformerEncoder(D, 4 * D, 4, 2, 0.0)",
        f"TransformerEncoder(nn.TransformerEncoderLayer({_BLOCK}), 2)",
        "sequence",
    ),
    "TransformerDecoderLayer": _layer(
        "TransformerDecoderLayer(D, 4 * D, 4, 0.0)",
        f"TransformerDecoderLayer({_BLOCK})",
        "sequence, memory",
    ),
    "TransformerDecoder": _layer(
        "TransformerDecoder(D, 4 * D, 4, 2, 0.0)",
        f"TransformerDecoder(nn.TransformerDecoderLayer({_BLOCK}), 2)",
        "sequence, memory",
    ),
    # PyTorch lacks these, so `peer_layers` writes them as its users do.
    "CrossAttention": Case(
        "nn.CrossAttention(D, D, 4, 4, D // 4, dropout=0.0)",
        "peers.CrossAttention(D, 4)",
        "layer(sequence, memory)",
    ),
    "GateController": Case("nn.GateController(W, W)", "peers.Gate(W)", "layer(x, y)"),
    "PositionWiseFeedForward": Case(
        "nn.PositionWiseFeedForward(D, 4 * D, 0.0)", "peers.FeedForward(D)", "layer(sequence)"
    ),
    "SwiGlu": Case("nn.SwiGlu(D, 2 * D)", "peers.SwiGlu(D)", "layer(sequence)"),
    "PositionalEncoding": Case(
        "nn.PositionalEncoding(D, L)", "peers.Sinusoids(L, D)", "layer(sequence)"
    ),
    "RotaryEncoding": Case(
        "nn.RotaryEncoding(L, D // 4, halves=True)", "peers.Rotary(L, D // 4)", "layer(q)"
    ),
}

CASES = OPERATIONS | LAYERS
RANDOM = {"random, uniform", "random, normal", "permutation", "categorical", "Dropout"}
"""The cases whose values differ between the libraries. Their shapes must agree."""
