"""Tensors whose value is made at first use."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from burngen.backend import Array, Device, use_backend
from burngen.backend.context import restores_context
from burngen.backend.threads import Lock
from burngen.backend.tracing import outside_trace
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor import Tensor, no_grad, random
from burngen.tensor.grad_mode import without_autocast

_lock = Lock()
# Tensor's own slot. It holds the recipe until the value replaces it.
_SLOT: Any = vars(Tensor)["_array"]


class Recipe:
    """An initializer with its seed. Copies share it, so it runs at most once."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any], init: Callable[..., Any]):
        if not callable(init):
            raise ArgumentError(
                f"Param.lazy: init must be a function of (shape, rng), got {type(init).__name__}. "
                "For a value that is already made, write Param(value)."
            )
        self.shape, self.dtype, self._init = shape, dtype, init
        self._seed = random.initializer_seed()
        self._made: Tensor | None = None

    @restores_context
    def make(self) -> Tensor:
        """The value, on the host, so that it is the same for every backend."""
        if self._made is None:
            arguments = (self.shape, random.host_generator(*self._seed))[: _arity(self._init)]
            with (
                outside_trace(),
                use_backend("numpy"),
                no_grad(),
                without_autocast(),
                random.private_stream(*self._seed),
            ):
                made = self._init(*arguments)
                if isinstance(made, Tensor):  # Its cast would overflow in silence.
                    made = made.numpy()
                made = Tensor(made, dtype=self.dtype, device="numpy")
            if made.shape != self.shape:
                raise ShapeError(
                    f"Param.lazy: the initializer {self._init!r} gave shape {made.shape}, "
                    f"but the parameter was declared with shape {self.shape}."
                )
            self._made = made
        return self._made


def _arity(init: Callable[..., Any]) -> int:
    """How many of `shape` and `rng` the initializer takes."""
    code = getattr(init if inspect.isfunction(init) else type(init).__call__, "__code__", None)
    if code is not None and code.co_varnames[: code.co_argcount][-2:] == ("shape", "rng"):
        return 2  # The usual case, without the cost of inspect.signature.
    try:
        parameters = inspect.signature(init).parameters.values()
    except ValueError:
        return 1
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = sum(p.default is p.empty for p in positional)
    return min(required, 2) or int(any(p.kind is p.VAR_POSITIONAL for p in parameters))


class LazyTensor(Tensor):
    """A tensor that knows its shape, dtype and device, and becomes a plain one when first read."""

    __slots__ = ()

    @staticmethod
    def of(recipe: Recipe, device: Device) -> LazyTensor:
        tensor = object.__new__(LazyTensor)
        _SLOT.__set__(tensor, (recipe, device))
        tensor._node = None
        return tensor

    @property
    def _array(self) -> Array:
        with _lock():
            if (plan := pending(self)) is not None:
                with outside_trace():
                    array = plan[0].make().to_device(plan[1])._array
                _SLOT.__set__(self, array)
                self.__class__ = Tensor  # type: ignore[assignment]
        return _SLOT.__get__(self)

    @property
    def shape(self) -> tuple[int, ...]:
        plan = pending(self)
        return plan[0].shape if plan else tuple(self._array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        plan = pending(self)
        return plan[0].dtype if plan else self._array.dtype

    @property
    def device(self) -> Device:
        plan = pending(self)
        return plan[1] if plan else Tensor.device.__get__(self)


def pending(tensor: Tensor) -> tuple[Recipe, Device] | None:
    """The recipe and device of a tensor that is not made yet."""
    if type(tensor) is not LazyTensor:
        return None
    held = _SLOT.__get__(tensor)
    return held if type(held) is tuple else None
