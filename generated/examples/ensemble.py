"""Train several models as one with jax.vmap.

Modules of one architecture have one treedef, so they stack into a module whose arrays have a
leading axis of members.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

import burngen as bg
from burngen import Tensor, nn
from burngen.nn import functional as F


def member() -> nn.Sequential:
    return nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 1))


def stack(members: Sequence[nn.Sequential]) -> nn.Sequential:
    stacked: nn.Sequential = jax.tree.map(lambda *arrays: jnp.stack(arrays), *members)
    return stacked


def member_step(model: nn.Sequential, x: Tensor, y: Tensor) -> nn.Sequential:
    """Gradient descent for one member. An `optim` optimizer would lose its state under vmap."""
    params, rest = bg.split(model)
    grads = jax.grad(lambda params: F.mse_loss(bg.merge(params, rest)(x), y).array)(params)
    return bg.merge({path: params[path] - 0.1 * grads[path] for path in params}, rest)


step = jax.jit(jax.vmap(member_step, in_axes=(0, None, None)))


@jax.jit
def predict(ensemble: nn.Sequential, x: Tensor) -> Tensor:
    """Each member's output, along a new first axis."""
    outputs: Tensor = jax.vmap(lambda model: model(x))(ensemble)
    return outputs


def main() -> None:
    bg.set_backend("jax")
    bg.seed(0)
    ensemble, x = stack([member() for _ in range(8)]), Tensor.random((64, 1), low=-2, high=2)
    y = x.sin()
    for _ in range(500):
        ensemble = step(ensemble, x, y)
    # The members agree where they saw data, and less so further out.
    for point in (1.0, 6.0):
        outputs = predict(ensemble, Tensor([[point]])).numpy()
        print(f"sin({point}) is about {outputs.mean():.3f}, with deviation {outputs.std():.3f}")


if __name__ == "__main__":
    main()
