"""`bg.use_key` with an integer. The reference is the shared stream after `bg.seed`."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.errors import ArgumentError, IndexingError, TraceError
from burngen.tensor import random


def noise():
    return Tensor.random(4)


def drawn(key, function, *args):
    with bg.use_key(key):
        return np.asarray(function(*args)).tolist()


def keyed(function):
    def with_key_1(*args):
        with bg.use_key(1):
            return function(*args)

    return with_key_1


def seeded(seed, function, *args):
    bg.seed(seed)
    return np.asarray(function(*args)).tolist()


@pytest.mark.parametrize(
    "function",
    [
        noise,
        lambda: Tensor.random(9, dtype="int32", high=1000),
        lambda: Tensor.permutation(20),
        lambda: Tensor.zeros((9, 50)).categorical(),
        lambda: nn.Dropout(0.5)(Tensor.ones(40)),
        lambda: nn.Linear(2, 3).weight,
    ],
)
def test_an_integer_gives_the_draws_of_that_seed_and_spares_the_shared_ones(backend, function):
    state = random.get_state()
    own, other = drawn(42, function), drawn(43, function)
    assert random.get_state() == state
    assert own == drawn(np.uint8(42), function) == seeded(42, function) != other


def test_a_layer_keeps_its_key_until_its_weights_are_made(backend):
    with bg.use_key(1):
        layer = nn.Linear(2, 3)
    assert drawn(2, lambda: layer.weight) == seeded(1, lambda: nn.Linear(2, 3).weight)


def test_blocks_nest_and_end_with_an_error(backend):
    with bg.use_key(1):
        first = noise().tolist()
        inner = drawn(2, noise)
        with pytest.raises(ZeroDivisionError):
            drawn(3, lambda: [noise(), 1 / 0])
        second = noise().tolist()
    assert noise().tolist() == seeded(0, noise)
    assert [first, second, inner] == [seeded(1, noise), noise().tolist(), seeded(2, noise)]


def test_integers_and_jax_keys_nest_either_way(jax):
    key = jax.random.key(5)
    assert drawn(key, drawn, 1, noise) == seeded(1, noise)
    assert drawn(1, drawn, key, noise) == drawn(key, noise) != drawn(1, noise)
    assert drawn(jax.random.PRNGKey(5), noise) == drawn(key, noise)


def test_each_thread_has_its_own_stream(backend):
    in_step, compiled = threading.Barrier(3, timeout=60), bg.jit(noise)

    def request(seed):
        with bg.use_backend(backend):
            return drawn(seed, lambda: [(in_step.wait(), compiled().tolist())[1] for _ in range(3)])

    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(request, [1, 2, 1]))
    assert random.get_state() == (0, 0)
    assert answers == [seeded(n, lambda: [noise().tolist() for _ in range(3)]) for n in (1, 2, 1)]


def test_numpy_needs_no_jax():
    program = """
import sys
import burngen as bg
with bg.use_backend("numpy"), bg.use_key(2**64 - 1):
    model = bg.nn.Sequential(bg.nn.Linear(2, 3), bg.nn.Dropout(0.5))
    bg.jit(lambda x: model(x).categorical())(bg.Tensor.random((4, 2)))
    bg.scan(lambda carry, _: (carry, bg.Tensor.random(2)), None, length=2)
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_around_jit_a_new_seed_draws_as_eagerly_with_the_same_program(jax):
    def two():
        return bg.stack([noise(), noise()])

    def around(function):
        return lambda: bg.stack([*function(), noise(), *function()])

    compiled = bg.jit(two)
    compiled()
    state = random.get_state()
    with jax.no_tracing():
        results = [drawn(seed, compiled) for seed in (1, 2, 2**63)]
    assert results == [drawn(seed, two) for seed in (1, 2, 2**63)]
    assert drawn(1, around(compiled)) == drawn(1, around(two))
    assert random.get_state() == state


def test_a_program_traced_under_one_seed_does_not_keep_it(jax):
    compiled = bg.jit(noise)
    assert [drawn(1, compiled), drawn(2, compiled)] == [seeded(1, noise), seeded(2, noise)]
    assert seeded(3, compiled) == seeded(3, noise)


