"""One field of each kind."""

from collections.abc import Callable

from burngen import Module, Param, RunningState, Tensor, field, module, nn


@module
class Block(Module):
    scale: Param
    mean: RunningState
    head: nn.Linear | None
    layers: list[nn.Linear]
    branches: dict[str, list[nn.Linear]]
    activation: Callable[[Tensor], Tensor]
    mask: Tensor = field(persistent=True)
    repeat: int = 1
    sizes: list[int] = field(default_factory=list)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = self.activation(layer(x))
        return x * self.scale
