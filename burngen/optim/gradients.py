"""Gradients by parameter id: the form that optimizers take."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, ItemsView, Iterator, Mapping
from typing import Any

import numpy as np

from burngen.backend import DeviceLike
from burngen.backend.context import context, on_failure
from burngen.backend.kernels import sums
from burngen.backend.numpy_backend import silenced
from burngen.core import ModuleVisitor, Param, ParamId, tree
from burngen.core.must_use import warn_if_unused
from burngen.core.schema import is_module
from burngen.core.visitors import Visit
from burngen.errors import ArgumentError, GradientError
from burngen.optim import by_path, half_copy
from burngen.tensor import Gradients, Tensor, wrap
from burngen.tensor.tape import FROM_GRADIENT, is_mark


class _Trainable(ModuleVisitor):
    def __init__(self) -> None:
        self.found: list[tuple[ParamId, Tensor]] = []
        self.has_quantized = False

    def visit_float(self, id: ParamId, tensor: Tensor, /) -> None:
        if tensor._node is not None:
            self.found.append((id, tensor))
        elif tensor._quantized is not None:
            self.has_quantized = True

    def visit_state(self, id: ParamId, tensor: Tensor, /) -> None:
        pass


def trainable(module: Any, place: str, *, to_step: bool = False) -> dict[ParamId, Tensor]:
    """The values of the parameters that take a gradient, in field order.

    With `to_step`, a parameter that is meant to train and cannot is an error.
    """
    if not (is_module(module) or isinstance(module, Param)):
        raise ArgumentError(f"{place}: expected a module, got {type(module).__name__}.")
    visitor = _Trainable()
    module.visit(walk := Visit(visitor, guards=True))
    if to_step and visitor.has_quantized:
        _check_frozen(module, place, walk._seen)
    found = dict(visitor.found)
    if len(found) < len(visitor.found):
        paths: dict[ParamId, str] = {}
        for path, param in module.named_params():
            if param.is_require_grad and paths.setdefault(param.id, path) != path:
                raise GradientError(
                    f"{place}: {paths[param.id]} and {path} are two parameters with one id, so "
                    "they would share gradients and optimizer state. To train them apart, build "
                    "one of the two parts with clone(new_ids=True); to tie them, put the same "
                    "object in both places."
                )
    return found


def _check_frozen(module: Any, place: str, visited: set[object]) -> None:
    """A quantized weight takes no gradient, so only the rest of its model would train."""
    stuck = {x for x in visited if type(x) is Param and not x._off and x._quantized is not None}
    if stuck:
        modules = [one for _, one in tree.named_modules(module)] if is_module(module) else []
        adapters = [one for one in modules if getattr(type(one), "_is_adapter", False)]
        adapting = stuck & {param for one in adapters for _, param in one.named_params()}
        named = adapting or stuck
        paths = [path for path, param in tree.named_params(module) if param in named]
        first, more = next(iter(paths), "a weight"), len(named) - 1
        repair = (
            "To train adapters, make them floats: model = model.map(lambda weight: "
            "weight.dequantize()). Then model.quantize_weights() shrinks the other weights again."
            if adapting
            else "To train such weights, make them floats: model = model.map(lambda weight: "
            "weight.dequantize()). To train around them, use nn.apply_lora, or freeze them with "
            "model = model.freeze(glob)."
        )
        raise GradientError(
            f"{place}: {first}{f' and {more} more are' if more else ' is'} not frozen, but cannot "
            f"train while quantized. {repair}"
        )


def paths_by_id(module: Any) -> dict[ParamId, list[str]]:
    """Every path of each parameter."""
    paths: dict[ParamId, list[str]] = {}
    for path, leaf in tree.leaves(module):
        if isinstance(leaf, Param):
            paths.setdefault(leaf.id, []).append(path)
    return paths


class GradientsParams:
    """A gradient for each parameter id.

    `a + b` accumulates, `a * 0.5` and `a / 2` scale, and `sum(...)` works. They turn half
    precision into float32. An optimizer's `step` consumes the object, and using it afterwards is
    an error.

    Gradients of a half-precision copy of the model carry its running statistics. A new
    `GradientsParams` or the result of `jax.tree.map` has none, and a `ModuleMapper` rounds them
    unless its `map_state` leaves them alone. A step refuses both, so make the copy by a function.
    """

    __slots__ = ("__weakref__", "_consumed", "_copy", "_tensors")

    def __init__(self) -> None:
        self._tensors: dict[ParamId, Tensor] = {}
        self._consumed = False
        self._copy: half_copy.HalfCopy | None = None

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        for name, value in {"_copy": None, **state[1]}.items():  # Older pickles lack it.
            setattr(self, name, value)

    @classmethod
    def from_grads(cls, grads: Gradients | Mapping[str, Any], module: Any) -> GradientsParams:
        """Pick the gradients of the module's parameters out of what `backward` returned.

        It also takes a dict by path, as `Optimizer.step` does, to clip or accumulate those.

        Raises:
            GradientError: None of them belongs to the module, or the dict does not fit it.
        """
        place = "GradientsParams.from_grads"
        if isinstance(grads, Mapping):
            return cls._by_path(place, grads, module)
        if not isinstance(grads, Gradients):
            raise ArgumentError(
                f"{place}: expected the result of loss.backward() and then the module, "
                f"got {type(grads).__name__} first."
            )
        params = trainable(module, place)
        found = {id: grad for id, x in params.items() if (grad := grads.get(x)) is not None}
        if not found:
            cause = (
                "They come from another model, or from this one before a step, map or load "
                "replaced its parameters. Pass the very module that computed the loss."
                if params
                else "It has nothing to train: use model.train() or model.unfreeze(glob)."
            )
            raise GradientError(
                f"{place}: no gradient belongs to a parameter of {type(module).__name__}. {cause}"
            )
        return cls._of(found, half_copy.remember(module, found.values()))

    @classmethod
    def _by_path(cls, place: str, grads: Mapping[str, Any], module: Any) -> GradientsParams:
        trainable(module, place)  # Raises unless it is a module with an id for each parameter.
        found = by_path.by_id(place, grads, module)
        return cls._of(found, half_copy.remember(module, found.values()))

    @classmethod
    def _of(
        cls, tensors: dict[ParamId, Tensor], copy: half_copy.HalfCopy | None = None
    ) -> GradientsParams:
        new = cls()
        new._tensors, new._copy = tensors, copy
        return new

    @property
    def _live(self) -> dict[ParamId, Tensor]:
        if self._consumed:
            raise GradientError(
                "These gradients were consumed by an optimizer step. Compute new ones; to use "
                "them twice, pass a copy (grads * 1) to the first step."
            )
        return self._tensors

    def _before_change(self) -> None:
        if context.undo is not None:
            on_failure(self._reset, self._tensors.copy(), self._consumed)

    def _reset(self, tensors: dict[ParamId, Tensor], consumed: bool) -> None:
        self._tensors, self._consumed = tensors, consumed

    def _consume(self) -> None:
        on_failure(self._reset, self._tensors, self._consumed)
        self._reset({}, True)

    def get(self, id: ParamId) -> Tensor | None:
        """The gradient of a parameter, or None."""
        return self._tensors.get(_checked_id("get", id))

    def register(self, id: ParamId, grad: Tensor) -> None:
        """Set the gradient of a parameter."""
        if not isinstance(id, int) or not isinstance(grad, Tensor):
            raise ArgumentError(
                "GradientsParams.register takes a ParamId and a Tensor, "
                f"got {type(id).__name__} and {type(grad).__name__}."
            )
        self._before_change()
        self._live[id] = _off_graph(grad)

    def remove(self, id: ParamId) -> Tensor | None:
        """Take out the gradient of a parameter, which the next step then leaves alone."""
        self._before_change()
        return self._tensors.pop(_checked_id("remove", id), None)

    def items(self) -> ItemsView[ParamId, Tensor]:
        """The `(id, gradient)` pairs."""
        return self._tensors.items()

    def is_empty(self) -> bool:
        """Whether there is no gradient."""
        return not self._tensors

    def __len__(self) -> int:
        return len(self._tensors)

    def __iter__(self) -> Iterator[ParamId]:
        return iter(self._tensors)

    def __contains__(self, id: object) -> bool:
        return _checked_id("__contains__", id) in self._tensors

    def _each(self, change: Callable[[Tensor], Tensor]) -> GradientsParams:
        changed = {id: _off_graph(cast_like(change(x), x)) for id, x in self._live.items()}
        return self._of(changed, self._copy)

    def _widened(self) -> GradientsParams:
        """Undoing a loss scale in half precision would lose the small gradients that it saved."""
        return self._of({id: widened(grad) for id, grad in self._live.items()}, self._copy)

    def __add__(self, other: GradientsParams) -> GradientsParams:
        if not isinstance(other, GradientsParams):
            return NotImplemented
        mine, theirs = self._live, other._live
        both = {id: widened(mine[id]) + grad for id, grad in theirs.items() if id in mine}
        return self._of(mine | theirs | both, other._copy or self._copy)

    def __radd__(self, other: int) -> GradientsParams:
        return self._widened() if isinstance(other, int) and other == 0 else NotImplemented

    def __mul__(self, factor: float | Tensor) -> GradientsParams:
        return self._widened()._each(lambda grad: grad * factor)

    __rmul__ = __mul__
    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to __rmul__.

    def __truediv__(self, divisor: float | Tensor) -> GradientsParams:
        return self._widened()._each(lambda grad: grad / divisor)

    def to_device(self, device: DeviceLike) -> GradientsParams:
        """The gradients on `device`."""
        return self._each(lambda grad: grad.to_device(device))

    def norm(self) -> Tensor:
        """The Euclidean norm of all gradients together."""
        return _norm(list(self._live.values()))

    def clip_norm(self, max_norm: float, *, per_tensor: bool = False) -> GradientsParams:
        """The gradients, scaled down where their norm exceeds `max_norm`.

        The norm is that of all gradients together, as in PyTorch and optax. Burn clips each tensor
        by its own norm, as `per_tensor=True` does.
        """
        _check_limit("clip_norm", max_norm)
        warn_if_unused("clip_norm", keep="grads = grads.", noun="object")
        if per_tensor:
            return self._each(lambda grad: grad * _shrink(_norm([grad]), max_norm))
        factor = _shrink(self.norm(), max_norm)
        return self._each(lambda grad: grad * beside(factor, grad))

    def clip_value(self, limit: float) -> GradientsParams:
        """The gradients with each element clipped to `[-limit, limit]`."""
        _check_limit("clip_value", limit)
        warn_if_unused("clip_value", keep="grads = grads.", noun="object")
        return self._each(lambda grad: grad.clip(-limit, limit))

    def __repr__(self) -> str:
        return f"GradientsParams({'consumed' if self._consumed else f'{len(self)} gradients'})"


def widened(tensor: Tensor) -> Tensor:
    """`tensor` in at least float32, since squares and small steps vanish in half precision."""
    return tensor if tensor.dtype.itemsize >= 4 else tensor.astype("float32")


def cast_like(new: Tensor, old: Tensor) -> Tensor:
    return new if new._array.dtype == old._array.dtype else new.astype(old.dtype)


def _off_graph(grad: Tensor) -> Tensor:
    """`grad` without its graph. Unlike after `detach`, a `backward` through it raises."""
    if (node := grad._node) is None:
        return grad.detach()
    return wrap(grad._array, node if is_mark(node) else FROM_GRADIENT)


def beside(scalar: Tensor, other: Tensor) -> Tensor:
    """`scalar` where `other` is, for a model that spans devices."""
    return scalar if scalar.device == other.device else scalar.to_device(other.device)


def _norm(grads: list[Tensor]) -> Tensor:
    if not grads:
        return Tensor(0.0)
    wide = [widened(grad) for grad in grads if grad.size] or [grads[0].sum()]
    if (norm := silenced().run(_norm_in_one_pass, wide)) is not None:
        return norm
    # Exploding gradients are what clipping is for, and their squares overflow unless scaled first.
    peaks = [beside(abs(grad).max(), wide[0]) for grad in wide]
    peak = functools.reduce(Tensor.maximum, peaks).clip(1e-30, 1e30)
    scaled = [grad / beside(peak, grad) for grad in wide]
    squares = [beside((grad * grad).sum(), peak) for grad in scaled]
    return functools.reduce(operator.add, squares).sqrt() * peak


def _norm_in_one_pass(grads: list[Tensor]) -> Tensor | None:
    """The norm of NumPy's floats that are off the tape, unless their squares leave the range."""
    dtype, nodes = grads[0].dtype, {grad._node for grad in grads} - {None}
    arrays = [grad._array for grad in grads]
    is_plain = all(type(x) is np.ndarray and x.dtype == dtype for x in arrays)
    if not (is_plain and dtype.kind == "f" and all(map(is_mark, nodes))):
        return None
    total = sum(float(sums.dot(flat, flat)) for flat in (x.ravel("K") for x in arrays))
    if not 1e-20 < total < math.inf:
        return None
    node = FROM_GRADIENT if nodes and not context.paused else None
    return wrap(np.array(math.sqrt(total), dtype), node)


def _shrink(norm: Tensor, max_norm: float) -> Tensor:
    return max_norm / norm.maximum(max_norm)


def _checked_id(method: str, id: Any) -> ParamId:
    if not isinstance(id, int):
        raise ArgumentError(
            f"GradientsParams.{method} takes a ParamId, such as param.id, got {type(id).__name__}."
        )
    return id  # type: ignore[return-value]


def _check_limit(method: str, limit: Any) -> None:
    if isinstance(limit, int | float | np.generic) and not 0 < float(limit) < float("inf"):
        raise ArgumentError(f"GradientsParams.{method}: the limit must be above 0, got {limit}.")
