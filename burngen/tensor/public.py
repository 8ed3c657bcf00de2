"""The decorators that make an operation one of those that users call by name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, Protocol, Self, TypeVar, Unpack, cast, overload

from burngen.backend import Array
from burngen.backend.context import context
from burngen.backend.recording import current
from burngen.tensor.advice import check_arguments
from burngen.tensor.checks import check_broadcast
from burngen.tensor.nodes import broadcast_shape
from burngen.tensor.operands import Operand
from burngen.tensor.operation import Op, Row, Rules, op
from burngen.tensor.tensor import Tensor

_Function = TypeVar("_Function", bound=Callable[..., Any])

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
    return current().call(
        function.__name__, call.arguments, lambda: function(*call.args, **call.kwargs)
    )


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
    """A function of each pair of elements, which can also be a method or an operator."""

    def __call__(self, a: Operand, b: Operand) -> Tensor: ...

    @overload
    def __get__(self, a: None, owner: Any, /) -> Self: ...
    @overload
    def __get__(self, a: object, owner: Any, /) -> _Bound: ...


class _Bound(Protocol):
    def __call__(self, b: Operand) -> Tensor: ...


def unary(*, core: bool = True, **row: Unpack[Row]) -> Callable[[Callable[[Array], Any]], Unary]:
    """Declare a function of each element: a row, with its kernel's name and docstring.

    A `core` one is a node that each target must know. Any other needs a composed form.
    """

    def declare(kernel: Callable[[Array], Any]) -> Unary:
        apply = op(**_elementwise(core, row))(kernel)

        @functools.wraps(apply)
        def function(x: Operand) -> Tensor:
            return apply(x)

        return cast(Unary, _listed(function, core))

    return declare


def binary(
    *, core: bool = True, **row: Unpack[Row]
) -> Callable[[Callable[[Array, Array], Any]], Binary]:
    """As `unary`, for two operands that broadcast."""

    def declare(kernel: Callable[[Array, Array], Any]) -> Binary:
        apply = op(**_elementwise(core, row))(kernel)

        @functools.wraps(apply)
        def function(a: Operand, b: Operand) -> Tensor:
            return apply(a, b)

        return cast(Binary, _listed(function, core))

    return declare


def named(name: str, doc: str) -> Callable[[_Function], _Function]:
    """Give a name and a docstring to a kernel that a factory makes."""

    def rename(kernel: _Function) -> _Function:
        kernel.__name__ = kernel.__qualname__ = name
        kernel.__doc__ = doc
        return kernel

    return rename


def _elementwise(core: bool, row: Row) -> Row:
    defaults: Row = {"promote": "float", "explain": check_broadcast}
    if core:
        defaults["shape"] = broadcast_shape
    return defaults | row


def _listed(function: Callable[..., Tensor], core: bool) -> Callable[..., Tensor]:
    listed = ELEMENTWISE[function.__name__] = cast(Op, function if core else public(function))
    return listed
