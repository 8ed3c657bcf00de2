"""How tensors meet Python and other libraries: values, NumPy's protocols, DLPack and pickle."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from burngen.backend import NUMPY, Array, Device, backend_of, is_tracer
from burngen.backend.context import context
from burngen.containers import entries, leaves, mapped
from burngen.errors import (
    ArgumentError,
    BurngenError,
    DTypeError,
    GradientError,
    ShapeError,
)
from burngen.tensor import autodiff, tape
from burngen.tensor.convert import place, read_only
from burngen.tensor.dtypes import is_float
from burngen.tensor.ops import arithmetic, elementwise, linalg, special
from burngen.tensor.public import ELEMENTWISE
from burngen.tensor.tensor import Tensor, on_a_graph, wrap


def _host(x: Tensor) -> np.ndarray[Any, Any]:
    array = x._array
    return backend_of(array).to_numpy(array)


def numpy(x: Tensor) -> np.ndarray[Any, Any]:
    """A copy of the values as a NumPy array. `np.asarray(t)` gives a read-only view instead."""
    return np.array(_host(x), order="C")


def item(x: Tensor) -> Any:
    """The only element, as a Python float, int or bool."""
    if x.size != 1:
        raise ShapeError(
            f"Expected a tensor of one element, got shape {x.shape}. Reduce it first, "
            "with sum(), any() or all(), or use tolist()."
        )
    return _host(x).item()


def tolist(x: Tensor) -> Any:
    """The values as nested Python lists."""
    return _host(x).tolist()


def as_index(x: Tensor) -> int:
    if x.dtype.kind not in "iu" or x.ndim:
        raise DTypeError(f"Expected one integer, got a tensor of {x.dtype} with shape {x.shape}.")
    return int(item(x))


def length(x: Tensor) -> int:
    if not (shape := x.shape):
        raise DTypeError("A tensor with no axes has no length or rows. Use item() for its value.")
    return shape[0]


def rows(x: Tensor) -> Iterator[Tensor]:
    return (x[row] for row in range(length(x)))


def formatted(x: Tensor, spec: str) -> str:
    return format(item(x), spec) if spec else str(x)


def describe(x: Tensor) -> str:
    array = x._array if x._quantized is None else x._quantized.values
    if not hasattr(array, "dtype"):  # JAX's tree functions can put anything in a tensor.
        return f"Tensor({array!r})"
    if is_tracer(array):
        values = f"<traced, shape {x.shape}>"
    elif not hasattr(array, "__array__"):
        return f"Tensor({array!r})"
    elif hasattr(array, "is_deleted") and array.is_deleted():
        values = f"<donated, shape {x.shape}>"
    elif not getattr(array, "is_fully_addressable", True) and not array.is_fully_replicated:
        values = f"<on several hosts, shape {x.shape}>"
    else:
        values = np.array2string(_host(x), separator=", ", prefix="Tensor(")
        if x.size == 0 or "..." in values:
            values += f", shape={x.shape}"
    notes = (
        ", quantized=True" * (x._quantized is not None) + ", require_grad=True" * x.is_require_grad
    )
    return f"Tensor({values}, dtype={x.dtype}, device='{x.device}'{notes})"


def as_array(x: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    _refuse_hidden_read(x)
    return np.array(read_only(_host(x)), dtype, copy=copy)


# The code that converts a tensor and then computes with it. NumPy does so only for a list of them.
_COMPUTES = (
    "scipy.",
    "numpy._core._methods",
    "numpy._core.fromnumeric",
    "numpy.lib._function_base",
    "numpy.lib._nanfunctions",
    "numpy.linalg",
    "burngen.tensor.convert",
)


def _refuse_hidden_read(x: Tensor) -> None:
    """Raise if a library takes a tensor off the tape, as in `jnp.asarray(t)` or `np.mean([t, u])`.

    Only the caller shows this: they ask as `np.asarray` does. Defining `__jax_array__` would make
    `jax_array * tensor` convert the tensor too, which would leave the tape.
    """
    if not x.is_require_grad or context.paused or is_tracer(x._array):  # A tracer has no values.
        return
    caller, node = str(sys._getframe(2).f_globals.get("__name__")), x._node
    # Losses that are averaged for a log have had their backward(), here or in a compiled step.
    is_over = isinstance(node, tape.Barrier) or getattr(node, "record", True) is None
    if caller.startswith("jax.") or (caller.startswith(_COMPUTES) and not is_over):
        raise GradientError(
            f"A function of {caller.partition('.')[0]} reads the values of a tensor that is on "
            "the tape, and would drop its gradient. Use burngen.xp or the tensor's methods, after "
            "bg.stack for several, or give the function a gradient with bg.primitive. If only the "
            "values matter, pass t.detach() or t.numpy()."
        )


def dlpack(
    x: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    given = {"stream": stream, "max_version": max_version, "dl_device": dl_device, "copy": copy}
    options = {name: value for name, value in given.items() if value is not None}  # For NumPy 2.0.
    _refuse_hidden_read(x)
    array = x._array
    if is_tracer(array):
        _host(x)
    if backend_of(array) is NUMPY:
        # Not every consumer respects a read-only flag, so share memory only on request.
        array = read_only(array) if copy is False else np.array(array, order="C")
    try:
        return array.__dlpack__(**options)
    except BufferError as error:
        raise _CannotShare(
            f"DLPack cannot share this {x.dtype} tensor: {error} For a dtype that it lacks, "
            'convert with astype("float32") first.'
        ) from None


class _CannotShare(BurngenError, BufferError):
    """DLPack's consumers expect a BufferError."""


