import numpy as np
import pytest

from burngen import Tensor, nn, seed, use_key
from burngen.errors import ArgumentError, TraceError
from burngen.tensor import random


def draw():
    return Tensor.random(4000).tolist()


def test_draws_follow_the_seed_and_the_state(backend):
    first, state, second = draw(), random.get_state(), draw()
    assert first != second
    random.set_state(state)
    assert draw() == second
    seed(0)
    assert draw() == first


@pytest.mark.parametrize(
    ("options", "mean", "std"),
    [
        ({"low": -1, "high": 3}, 1, 4 / 12**0.5),
        ({"low": -2, "high": 2, "dtype": "int8"}, -0.5, 1.25**0.5),
        ({"distribution": "normal", "mean": 3, "std": 0.5}, 3, 0.5),
        ({"distribution": "bernoulli", "p": 0.2}, 0.2, 0.4),
    ],
)
def test_distributions(backend, options, mean, std):
    values = Tensor.random(4000, **options).numpy()
    assert values.dtype == options.get("dtype", "float32")
    assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=0.06)


def test_rounding_never_reaches_the_upper_bound(backend):
    assert Tensor.random(4000, dtype="bfloat16").numpy().max() < 1


def test_a_private_stream_leaves_the_global_one_alone(backend):
    state = random.get_state()
    with random.private_stream(1, 2):
        first, second = draw(), draw()
    with random.private_stream(1, 2):
        assert draw() == first != second
    assert random.get_state() == state


def test_jax_transforms_need_a_key(jax):
    def noise(key):
        with use_key(key):
            return Tensor.random(4000).array

    key = jax.random.key(1)
    assert np.array_equal(jax.jit(noise)(key), noise(key))
    assert not np.array_equal(noise(jax.random.key(2)), noise(key))
    with pytest.raises(TraceError, match="use_key"):
        jax.jit(lambda: Tensor.random(2).array)()
    with use_key(key), pytest.raises(TraceError, match="inside the transformed"):
        jax.jit(lambda: Tensor.random(2).array)()


def test_a_key_seeds_the_layers_that_are_built_under_it(jax):
    def weights(key):
        with use_key(key):
            return nn.Linear(2, 2).weight.array.ravel()

    one, other = jax.random.split(jax.random.key(0))
    assert weights(one).tolist() == weights(one).tolist() != weights(other).tolist()
    with pytest.raises(TraceError, match="constructed under a traced key"):
        jax.vmap(weights)(jax.numpy.stack([one, other]))


def test_integers_need_an_upper_bound():
    with pytest.raises(ArgumentError, match="int32 needs high="):
        Tensor.random(3, dtype=int)
