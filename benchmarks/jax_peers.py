"""The JAX benchmarks in Equinox, Flax NNX and bare JAX, started from the weights of burngen."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from flax import nnx

from benchmarks.steps import EPSILON, LR, Step

KEY = jax.random.key(0)
Weights = dict[str, Any]


def _loss(logits: Any, y: Any) -> Any:
    return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()


def _looping(train: Callable[..., Any], state: Any, x: Any, y: Any) -> Step:
    x, y = jnp.asarray(x), jnp.asarray(y)

    def step() -> Any:
        nonlocal state
        *state, loss = train(*state, x, y)
        return loss

    return step


def bare_step(weights: list[Any], x: Any, y: Any) -> Step:
    adam = optax.adam(LR, eps=EPSILON)

    def objective(params: list[Any], x: Any, y: Any) -> Any:
        for weight, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
            x = jax.nn.relu(x @ weight + bias)
        return _loss(x @ params[-2] + params[-1], y)

    @jax.jit
    def train(params: list[Any], state: Any, x: Any, y: Any) -> Any:
        loss, grads = jax.value_and_grad(objective)(params, x, y)
        updates, state = adam.update(grads, state)
        return optax.apply_updates(params, updates), state, loss

    params = [jnp.asarray(weight) for weight in weights]
    return _looping(train, (params, adam.init(params)), x, y)


def equinox_step(model: Any, x: Any, y: Any) -> Step:
    adam = optax.adam(LR, eps=EPSILON)

    @eqx.filter_jit
    def train(model: Any, state: Any, x: Any, y: Any) -> Any:
        loss, grads = eqx.filter_value_and_grad(lambda m: _loss(jax.vmap(m)(x), y))(model)
        updates, state = adam.update(grads, state)
        return eqx.apply_updates(model, updates), state, loss

    return _looping(train, (model, adam.init(eqx.filter(model, eqx.is_array))), x, y)


def nnx_step(model: Any, x: Any, y: Any) -> Step:
    """With the split and merge that Flax's performance guide advises, in place of `nnx.jit`."""
    optimizer = nnx.Optimizer(model, optax.adam(LR, eps=EPSILON), wrt=nnx.Param)
    graph, state = nnx.split((model, optimizer))

    @jax.jit
    def train(state: Any, x: Any, y: Any) -> Any:
        model, optimizer = nnx.merge(graph, state)
        loss, grads = nnx.value_and_grad(lambda m: _loss(m(x), y))(model)
        optimizer.update(model, grads)
        return nnx.state((model, optimizer)), loss

    return _looping(train, (state,), x, y)


def _eqx_with(layer: Any, weight: Any, bias: Any) -> Any:
    new = jnp.asarray(weight), jnp.asarray(bias).reshape(layer.bias.shape)
    return eqx.tree_at(lambda one: (one.weight, one.bias), layer, new)


def _eqx_linear(w: Weights, path: str) -> Any:
    weight = w[f"{path}.weight"]
    return _eqx_with(eqx.nn.Linear(*weight.shape, key=KEY), weight.T, w[f"{path}.bias"])


def _nnx_with(layer: Any, kernel: Any, bias: Any) -> Any:
    layer.kernel[...] = jnp.asarray(kernel).reshape(layer.kernel.shape)
    layer.bias[...] = jnp.asarray(bias).reshape(layer.bias.shape)
    return layer


def _nnx_linear(w: Weights, path: str) -> Any:
    weight = w[f"{path}.weight"]
    return _nnx_with(nnx.Linear(*weight.shape, rngs=nnx.Rngs(0)), weight, w[f"{path}.bias"])


class EqxConvNet(eqx.Module):
    convs: list[Any]
    pool: eqx.nn.MaxPool2d
    head: eqx.nn.Linear

    def __init__(self, w: Weights) -> None:
        self.convs = []
        for path in ("convs.0", "convs.1"):
            weight = w[f"{path}.weight"]
            conv = eqx.nn.Conv2d(weight.shape[1], weight.shape[0], 3, padding=1, key=KEY)
            self.convs.append(_eqx_with(conv, weight, w[f"{path}.bias"]))
        self.pool, self.head = eqx.nn.MaxPool2d(2, 2), _eqx_linear(w, "head")

    def __call__(self, x: Any) -> Any:
        for conv in self.convs:
            x = self.pool(jax.nn.relu(conv(x)))
        return self.head(x.ravel())


