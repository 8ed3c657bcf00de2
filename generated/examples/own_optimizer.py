"""An optimizer is one parameter's update. Its state, files and bg.jit are the base's work."""

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.nn import functional as F

State = dict[str, Tensor]


class Lion(optim.Optimizer):
    """Lion (Chen et al., 2023): step by the sign of the gradient blended with its momentum."""

    elementwise = True  # So small parameters may be updated together, as one vector.

    def __init__(self, lr: float, beta_1: float = 0.9, beta_2: float = 0.99) -> None:
        super().__init__(lr)
        self.beta_1, self.beta_2 = beta_1, beta_2

    def init(self, param: Tensor) -> State:
        return {"momentum": Tensor.zeros(param.shape, param.dtype, param.device)}

    def update(
        self, param: Tensor, grad: Tensor, state: State, lr: float | Tensor, time: float | Tensor
    ) -> tuple[Tensor, State]:
        m = state["momentum"]
        direction = (self.beta_1 * m + (1 - self.beta_1) * grad).sign()
        return param - lr * direction, {"momentum": self.beta_2 * m + (1 - self.beta_2) * grad}


@bg.jit
def step(model: nn.Linear, lion: Lion, x: Tensor, y: Tensor) -> tuple[nn.Linear, Tensor]:
    loss = F.mse_loss(model(x), y)
    return lion.step(model, optim.GradientsParams.from_grads(loss.backward(), model)), loss


def main() -> None:
    bg.seed(0)
    model, lion, x = nn.Linear(4, 1), Lion(lr=0.01), Tensor.random((64, 4))
    for number in range(1, 201):
        model, loss = step(model, lion, x, x.sum(axis=1, keepdims=True))
        if number % 50 == 0:
            print(f"step {number}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
