"""Dropout."""

from burngen.base import Module
from burngen.derive import module
from burngen.tensor import Tensor
from burngen.tensor.ops import settings
from burngen.tensor.ops.dropout import dropout


@module
class Dropout(Module):
    """While training, zero each element with probability `p` and divide the rest by `1 - p`.

    After `valid()` it returns its input. The field is `prob`, as in Burn.
    """

    prob: float

    _is_idle = True
    _unstated = ("prob",)  # It acts only in training.

    def __init__(self, p: float = 0.5) -> None:
        self.prob = settings.number("Dropout", "p", p, least=0, most=1)

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.prob) if self.prob and self.training else x
