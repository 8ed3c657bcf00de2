"""The mapper that turns weights to integers of 8 or 4 bits."""

from __future__ import annotations

import copy
import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from burngen.core import tree
from burngen.core.ids import ParamId
from burngen.core.param import Param
from burngen.core.schema import is_module
from burngen.core.tensors import FLOAT, category
from burngen.core.visitors import ModuleMapper, mapping
from burngen.errors import ArgumentError, BurngenWarning
from burngen.tensor import Tensor
from burngen.tensor.quantized import quantize

Axes = tuple[int, ...]


class Quantizer(ModuleMapper):
    """Burn's symmetric quantization, calibrated by minimum and maximum, for `quantize_weights`.

    A weight becomes `round(x / scale)` with `scale = max|x| / 127`, or `/ 7` in 4 bits, and no
    longer trains. One that is already quantized stays as it is.

    Args:
        select: Given a float parameter's id and value, says whether to quantize it. By default
            weight matrices and kernels are, and vectors (biases and norms) are not. Running
            statistics never are.
        bits: 8, or 4 with two values in a byte.
        block: Which weights share a scale. `None`: the whole tensor. `"channel"`: all that feed
            one output, or an `Embedding`'s row. A number: at most so many of those.
        only: Globs. Parameters at other paths are left alone.
    """

    # Pickles and subclasses from before these settings lack them.
    _bits: int = 8
    _block: int | Literal["channel"] | None = None
    _only: list[str] | None = None
    _chosen: dict[Tensor, Axes | None] | None = None

    def __init__(
        self,
        select: Callable[[ParamId, Tensor], bool] | None = None,
        *,
        bits: int = 8,
        block: int | Literal["channel"] | None = None,
        only: str | Iterable[str] | None = None,
    ) -> None:
        if select is not None and not callable(select):
            raise ArgumentError(
                f"Quantizer: select is a function of an id and a tensor, got {select!r}. To choose "
                "by path, pass only=. To choose the width, pass bits=."
            )
        if not _is_count(bits) or bits not in (4, 8):
            raise ArgumentError(f"Quantizer: bits must be 8 or 4, got {bits!r}.")
        is_channel = isinstance(block, str) and block == "channel"
        if not (block is None or is_channel or _is_count(block)):
            raise ArgumentError(
                f'Quantizer: block must be None, "channel" or a number from 1, got {block!r}.'
            )
        self._select, self._bits = select, int(bits)
        self._block = block if block is None or is_channel else int(block)
        self._only = None if only is None else tree.globs_of(only, "Quantizer: only")
        if self._only == []:
            raise ArgumentError("Quantizer: only is empty. Pass None for every weight.")

    def map_float(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        if self._chosen is None and self._needs_module:
            raise ArgumentError(
                "A Quantizer with block= or only= needs the whole module, to know its layers and "
                "paths. Call model.quantize_weights(quantizer), not model.map(quantizer)."
            )
        chosen = self._chosen or {}
        if self._only is not None and tensor not in chosen:
            return tensor
        wanted = tensor.ndim >= 2 if self._select is None else self._select(id, tensor)
        if not wanted or tensor._quantized is not None:
            return tensor
        return quantize(tensor, self._bits, self._extents(tensor.shape, chosen.get(tensor)))

    def map_state(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return tensor

    @property
    def _needs_module(self) -> bool:
        return self._block is not None or self._only is not None

    def _extents(self, shape: tuple[int, ...], inputs: Axes | None) -> tuple[int, ...]:
        """The shape of a block, given the axes along which weights feed one output."""
        if self._block is None or 0 in shape:
            return ()
        if inputs is None:  # A matrix is taken for a Linear's, and anything larger for a kernel.
            inputs = tuple(range(1, len(shape))) if len(shape) > 2 else (0,)[: len(shape)]
        extents = [1] * len(shape)
        room = np.prod(shape).item() if self._block == "channel" else self._block
        for axis in inputs:
            extents[axis] = min(shape[axis], room)
            while axis != inputs[0] and shape[axis] % extents[axis]:  # Burn needs whole blocks.
                extents[axis] -= 1
            room //= extents[axis]
        return tuple(extents)

    def _for(self, model: Any) -> Quantizer:
        """A copy that knows which tensors of `model` to take, and their axes of inputs."""
        found = tree.walk(model)
        params = [
            (path, value)
            for path, value, _ in found
            if type(value) is Param
            and category(value) == FLOAT
            and (self._select or value.ndim > 1)
        ]
        taken = [param for _, param in params]
        if self._only is not None:
            taken = tree.select(params, self._only, "Quantizer: only, among the weights")
        declared: dict[Tensor, Axes] = {}
        for _, layer, _ in reversed(found):  # The first layer of a tie decides.
            if is_module(layer) and (axes := getattr(type(layer), "_input_axes", None)):
                weight = layer.__children__().get("weight")
                if type(weight) is Param and weight.ndim >= -min(axes):
                    declared[weight] = axes
        bound = copy.copy(self)
        bound._chosen = {param.val(): declared.get(param) for param in taken}
        return bound


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def quantized(model: Any, quantizer: Quantizer) -> Any:
    """`model` mapped by `quantizer`, which may be any mapper."""
    if isinstance(quantizer, Quantizer) and quantizer._needs_module:
        # A mapper is handed tensors, which two Params can share. Here each gets its own.
        model = tree.rebuild(model, lambda x: x._with(x.val()) if type(x) is Param else x)
        quantizer = quantizer._for(model)
    return model.map(mapping(quantizer))


def warn_if_wiped_out(
    before: Iterable[tuple[str, Tensor]], after: Iterable[tuple[str, Tensor]]
) -> None:
    """Warn the caller of `quantize_weights` of tensors in which most weights were rounded to 0."""
    originals, wiped, in_blocks = dict(before), [], False
    for path, new in after:
        old = originals.get(path)
        if old is not None and old._quantized is None and (small := new._quantized) is not None:
            had, left = (np.count_nonzero(np.asarray(x)) for x in (old._array, small.integers))
            if 2 * left < had:
                wiped.append(f"  {path}: {1 - left / had:.0%} of its weights became 0")
                in_blocks = bool(small.scheme.block)
    if wiped:
        repair = "a smaller block=" if in_blocks else 'bg.Quantizer(block="channel") or block=32'
        warnings.warn(
            "quantize_weights wipes out these tensors, because a few large values set a scale "
            "that many others share:\n" + "\n".join(wiped) + f"\nFor more scales, pass {repair}. "
            "To keep a tensor in floats, leave it out of only=.",
            BurngenWarning,
            stacklevel=3,
        )
