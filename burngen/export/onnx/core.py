"""The core operations in ONNX."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from burngen.backend.sizes import Dim, at_least, minimum
from burngen.export.graph import COMPARISONS, INVERSES, Node, Value, values_in
from burngen.export.onnx import integers
from burngen.export.onnx.builder import INT64, Builder
from burngen.export.onnx.operation import MOVES, RANKINGS, Lowering, Operation
from burngen.tensor.dtypes import BOOL, INT32, is_float

LOWERINGS: dict[str, Lowering] = {}

_NO_FLOAT64 = {"conv", "conv_transpose", "avg_pool", "gelu", "erf", "lstm", "gru", "rnn", *INVERSES}


def lower(builder: Builder, node: Node) -> str:
    operation = Operation(builder, node)
    lowering = integers.lowering(node.op, operation.dtype) or LOWERINGS[node.op]
    name = lowering(operation, **node.args)
    dtype = BOOL if node.op in COMPARISONS else INT64 if node.op in RANKINGS else operation.dtype
    return builder.cast(name, dtype, node.result.dtype)


def lack(node: Node) -> str | None:
    """Why this node cannot be exported, if it cannot."""
    dtypes = {value.dtype.name for value in values_in([node.args, node.result])}
    if "uint64" in dtypes and node.op not in MOVES:
        return f"onnxruntime has no {node.op} for uint64. Convert it with astype('int64')."
    if "float64" in dtypes and node.op in _NO_FLOAT64:
        return f"onnxruntime has no {node.op} for float64. Export the model in float32."
    return None


def _lowers(function: Lowering) -> Lowering:
    LOWERINGS[function.__name__.lstrip("_")] = function
    return function


def _plainly(kind: str, for_bools: str | None = None) -> Lowering:
    return lambda o, **args: o(for_bools if for_bools and o.dtype == BOOL else kind, *args.values())


_SAME_NAME = "abs sign floor ceil round exp log sqrt erf sin cos tanh sigmoid add equal less"
LOWERINGS |= {name: _plainly(name.title()) for name in (*_SAME_NAME.split(), *INVERSES)}
LOWERINGS |= {
    "negative": _plainly("Neg"),
    "subtract": _plainly("Sub"),
    "multiply": _plainly("Mul"),
    "divide": _plainly("Div"),
    "maximum": _plainly("Max"),
    "minimum": _plainly("Min"),
    "greater": _plainly("Greater"),
    "less_equal": _plainly("LessOrEqual"),
    "greater_equal": _plainly("GreaterOrEqual"),
    "power": _plainly("Pow"),
    "matmul": lambda o, a, b: o("MatMul", a, o.builder.factors.get(b, b)),
    "invert": _plainly("BitwiseNot", "Not"),
    "bitwise_and": _plainly("BitwiseAnd", "And"),
    "bitwise_or": _plainly("BitwiseOr", "Or"),
    "bitwise_xor": _plainly("BitwiseXor", "Xor"),
    "identity": lambda o, x: o.operand(x),
    "cast": lambda o, x: o.operand(x),
    "not_equal": lambda o, a, b: o("Not", o("Equal", a, b)),
    "full": lambda o, value: o("Expand", value, o.shape(o.result.shape)),
    "broadcast_to": lambda o, x: o("Expand", x, o.shape(o.result.shape)),
    "reshape": lambda o, x, shape: o.builder.reshape(o.operand(x), o.result.shape, x.shape),
    "concat": lambda o, tensors, axis: o("Concat", *tensors, axis=axis),
    "cumsum": lambda o, x, axis: o("CumSum", x, o.constant(axis)),
    "gather": lambda o, x, axis, indices: o("GatherElements", x, _indices(o, indices), axis=axis),
}


def _indices(o: Operation, indices: Value) -> str:
    return o.builder.operand(indices, INT32 if indices.dtype == INT32 else INT64)


@_lowers
def _take(o: Operation, x: Value, axis: int, indices: Value) -> str:
    if axis == 0 and x in o.builder.lookups:
        return o.builder.lookups[x](o.builder.operand(indices, INT64))
    return o("Gather", x, _indices(o, indices), axis=axis)


@_lowers
def _arange(o: Operation, start: Dim, stop: Dim, step: int) -> str:
    if at_least(start, 0) and at_least(stop, 0):
        return o("Range", start, stop, step)
    # onnxruntime turns a Gather by a Range into a Slice, whose negative bounds count from the end.
    return o("Add", o("Mul", o("Range", 0, o.result.shape[0], 1), step), start)


def takes_clip(o: Operation, x: Value) -> bool:
    """onnxruntime does not fuse a quantized product that a Relu or a Clip follows."""
    unbiased = o.builder.input_of(o.operand(x), "Add") or o.operand(x)
    return not (o.builder.factors and o.builder.input_of(unbiased, "MatMul"))


@_lowers
def _relu(o: Operation, x: Value) -> str:
    return o("Relu", x) if is_float(o.dtype) and takes_clip(o, x) else o("Max", x, 0)


@_lowers
def _gelu(o: Operation, x: Value, approximate: bool) -> str:
    """Before operator set 20, in the very steps that onnxruntime fuses into one."""
    if o.builder.opset >= 20:
        return o("Gelu", x, approximate="tanh" if approximate else "none")
    if approximate:
        cubic = o("Add", x, o("Mul", o("Pow", x, 3), 0.044715))
        gate = o("Tanh", o("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = o("Erf", o("Div", x, math.sqrt(2)))
    # onnxruntime's FastGelu removes `x * 0.5` even if others read it, so this one is unlike theirs.
    if approximate and not x.ndim:
        return o("Mul", x, o("Mul", o("Add", gate, 1), 0.5))
    half = o.constant([0.5], o.dtype) if approximate else 0.5
    return o("Mul", o("Mul", x, half), o("Add", gate, 1))


@_lowers
def _expm1(o: Operation, x: Value) -> str:
    """ONNX has neither this nor log1p, and `exp(x) - 1` would lose the digits of a small x."""
    return o("Mul", o("Tanh", o("Mul", x, 0.5)), o("Add", o("Exp", x), 1))


@_lowers
def _log1p(o: Operation, x: Value) -> str:
    total = o("Add", x, 1)
    # The last factor makes up for what the sum rounded away.
    near = o("Mul", o("Log", total), o("Div", x, o("Sub", total, 1)))
    return o("Where", o("Equal", total, 1), x, o("Where", o("Less", x, 1), near, o("Log", total)))


def _divisor(o: Operation, b: Any) -> str:
    return o.operand(b) if isinstance(b, int) else o.builder.divisor(o.operand(b), o.dtype)


@_lowers
def _remainder(o: Operation, a: Any, b: Any) -> str:
    if not is_float(o.dtype):
        return o("Mod", a, _divisor(o, b))
    rest = o("Mod", a, b, fmod=1)  # It has the sign of a, and Python's has that of b.
    opposed = o("Less", o("Mul", o("Sign", rest), o("Sign", b)), 0)
    return o("Where", opposed, o("Add", rest, b), rest)


@_lowers
def _floor_divide(o: Operation, a: Any, b: Any) -> str:
    if not is_float(o.dtype):
        return o.builder.floor_divide(o.operand(a), _divisor(o, b))
    whole = o("Round", o("Div", o("Sub", a, _remainder(o, a, b)), b))
    return o("Where", o("Equal", b, 0), o("Div", a, b), whole)


@_lowers
def _where(o: Operation, condition: Value, a: Any, b: Any) -> str:
    chosen = o.builder.value(condition)
    if o.dtype == BOOL:
        return o("Or", o("And", chosen, a), o("And", o("Not", chosen), b))
    return o("Where", chosen, a, b)


def _reduction(kind: str) -> Lowering:
    return lambda o, x, axes, keepdims: o(kind, x, o.constant(axes), keepdims=int(keepdims))


def _position(kind: str) -> Lowering:
    return lambda o, x, axis, keepdims: o(kind, x, axis=axis, keepdims=int(keepdims))


def _normalized(kind: str, for_no_choice: float) -> Lowering:
    def lowering(o: Operation, x: Value, axis: int) -> str:
        """A row that is all -inf would give nan."""
        empty = o("Equal", o("ReduceMax", x, o.constant([axis])), -math.inf)
        return o("Where", empty, for_no_choice, o(kind, x, axis=axis))

    return lowering


LOWERINGS |= {name: _reduction(f"Reduce{name.title()}") for name in ("sum", "prod", "max", "min")}
LOWERINGS |= {"argmax": _position("ArgMax"), "argmin": _position("ArgMin")}
LOWERINGS["softmax"] = _normalized("Softmax", 0)
LOWERINGS["log_softmax"] = _normalized("LogSoftmax", -math.inf)


@_lowers
def _mean(o: Operation, x: Value, axes: Sequence[int], keepdims: bool) -> str:
    """onnxruntime's mean of no elements is 0, which a division by 0 makes NumPy's nan."""
    mean = o("ReduceMean", x, o.constant(axes), keepdims=int(keepdims))
    divisor = minimum(math.prod(x.shape[axis] for axis in axes), 1)
    return mean if divisor == 1 else o("Div", mean, divisor)


def top(o: Operation, x: Value, k: Dim, axis: int, largest: bool = True) -> list[str]:
    inputs = o.filled(x), o.builder.size(k)
    return list(map(o.cut, o.builder.several("TopK", 2, *inputs, axis=axis, largest=int(largest))))


@_lowers
def _argsort(o: Operation, x: Value, axis: int, descending: bool) -> str:
    return top(o, x, x.shape[axis], axis, descending)[1]


@_lowers
def _transpose(o: Operation, x: Value, axes: tuple[int, ...]) -> str:
    undone = o.builder.input_of(o.operand(x), "Transpose", perm=tuple(np.argsort(axes).tolist()))
    return undone or (o("Transpose", x, perm=axes) if axes else o.operand(x))


@_lowers
def _flip(o: Operation, x: Value, axes: Sequence[int]) -> str:
    last, beyond = o.constant([-1] * len(axes)), o.constant([np.iinfo(INT64).min] * len(axes))
    return o("Slice", x, last, beyond, o.constant(axes), last)


@_lowers
def _slice(o: Operation, x: Value, axis: int, start: Dim, stop: Dim, step: int) -> str:
    return o("Slice", x, *map(o.builder.size, (start, stop, axis, step)))


def sides(pairs: Sequence[tuple[Any, Any]]) -> list[Any]:
    return [before for before, _ in pairs] + [after for _, after in pairs]


@_lowers
def _pad(o: Operation, x: Any, widths: Sequence[tuple[Dim, Dim]], value: float) -> str:
    return o("Pad", x, o.shape(sides(widths)), value)


def _window(stride: Any, padding: Any, dilation: Any = None) -> dict[str, Any]:
    return {"strides": stride, "pads": sides(padding), "dilations": dilation}


@_lowers
def _conv(o: Operation, x: Value, weight: Value, bias: Any, groups: int, **window: Any) -> str:
    inputs = (x, weight) if bias is None else (x, weight, bias)
    return o("Conv", *inputs, group=groups, **_window(**window))


@_lowers
def _conv_transpose(
    o: Operation, x: Value, weight: Value, bias: Any, groups: int, padding_out: Any, **window: Any
) -> str:
    settings = {"group": groups, **_window(**window)}
    if all(extra < step for extra, step in zip(padding_out, window["stride"], strict=True)):
        inputs = (x, weight) if bias is None else (x, weight, bias)
        return o("ConvTranspose", *inputs, output_padding=padding_out, **settings)
    # onnxruntime takes less padding_out than a dilation allows. A negative padding crops.
    pairs = zip(window["padding"], padding_out, strict=True)
    widths = [(0, 0), (0, 0), *((-before, extra - after) for (before, after), extra in pairs)]
    out = _pad(o, o("ConvTranspose", x, weight, **settings | {"pads": None}), widths, 0)
    return out if bias is None else o("Add", out, per_channel(o, bias, x.ndim))


def per_channel(o: Operation, vector: Value, rank: int) -> str:
    return o("Reshape", vector, o.constant([-1] + [1] * (rank - 2)))


@_lowers
def _max_pool(o: Operation, x: Value, **window: Any) -> str:
    out = _largest(o, x, **window)
    axes = zip(window["dilation"], window["padding"], strict=True)
    if not any(step > 1 and any(pair) for step, pair in axes):
        return out
    # All the taps of such a window may lie in the padding, and onnxruntime 1.23 then gives the
    # lowest float in place of -inf.
    reached = _largest(o, o("Expand", 1, o.shape([1, 1, *x.shape[2:]])), **window)
    return o("Where", o("Greater", reached, 0), out, -math.inf)


def _largest(o: Operation, x: Any, kernel_size: Any, padding: Any, **window: Any) -> str:
    if o.builder.input_of(o.operand(x), "Pad"):
        # onnxruntime 1.23 would merge the two, and then skip the zeros as if they were padding.
        x = o("Max", x, -math.inf)
    if any(max(pair) >= size for pair, size in zip(padding, kernel_size, strict=True)):
        # onnxruntime wants less padding than the kernel has taps, however far apart those lie.
        x, padding = _pad(o, x, [(0, 0), (0, 0), *padding], -math.inf), [(0, 0)] * len(padding)
    return o("MaxPool", x, kernel_shape=kernel_size, **_window(padding=padding, **window))


@_lowers
def _avg_pool(
    o: Operation, x: Value, kernel_size: Any, count_include_pad: bool, **window: Any
) -> str:
    settings = {"kernel_shape": kernel_size, "count_include_pad": int(count_include_pad)}
    return o("AveragePool", x, **settings, **_window(**window))


def _recurrence(
    o: Operation, projected: Value, weight: str, bias: str, order: Sequence[int], *state: Value
) -> tuple[str, ...]:
    """X, W, R, B, no lengths and the state, for an operator that has the gates in `order`."""
    width = o.result.shape[2]
    assert isinstance(width, int)
    columns = o.constant(np.arange(len(order) * width).reshape(-1, width)[list(order)].ravel())

    def gates(x: Any, axis: int) -> str:
        picked = o("Gather", x, columns, axis=axis)
        return o("Unsqueeze", o("Transpose", picked) if axis else picked, o.constant([0]))

    # The layers project their input with one `linear`, which these operators do themselves.
    linear, zeros = o.builder.makers[projected].args, o.constant([0] * len(order) * width, o.dtype)
    biases = gates(linear["bias"] or zeros, 0), gates(bias or zeros, 0)
    weights = gates(linear["weight"], 1), gates(weight, 1)
    starts = (o("Unsqueeze", o.filled(each), o.constant([0])) for each in state)
    return o.filled(linear["x"]), *weights, o("Concat", *biases, axis=1), "", *starts


@_lowers
def _lstm(o: Operation, projected: Value, weight: Value, cell: Value, hidden: Value) -> str:
    inputs = _recurrence(o, projected, o.operand(weight), "", (0, 2, 1, 3), hidden, cell)
    steps, _, last = o.builder.several("LSTM", 3, *inputs, hidden_size=weight.shape[0])
    return o.cut(o("Concat", o("Squeeze", steps, o.constant([1])), last, axis=0))


@_lowers
def _gru(
    o: Operation,
    projected: Value,
    gate_weight: Value,
    weight: Value,
    bias: Value | None,
    hidden: Value,
    after: bool,
) -> str:
    biases = "" if bias is None else o("Pad", bias, o.shape([gate_weight.shape[1], 0]))
    weights = o("Concat", gate_weight, weight, axis=1)
    inputs = _recurrence(o, projected, weights, biases, (1, 0, 2), hidden)
    steps = o("GRU", *inputs, hidden_size=weight.shape[0], linear_before_reset=int(after))
    return o.cut(o("Squeeze", steps, o.constant([1])))


@_lowers
def _rnn(
    o: Operation, projected: Value, weight: Value, hidden: Value, relu: bool, clip: float | None
) -> str:
    inputs = _recurrence(o, projected, o.operand(weight), "", (0,), hidden)
    if clip is not None and not relu:  # The operator clips before the activation, and Burn after.
        clip = math.atanh(clip) if clip < 1 else None
    settings = {"activations": ["Relu" if relu else "Tanh"], "clip": clip}
    steps = o("RNN", *inputs, hidden_size=weight.shape[0], **settings)
    return o.cut(o("Squeeze", steps, o.constant([1])))
