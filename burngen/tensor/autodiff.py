"""The methods of `Tensor` that concern its place on the tape, its device and its dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np

from burngen.backend import Device, DeviceLike, backend_of
from burngen.backend.context import context
from burngen.backend.graph_backend import StandIn
from burngen.backend.recording import current, refuse_export
from burngen.errors import ArgumentError, DTypeError, FieldError, GradientError, ShapeError
from burngen.tensor import guards, second_order, tape
from burngen.tensor.convert import check_fits, place
from burngen.tensor.dtypes import DTypeLike, as_dtype, is_float
from burngen.tensor.gradients import Gradients
from burngen.tensor.operation import convert_dtype
from burngen.tensor.tensor import Tensor, wrap

_Args = TypeVar("_Args")
_NO_EXPORT = "Gradients cannot be exported. Export a method that computes none."


def unchanged(x: Tensor) -> Tensor:
    """The result of an operation that changes nothing: a new object, because of `inplace`."""
    if x._quantized is not None or context.paused:
        return detach(x)
    return wrap(x._array, x._node)


def require_grad(x: Tensor) -> Tensor:
    """This tensor as one whose gradient `backward` keeps. If it is on a graph, it stays on it."""
    refuse_export(_NO_EXPORT)
    if x._quantized is not None:
        raise GradientError("require_grad: a quantized tensor takes no gradient. Use dequantize().")
    if not is_float(x.dtype):
        raise DTypeError(
            f"require_grad: expected a float tensor, got {x.dtype}. Use astype(float)."
        )
    node = x._node
    if node is None or node is tape.FROM_GRADIENT:  # As in `(w.detach() - grad).require_grad()`.
        node = tape.leaf()
    elif node is tape.GRADIENT or isinstance(node, tape.Recorded | tape.Result | tape.Barrier):
        node = tape.Relay(node)
    return wrap(x._array, node)


def set_require_grad(x: Tensor, flag: bool) -> Tensor:
    """This tensor as one that does or does not require a gradient.

    Where a mapper calls this for a parameter, the new parameter trains exactly if the mapper's
    result requires a gradient. Other mappers keep what trained.
    """
    context.require_grad_calls += 1
    return require_grad(x) if flag else detach(x)


def detach(x: Tensor) -> Tensor:
    """The same values, on no graph: no gradient passes, on the tape or in `jax.grad`."""
    if (quantized := x._quantized) is not None:
        return quantized.with_values(quantized.values)
    array = x._array
    if type(array) is StandIn:  # As `public` would record it, which takes as long as the rest.
        return cast(Tensor, current().call("detach", {"x": x}, lambda: wrap(array)))
    return wrap(backend_of(array).stop_gradient(array))


def backward(x: Tensor, *, retain_graph: bool = False, create_graph: bool = False) -> Gradients:
    """The gradients of this one-element tensor, for each tensor that `require_grad` marked.

    The graph is freed on the way, unless `retain_graph` is true. With `create_graph` it is kept
    too, and the gradients are on it themselves, so that a loss may hold them.

    Such a gradient leaves the tape when you `register` it, scale or clip it in a `GradientsParams`,
    or return it from `bg.jit`.
    """
    refuse_export(_NO_EXPORT)
    node, array = x._node, x._array
    if node is None:
        raise GradientError(
            "backward: this tensor depends on nothing that requires a gradient. Call "
            "require_grad() on an input, and check for valid(), no_grad(), freeze() and detach()."
        )
    if array.size != 1:
        raise ShapeError(
            f"backward: expected one element, got shape {array.shape}. Use sum() or mean() first."
        )
    backend = backend_of(array)
    backend.check_operands("backward", [array])
    if (trace := context.trace) is not None:
        trace.differentiates = True
    gradients = Gradients()
    if create_graph:
        found = second_order.backward(node, backend.run(backend.xp.ones_like, [array], {}))
        gradients._arrays = {key: grad._array for key, grad in found.items()}
        gradients._nodes = {key: grad._node for key, grad in found.items()}
    else:
        gradients._arrays = backend.run(
            lambda root: tape.backward({node: backend.xp.ones_like(root)}, retain_graph),
            [array],
            {},
        )
    if tape.GRADIENT.id in gradients or tape.FROM_GRADIENT.id in gradients:
        raise GradientError(
            "backward: this tensor depends on a gradient that is not on the tape. For a gradient "
            "penalty, take that gradient with backward(create_graph=True), and use it as "
            "x.grad(grads) gives it: register, and a GradientsParams' arithmetic and clipping, "
            "take it off the tape. If it is meant as a constant, detach() it."
        )
    return gradients


def grad(x: Tensor, grads: Gradients) -> Tensor | None:
    """This tensor's gradient in `grads`, or None if it has none there.

    A later `backward` through the gradient raises, unless it was taken with `create_graph=True`.
    To use it as a constant there, `detach` it.
    """
    return _checked("grad", grads).get(x)


def grad_remove(x: Tensor, grads: Gradients) -> Tensor | None:
    """Take this tensor's gradient out of `grads`, or return None."""
    return _checked("grad_remove", grads).remove(x)


def _checked(name: str, grads: Gradients) -> Gradients:
    if not isinstance(grads, Gradients):
        raise ArgumentError(
            f"{name}: expected the result of backward(), got {type(grads).__name__}."
        )
    return grads


def to_device(x: Tensor, device: DeviceLike, *, stream: None = None) -> Tensor:
    """This tensor on `device`. Both the result and this tensor get their gradients."""
    if stream is not None:  # Code for the array standard passes None.
        raise ArgumentError(f"to_device: tensors have no streams, got {stream!r}. Leave it out.")
    target = Device(device)
    if (quantized := x._quantized) is not None:
        return quantized.moved(target)
    array, node = x._array, x._node
    moved = array if isinstance(array, StandIn) else place(array, target)
    if moved is array:
        return unchanged(x)
    if node is None or context.paused:
        return wrap(moved)
    return wrap(moved, node if tape.is_mark(node) else tape.Relay(node, tape.way_back(array)))


def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """This tensor in `dtype`. Floats are cut towards 0, and an integer that does not fit raises."""
    target = as_dtype(dtype)
    if target == x.dtype:
        return unchanged(x)
    array = x._array
    backend_of(array).check_dtype(target)
    if type(array) is StandIn and target.kind in "iu" and is_float(array.dtype):
        guards.require_whole_part(x, target)
    else:
        with np.errstate(all="ignore"):
            check_fits(array, target)
    return convert_dtype(wrap(array, x._node), dtype=target)


def dequantize(x: Tensor) -> Tensor:
    """This tensor stored as floats, if it is quantized."""
    return unchanged(x) if x._quantized is None else wrap(x._array)


def inplace(x: Tensor, args: _Args, fn: Callable[[Tensor, _Args], Tensor]) -> None:
    """Make this object hold `fn(tensor, args)`. Tensors computed from it earlier do not change."""
    if context.recording is not None:
        current().before_change(x, "inplace")
    if getattr(x, "_shared", False):
        raise FieldError(
            "inplace: this tensor is a parameter that other modules may share. "
            "Change it inside model.visit_mut(visitor), or make a new module with model.map(fn)."
        )
    result = fn(unchanged(x), args)
    if not isinstance(result, Tensor):
        raise DTypeError(f"inplace: fn must return a Tensor, got {type(result).__name__}.")
    array, node = result._array, result._node
    if context.paused and x.is_require_grad and node is None and is_float(array.dtype):
        node = tape.leaf()  # An update under no_grad leaves a trainable tensor trainable.
    x._array, x._node = array, node