class NnxConvNet(nnx.Module):
    """Takes channels last, as Flax does."""

    def __init__(self, w: Weights) -> None:
        self.convs = nnx.List()
        for path in ("convs.0", "convs.1"):
            kernel = w[f"{path}.weight"].transpose(2, 3, 1, 0)
            conv = nnx.Conv(*kernel.shape[2:], (3, 3), rngs=nnx.Rngs(0))
            self.convs.append(_nnx_with(conv, kernel, w[f"{path}.bias"]))
        channels, classes = kernel.shape[-1], len(w["head.bias"])
        weight = w["head.weight"].reshape(channels, -1, classes).swapaxes(0, 1).reshape(-1, classes)
        self.head = _nnx_linear(w | {"head.weight": weight}, "head")

    def __call__(self, x: Any) -> Any:
        for conv in self.convs:
            x = nnx.max_pool(nnx.relu(conv(x)), (2, 2), (2, 2))
        return self.head(x.reshape(len(x), -1))


class EqxLayer(eqx.Module):
    attention: eqx.nn.MultiheadAttention
    inner: eqx.nn.Linear
    outer: eqx.nn.Linear
    norms: list[eqx.nn.LayerNorm]

    def __init__(self, w: Weights, path: str, width: int, heads: int) -> None:
        names = ("query", "key", "value", "output")
        biases = {f"use_{name}_bias": True for name in names}
        self.attention = eqx.tree_at(
            lambda one: [getattr(one, f"{name}_proj") for name in names],
            eqx.nn.MultiheadAttention(heads, width, **biases, key=KEY),
            [_eqx_linear(w, f"{path}.mha.{name}") for name in names],
        )
        self.inner = _eqx_linear(w, f"{path}.pwff.linear_inner")
        self.outer = _eqx_linear(w, f"{path}.pwff.linear_outer")
        self.norms = [eqx.nn.LayerNorm(width) for _ in "12"]

    def __call__(self, x: Any) -> Any:
        x = jax.vmap(self.norms[0])(x + self.attention(x, x, x))
        hidden = jax.nn.gelu(jax.vmap(self.inner)(x), approximate=False)
        return jax.vmap(self.norms[1])(x + jax.vmap(self.outer)(hidden))


class EqxTransformer(eqx.Module):
    embed: eqx.nn.Embedding
    layers: list[EqxLayer]
    head: eqx.nn.Linear

    def __init__(self, w: Weights, layers: int, heads: int) -> None:
        self.embed = eqx.nn.Embedding(weight=jnp.asarray(w["embed.weight"]))
        width = w["embed.weight"].shape[1]
        self.layers = [EqxLayer(w, f"encoder.layers.{n}", width, heads) for n in range(layers)]
        self.head = _eqx_linear(w, "head")

    def __call__(self, tokens: Any) -> Any:
        x = jax.vmap(self.embed)(tokens)
        for layer in self.layers:
            x = layer(x)
        return jax.vmap(self.head)(x)


class NnxLayer(nnx.Module):
    def __init__(self, w: Weights, path: str, width: int, heads: int) -> None:
        rngs = nnx.Rngs(0)
        self.attention = nnx.MultiHeadAttention(heads, width, decode=False, rngs=rngs)
        for theirs, ours in (("query",) * 2, ("key",) * 2, ("value",) * 2, ("out", "output")):
            parts = (w[f"{path}.mha.{ours}.{part}"] for part in ("weight", "bias"))
            _nnx_with(getattr(self.attention, theirs), *parts)
        self.inner = _nnx_linear(w, f"{path}.pwff.linear_inner")
        self.outer = _nnx_linear(w, f"{path}.pwff.linear_outer")
        self.norms = nnx.List(nnx.LayerNorm(width, epsilon=1e-5, rngs=rngs) for _ in "12")

    def __call__(self, x: Any) -> Any:
        x = self.norms[0](x + self.attention(x))
        return self.norms[1](x + self.outer(nnx.gelu(self.inner(x), approximate=False)))


class NnxTransformer(nnx.Module):
    def __init__(self, w: Weights, layers: int, heads: int) -> None:
        self.embed = nnx.Embed(*w["embed.weight"].shape, rngs=nnx.Rngs(0))
        self.embed.embedding[...] = jnp.asarray(w["embed.weight"])
        width = w["embed.weight"].shape[1]
        self.layers = nnx.List(
            NnxLayer(w, f"encoder.layers.{n}", width, heads) for n in range(layers)
        )
        self.head = _nnx_linear(w, "head")

    def __call__(self, tokens: Any) -> Any:
        x = self.embed(tokens)
        for layer in self.layers:
            x = layer(x)
        return self.head(x)
