"""The feed-forward block of a transformer."""

from collections.abc import Callable

from burngen.backend import DeviceLike
from burngen.derive import module, typed
from burngen.errors import ArgumentError
from burngen.nn import init
from burngen.nn.activation import Gelu
from burngen.nn.dropout import Dropout
from burngen.nn.linear import Linear
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike
from burngen.tensor.ops import settings


@module
class PositionWiseFeedForward(typed.PositionWiseFeedForward):
    """`linear_outer(dropout(gelu(linear_inner(x))))` on `[..., d_model]`, through width `d_ff`.

    Both projections start as Linear does. `activation`, a module (which is copied) or a function,
    replaces the exact Gelu. Its field is still `gelu`, as in Burn.
    """

    linear_inner: Linear
    linear_outer: Linear
    dropout: Dropout
    gelu: Callable[[Tensor], Tensor]

    _also_stated = ("gelu",)  # It may be a function of the user's, which states nothing itself.

    def __init__(
        self,
        d_model: int,
        d_ff: int,
        dropout: float = 0.1,
        *,
        bias: bool = True,
        activation: Callable[[Tensor], Tensor] | None = None,
        initializer: init.Initializer = init.DEFAULT,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "PositionWiseFeedForward"
        sizes = settings.count(place, "d_model", d_model), settings.count(place, "d_ff", d_ff)
        self.linear_inner, self.linear_outer = (
            Linear(d_input, d_output, bias, initializer=initializer, dtype=dtype, device=device)
            for d_input, d_output in (sizes, sizes[::-1])
        )
        self.dropout = Dropout(settings.number(place, "dropout", dropout, least=0, most=1))
        if activation is None:
            self.gelu = Gelu()
        elif isinstance(activation, type) or not callable(activation):
            raise ArgumentError(
                f"{place}: activation must be a module such as nn.Relu(), or a function, "
                f"got {activation!r}."
            )
        else:  # Uncopied, a PRelu given to an encoder would be tied across its layers.
            clone = getattr(activation, "clone", None)
            self.gelu = activation if clone is None else clone(new_ids=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear_outer(self.dropout(self.gelu(self.linear_inner(x))))
