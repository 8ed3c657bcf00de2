"""Plain formulas for the sequence layers, over a dict of weights. They run on NumPy and on JAX."""

import math

import numpy as np


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def varied(layer):
    """The layer with no two tensors alike, and its weights by path."""
    state = {
        path: array + 0.3 * normal(*array.shape, seed=at)
        for at, (path, array) in enumerate(layer.state_dict().items())
    }
    layer.load_state_dict(state)
    return layer, state


def below(weights, prefix):
    return {path.removeprefix(f"{prefix}."): array for path, array in weights.items()}


def dense(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights.get(f"{name}.bias", 0)


def attention(weights, query, key, value, heads=2, masked=False, quiet=False, low=-1e4):
    inputs = {"query": query, "key": key, "value": value}
    q, k, v = (dense(weights, name, x) for name, x in inputs.items())
    width, results = q.shape[-1] // heads, []
    for head in range(heads):
        part = np.s_[..., head * width : (head + 1) * width]
        scores = np.einsum("bqd,bkd->bqk", q[part], k[part]).astype("float64") / math.sqrt(width)
        scores = np.where(masked, low, scores)
        exps = np.exp(scores - scores.max(-1, keepdims=True))
        results.append(exps / (exps.sum(-1, keepdims=True) + quiet) @ v[part])
    return dense(weights, "output", np.concatenate(results, -1))
