"""The table of operations. A row holds all that is known of one, and runs it on any backend.

A row is declared with `op`, and its rules stand directly below it:

    @op(promote="float", saves=True)        # The kernel, on raw arrays.
    def _silu(x): ...

    @_silu.vjp                              # Its gradient.
    def _silu_vjp(grad, out, x, *, saved): ...

    @_silu.composed                         # The same in other operations.
    def _silu_composed(x):
        return x * sigmoid(x)

An export records a row as a node if it has a `shape` rule or a `node` function, and else records
its composed form. A row with neither cannot be exported.

For second derivatives the gradient rule is run on tensors, so it takes functions from `namespace`,
and kernels through `of`. A row with `saves` or `raw_rule` goes through its composed form instead.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar, cast

import numpy as np

from burngen.backend import NUMPY, Array, Backend, backend_of
from burngen.backend.context import context
from burngen.backend.graph_backend import GRAPH, Scalar
from burngen.backend.numpy_backend import SILENT, silenced
from burngen.backend.protocol import Shape
from burngen.backend.recording import refuse
from burngen.errors import BurngenError
from burngen.tensor import operands, retention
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
from burngen.tensor.grad_mode import autocast_dtype, product_dtype, statistic_dtype
from burngen.tensor.nodes import as_given, emit, is_open, plain
from burngen.tensor.operands import FLOAT32_MAX, Operand
from burngen.tensor.tape import FROM_GRADIENT, Node, Recorded, Rule, Values, next_id
from burngen.tensor.tensor import Tensor, holds_tensors, wrap

_Function = TypeVar("_Function", bound=Callable[..., Any])

# The dtypes in which NumPy operands that agree need no preparing.
READY = {
    "float": frozenset({FLOAT32, FLOAT64}),
    "wide": frozenset({FLOAT32, FLOAT64}),
    "number": frozenset({FLOAT32, FLOAT64, INT32}),
    "common": frozenset({FLOAT32, FLOAT64, INT32, BOOL}),
    "exact": frozenset({FLOAT32, FLOAT64, INT32, BOOL}),
}
_RECASTS = {None: None, "half": product_dtype, "float32": statistic_dtype}
_ndarray = np.ndarray
_new = object.__new__


class Rules(Protocol):
    """A row, and the decorators that complete it."""

    __name__: str
    row: Row

    def of(self, *inputs: Any, **options: Any) -> Any:
        """For use in gradient rules: the operation of tensors, or its kernel of raw arrays."""

    def vjp(self, rule: _Function, /) -> _Function:
        """Register the gradient rule."""

    def composed(self, form: _Function, /) -> _Function:
        """Register a function of tensors that computes the same with other operations."""

    def node(self, form: _Function, /) -> _Function:
        """Register a function of tensors that records it with `emit`, in place of `shape`."""


class Op(Rules, Protocol):
    """An operation on tensors. Keyword arguments are static options."""

    def __call__(self, *inputs: Operand | None, **options: Any) -> Tensor: ...


TABLE: dict[Rule, Row] = {}
"""The library's operations, by the rule that the tape holds for each."""


