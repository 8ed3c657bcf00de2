"""Train a module with JAX's own tools: bg.split and bg.merge, jax.grad and optax.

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


@bg.jit  # Unlike jax.jit, it returns a model with that model's own ids.
def step(
    model: nn.Sequential, state: optax.OptState, batch: Batch, key: jax.Array
) -> tuple[nn.Sequential, optax.OptState]:
    (params, rest), (x, y) = bg.split(model), batch

    def loss(params: dict[str, jax.Array]) -> tuple[jax.Array, nn.Sequential]:
        model = bg.merge(params, rest, mutable=True)  # BatchNorm changes it, so it is returned.
        with bg.use_key(key):  # Dropout draws from it.
            return jnp.asarray(F.cross_entropy(model(x), y).array), model

    grads, model = jax.grad(loss, has_aux=True)(params)
    updates, state = optimizer.update(grads, state, params)
    return bg.merge(optax.apply_updates(params, updates), bg.split(model)[1]), state


def train(model: nn.Sequential, batches: Iterable[Batch]) -> nn.Sequential:
    state, key = optimizer.init(bg.split(model)[0]), jax.random.key(0)
    for number, batch in enumerate(batches):
        model, state = step(model, state, batch, jax.random.fold_in(key, number))
    return model


def main() -> None:
    bg.set_backend("jax")
    bg.seed(0)
    points = np.random.default_rng(0).normal(size=(101, 64, 8))
    (x, y), *batches = [(Tensor(p), Tensor(p[:, :4].argmax(axis=1))) for p in points]
    model = nn.Sequential(
        nn.Linear(8, 32), nn.BatchNorm(32), nn.Relu(), nn.Dropout(0.1), nn.Linear(32, 4)
    )
    model = train(model, batches).valid()
    print(f"held-out accuracy: {(model(x).argmax(axis=1) == y).mean().item():.0%}")


if __name__ == "__main__":
    main()
