"""The decorators that make an operation one of those that users call by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar, cast, overload

from burngen.backend import Array
from burngen.backend.context import context
from burngen.backend.lengths import is_dynamic
from burngen.backend.recording import current
from burngen.tensor.advice import check_arguments
from burngen.tensor.checks import check_broadcast
from burngen.tensor.dtypes import Promotion
from burngen.tensor.nodes import broadcast_shape
from burngen.tensor.operands import Operand
from burngen.tensor.operation import Op, Row, Rules
from burngen.tensor.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

_FLOATS = (float, float | None, "float", "float | None")

NAMED: dict[str, Callable[..., Any]] = {}
"""The functions whose calls an export records under their names, with what they do as the body."""
ELEMENTWISE: dict[str, Op] = {}
"""The functions of one or two elements, by name. They serve NumPy's functions of those names."""


def public(function: _Function) -> _Function:
    """Mark a function that is written with other operations, so that a target may know it by name.

    It also answers PyTorch's arguments with ours, as `advise_on_arguments` does for a core one.
    """

    @functools.wraps(function)
    def operation(*args: Any, **kwargs: Any) -> Any:
        try:
            if context.recording is None:
                return function(*args, **kwargs)
            return _recorded(function, args, kwargs)
        except (TypeError, ValueError):
            check_arguments(function, args, kwargs)
            raise

    NAMED[function.__name__] = operation
    return cast(_Function, operation)


def _recorded(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    call = bind(function, args, kwargs)
    if is_dynamic(*_attributes(call)):
        return function(*call.args, **call.kwargs)  # Unnamed, so that targets spell it out.
    return current().call(
        function.__name__, call.arguments, lambda: function(*call.args, **call.kwargs)
    )


def _attributes(call: inspect.BoundArguments) -> Iterator[Any]:
    """The arguments that a target's own operator takes as fixed numbers."""
    for name, value in call.arguments.items():
        if call.signature.parameters[name].annotation in _FLOATS or name == "num_groups":
            yield value


def bind(function: Callable[..., Any], args: Any, kwargs: Any) -> inspect.BoundArguments:
    """The arguments of a call by name, with defaults, in a form that can be read twice."""
    call = inspect.signature(function).bind(*args, **kwargs)
    call.apply_defaults()
    if isinstance(tensors := call.arguments.get("tensors"), Iterator):
        call.arguments["tensors"] = list(tensors)
    return call


class Unary(Rules, Protocol):
    """A function of each element, which can also be a method."""

    def __call__(self, x: Operand) -> Tensor: ...

    @overload
    def __get__(self, x: None, owner: Any, /) -> Self: ...
    @overload
    def __get__(self, x: object, owner: Any, /) -> Callable[[], Tensor]: ...


class Binary(Rules, Protocol):
    """A function of each pair of elements, which can also be a method."""

    def __call__(self, a: Operand, b: Operand) -> Tensor: ...

    @overload
    def __get__(self, a: None, owner: Any, /) -> Self: ...
    @overload
    def __get__(self, a: object, owner: Any, /) -> _Bound: ...


class _Bound(Protocol):
    def __call__(self, b: Operand) -> Tensor: ...


@dataclass(kw_only=True)
class _Elementwise(Row):
    """A public function of elements, which has its kernel's name and docstring."""

    promote: Promotion | None = "float"
    explain: Callable[..., None] | None = check_broadcast
    core: bool = True
    """Whether it is a node that each target must know. Any other needs a composed form."""

    def listed(self, function: Callable[..., Tensor]) -> Any:
        self.shape = broadcast_shape if self.core else None
        ELEMENTWISE[function.__name__] = cast(Op, function if self.core else public(function))
        return ELEMENTWISE[function.__name__]


class unary(_Elementwise):
    """Declare a function of each element."""

    def __call__(self, kernel: Callable[[Array], Any]) -> Unary:  # type: ignore[override]
        apply = super().__call__(kernel)
        return cast(Unary, self.listed(functools.wraps(apply)(lambda x: apply(x))))


class binary(_Elementwise):
    """Declare a function of two operands that broadcast."""

    def __call__(self, kernel: Callable[[Array, Array], Any]) -> Binary:  # type: ignore[override]
        apply = super().__call__(kernel)
        return cast(Binary, self.listed(functools.wraps(apply)(lambda a, b: apply(a, b))))


def named(name: str, doc: str) -> Callable[[_Function], _Function]:
    """Give a name and a docstring to a kernel that a factory makes."""

    def rename(kernel: _Function) -> _Function:
        kernel.__name__ = kernel.__qualname__ = name
        kernel.__doc__ = doc
        return kernel

    return rename
