"""The mapper that turns weights to integers of 8 or 4 bits."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from burngen.backend.context import context, override, restores_context
from burngen.core import tree
from burngen.core.ids import ParamId
from burngen.core.param import Param
from burngen.core.quantized_blocks import Block, Reach, extents, reaches
from burngen.core.schema import is_built_in, is_module
from burngen.core.tensors import FLOAT, category
from burngen.core.visitors import Map, ModuleMapper
from burngen.errors import ArgumentError, BurngenWarning
from burngen.tensor import QuantizedTensor, Tensor
from burngen.tensor.quantized import quantize


class _Plan(NamedTuple):
    """What a mapper cannot tell from a tensor, and `quantize_weights` reads from the module."""

    tensors: dict[ParamId, list[Tensor]]
    spared: set[Tensor]
    reaches: dict[Tensor, Reach]

    def source(self, id: ParamId, tensor: Tensor) -> Tensor:
        """The module's own tensor, since a subclass may hand on one that it has clipped."""
        own = self.tensors.get(id, [tensor])
        return next((x for x in own if x is tensor), own[0])


class Quantizer(ModuleMapper):
    """Burn's symmetric quantization, calibrated by minimum and maximum, for `quantize_weights`.

    A weight becomes `round(x / scale)` with `scale = max|x| / 127`, or `/ 7` in 4 bits, and no
    longer trains. One that is already quantized stays as it is.

    - A bare `Param` is taken for a `Linear`'s `[input, output]`, or with more axes for a
      convolution's `[output, ...]`. `"auto"` turns a matrix's blocks along its rows if that halves
      the scales, and takes the middle one of three axes. `model.map(quantizer)` takes every weight
      for a bare one, and refuses `only`, `"channel"` and a number.
    - `"auto"` takes the largest extent up to 255 that divides each axis of inputs. A number need
      not divide it: the last block is short. In a kernel, a block takes input channels first.
    - A tied weight stays tied. Its blocks suit all its layers, or the first where none can.
    - A file packs 4 bits only if the last axis is a multiple of 8, as Burn's words need.
    - A lookup converts only its rows, and a large product one slab at a time, on NumPy and for up
      to 16 rows on JAX's CPU. Other operations hold a float copy for the call, or until `backward`.

    Args:
        select: Given a float parameter's id and value, says whether to quantize it. By default
            weight matrices and kernels are, and vectors (biases and norms) are not. Running
            statistics and LoRA's adapters never are.
        bits: 8, or 4 with two values in a byte.
        block: Which weights share a scale. `"channel"`: all that feed one output, or an
            `Embedding`'s row. `"auto"`: as many of those as Burn 0.22 can read, and a tensor stays
            in floats if most of it would be rounded to 0. A number: at most so many of those.
            `None`: the whole tensor.
        only: Globs. Parameters at other paths are left alone.
    """

    # Pickles and subclasses from before these settings lack them.
    _bits: int = 8
    _block: Block = None
    _only: list[str] | None = None

    def __init__(
        self,
        select: Callable[[ParamId, Tensor], bool] | None = None,
        *,
        bits: int = 8,
        block: int | Literal["auto", "channel"] | None = "auto",
        only: str | Iterable[str] | None = None,
    ) -> None:
        if select is not None and not callable(select):
            raise ArgumentError(
                f"Quantizer: select is a function of an id and a tensor, got {select!r}. To choose "
                "by path, pass only=. To choose the width, pass bits=."
            )
        if not _is_count(bits) or bits not in (4, 8):
            raise ArgumentError(f"Quantizer: bits must be 8 or 4, got {bits!r}.")
        is_named = isinstance(block, str) and block in ("auto", "channel")
        if not (block is None or is_named or _is_count(block)):
            raise ArgumentError(
                'Quantizer: block must be None, "auto", "channel" or a number from 1, '
                f"got {block!r}."
            )
        self._select, self._bits = select, int(bits)
        self._block = block if block is None or is_named else int(block)
        self._only = None if only is None else tree.globs_of(only, "Quantizer: only")
        if self._only == []:
            raise ArgumentError("Quantizer: only is empty. Pass None for every weight.")

    def map_float(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        if (plan := context.quantizing) is None:
            if self._block not in (None, "auto") or self._only is not None:
                raise ArgumentError(
                    "A Quantizer with block= or only= needs the whole module, to know its layers "
                    "and paths. Call model.quantize_weights(quantizer), not model.map."
                )
            plan = _Plan({}, set(), {})
        if (source := plan.source(id, tensor)) in plan.spared:
            return tensor
        wanted = tensor.ndim >= 2 if self._select is None else self._select(id, tensor)
        if not wanted or tensor._quantized is not None:
            return tensor
        block = extents(tensor, plan.reaches.get(source), self._block)
        small = quantize(tensor, self._bits, block)
        return tensor if self._block == "auto" and _wiped_out(tensor, small) else small

    def map_state(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return tensor

    def _plan_for(self, model: Any) -> _Plan:
        found = tree.walk(model)
        layers = [one for _, one, _ in found if is_module(one)]
        params = [(path, x) for path, x, _ in found if type(x) is Param and category(x) == FLOAT]
        others = {x for layer in layers for x in _no_weights(layer, bool(self._select))}
        weights = [
            (path, x) for path, x in params if x not in others and (self._select or x.ndim > 1)
        ]
        taken = {x for _, x in weights}
        if self._only is not None:
            taken = set(tree.select(weights, self._only, "Quantizer: only, among the weights"))
        tensors: dict[ParamId, list[Tensor]] = {}
        for _, param in params:
            tensors.setdefault(param.id, []).append(param.val())
        return _Plan(tensors, {x.val() for _, x in params if x not in taken}, reaches(layers))


def _no_weights(layer: Any, is_selecting: bool) -> list[Param]:
    """An adapter's matrices, and by default a built-in layer's vectors, even in a stack."""
    is_adapter = getattr(type(layer), "_is_adapter", False)
    if not (is_adapter or (is_built_in(type(layer)) and not is_selecting)):
        return []
    return [x for name, x in tree.holders(layer).items() if type(x) is Param and name != "weight"]


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


@restores_context
def quantized(model: Any, quantizer: Quantizer) -> Any:
    """`model` mapped by `quantizer`, which may be any mapper."""
    if not isinstance(quantizer, Quantizer):
        return model.map(Map.of(quantizer))
    # A mapper is handed tensors, which two Params can share. Here each gets its own.
    model = tree.rebuild(model, lambda x: x._with(x.val()) if type(x) is Param else x)
    with override(quantizing=quantizer._plan_for(model)):
        return model.map(Map(quantizer))


def _wiped_out(floats: Tensor, small: QuantizedTensor) -> float:
    """The share of the non-zero weights that were rounded to 0, if it is over half, or else 0."""
    had, left = (np.count_nonzero(np.asarray(x)) for x in (floats._array, small.integers))
    return float(1 - left / had) if 2 * left < had else 0.0


def warn_if_wiped_out(
    before: Iterable[tuple[str, Tensor]], after: Iterable[tuple[str, Tensor]]
) -> None:
    """Warn of tensors in which the caller's own choice of `block` rounded most weights to 0."""
    originals, wiped = dict(before), []
    for path, new in after:
        old, small = originals.get(path), new._quantized
        if old is None or old._quantized is not None or small is None:
            continue
        if share := _wiped_out(old, small):
            wiped.append(f"  {path}: {share:.0%} of its weights became 0")
    if wiped:
        warnings.warn(
            "quantize_weights wipes out these tensors, because a few large values set a scale "
            "that many others share:\n" + "\n".join(wiped) + "\nLeave out block=, or pass a "
            "smaller one. To keep a tensor in floats, leave it out of only=.",
            BurngenWarning,
            stacklevel=3,
        )
