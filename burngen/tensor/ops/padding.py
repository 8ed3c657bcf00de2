"""Padding by PyTorch's convention. The method `Tensor.pad` has NumPy's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from burngen.backend.lengths import equal, is_dynamic, most
from burngen.errors import ArgumentError, ShapeError
from burngen.tensor.checks import integers
from burngen.tensor.nodes import taken
from burngen.tensor.operands import as_tensor
from burngen.tensor.ops import settings, shapes
from burngen.tensor.tensor import Tensor

_MODES: dict[str, Any] = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | Tensor = 0) -> Tensor:
    """Pad as PyTorch does: `pad` is `(left, right, top, bottom, ...)`, from the last axis back.

    The mode "constant" fills with `value`, "reflect" mirrors the tensor about its border,
    "replicate" repeats that, and "circular" wraps around. A negative amount crops.
    """
    x, amounts = as_tensor(x), integers("pad", pad)
    settings.choice("pad", "mode", mode, [*_MODES, "circular"])
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise ArgumentError(
            f"pad: expected two amounts for each of the last axes of {x.shape}, got {amounts}."
        )
    if mode != "constant" and (isinstance(value, Tensor) or value != 0):
        raise ArgumentError(f"pad: the mode {mode!r} takes no value.")
    amounts += (0,) * (2 * x.ndim - len(amounts))
    sides = list(zip(amounts[-2::-2], amounts[::-2], strict=True))
    added = [(most(before, 0), most(after, 0)) for before, after in sides]
    if mode != "circular":  # Only that mode takes its elements from what is left after cropping.
        x = shapes.pad(x, added, value, mode=_MODES[mode]) if added else x
    for axis, ((before, after), (left, right)) in enumerate(zip(sides, added, strict=True)):
        if not equal((before, after), (left, right)):
            if (kept := x.shape[axis] + before - left + after - right) < 0:
                raise ShapeError(f"pad: axis {axis} is too short to crop by {(before, after)}.")
            x = x.narrow(axis, left - before, kept)
        if mode == "circular" and not equal((left, right), (0, 0)):
            x = _wrapped(x, axis, left, right)
    return x


def _wrapped(x: Tensor, axis: int, before: int, after: int) -> Tensor:
    if most(before, after) > (size := x.shape[axis]):
        raise ShapeError(
            f"pad: cannot wrap around axis {axis} more than once, got {(before, after)} "
            f"for shape {x.shape}."
        )
    if is_dynamic(before, after):  # Either may turn out to be 0, and Burn has no empty slices.
        return taken(x, axis, Tensor.arange(-before, size + after) % most(size, 1))
    head = [x.narrow(axis, size - before, before)] if before else []
    return shapes.concat([*head, x, *([x.narrow(axis, 0, after)] if after else [])], axis)
