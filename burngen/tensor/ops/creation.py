"""New tensors. Each takes `dtype` and `device`, which default to 32 bits and the default device."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from burngen.backend import DeviceLike, backend_named, trace_level
from burngen.backend.context import context
from burngen.backend.graph_backend import Scalar
from burngen.backend.lengths import is_dynamic, most
from burngen.backend.recording import refuse
from burngen.backend.registry import is_symbolic
from burngen.errors import ArgumentError, DTypeError, ShapeError
from burngen.tensor import random as draws
from burngen.tensor.advice import advise_on_arguments
from burngen.tensor.checks import ShapeLike, integer, integers, new_shape
from burngen.tensor.convert import check_size_fits, device_or_default, host_copy
from burngen.tensor.dtypes import FLOAT16, FLOAT32, INT32, DTypeLike, as_dtype, is_float, overflows
from burngen.tensor.nodes import as_size, emit, is_open
from burngen.tensor.operands import held
from burngen.tensor.public import public
from burngen.tensor.tensor import Tensor, wrap


def _check_single(name: str, shape: tuple[int, ...]) -> None:
    if shape:
        raise ShapeError(f"{name}: expected one value, got shape {shape}. Use broadcast_to().")


def _filled(
    name: str, shape: ShapeLike, value: float, dtype: DTypeLike | None, device: DeviceLike | None
) -> Tensor:
    dtype = None if dtype is None else as_dtype(dtype)
    if context.recording is not None:
        fill = host_copy(0 if is_dynamic(value) else value, dtype)
        if is_dynamic(value):
            check_size_fits(value, fill.dtype)
        number = Scalar(value, fill.dtype).number
        return emit("full", fill.dtype, new_shape(name, shape), value=number)
    sizes, target = new_shape(name, shape), device_or_default(device)
    fill = host_copy(value, dtype)
    _check_single(name, fill.shape)
    backend = backend_named(target.backend)
    backend.check_dtype(fill.dtype)
    # In a trace, a host array would be stored in the program; outside, JAX would compile a fill.
    xp = np if trace_level() is None else backend.xp
    return wrap(backend.put(xp.full(sizes, fill, fill.dtype), target))


@advise_on_arguments
def full(
    shape: ShapeLike,
    value: float | Tensor,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """A tensor filled with `value`, whose type gives the default dtype."""
    if isinstance(value, Tensor):
        _check_single("full", value.shape)
        if dtype is not None and overflows(value.dtype, as_dtype(dtype)):
            value = held(value, as_dtype(dtype))
        return Tensor(value, dtype, device).broadcast_to(new_shape("full", shape))
    return _filled("full", shape, value, dtype, device)


@public
def zeros(
    shape: ShapeLike, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor of zeros."""
    return _filled("zeros", shape, 0.0, dtype, device)