def dlpack_device(x: Tensor) -> tuple[int, int]:
    kind, index = x._array.__dlpack_device__()
    return kind, index


def reduce(x: Tensor) -> tuple[Any, ...]:
    return _restore, (_host(x), x.device, x.is_require_grad)


def _restore(array: Array, device: Device, require_grad: bool) -> Tensor:
    return wrap(place(array, device), tape.leaf() if require_grad else None)


def shallow_copy(x: Tensor) -> Tensor:
    return autodiff.detach(x) if x._quantized is not None else wrap(x._array, x._node)


def deep_copy(x: Tensor, memo: dict[int, Any]) -> Tensor:
    # Arrays never change, but JAX's can be donated, which a copy must survive.
    if (quantized := x._quantized) is not None:
        return quantized.with_values(quantized.values.copy(), quantized.scale.copy())
    return wrap(x._array.copy(), tape.leaf() if x.is_require_grad else None)


def array_namespace(x: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    """`burngen.xp`, the functions of the Python array API standard."""
    if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
        raise ArgumentError(f"burngen.xp follows the standard of 2024.12, not {api_version!r}.")
    from burngen import xp

    return xp


# The ufuncs that always give a tensor. Those of `special` do so only where a gradient is due.
_UFUNCS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.matmul: linalg.matmul,
    np.power: arithmetic.power,
    np.rint: elementwise.round,
    **{
        getattr(np, name): function
        for name, function in ELEMENTWISE.items()
        if hasattr(np, name) and function.__module__ != special.__name__ and name != "isfinite"
    },
}


def array_ufunc(x: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    """Serves `ndarray * tensor` and `np.exp(tensor)`, which give tensors on the tape."""
    if method == "__call__" and not options and ufunc in _UFUNCS:
        return _UFUNCS[ufunc](*inputs)
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    return _call_numpy(ufunc.__name__, function, inputs, options)


def array_function(x: Tensor, function: Any, types: Any, args: Any, options: Any) -> Any:
    """Serves NumPy's other functions, which give NumPy's own results unless a gradient is due."""
    return _call_numpy(function.__name__, function, args, options)


def _call_numpy(name: str, function: Any, args: Any, options: dict[str, Any]) -> Any:
    carriers = [] if context.paused else on_a_graph([*args, *options.values()])
    if carriers:
        from burngen.xp._numpy import on_tape

        if (result := on_tape(function, args, options)) is not None:
            return result
    if not (carriers and _has_floats(options.get("out"))):
        result = function(*_values(args), **{key: _values(x) for key, x in options.items()})
        if not (carriers and _has_floats(result)) or name in _SHAPE_ONLY:
            return result
        if not any(x.is_require_grad for x in carriers):
            return mapped(result, lambda _, leaf: _from_gradient(leaf, carriers[0]), entries)
    raise GradientError(
        f"np.{name} would drop this tensor's gradient. Use burngen.xp or the tensor's methods, "
        "or pass t.numpy() or t.detach() if only the values matter."
    )


_SHAPE_ONLY = {"empty_like", "full_like", "ones_like", "zeros_like"}


def _values(value: Any) -> Any:
    """By hand, since `containers.mapped` would double the time of a small call."""
    if isinstance(value, Tensor):
        return read_only(_host(value))
    return type(value)(map(_values, value)) if type(value) in (list, tuple) else value


def _has_floats(result: Any) -> bool:
    arrays = (x for x in leaves(result, entries) if isinstance(x, np.ndarray | np.generic))
    return any(is_float(array.dtype) for array in arrays)


def _from_gradient(result: Any, like: Tensor) -> Any:
    """What NumPy made of a gradient, with its floats as tensors that `backward` refuses too."""
    if not _has_floats(result):
        return result
    dtype = like.dtype if like.dtype.itemsize == 8 else None
    return wrap(Tensor(result, dtype, like.device)._array, tape.FROM_GRADIENT)
