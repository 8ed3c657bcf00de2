"""The operations that export knows: their names, their lowerings, and the refusals.

A function or layer that is composed of other operations needs nothing here. Its own code runs on
the stand-ins, and a public function becomes a node under its name, with that run as its body.

Anything that reads raw arrays needs a rule in `rules/`, written with other operations:

    @lowers(activation._silu)                 # A primitive. Its operands arrive promoted.
    def _silu(x: Tensor) -> Tensor:
        return x * activation.sigmoid(x)

    refuses(creation.random, "Random numbers cannot be exported. Pass them in as an input.")

`lowers` also takes a plain function, such as one that needs a size as a number. Its rule names the
parameters that it honours, and a call that sets any other is refused. A rule may compare sizes:
where the answer depends on a dynamic axis, both answers must give one graph, or one must raise.

Last, add a line to `tests/export/cases.py`, which compares it with Python in onnxruntime.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from burngen import tensor, xp
from burngen.export.graph import CORE, Node
from burngen.export.intercept import Handler
from burngen.export.recording import Length, Number, current, emit, is_symbolic, refuse
from burngen.nn import functional
from burngen.tensor import Tensor
from burngen.tensor.convert import read_host
from burngen.tensor.dtypes import FLOAT32, DType, default_for, is_half, promote
from burngen.tensor.grad_mode import autocast_dtype
from burngen.tensor.methods import Methods
from burngen.tensor.operands import beyond_float16
from burngen.tensor.ops import attention, norm, reductions, shapes
from burngen.tensor.tensor import holds_tensors

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

RULES: dict[Any, Handler] = {}
"""What runs in place of each function."""
_ALSO_NAMED = (
    *(Methods.detach, attention.attend_heads, norm.batch_norm),
    *(reductions.safe_sqrt, shapes.continued, inspect.unwrap(xp.roll)),
)
"""Beside the public operations: what layers use, and a target may want to know by name."""


def lowers(*functions: Any, always: bool = False) -> Callable[[_Rule], _Rule]:
    """Register a rule. Unless `always`, a call on plain values alone is computed as usual."""

    def register(rule: _Rule) -> _Rule:
        for function in functions:
            adapt = _promoting if hasattr(function, "vjp") else _by_name
            RULES[function] = functools.partial(_lower, adapt(function, rule), always)
        return rule

    return register


def refuses(function: Any, reason: str) -> None:
    """State why a function cannot be exported, and what to do instead."""
    RULES[function] = lambda *args, **kwargs: refuse(reason)


def skips(*checks: Any) -> None:
    """Leave out these checks, which raise or do nothing. Plain Python runs them on the example."""
    RULES.update(dict.fromkeys(checks, lambda *args, **kwargs: None))


@functools.cache
def operations() -> dict[str, Any]:
    """Every public operation, by a name that no other has."""
    found: dict[str, Any] = {each.__name__: each for each in _ALSO_NAMED}
    public = [
        getattr(package, name) for package in (tensor, functional) for name in package.__all__
    ]
    for member in (*vars(Methods).values(), *public):
        function = getattr(member, "__func__", member)
        home = getattr(function, "__module__", "")
        ours = inspect.isfunction(function) and home.startswith(
            ("burngen.tensor.ops", "burngen.nn")
        )
        if ours and found.setdefault(function.__name__, function) is not function:
            raise AssertionError(f"Two operations are named {function.__name__}.")
    return found


def handlers() -> dict[Any, Handler]:
    """The rules, with a node around each public operation that is not in the core."""
    named = {
        function: functools.partial(_node, name, inspect.signature(function), RULES.get(function))
        for name, function in operations().items()
        if name not in CORE
    }
    return RULES | named


def _node(
    name: str,
    signature: inspect.Signature,
    rule: Handler | None,
    original: Any,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    bound = bind(signature, args, kwargs)
    function = original if rule is None else functools.partial(rule, original)
    node = Node(name, current().describe(bound.arguments), None, ())
    return current().enclose(node, lambda: function(*bound.args, **bound.kwargs))


def bind(signature: inspect.Signature, args: Any, kwargs: Any) -> inspect.BoundArguments:
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    if isinstance(tensors := bound.arguments.get("tensors"), Iterator):
        bound.arguments["tensors"] = list(tensors)
    return bound


def _lower(rule: Any, always: bool, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    symbolic = always or is_symbolic([*args, *kwargs.values()])
    return (rule if symbolic else original)(*args, **kwargs)


def _by_name(function: Any, rule: Callable[..., Any]) -> Callable[..., Any]:
    signature, known = inspect.signature(function), inspect.signature(rule).parameters

    def call(*args: Any, **kwargs: Any) -> Any:
        given = bind(signature, args, kwargs).arguments
        for name, value in given.items():
            if name not in known and value is not signature.parameters[name].default:
                refuse(f"{function.__name__} cannot be exported with `{name}`. Leave it out.")
        return rule(**{name: given[name] for name in known})

    return call


def _promoting(primitive: Any, rule: Callable[..., Any]) -> Callable[..., Any]:
    """The rule, behind the casts that the primitive's own settings ask for."""
    operation = primitive.vjp.__self__

    def call(*inputs: Any, **options: Any) -> Any:
        if operation.autocast is not None and autocast_dtype() is not None:
            refuse(
                "bg.autocast cannot be exported. Export the model outside it, or in half precision "
                "with model.map(lambda weight: weight.astype(dtype))."
            )
        inputs = tuple(Tensor(each) if holds_tensors(each) else each for each in inputs)
        cast = [at for at, x in enumerate(inputs) if x is not None and at not in operation.keep]
        kinds = [_kind(inputs[at]) for at in cast]
        dtype = None if operation.promote is None else promote(operation.promote, *kinds)
        # Python computes these in float32, where a size or a sum fits.
        numbers = any(type(x) is Length or beyond_float16(x) for x in inputs)
        wide = dtype is not None and is_half(dtype) and (numbers or operation.promote == "wide")
        common = FLOAT32 if wide else dtype
        operands = [_operand(x, common if at in cast else None) for at, x in enumerate(inputs)]
        out = rule(*operands, **options)
        return out.astype(dtype) if wide and out.dtype == FLOAT32 else out

    return call


def _kind(x: Any) -> DType | str:
    if isinstance(x, Tensor):
        return x.dtype
    if type(x) in (bool, int, float, Length):
        return f"py:{x.__class__.__name__}"
    return default_for(read_host(x).dtype)


def _operand(x: Any, dtype: DType | None) -> Tensor | None:
    if x is None:
        return None
    if type(x) is Number:
        x, dtype = x.number, x.dtype if dtype is None else dtype
    if isinstance(x, Tensor):
        return x if dtype is None or dtype == x.dtype else emit("cast", dtype, x.shape, x=x)
    dtype = promote("common", _kind(x)) if dtype is None else dtype
    return Number(x, dtype) if type(x) is Length or not read_host(x).shape else Tensor(x, dtype)
