"""`primitive`: a user's own operation, with checks on each run and a rule that JAX obeys."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar, overload

import numpy as np

from burngen.backend import NUMPY, Array, backend_of, is_tracer
from burngen.backend.context import context
from burngen.backend.numpy_backend import silenced
from burngen.backend.registry import is_jax_array
from burngen.errors import ArgumentError, DTypeError, GradientError
from burngen.tensor.convert import check_finite, check_fits, read_only
from burngen.tensor.dtypes import Promotion, default_for, is_float
from burngen.tensor.operands import Operand
from burngen.tensor.operation import READY, Op, Row
from burngen.tensor.tape import Rule, fit_gradient, missing_rule, wrong_count
from burngen.tensor.tensor import Tensor, on_a_graph

_Function = TypeVar("_Function", bound=Callable[..., Any])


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

    Without a rule, JAX differentiates the function, which runs once more in `backward`; on NumPy,
    `backward` raises. An option gets no gradient, so it refuses a tensor on the tape.

    Args:
        promote: Cast the inputs to their common dtype first: `"common"`, or at least a
            `"number"`, or at least a `"float"`. NumPy then computes 16-bit floats in float32.
        keep: The positions of inputs that `promote` leaves alone, such as masks and labels.
        saves: The function returns `(out, saved)`, and the rule gets the keyword `saved`.
        name: The name in error messages, if not the function's.
        explain: Called as `explain(name, *arrays, **options)` when the function fails, to raise
            a clearer error. A check that both backends are sure to fail costs nothing there.
    """
    if unknown := settings.keys() - {"promote", "keep", "saves", "name", "explain"}:
        raise TypeError(f"primitive() got an unexpected keyword argument {unknown.pop()!r}")
    if (promote := settings.get("promote")) not in (None, *READY):
        raise ArgumentError(
            f"primitive: promote must be 'common', 'number', 'float' or None, got {promote!r}."
        )
    if forward is None:
        return lambda forward: _Guarded(**settings)(forward)
    return _Guarded(**settings)(forward)


class _Guarded(Row):
    """It is in no table, and `remat` never runs it again, since it may draw random numbers."""

    def __call__(self, kernel: Callable[..., Any]) -> Op:
        self.rule = Rule(self.name or getattr(kernel, "__name__", "operation").lstrip("_"))
        self.kernel = functools.wraps(kernel)(_guard(kernel, self.rule, self.saves))
        self.refusal = (
            f"The primitive {self.rule.name} works on raw arrays, so it cannot be exported. "
            "Write it with burngen's operations, at least where self.training is false."
        )
        return self.as_function(silenced)

    def vjp(self, rule: _Function, /) -> _Function:
        super().vjp(rule)
        self.rule.function = _guard_rule(rule)
        return rule


def _guard(forward: Callable[..., Any], rule: Rule, saves: bool) -> Callable[..., Any]:
    """`forward`, kept from writing to its inputs, with its result checked."""

    def checked(*arrays: Array, **options: Any) -> tuple[Array, Any]:
        result = forward(*map(read_only, arrays), **options)
        if saves and not (isinstance(result, tuple) and len(result) == 2):
            raise DTypeError(
                f"{rule.name} has saves=True, so it must return (out, saved), "
                f"got {type(result).__name__}."
            )
        out, saved = result if saves else (result, None)
        return _checked_output(rule.name, out, arrays), saved

    derived = _rule_from_jax(checked, rule, saves)
    rule.function, rule.takes_needs = derived, True  # Until the user registers one.

    def guarded(*arrays: Array, **options: Any) -> Any:
        for key, value in options.items():
            if not context.paused and on_a_graph(value):
                raise GradientError(
                    f"{rule.name}: the option {key} holds a tensor that is on the tape, and "
                    "options get no gradient. Pass it as a positional argument, or detach() it."
                )
        if rule.function is not derived and any(map(is_tracer, arrays)):
            out, saved = _with_rule_for_jax(checked, rule, saves, options)(*arrays)
        else:
            out, saved = checked(*arrays, **options)
        return (out, saved) if saves else out

    return guarded


def _guard_rule(function: Callable[..., Any]) -> Callable[..., Any]:
    """A gradient rule, kept from writing to its arguments, that may return a list or tensors."""

    def guarded(*arrays: Array, **options: Any) -> tuple[Any, ...]:
        results = function(*map(read_only, arrays), **options)
        if not isinstance(results, tuple | list):
            results = (results,)
        return tuple(each._array if isinstance(each, Tensor) else each for each in results)

    return guarded


def _checked_output(name: str, out: Any, inputs: Sequence[Array]) -> Array:
    if not (isinstance(out, np.ndarray | np.generic) or is_jax_array(out)):
        raise DTypeError(f"{name} must return one NumPy or JAX array, got {type(out).__name__}.")
    inputs = [array for array in inputs if array is not None]
    dtype = default_for(out.dtype)
    if dtype != out.dtype and all(array.dtype.itemsize < 8 for array in inputs):
        check_fits(out, dtype)
        wide, out = out, out.astype(dtype)  # NumPy widens where JAX does not.
        check_finite(wide, out)
    return (backend_of(inputs[0]) if inputs else NUMPY).xp.asarray(out)


def _rule_from_jax(checked: Callable[..., Any], rule: Rule, saves: bool) -> Callable[..., Any]:
    """The rule of an operation that has none: JAX differentiates the function, run once more."""

    def derived(grad: Array, out: Array, *arrays: Array, needs: list[bool], **options: Any) -> Any:
        if backend_of(out) is NUMPY:
            raise missing_rule(rule)
        import jax

        if saves:
            del options["saved"]

        def run(varied: dict[int, Array]) -> Array:
            return checked(*(varied.get(at, x) for at, x in enumerate(arrays)), **options)[0]

        try:
            pull_back = jax.vjp(run, {at: x for at, x in enumerate(arrays) if needs[at]})[1]
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise missing_rule(rule) from error  # The function leaves JAX, as by calling NumPy.
        return tuple(map(pull_back(grad)[0].get, range(len(arrays))))

    return derived


def _with_rule_for_jax(
    checked: Callable[..., Any], rule: Rule, saves: bool, options: dict[str, Any]
) -> Any:
    """Without this, `jax.grad` would differentiate the function and ignore the user's rule."""
    import jax

    def run(*arrays: Array) -> Any:
        return checked(*arrays, **options)

    def run_and_keep(*arrays: Array) -> Any:
        result = run(*arrays)
        return result, (arrays, result)

    def pull_back(kept: Any, grads: Any) -> tuple[Array, ...]:
        arrays, (out, saved) = kept
        if not is_float(out.dtype):
            return (None,) * len(arrays)
        assert rule.function is not None
        needs = [array is not None and is_float(array.dtype) for array in arrays]
        extras = {"saved": saved} if saves else {}
        if rule.takes_needs:
            extras["needs"] = needs
        results = rule.function(grads[0], out, *arrays, **options, **extras)
        if len(results) != len(arrays):
            raise wrong_count(rule, len(arrays), len(results))
        return tuple(
            fit_gradient(result, arrays[position], rule.name, position) if needs[position] else None
            for position, result in enumerate(results)
        )

    function = jax.custom_vjp(run)
    function.defvjp(run_and_keep, pull_back)
    return function
