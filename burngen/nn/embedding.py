"""A table of learned vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from burngen.backend import DeviceLike
from burngen.core import Param, field
from burngen.derive import module, typed
from burngen.nn import init
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings
from burngen.tensor.ops.lookup import embedding, padding_row

_STANDARD_NORMAL = init.Normal(0, 1)


@dataclass(frozen=True)
class ZeroRow(init.Initializer):
    """What `inner` draws, with zeros in one row."""

    inner: init.Initializer
    row: int

    def draw(self, shape: init.Shape, rng: Any, fan_in: int, fan_out: int) -> Any:
        values = np.array(self.inner.draw(shape, rng, fan_in, fan_out))
        values[self.row] = 0
        return values


@module
class Embedding(typed.Embedding):
    """`weight[x]`, from integers `[...]` to `[..., d_model]`.

    The weight is `[n_embedding, d_model]` and starts standard normal. An index below 0 or past the
    table is an error. The row `padding_idx` starts at 0, and lookups give it no gradient.
    """

    weight: Param
    padding_idx: int | None = field(default=None, kw_only=True, burn=False)

    _input_axes = (-1,)  # A Quantizer takes each row for a channel.

    _unstated = ("padding_idx",)  # It acts only in training.

    def __init__(
        self,
        n_embedding: int,
        d_model: int,
        *,
        padding_idx: int | None = None,
        initializer: init.Initializer = _STANDARD_NORMAL,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        n_embedding = settings.count("Embedding", "n_embedding", n_embedding)
        d_model = settings.count("Embedding", "d_model", d_model)
        if padding_idx is not None:
            self.padding_idx = padding_row("Embedding", padding_idx, n_embedding)
            initializer = ZeroRow(init.checked("Embedding", initializer), self.padding_idx)
        self.weight = init.maker("Embedding", initializer, dtype, device)((n_embedding, d_model))

    def forward(self, x: Tensor) -> Tensor:
        return embedding(x, self.weight, padding_idx=self.padding_idx)