def test_a_compiled_call_that_fails_gives_its_draws_back(jax):
    pick = bg.jit(lambda at: noise()[at + 1])
    with bg.use_key(1):
        with pytest.raises(IndexingError):
            pick(Tensor([9]))
        assert noise().tolist() == drawn(1, noise)
    assert random.get_state() == (0, 0)


def test_inside_jit_it_draws_as_eagerly(backend):
    def mixed(seed):
        before = noise()
        with bg.use_key(seed):
            own = [noise(), noise()]
        return bg.stack([before, *own, noise()])

    def calls(function):
        return [function(seed).tolist() for seed in (7, 7, 8)]

    expected = seeded(1, calls, mixed)
    assert seeded(1, calls, bg.jit(mixed)) == drawn(1, calls, bg.jit(mixed)) == expected
    assert expected[0][1:3] == expected[1][1:3] != expected[2][1:3]


@pytest.mark.parametrize("compile", [bg.jit, lambda function: function])
def test_scan_draws_from_the_key_around_it_or_inside_it(backend, compile):
    def steps(function):
        return bg.scan(lambda carry, _: (carry, function()), None, length=3)[1]

    outside = drawn(1, compile(lambda: steps(noise)))
    between = compile(keyed(lambda: steps(noise)))().tolist()
    inside = compile(lambda: steps(keyed(noise)))().tolist()
    assert random.get_state() == (0, 0)
    assert outside == between == seeded(1, steps, noise) and outside[0] != outside[1]
    assert inside == [seeded(1, noise)] * 3


@pytest.mark.parametrize("compile", [bg.jit, lambda function: function])
def test_remat_keeps_the_mask_after_the_block_has_ended(backend, compile):
    def slope(x):
        x = x.require_grad()
        with bg.use_key(1):
            y = bg.remat(nn.Dropout(0.5))(x)
        return x.grad(y.sum().backward())

    ones = Tensor.ones(40)
    assert compile(slope)(ones).tolist() == seeded(1, nn.Dropout(0.5), ones)


@pytest.mark.parametrize("name", ["jit", "vmap", "jacrev", "checkpoint"])
def test_jax_transforms_take_it_inside_and_refuse_it_outside(jax, name):
    def scaled(x):
        return x * noise().array

    def batched(function):
        return getattr(jax, name)(function)(jax.numpy.ones((1, 4))).reshape(-1, 4).sum(0)

    assert batched(keyed(scaled)).tolist() == seeded(1, noise)
    for outside in (keyed(batched), bg.jit(keyed(batched))):
        with pytest.raises(TraceError, match="inside the transformed function"):
            outside(scaled)


def test_jax_jit_cannot_keep_the_weights_of_a_seed_around_it(jax):
    def weight():
        return nn.Linear(2, 3).weight.array

    assert jax.jit(keyed(weight))().tolist() == seeded(1, weight)
    with pytest.raises(TraceError, match="constructed under a JAX transform"):
        drawn(1, jax.jit(weight))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        (-1, r"from 0 to 2\*\*64 - 1, got -1"),
        (2**64, r"from 0 to 2\*\*64 - 1, got 18446744073709551616"),
        (True, "an integer or one jax.random.key.*, got bool"),
        (np.True_, "got bool"),
        (1.0, "got float"),
        ("1", "got str"),
        (None, "got NoneType"),
        (np.arange(2, dtype="int32"), r"got an array of int32\[2\]"),
    ],
)
def test_what_is_no_key_is_refused(key, message):
    with pytest.raises(ArgumentError, match=f"use_key: expected .*{message}"):
        drawn(key, noise)


def test_a_jax_array_must_be_one_key(jax):
    with pytest.raises(ArgumentError, match=r"got an array of key<fry>\[2\]"):
        drawn(jax.random.split(jax.random.key(0)), noise)
    for seed in (np.int32(1), Tensor(1)):
        with pytest.raises(ArgumentError, match=r"enter use_key around the bg\.jit call"):
            bg.jit(lambda seed: drawn(seed, noise))(seed)
