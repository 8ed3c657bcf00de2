"""What a user's own operation gets on top of the library's: checks, and a rule that JAX obeys."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from burngen.backend import NUMPY, Array, backend_of, is_tracer
from burngen.backend.context import context
from burngen.backend.registry import is_jax_array
from burngen.errors import DTypeError, GradientError
from burngen.tensor.convert import check_finite, check_fits, read_only
from burngen.tensor.dtypes import default_for, is_float
from burngen.tensor.tape import Rule, fit_gradient, missing_rule, wrong_count
from burngen.tensor.tensor import Tensor, on_a_graph


def takes_needs(rule: Callable[..., Any]) -> bool:
    """Whether a gradient rule asks which inputs need a gradient."""
    return "needs" in inspect.signature(rule).parameters


def guard(forward: Callable[..., Any], rule: Rule, saves: bool) -> Callable[..., Any]:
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


def guard_rule(function: Callable[..., Any]) -> Callable[..., Any]:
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