@dataclass(kw_only=True)
class Row:
    """What is known of an operation. Called on a kernel, it gives the function of tensors.

    `primitive` describes the first five fields.
    """

    promote: Promotion | None = None
    keep: Sequence[int] = ()
    saves: bool = False
    name: str | None = None
    explain: Callable[..., None] | None = None
    autocast: Literal["half", "float32"] | None = None
    """What it computes in under `autocast`. Without this, it follows its inputs."""
    shape: Callable[..., Shape] | None = None
    """The result's shape, from the arguments. The node has the kernel's name and parameters."""
    refusal: str | None = None
    """Why it cannot be exported, and what to do instead."""
    raw_rule: bool = False
    """Whether the gradient rule cannot take tensors, as it never can if the kernel `saves`."""
    recover: Callable[[Array, Any], Array] | None = None
    """From `out` and `saved` to a first input that gives them, where the tape drops the input."""
    composed_form: Callable[..., Tensor] | None = field(default=None, init=False)
    node_form: Callable[..., Tensor] | None = field(default=None, init=False)

    def __call__(self, kernel: Callable[..., Any]) -> Op:
        self.kernel, self.rule = kernel, Rule(self.name or kernel.__name__.lstrip("_"))
        self.rule.replay, self.raw_rule = self.replay, self.raw_rule or self.saves
        TABLE[self.rule] = self
        return self.as_function(SILENT.copy)

    def vjp(self, rule: _Function, /) -> _Function:
        self.rule.function, self.rule.reads = rule, getattr(rule, "reads", None)
        self.rule.takes_needs = "needs" in inspect.signature(rule).parameters
        return rule

    def composed(self, form: _Function, /) -> _Function:
        self.composed_form = form
        return form

    def node(self, form: _Function, /) -> _Function:
        self.node_form = form
        return form

    def as_function(self, silent: Callable[[], Context]) -> Op:
        """The operation as a closure, which Python calls faster than an object.

        On NumPy, the kernel runs in a context that `silent` makes.
        """
        kernel, rule, saves, keep = self.kernel, self.rule, self.saves, self.keep
        ready_dtypes = None if self.promote is None else READY[self.promote]
        is_recast = self.autocast is not None

        @functools.wraps(kernel)
        def apply(*inputs: Any, **options: Any) -> Tensor:
            arrays: list[Any] = []
            parents: list[Node | None] = []
            tracked, marked, scalars, dtype = False, False, False, None
            # In an export, an option may be a dynamic size, though all inputs have values.
            ready = not ((is_recast and context.autocasts) or (options and context.recording))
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

            if ready and (not scalars or _fill_scalars(arrays, dtype, keep)):
                backend, narrow_to, run = NUMPY, None, silent().run
            else:
                run = silenced().run
                backend, narrow_to = run(self.prepare, inputs, arrays, parents, options)
                if backend is GRAPH:
                    return self.record(inputs, arrays, options, narrow_to)
                marked = any(parents)
                tracked = marked and any(node.id > 0 for node in parents if node)
            try:
                if backend is NUMPY:
                    out = run(kernel, *arrays, **options)
                else:
                    out = run(backend.run, kernel, arrays, options)
            except Exception as error:
                self.diagnose(error, backend, arrays, options)
                raise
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

        def of(*inputs: Any, **options: Any) -> Any:
            return (apply if isinstance(inputs[0], Tensor) else kernel)(*inputs, **options)

        vars(apply).update(row=self, of=of, vjp=self.vjp, composed=self.composed, node=self.node)
        return cast(Op, apply)

    def prepare(
        self,
        inputs: Sequence[Any],
        arrays: list[Any],
        parents: list[Node | None],
        options: dict[str, Any],
    ) -> tuple[Backend, DType | None]:
        """Convert `arrays` and `parents` in place. Gives the backend, and a dtype to return to."""
        for position, value in enumerate(inputs):
            if type(value) in (list, tuple) and holds_tensors(value):
                stacked = Tensor(value)
                arrays[position], parents[position] = stacked._array, stacked._node
        recast = _RECASTS[self.autocast] if context.autocasts else None
        graph = GRAPH if context.recording and is_open([arrays, options]) else None
        backend, dtype = operands.unify(
            self.rule.name, inputs, arrays, self.promote, self.keep, recast, graph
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

    def record(
        self,
        inputs: Sequence[Any],
        arrays: list[Any],
        options: dict[str, Any],
        narrow_to: DType | None,
    ) -> Tensor:
        """Add the operation to an export's graph, in place of running its kernel."""
        if self.autocast is not None and autocast_dtype() is not None:
            refuse(
                "bg.autocast cannot be exported. Export the model outside it, or in half precision "
                "with model.map(lambda weight: weight.astype(dtype))."
            )
        if self.explain is not None:  # No kernel runs that could fail, so check the sizes here.
            self.explain(self.rule.name, *arrays, **options)
        form = self.node_form or (self._by_shape if self.shape else self.composed_form)
        if form is None:
            refuse(self.refusal or f"{self.rule.name} cannot be exported.")
        out = form(*(None if array is None else wrap(array) for array in arrays), **options)
        if narrow_to is None or out.dtype != FLOAT32:
            return out
        must_fit = self.promote == "exact" and any(map(operands.exceeds_float16, inputs))
        return operands.held(out, narrow_to) if must_fit else out.astype(narrow_to)

    def _by_shape(self, *inputs: Any, **options: Any) -> Tensor:
        """The node of a row that has a shape rule."""
        assert self.shape is not None
        args = inspect.signature(self.kernel).bind(*as_given(inputs), **options).arguments
        return emit(self.rule.name, inputs[0].dtype, self.shape(*inputs, **options), **args)

    def replay(self, arrays: list[Array], options: dict[str, Any]) -> Values:
        """Compute again what the tape recorded for these prepared inputs."""
        backend = backend_of(next(array for array in arrays if array is not None))
        out = backend.run(self.kernel, arrays, options)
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


op = Row
"""A row as a decorator: `@op(promote="float")`."""


def _fill_scalars(arrays: list[Any], dtype: DType | None, keep: Sequence[int]) -> bool:
    """The common case of `prepare`, done quickly: Python numbers that take the tensors' dtype."""
    if dtype is None:
        return False
    if dtype.kind != "f" and not (dtype is INT32 and all(map(_suits_int32, arrays))):
        return False
    for position, value in enumerate(arrays):
        if type(value) is float or type(value) is int:
            if position in keep or not -FLOAT32_MAX <= value <= FLOAT32_MAX:
                return False
            arrays[position] = np.array(value, dtype)
    return True


def _suits_int32(value: object) -> bool:
    return -(2**31) <= value < 2**31 if type(value) is int else type(value) is not float


@op(name="astype")
def convert_dtype(x: Array, *, dtype: DType) -> Array:
    """A cast that does not check whether the values fit."""
    return x.astype(dtype)


@convert_dtype.vjp
@retention.reads()
def _convert_dtype_vjp(grad: Array, out: Array, x: Array, *, dtype: DType) -> Array:
    return grad


@convert_dtype.node
def _convert_dtype_node(x: Tensor, *, dtype: DType) -> Tensor:
    if type(x._array) is Scalar:
        return wrap(Scalar(plain(x), dtype))
    return emit("cast", dtype, x.shape, x=x)
