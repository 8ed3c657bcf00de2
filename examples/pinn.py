"""A physics-informed network, whose loss holds its own second derivative.

It solves u'' = -pi^2 sin(pi x) with u(0) = u(1) = 0, without seeing the solution, sin(pi x).
"""

import math

import numpy as np

import burngen as bg
from burngen import Tensor, nn, optim


def network(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(1, width), nn.Tanh(), nn.Linear(width, width), nn.Silu(), nn.Linear(width, 1)
    )


def derivative(y: Tensor, x: Tensor) -> Tensor:
    """dy/dx at each point. With `create_graph`, it can be differentiated in its turn."""
    slope = x.grad(y.sum().backward(create_graph=True))
    assert slope is not None
    return slope


def loss_of(model: nn.Sequential, x: Tensor) -> Tensor:
    x = x.require_grad()
    curvature = derivative(derivative(model(x), x), x)
    residual = curvature / math.pi**2 + (math.pi * x).sin()
    ends: Tensor = model(Tensor([[0.0], [1.0]]))
    return (residual**2).mean() + (ends**2).mean()


@bg.jit
def step(model: nn.Sequential, adam: optim.Adam, x: Tensor) -> tuple[nn.Sequential, Tensor]:
    loss = loss_of(model, x)
    return adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model)), loss


def main() -> None:
    bg.seed(0)
    model, adam = network(16), optim.Adam(0.01)
    x = Tensor(np.linspace(0, 1, 32)[:, None])
    for _ in range(400):
        model, loss = step(model, adam, x)
    error = abs(model(x) - (math.pi * x).sin()).max()
    print(f"loss {loss:.1e}, largest error {error:.4f}")


if __name__ == "__main__":
    main()
