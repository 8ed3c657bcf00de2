"""What is added at one position many times does not drift. The reference is NumPy in float64."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, xp
from burngen.nn import functional as F

N = 100_003  # A naive float32 sum of this many equal terms is wrong in its fourth digit.
TOLERANCE = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def gradient(function, x, *args):
    x = x.require_grad()
    return x.grad((function(x, *args).astype("float32") * 0.1).sum().backward())


def assert_accurate(actual, expected):
    tol = TOLERANCE[actual.dtype.name]
    np.testing.assert_allclose(actual.numpy().astype("float64"), expected, rtol=tol)


LOOKUPS = {
    "rows": lambda x, at: x[at],
    "embedding": lambda x, at: F.embedding(at, x),
    "take": lambda x, at: xp.take(x.T, at, axis=1),
    "gather": lambda x, at: x.gather(0, at[:, None].broadcast_to((N, 2))),
    "host": lambda x, at: x[np.ones(N, "int64")],
    "nearest": lambda x, at: F.interpolate(x[None, 1:].mT, N, mode="nearest-exact"),
    "edge": lambda x, at: x[1:].pad([(0, N - 1), (0, 0)], mode="edge"),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", LOOKUPS)
def test_the_gradient_of_a_row_that_is_taken_often(backend, name, dtype):
    table, at = Tensor.ones((2, 2), dtype), Tensor.ones(N, "int32")
    actual = bg.jit(gradient)(LOOKUPS[name], table, at)
    assert actual.dtype == dtype
    assert_accurate(actual, np.outer([0, N * Tensor(0.1, dtype).item()], [1, 1]))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["embedding", "take", "gather", "host"])
def test_jax_grad_does_not_drift_either(jax, name, dtype):
    @jax.jit
    def loss(table, at):
        return (LOOKUPS[name](table, at).astype("float32") * 0.1).sum().array

    table, at = Tensor.ones((2, 2), dtype), Tensor.ones(N, "int32")
    total = N * Tensor(0.1, dtype).item()
    assert_accurate(jax.grad(loss)(table, at), np.outer([0, total], [1, 1]))
    slope = jax.jvp(lambda table: loss(table, at), [table], [table])[1]
    assert slope.item() == pytest.approx(2 * N / 10, rel=1e-3)


def test_jax_grad_of_a_lookup_under_vmap_and_shard_map(jax):
    def loss(table, at):
        return (table[at] * 0.1).sum().array

    table, at = Tensor.ones((2, 1)), Tensor.ones((2, N), "int32")
    each = jax.vmap(jax.grad(loss), (None, 0))(table, at)
    assert_accurate(each, [[[0], [N / 10]]] * 2)
    mesh, specs = (
        jax.sharding.Mesh(np.array(jax.devices()[:2]), ("data",)),
        (jax.P(), jax.P("data")),
    )
    summed = jax.shard_map(jax.grad(loss), mesh=mesh, in_specs=specs, out_specs=jax.P())
    assert_accurate(jax.jit(summed)(table, at), [[0], [N / 5]])


def test_a_few_rows_of_a_huge_table(backend):
    at = np.resize([7, -1, 7, 999_999, 12], 50_000)
    actual = gradient(lambda x: x[Tensor(at)], Tensor.ones(1_000_000))
    assert_accurate(actual, np.bincount(at % 1_000_000) * 0.1)


@pytest.mark.parametrize("period", [2, 89, 256])
def test_periodic_indices_are_added_accurately(backend, period):
    at = np.minimum(np.arange(3 * N) % period, 1)
    assert_accurate(Tensor.ones(2).at[Tensor(at)].add(0.1), 1 + np.bincount(at) * 0.1)


def keys():
    random, all = np.random.default_rng(0), slice(None)
    a, b = random.integers(-2, 2, (30, 50)), random.integers(0, 2, 50)
    return [
        (a,),
        (all, a),
        (..., a),
        (a, b),
        (a, all, b),
        (all, a, b),
        (all, a, None, b),
        (1, all, a),
        (all, -1, a),
        (None, slice(1, None), a, slice(None, None, -2)),
        (all, a, ..., b, all),
        (a, ..., None, 0),
    ]


@pytest.mark.parametrize("key", keys())
def test_each_form_of_index_adds_to_the_right_places(backend, key):
    expected = np.zeros((3, 4, 5, 2))
    values = np.random.default_rng(1).integers(1, 9, expected[key].shape)
    np.add.at(expected, key, values)
    key = tuple(Tensor(entry) if isinstance(entry, np.ndarray) else entry for entry in key)
    actual = bg.jit(lambda x, key, values: x.at[key].add(values))
    assert actual(Tensor.zeros(expected.shape), key, Tensor(values)).tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_an_element_that_wins_many_windows_in_half_precision(backend, dtype):
    x = Tensor.zeros((1, 1, 1999), dtype).at[0, 0, 999].set(1)
    actual = gradient(lambda x: F.max_pool1d(x, 1000, 1), x)
    assert_accurate(actual[0, 0, 999], 1000 * Tensor(0.1, dtype).item())


def test_fold_adds_half_precision_in_float32():
    windows = Tensor.ones((1, 300, 300), "bfloat16", "numpy")
    assert F.fold4d(windows, (1, 599), (1, 300))[0, 0, 0, 299].item() == 300


@pytest.mark.parametrize("mode", ["shard_map", "automatic", "explicit"])
def test_repeated_indices_on_several_devices(jax, mode):
    kind = jax.sharding.AxisType.Explicit if mode == "explicit" else jax.sharding.AxisType.Auto
    mesh, split = jax.make_mesh((2,), ("data",), axis_types=(kind,)), jax.P("data")

    def of_share(table, at):
        return gradient(LOOKUPS["rows"], table, at)

    table, at = Tensor.ones((2, 1)), Tensor.ones(2 * N, "int32")
    if mode == "shard_map":
        each = jax.shard_map(of_share, mesh=mesh, in_specs=(jax.P(), split), out_specs=split)
        assert_accurate(jax.jit(each)(table, at), [[0], [N / 10], [0], [N / 10]])
    else:
        actual = bg.jit(of_share)(bg.shard(table, mesh, jax.P()), bg.shard(at, mesh, split))
        assert_accurate(actual, [[0], [N / 5]])
