"""Whole training loops."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.nn import functional as F
from tests.support import assert_close

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(32, 4)).astype("float32"), RNG.integers(3, size=32)


def network():
    bg.seed(1)
    return nn.Sequential(nn.Linear(4, 6, bias=False), nn.BatchNorm(6), nn.Gelu(), nn.Linear(6, 3))


def gradients(model, x, y):
    device = model.devices()[0]
    loss = F.cross_entropy(model(Tensor(x, device=device)), Tensor(y, device=device))
    return optim.GradientsParams.from_grads(loss.backward(), model)


def train(model, optimizer, steps):
    for _ in range(steps):
        model = optimizer.step(model, gradients(model, X, Y))
    return model


def test_both_backends_train_to_the_same_weights(jax):
    on_jax = train(network(), optim.AdamW(0.01), 20).state_dict()
    with bg.use_backend("numpy"):
        start, on_numpy = (
            network().state_dict(),
            train(network(), optim.AdamW(0.01), 20).state_dict(),
        )
    for path, array in on_numpy.items():
        assert_close(on_jax[path], array)
        assert not np.allclose(array, start[path], atol=1e-3)


def test_a_frozen_backbone_stays_bit_identical(backend):
    model = train(network(), optim.Sgd(0.1), 1).freeze("layers.[01]")
    before, after = (
        model.state_dict(),
        train(model, optim.AdamW(0.1, weight_decay=0.5), 3).state_dict(),
    )
    changed = [path for path in before if before[path].tobytes() != after[path].tobytes()]
    assert changed == ["layers.3.weight", "layers.3.bias"]


def test_eight_threads_give_the_combined_statistics_and_gradients(backend):
    model = network()
    shards = list(zip(np.split(X, 8), np.split(Y, 8), strict=True))
    reference = model.clone()
    losses = [F.cross_entropy(reference(Tensor(x)), Tensor(y)) for x, y in shards]
    expected = optim.GradientsParams.from_grads((sum(losses) / 8).backward(), reference)

    pools = [ThreadPoolExecutor(1) for _ in shards]
    work = [
        pool.submit(gradients, model.fork(backend), *shard)
        for pool, shard in zip(pools, shards, strict=True)
    ]
    combined = sum(future.result() for future in work) / 8
    for pool in pools:
        pool.shutdown()

    assert len(combined) == len(expected) == 5
    for id, grad in expected.items():
        assert_close(combined.get(id), grad)
    hidden = (X @ model.layers[0].weight.numpy()).reshape(8, 4, 6)
    norm = optim.Sgd(0.1).step(model, combined).layers[1]
    assert_close(norm.running_mean.value(), 0.1 * hidden.mean(1).mean(0))
    assert_close(norm.running_var.value(), 0.9 + 0.1 * hidden.var(1).mean(0))


@pytest.mark.parametrize("device", ["numpy", "jax"])
def test_memory_is_flat_over_2000_steps(device):
    jax = pytest.importorskip("jax") if device == "jax" else None

    @bg.jit
    def step(model, adam, x, y):
        loss = F.cross_entropy(model(x), y)
        return adam.step(model, optim.GradientsParams.from_grads(loss.backward(), model))

    def advance(model, steps):
        for _ in range(steps):
            model = step(model, adam, x, y)
            model[0].weight.numpy()  # Steps that JAX has only queued would count as growth.
        return model

    def census():
        return len(gc.get_objects()), len(jax.live_arrays()) if jax else 0

    adam, x, y = optim.Adam(0.01), Tensor(X, device=device), Tensor(Y, device=device)
    model = advance(network().to_device(device), 100)
    gc.collect()
    gc.disable()  # So that a reference cycle counts as a leak.
    try:
        objects, arrays = census()
        model = advance(model, 1500)
        tracemalloc.start()
        model = advance(model, 100)
        working_set = tracemalloc.get_traced_memory()[0]
        model = advance(model, 300)
        grown = tracemalloc.get_traced_memory()[0] - working_set
        assert census()[0] - objects < 200 and census()[1] - arrays <= 0
    finally:
        tracemalloc.stop()
        gc.enable()
    assert grown < 30_000
