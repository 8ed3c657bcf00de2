"""`bg.scan`: a loop that JAX compiles once, whatever its length."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from burngen.backend import Device, backend_of, default_device
from burngen.backend.context import context, restores_context
from burngen.backend.recording import refuse_export
from burngen.errors import ArgumentError, BurngenWarning, DeviceError, ShapeError
from burngen.tensor import Tensor, random, stack
from burngen.tensor.ops import settings
from burngen.transforms.scan_step import Rows, Step, Tree
from burngen.transforms.search import first_backend

C = TypeVar("C")


@restores_context
def scan(
    fn: Callable[[C, Any], tuple[C, Any]],
    init: C,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[C, Any]:
    """Run `carry, y = fn(carry, x)` for each `x` along the first axis of `xs`, as `jax.lax.scan`.

    Returns the last carry, and the `y`s stacked. `init`, `xs` and `y` are tensors or None, alone or
    in lists, tuples, dicts, dataclasses and modules. Gradients reach `init`, `xs` and all that `fn`
    closes over. Each step draws its own random numbers and updates running state. A module in
    `init` is copied, so its changes are in the carry that is returned.

    On NumPy this is a Python loop. On JAX, `fn` is traced as under `bg.jit`, and `backward`
    computes each step again from its carry. Outside `bg.jit`, every call compiles. If `fn` uses
    what `bg.jit` cannot see into, such as a clock, it is a Python loop on JAX too, with a warning.

    On JAX it is an error for `fn` to branch on a tensor's value, change a variable or a module that
    it closes over, draw from NumPy's or Python's generators, step an optimizer, or depend on a new
    order of a dict's keys. A module in `xs` is a slice that must not change, so scan over a
    `BatchNorm` only after `valid()`.

    Args:
        fn: It must return a carry with the structure, shapes and dtypes of `init`.
        init: The first carry. A Python number in it takes the dtype that `fn` gives it.
        xs: Its tensors share the size of their first axis. Without any, give `length`.
        length: The number of steps, at least 1.
        reverse: Go from the last `x` to the first. Each `y` still lies at the position of its `x`.
    """
    refuse_export("bg.scan cannot be exported. Write a Python loop over a fixed number of steps.")
    if not callable(fn):
        raise ArgumentError(f"bg.scan takes a function first, got {type(fn).__name__}.")
    device = default_device()
    if (backend := first_backend([init, xs]) or device.backend) != device.backend:
        device = Device(backend)
    first, inputs = Tree(init, "init", device), Rows(xs, "xs", device)
    if any(backend_of(array).name != backend for array in (*first.arrays, *inputs.arrays)):
        raise DeviceError(
            "bg.scan: init and xs hold tensors on NumPy and on JAX. Move some with to_device()."
        )
    count, reverse = _count(inputs.leaves, length), settings.flag("bg.scan", "reverse", reverse)
    step = Step(fn, first, inputs, device)
    if backend == "numpy" or sys.modules["jax"].config.jax_disable_jit or _is_unseen(step):
        carry, ys = _loop(step, first.leaves, inputs.leaves, count, reverse, backend)
    else:
        from burngen.transforms.scan_jax import compiled_loop

        carry, ys = compiled_loop(step, first.leaves, inputs.leaves, count, reverse)
    assert step.y is not None
    return step.carry.build(carry), step.y.build(ys)


def _is_unseen(step: Step) -> bool:
    """Whether `fn` may give each step something else, so that one trace cannot serve them all."""
    from burngen.transforms.jit_trace import JitTrace
    from burngen.transforms.watch.reach import Reach

    name, trace = Reach(step.fn, "fn", [step.carry, step.xs]).unseen, context.trace
    if name is not None and not (isinstance(trace, JitTrace) and trace.watch.unseen):
        warnings.warn(
            f"bg.scan: fn uses {name}, which it cannot see into. So the steps run as a Python "
            "loop, which is slow. Take what you need of it outside, and pass that in xs.",
            BurngenWarning,
            stacklevel=4,
        )
    return name is not None


def _count(xs: list[Tensor], length: int | None) -> int:
    if any(x.ndim == 0 for x in xs):
        raise ShapeError(
            "bg.scan: each tensor of xs needs a first axis to go along, and one is a single "
            "number. Stack a list with bg.stack, and let fn close over what every step shares."
        )
    sizes = [x.shape[0] for x in xs]
    if length is not None:
        sizes.append(settings.integer("bg.scan", "length", length))
    if not sizes:
        raise ArgumentError("bg.scan: xs holds no tensor, so give the number of steps as length.")
    if len(set(sizes)) > 1:
        raise ShapeError(
            f"bg.scan: the first axes of xs, and length if given, must agree, got {sizes}."
        )
    if isinstance(sizes[0], int) and sizes[0] < 1:
        raise ShapeError(
            f"bg.scan: expected at least one step, which tells the shape of y, got {sizes[0]}."
        )
    return sizes[0]


def _loop(
    step: Step, carry: list[Tensor], xs: list[Tensor], count: int, reverse: bool, backend: str
) -> tuple[list[Tensor], list[Tensor]]:
    key, ys = random.deferred_key(), []

    def key_at(position: int) -> Any:  # That of the compiled loop.
        return sys.modules["jax"].random.fold_in(key(), position)

    for at in reversed(range(count)) if reverse else range(count):
        with random.keys_from(functools.partial(key_at, at)) if backend == "jax" else nullcontext():
            carry, y = step(carry, [x[at] for x in xs])
        ys.append(y)
    return carry, [stack(column) for column in zip(*(ys[::-1] if reverse else ys), strict=True)]
