"""`primitive`, which makes a function of raw arrays an operation on tensors, on the tape."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, cast, overload

import numpy as np

from burngen.backend import NUMPY, Array, Backend, backend_of
from burngen.backend.context import context
from burngen.backend.numpy_backend import ERROR_STATE, SILENT
from burngen.errors import ArgumentError, BurngenError
from burngen.tensor import custom, operands, retention
from burngen.tensor.convert import check_finite, check_fits
from burngen.tensor.dtypes import (
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT32,
    DType,
    Promotion,
    is_float,
    is_half,
)
from burngen.tensor.grad_mode import autocast_dtype
from burngen.tensor.operands import FLOAT32_MAX, Operand
from burngen.tensor.tape import FROM_GRADIENT, Node, Recorded, Rule, Values, next_id
from burngen.tensor.tensor import Tensor, holds_tensors, wrap

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The dtypes in which NumPy operands that agree need no preparing.
_READY = {
    "float": frozenset({FLOAT32, FLOAT64}),
    "wide": frozenset({FLOAT32, FLOAT64}),
    "number": frozenset({FLOAT32, FLOAT64, INT32}),
    "common": frozenset({FLOAT32, FLOAT64, INT32, BOOL}),
    "exact": frozenset({FLOAT32, FLOAT64, INT32, BOOL}),
}
_ndarray = np.ndarray
_new = object.__new__


class Primitive(Protocol):
    """An operation on tensors, made by `primitive`."""

    def __call__(self, *inputs: Operand | None, **options: Any) -> Tensor: ...

    def vjp(self, rule: _Function, /) -> _Function:
        """Register the gradient rule."""


@overload
def primitive(forward: Callable[..., Any], /) -> Primitive: ...
@overload
def primitive(
    *,
    promote: Promotion | None = None,
    keep: Sequence[int] = (),
    saves: bool = False,
    name: str | None = None,
    explain: Callable[..., None] | None = None,
) -> Callable[[Callable[..., Any]], Primitive]: ...
def primitive(forward: Callable[..., Any] | None = None, /, **settings: Any) -> Any:
    """Define an operation with its own gradient, from a function of raw NumPy or JAX arrays.

        @bg.primitive
        def scaled_product(a, b, *, scale):
            return scale * a * b

        @scaled_product.vjp
        def _scaled_product_vjp(grad, out, a, b, *, scale):
            return scale * grad * b, scale * grad * a

    Positional arguments are tensors, or None for an absent one; keyword arguments are static
    options. `a.__array_namespace__()` is `numpy` or `jax.numpy`. The rule gets the gradient of
    the output, the output, and the same arguments. It returns a gradient for each input: a tuple
    if there are several, with None for those that need none. Broadcast axes are summed and the
    dtype is restored for it. A rule with a keyword parameter `needs` is told, by a list of bools,
    which inputs need a gradient. Neither function may write to its arguments.

    Without a rule, JAX differentiates the function; on NumPy, `backward` raises.

    Args:
        promote: Cast the inputs to their common dtype first: `"common"`, or at least a
            `"number"`, or at least a `"float"`. NumPy then computes 16-bit floats in float32.
        keep: The positions of inputs that `promote` leaves alone, such as masks and labels.
        saves: The function returns `(out, saved)`, and the rule gets the keyword `saved`.
        name: The name in error messages, if not the function's.
        explain: Called as `explain(name, *arrays, **options)` when the function fails, to raise
            a clearer error. A check that both backends are sure to fail costs nothing there.
    """
    if forward is None:
        return lambda forward: _Operation(forward, **settings).as_function()
    return _Operation(forward, **settings).as_function()


class _Operation:
    def __init__(
        self,
        forward: Callable[..., Any],
        promote: Promotion | None = None,
        keep: Sequence[int] = (),
        saves: bool = False,
        name: str | None = None,
        explain: Callable[..., None] | None = None,
    ) -> None:
        if promote is not None and promote not in _READY:
            raise ArgumentError(
                f"primitive: promote must be 'common', 'number', 'float' or None, got {promote!r}."
            )
        self.original, self.promote, self.keep = forward, promote, tuple(keep)
        self.saves, self.explain = saves, explain
        self.rule = Rule(name or getattr(forward, "__name__", "operation").lstrip("_"))
        # The library's own kernels are tested; a user's are checked each time they run.
        self.trusted = (getattr(forward, "__module__", None) or "").startswith("burngen.")
        self.forward = forward if self.trusted else custom.guard(forward, self.rule, saves)
        if self.trusted:  # A user's may draw random numbers, or read what changes.
            self.rule.replay = self.replay
        self.autocast: Callable[[DType], DType] | None = None
        """Under `autocast`, from the operands' dtype to the one to compute in."""

    def vjp(self, rule: _Function, /) -> _Function:
        self.rule.takes_needs = custom.takes_needs(rule)
        self.rule.reads = getattr(rule, "reads", None) if self.trusted else None
        self.rule.function = rule if self.trusted else custom.guard_rule(rule)
        return rule

    def as_function(self) -> Primitive:
        """The operation as a closure, which Python calls faster than an object."""
        forward, rule, saves, keep = self.forward, self.rule, self.saves, self.keep
        ready_dtypes = None if self.promote is None else _READY[self.promote]

        @functools.wraps(self.original)
        def apply(*inputs: Any, **options: Any) -> Tensor:
            arrays: list[Any] = []
            parents: list[Node | None] = []
            tracked, marked, scalars, dtype = False, False, False, None
            ready = self.autocast is None or not context.autocasts
            for value in inputs:
                if isinstance(value, Tensor):
                    array, node = value._array, value._node
                    if node is None:
                        pass
                    elif node.id > 0:
                        tracked = True
                    else:
                        marked = True
                    if type(array) is not _ndarray:
                        ready = False
                    elif ready_dtypes and not (keep and len(arrays) in keep):
                        if dtype is None:
                            dtype = array.dtype
                            if dtype not in ready_dtypes:
                                ready = False
                        elif array.dtype is not dtype:
                            ready = False
                else:
                    array, node = value, None
                    if type(value) is float or type(value) is int:
                        scalars = True
                    elif value is not None:
                        ready = False
                arrays.append(array)
                parents.append(node)

            backend, narrow_to = NUMPY, None
            errors = ERROR_STATE.get()
            try:
                ERROR_STATE.set(SILENT)  # Inside the `try`, since Ctrl-C can arrive as it returns.
                if not ready or (scalars and not _fill_scalars(arrays, dtype, keep)):
                    backend, narrow_to = self.prepare(inputs, arrays, parents)
                    marked = any(parents)
                    tracked = marked and any(node.id > 0 for node in parents if node)
                try:
                    if backend is NUMPY:
                        out = forward(*arrays, **options)
                    else:
                        out = backend.run(forward, arrays, options)
                except Exception as error:
                    self.diagnose(error, backend, arrays, options)
                    raise
            finally:
                ERROR_STATE.set(errors)
            if saves:
                out, options["saved"] = out
            if type(out) is not _ndarray:
                if backend is NUMPY:
                    out = np.asarray(out)
                elif context.paused:
                    out = backend.stop_gradient(out)

            result = _new(Tensor)
            result._array = out
            if tracked and not context.paused and (out.dtype is FLOAT32 or is_float(out.dtype)):
                values: Values = arrays, out, options
                if (
                    (read := rule.reads) is not None
                    and backend is NUMPY
                    and (out.size >= retention.LARGE or arrays[0].size >= retention.LARGE)
                    and not context.keeps_all
                ):
                    values = retention.trimmed(read, parents, *values)
                result._node = node = Recorded()
                node.id, node.rule, node.record = next_id(), rule, (parents, values)
            elif marked and not context.paused and is_float(out.dtype):
                result._node = FROM_GRADIENT
            else:
                result._node = None
            if narrow_to is not None and out.dtype == FLOAT32:
                result = convert_dtype(result, dtype=narrow_to)
                if self.promote == "exact" and any(map(operands.exceeds_float16, inputs)):
                    check_finite(out, result._array)
            return result

        apply.vjp = self.vjp  # type: ignore[attr-defined]
        return cast(Primitive, apply)

    def prepare(
        self, inputs: Sequence[Any], arrays: list[Any], parents: list[Node | None]
    ) -> tuple[Backend, DType | None]:
        """Convert `arrays` and `parents` in place. Gives the backend, and a dtype to return to."""
        for position, value in enumerate(inputs):
            if type(value) in (list, tuple) and holds_tensors(value):
                stacked = Tensor(value)
                arrays[position], parents[position] = stacked._array, stacked._node
        recast = None if autocast_dtype() is None else self.autocast
        backend, dtype = operands.unify(
            self.rule.name, inputs, arrays, self.promote, self.keep, recast
        )
        if dtype is None:
            return backend, None
        # NumPy has no BLAS for 16-bit floats, and would accumulate in them; JAX does not.
        half = is_half(dtype)
        beyond = []
        if half and dtype == FLOAT16:
            beyond = [
                operands.needs_float32(x) and at not in self.keep for at, x in enumerate(inputs)
            ]
        widen = half and (backend is NUMPY or self.promote == "wide" or any(beyond))
        for target in (dtype, FLOAT32) if widen else (dtype,):
            for position, array in enumerate(arrays):
                if array is not None and array.dtype != target and position not in self.keep:
                    if beyond and beyond[position] and target == FLOAT16:
                        continue
                    if array.dtype.kind == "u":  # Beside int32, uint32 is not widened.
                        check_fits(array, target)
                    cast = convert_dtype(wrap(array, parents[position]), dtype=target)
                    arrays[position], parents[position] = cast._array, cast._node
        return backend, dtype if widen else None

    def replay(self, arrays: list[Array], options: dict[str, Any]) -> Values:
        """Compute again what the tape recorded for these prepared inputs."""
        backend = backend_of(next(array for array in arrays if array is not None))
        out = backend.run(self.forward, arrays, options)
        if self.saves:
            out, saved = out
            options = {**options, "saved": saved}
        return arrays, np.asarray(out) if backend is NUMPY else out, options

    def diagnose(
        self, error: Exception, backend: Backend, arrays: list[Any], options: dict[str, Any]
    ) -> None:
        """Raise a clearer error than the backend's, if one is known."""
        if isinstance(error, BurngenError):
            return
        try:
            backend.check_operands(self.rule.name, arrays)
            if self.explain is not None:
                self.explain(self.rule.name, *arrays, **options)
        except BurngenError as clearer:
            raise clearer from None


def _fill_scalars(arrays: list[Any], dtype: DType | None, keep: Sequence[int]) -> bool:
    """The common case of `prepare`, done quickly: Python numbers that take the tensors' dtype."""
    if dtype is None or keep:
        return False
    if dtype.kind != "f" and not (dtype is INT32 and all(map(_suits_int32, arrays))):
        return False
    for position, value in enumerate(arrays):
        if type(value) is float or type(value) is int:
            if not -FLOAT32_MAX <= value <= FLOAT32_MAX:
                return False
            arrays[position] = np.array(value, dtype)
    return True


def _suits_int32(value: object) -> bool:
    return -(2**31) <= value < 2**31 if type(value) is int else type(value) is not float


@primitive(name="astype")
def convert_dtype(x: Array, *, dtype: DType) -> Array:
    """A cast that does not check whether the values fit."""
    return x.astype(dtype)


@convert_dtype.vjp
@retention.reads()
def _convert_dtype_vjp(grad: Array, out: Array, x: Array, *, dtype: DType) -> Array:
    return grad
