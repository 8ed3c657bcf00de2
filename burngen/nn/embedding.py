"""A table of learned vectors."""

from burngen.backend import DeviceLike
from burngen.core import Module, Param
from burngen.derive import module
from burngen.nn import init
from burngen.nn.blame import names_layer
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings
from burngen.tensor.ops.lookup import embedding

_STANDARD_NORMAL = init.Normal(0, 1)


@module
class Embedding(Module):
    """`weight[x]`, from integers `[...]` to `[..., d_model]`.

    The weight is `[n_embedding, d_model]` and starts standard normal. An index below 0 or past the
    table is an error.
    """

    weight: Param

    def __init__(
        self,
        n_embedding: int,
        d_model: int,
        *,
        initializer: init.Initializer = _STANDARD_NORMAL,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        n_embedding = settings.count("Embedding", "n_embedding", n_embedding)
        d_model = settings.count("Embedding", "d_model", d_model)
        self.weight = init.maker("Embedding", initializer, dtype, device)((n_embedding, d_model))

    @names_layer
    def forward(self, x: Tensor) -> Tensor:
        return embedding(x, self.weight)
