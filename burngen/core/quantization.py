"""The mapper that turns weights to int8."""

from __future__ import annotations

from collections.abc import Callable

from burngen.core.ids import ParamId
from burngen.core.visitors import ModuleMapper
from burngen.errors import ArgumentError
from burngen.tensor import Tensor
from burngen.tensor.quantized import quantize


class Quantizer(ModuleMapper):
    """Burn's per-tensor symmetric int8 quantization, calibrated by minimum and maximum.

    A tensor becomes `round(x / scale)` with `scale = max|x| / 127`, and no longer trains.

    Args:
        select: Given a float parameter's id and value, says whether to quantize it. By default
            weight matrices and kernels are, and vectors (biases and norms) are not. Running
            statistics never are.
    """

    def __init__(self, select: Callable[[ParamId, Tensor], bool] | None = None) -> None:
        if select is not None and not callable(select):
            raise ArgumentError(
                f"Quantizer: select is a function of an id and a tensor, got {select!r}. To choose "
                "by path, gather the ids from model.named_params()."
            )
        self._select = select

    def map_float(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        wanted = tensor.ndim >= 2 if self._select is None else self._select(id, tensor)
        return quantize(tensor) if wanted and tensor._quantized is None else tensor

    def map_state(self, id: ParamId, tensor: Tensor, /) -> Tensor:
        return tensor