@public
def ones(
    shape: ShapeLike, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor of ones."""
    return _filled("ones", shape, 1.0, dtype, device)


@public
def empty(
    shape: ShapeLike, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A tensor to fill with `slice_assign`. It holds zeros, so that the backends agree."""
    return _filled("empty", shape, 0.0, dtype, device)


@public
def zeros_like(x: Tensor) -> Tensor:
    """Zeros of this tensor's shape and dtype, on its device."""
    return zeros(x.shape, x.dtype, x.device)


@public
def ones_like(x: Tensor) -> Tensor:
    """Ones of this tensor's shape and dtype, on its device."""
    return ones(x.shape, x.dtype, x.device)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Evenly spaced values from `start` up to but not including `stop`, or from 0 up to `start`."""
    given = (0, start, step) if stop is None else (start, stop, step)
    if context.recording is not None and (is_open(given) or all(map(_is_int32, given))):
        numbers = _arange_node(*map(as_size, given))
        return numbers if dtype is None else numbers.astype(dtype)
    bounds = [at.item() if isinstance(at, Tensor) else at for at in given]
    if any(map(is_symbolic, bounds)):
        return Tensor(backend_named("jax").xp.arange(*bounds), dtype, device)
    if bounds[2] == 0 or not all(map(math.isfinite, bounds)):
        raise ArgumentError(
            f"arange: expected finite bounds and a step other than 0, got {bounds}."
        )
    return Tensor(np.arange(*bounds), dtype, device)


def _is_int32(value: object) -> bool:
    return isinstance(value, int | np.integer) and abs(int(value)) < 2**31


def _arange_node(*bounds: Any) -> Tensor:
    ratios = [at.as_integer_ratio() if isinstance(at, float) else (at, 1) for at in bounds]
    if any(isinstance(at, Tensor) or unit > 1024 for at, unit in ratios):
        refuse(
            "arange needs integers here, or multiples of 1/1024 such as 0.5, and no tensors. "
            "Write start + step * Tensor.arange(count)."
        )
    if any(isinstance(at, float) for at in bounds):  # Whole numbers count these exactly.
        common = max(unit for _, unit in ratios)
        return _arange_node(*(at * (common // unit) for at, unit in ratios)) / common
    start, stop, step = integers("arange", bounds)
    if step == 0:
        raise ArgumentError("arange: expected a step other than 0.")
    if is_dynamic(step):
        return arange(-((start - stop) // step)) * step + start
    count = most((stop - start + step - (1 if step > 0 else -1)) // step, 0)
    return emit("arange", INT32, [count], start=start, stop=stop, step=step)


@public
def eye(n: int, dtype: DTypeLike | None = None, device: DeviceLike | None = None) -> Tensor:
    """The `n` by `n` identity matrix."""
    if isinstance(dtype, int | np.integer):
        raise DTypeError(f"eye: expected one size, got two. Use Tensor(np.eye({n}, {dtype})).")
    if context.recording is None and not is_symbolic(n):
        return Tensor(np.eye(*new_shape("eye", (n, n)), dtype=FLOAT32), dtype, device)
    places = arange(new_shape("eye", n)[0], device=device)
    return (places.unsqueeze(1) == places).astype(FLOAT32 if dtype is None else dtype)


@advise_on_arguments
def random(
    shape: ShapeLike,
    distribution: Literal["uniform", "normal", "bernoulli"] = "uniform",
    *,
    low: float | None = None,
    high: float | None = None,
    mean: float | None = None,
    std: float | None = None,
    p: float | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
) -> Tensor:
    """Random values, reproducible by `bg.seed` on each backend.

    `"uniform"` is on `[low, high)`, by default `[0, 1)`; an integer dtype needs `high`. `"normal"`
    has `mean` (0) and `std` (1). `"bernoulli"` is 1 with probability `p` (0.5), else 0.
    """
    sizes, target = new_shape("random", shape), device_or_default(device)
    kind = FLOAT32 if dtype is None else as_dtype(dtype)
    backend_named(target.backend).check_dtype(kind)
    given = {"low": low, "high": high, "mean": mean, "std": std, "p": p}
    settings = _settings(distribution, given)

    if distribution == "bernoulli":
        if not 0 <= settings["p"] <= 1:
            raise ArgumentError(f"random: expected p from 0 to 1, got {p}.")
        return wrap(draws.bernoulli(settings["p"], sizes, target)).astype(kind)
    if distribution == "uniform":
        if high is None and kind.kind in "iu":
            raise ArgumentError(f"random: {kind} needs high=, since [0, 1) holds only 0.")
        low, high = settings["low"], settings["high"]
        if not -math.inf < low < high < math.inf:
            raise ArgumentError(
                f"random: expected finite bounds with low < high, got {low} and {high}."
            )
        if kind.kind in "iu":
            first, stop = integer("random", "low", low), integer("random", "high", high)
            host_copy([first, stop - 1], kind)
            return wrap(draws.integers(first, stop, sizes, kind, target))
    if not is_float(kind):
        raise DTypeError(f"random: the {distribution} distribution cannot have dtype {kind}.")

    wide = kind if kind.itemsize == 8 else FLOAT32
    if distribution == "normal":
        if not settings["std"] >= 0:
            raise ArgumentError(f"random: std cannot be negative, got {std}.")
        unit = wrap(draws.normal(sizes, wide, target))
        values = unit * settings["std"] + settings["mean"]
        return held(values, kind) if kind == FLOAT16 else values.astype(kind)
    low, high = settings["low"], settings["high"]
    values = (wrap(draws.uniform(sizes, wide, target)) * (high - low) + low).astype(kind)
    # Rounding can reach `high`, which the interval leaves out.
    return values.minimum(np.nextafter(host_copy(high, kind), host_copy(low, kind)))


_DEFAULTS: dict[str, dict[str, float]] = {
    "uniform": {"low": 0, "high": 1},
    "normal": {"mean": 0, "std": 1},
    "bernoulli": {"p": 0.5},
}


def _settings(distribution: str, given: dict[str, float | None]) -> dict[str, float]:
    if distribution not in _DEFAULTS:
        raise ArgumentError(
            f"random: expected 'uniform', 'normal' or 'bernoulli', got {distribution!r}."
        )
    settings = dict(_DEFAULTS[distribution])
    for name, value in given.items():
        if value is None:
            continue
        if name not in settings:
            raise ArgumentError(
                f"random: {distribution!r} takes {' and '.join(settings)}, not {name}."
            )
        settings[name] = value
    return settings
