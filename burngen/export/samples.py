"""What plain Python computes for the example, and for other sizes of its dynamic axes."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from burngen.backend.sizes import Size, evaluate
from burngen.base import Module
from burngen.core import surgery
from burngen.errors import ExportError
from burngen.export.caches import Slots, present, with_caches
from burngen.export.examples import Example, failure, method_of, outputs_in, tensors_in
from burngen.export.graph import Check, Sample
from burngen.export.nesting import map_tensors
from burngen.tensor import Tensor
from burngen.tensor.dtypes import is_float


def sample(example: Example, model: Module, method: str, sizes: Mapping[str, int]) -> Sample:
    """Run the model on the example's own values, cut or repeated so that they stay valid."""
    shapes = example.shapes()
    arguments = map_tensors(
        example.arguments, lambda name, x: resized(x, [evaluate(n, sizes) for n in shapes[name]])
    )
    inputs = {name: x.numpy() for name, x in tensors_in(arguments).items()}
    function = method_of(surgery.in_mode(model, inference=True), method)

    def run(capacity: int) -> Sample:
        given, caches = with_caches(arguments, lambda _, one: one.cache(capacity or one.capacity))
        outputs, slots = outputs_in(example.call(function, given), inputs), present(caches)
        for name in sorted(outputs.keys() & slots.keys()):
            raise ExportError(
                f"{method} returns {name!r}, as a cache's output is named. Rename it."
            )
        for name in sorted(tensors_in(example.arguments).keys() - inputs.keys()):
            raise ExportError(
                f"{method} adds {name} to its arguments, but an exported model keeps no state. "
                "Pass it in and return the new value, or use an nn.AttentionCache."
            )
        return Sample(inputs, {name: x.numpy() for name, x in (outputs | slots).items()})

    try:
        return run(0)
    except Exception:
        if sizes == example.sizes or not example.caches:
            raise
        # A cache may need more room, or as much as a mask has columns.
        varying = {n for shape in shapes.values() for n in shape if isinstance(n, Size)}
        widths = sorted({evaluate(size, sizes) for size in varying} - {0})
        for capacity in (sum(sizes.values()), *widths):
            with contextlib.suppress(Exception):
                return run(capacity)
        raise


def settled(example: Example, model: Module, method: str) -> Example:
    """`example`, with each cache in the dtype that it takes when the model fills it."""
    if not any(with_caches(example.arguments, lambda _, one: one.follows_keys)[1].values()):
        return example
    outputs = sample(example, model, method, example.sizes).outputs

    def typed(name: str, slots: Slots) -> Slots:
        dtype = outputs[f"present.{name}.keys"].dtype
        return Slots(slots.keys.astype(dtype), slots.values.astype(dtype), slots.capacity)

    return replace(example, arguments=with_caches(example.arguments, typed)[0])


def resized(x: Tensor, shape: Sequence[int]) -> Tensor:
    if not x.size:
        noise = np.random.default_rng(0).normal(size=shape)
        return Tensor(noise, x.dtype) if is_float(x.dtype) else Tensor.zeros(shape, x.dtype)
    places = [np.arange(size) for size in shape]
    values = x.numpy()[np.ix_(*map(np.mod, places, x.shape))]
    if is_float(x.dtype):  # Exact copies would make ties, which rounding breaks either way.
        rounds = sum(np.ix_(*map(np.floor_divide, places, x.shape)))
        values = values * 0.97**rounds
    return Tensor(values, x.dtype)


def empty_samples(example: Example, model: Module, method: str) -> dict[str, Sample | None]:
    """A sample for each label at which Python runs with 0. It is None where the example has 0."""
    found: dict[str, Sample | None] = {}
    filled = {label: size or 2 for label, size in example.sizes.items()}
    for label, size in example.sizes.items():
        for sizes in moved(label, [0], filled, example.sizes):
            with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                found[label] = sample(example, model, method, sizes) if size else None
                break
    return found


def other_samples(
    example: Example, model: Module, method: str, checks: Sequence[Check]
) -> list[Sample]:
    """One with every dynamic axis at another size, and one with all at 1 if that runs."""

    def checked(sizes: Mapping[str, int]) -> Sample:
        found = sample(example, model, method, sizes)
        for check in checks:  # The sample may have had a larger cache than the model reads.
            if check.rejects(sizes):
                raise ExportError(check.message)
        return found

    if not example.sizes:
        return []
    sizes = {label: size + 1 + at for at, (label, size) in enumerate(example.sizes.items())}
    try:
        found = [checked(sizes)]
    except Exception:  # The model may have a limit, or need a multiple of something.
        sizes, found = example.sizes, []
        for label, n in example.sizes.items():
            near, errors = [size for size in (n + 1, n // 2, n - 1, 2 * n) if size > 0], []
            for tried in moved(label, near, sizes, example.sizes):
                try:
                    other = checked(tried)
                    break
                except Exception as error:
                    errors.append((tried[label], error))
            else:
                size, first = errors[0]
                raise failure(
                    f"The axis {label!r} is to be dynamic, but the model runs only at the "
                    f"example's size {n}. Take the size from x.shape, give the label to each axis "
                    f"that must match it, or leave the axis out of `dynamic`. At size {size}: "
                    f"{first}",
                    first,
                ) from first
            # A sample takes the place of the last, unless it moves another axis as well.
            found[-1:] = [other] if tried == sizes | {label: tried[label]} else [*found[-1:], other]
            sizes = tried
    ones = dict.fromkeys(sizes, 1)
    if ones not in (sizes, example.sizes):
        with contextlib.suppress(Exception):
            found.append(checked(ones))
    return found


def moved(
    label: str, targets: Sequence[int], sizes: Mapping[str, int], example: Mapping[str, int]
) -> list[dict[str, int]]:
    """`sizes` with `label` at each target: alone, with its example's equals, with the rest at 1."""
    equals = [one for one, size in example.items() if size == example[label]]
    found: list[dict[str, int]] = []
    for rest, moving in ((sizes, [label]), (sizes, equals), (dict.fromkeys(sizes, 1), [label])):
        for target in targets:
            if (tried := {**rest, **dict.fromkeys(moving, target)}) not in found:
                found.append(tried)
    return found
