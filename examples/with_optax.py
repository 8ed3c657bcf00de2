"""Train a module with JAX's own tools: bg.split and bg.merge, jax.jit, jax.grad and optax.

`split` gives the trainable arrays as a dict by path, which is all that optax needs, and the rest.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
import optax

import burngen as bg
from burngen import Tensor, nn
from burngen.nn import functional as F

Batch = tuple[Tensor, Tensor]
optimizer = optax.adam(0.02)


@jax.jit
def step(
    model: nn.Sequential, state: optax.OptState, batch: Batch, key: jax.Array
) -> tuple[dict[str, jax.Array], optax.OptState]:
    (params, rest), (x, y) = bg.split(model), batch

    def loss(params: dict[str, jax.Array]) -> jax.Array:
        with bg.use_key(key):  # Dropout draws from it.
            return jnp.asarray(F.cross_entropy(bg.merge(params, rest)(x), y).array)

    updates, state = optimizer.update(jax.grad(loss)(params), state, params)
    return optax.apply_updates(params, updates), state


def train(model: nn.Sequential, batches: Iterable[Batch]) -> nn.Sequential:
    params, rest = bg.split(model)
    state, key = optimizer.init(params), jax.random.key(0)
    for number, batch in enumerate(batches):
        params, state = step(model, state, batch, jax.random.fold_in(key, number))
        model = bg.merge(params, rest)  # Outside jax.jit, which would not keep this model's ids.
    return model


def main() -> None:
    bg.set_backend("jax")
    bg.seed(0)
    points = np.random.default_rng(0).normal(size=(101, 64, 8))
    (x, y), *batches = [(Tensor(p), Tensor(p[:, :4].argmax(axis=1))) for p in points]
    model = nn.Sequential(nn.Linear(8, 32), nn.Relu(), nn.Dropout(0.1), nn.Linear(32, 4))
    model = train(model, batches).valid()
    print(f"held-out accuracy: {(model(x).argmax(axis=1) == y).mean().item():.0%}")


if __name__ == "__main__":
    main()
