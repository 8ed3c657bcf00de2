"""JAX as it is used: its debugging switches, explicit meshes, shard_map and symbolic sizes.

The reference is the same layer on NumPy.
"""

import contextlib
import warnings

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import TraceError
from burngen.nn import functional as F
from tests.support import assert_close

SEQUENCES, IMAGES = (3, 4), (2, 4, 4)


def labels(x):
    return x.argmax(axis=-1)


def positions(x):
    return Tensor.arange(x.shape[1], device=x.device)


# Each is what to construct, how to call it, and the shape of one example.
CASES = {
    "transformer": (lambda: nn.TransformerEncoder(4, 8, 2, 1, dropout=0), None, SEQUENCES),
    "gru": (lambda: nn.Gru(4, 4), None, SEQUENCES),
    "embedding": (lambda: nn.Embedding(4, 2), lambda m, x: m(labels(x)), SEQUENCES),
    "convolution": (lambda: nn.Sequential(nn.Conv2d(2, 2, 3), nn.Relu()), None, IMAGES),
    "lstm": (lambda: nn.Lstm(4, 4), lambda m, x: m(x)[0], SEQUENCES),
    "bilstm": (lambda: nn.BiLstm(4, 4), lambda m, x: m(x)[0], SEQUENCES),
    "transposed": (lambda: nn.ConvTranspose2d(2, 2, 3), None, IMAGES),
    "max_pool": (lambda: nn.Sequential(nn.Conv2d(2, 2, 1), nn.MaxPool2d(2)), None, IMAGES),
    "avg_pool": (
        lambda: nn.GroupNorm(1, 2),
        lambda m, x: F.avg_pool2d(m(x), 2, 1, 1, count_include_pad=False),
        IMAGES,
    ),
    "adaptive": (lambda: nn.Sequential(nn.PRelu(), nn.AdaptiveAvgPool2d((3, 3))), None, IMAGES),
    "rotary": (lambda: nn.Sequential(nn.RmsNorm(4), nn.RotaryEncoding(8, 4)), None, SEQUENCES),
    "positions": (lambda: nn.Sequential(nn.SwiGlu(4, 4), nn.PositionalEncoding(4)), None, (3, 4)),
    "causal": (
        lambda: nn.MultiHeadAttention(4, 2, dropout=0),
        lambda m, x: m(x, causal=True),
        SEQUENCES,
    ),
    "loss": (
        lambda: nn.Linear(4, 4),
        lambda m, x: F.cross_entropy(m(x), labels(x), label_smoothing=0.1, reduction="none"),
        SEQUENCES,
    ),
    "operations": (
        lambda: nn.Linear(4, 4),
        lambda m, x: m(x).sort().cumsum(1) / x.shape[1] + positions(x)[:, None],
        SEQUENCES,
    ),
}


def cases(*quick):
    marked = [x if x in quick else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
    return pytest.mark.parametrize("name", marked)


def case(name):
    """The model on NumPy, and its function."""
    make, call, _ = CASES[name]
    with bg.use_backend("numpy"):
        return make(), call or (lambda model, x: model(x))


def batch(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def output_and_gradients(call, model, x):
    out = call(model, x)
    grads = (out * out).sum().backward()
    return [out.detach(), *(param.grad(grads) for _, param in model.named_params())]


def check_all(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, tol=2e-4)


@contextlib.contextmanager
def strict(jax):
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@cases("convolution", "loss")
def test_strict_promotion_leaves_the_operations_their_own_rules(jax, name):
    (model, call), x = case(name), batch(2, *CASES[name][2])
    expected = output_and_gradients(call, model, Tensor(x, device="numpy"))
    with strict(jax):
        actual = bg.jit(output_and_gradients)(call, model.to_device("jax"), Tensor(x))
    check_all(actual, expected)


def test_strict_promotion_still_judges_the_users_own_arithmetic(jax):
    add, x = bg.jit(lambda a, b: a + b), jax.numpy.ones((2, 2))
    assert add(x, x[0]).tolist() == [[2, 2], [2, 2]]
    with strict(jax), pytest.raises(ValueError, match="rank_promotion"):
        add(x, x[0])


def step(model, optimizer, x):
    loss = (model(x) ** 2).mean()
    return optimizer.step(model, optim.GradientsParams.from_grads(loss.backward(), model))


def two_steps(model, optimizer, x):
    return step(step(model, optimizer, x), optimizer, x)


def trained(function, place=lambda model: model, x=None):
    """All values of a small model after two calls of a step."""
    bg.seed(0)
    model = place(nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.25), nn.BatchNorm(4), nn.PRelu()))
    optimizer, x = optim.Sgd(0.1, momentum=0.5), Tensor(batch(4, 4)) if x is None else x
    for _ in range(2):
        model = function(model, optimizer, x)
    return list(model.state_dict().values())


@pytest.mark.parametrize("switch", ["checking_leaks", "debug_nans", "strict"])
def test_a_compiled_step_under_a_debugging_switch(jax, switch):
    expected = trained(two_steps)
    switches = {"checking_leaks": jax.checking_leaks(), "debug_nans": jax.debug_nans(True)}
    with switches.get(switch, strict(jax)):
        check_all(trained(bg.jit(two_steps)), expected)


def test_disable_jit_makes_a_plain_call(jax):
    scaled = bg.jit(lambda x: x * x.sum().item())
    with jax.disable_jit():
        assert scaled(Tensor([1.0, 2.0])).tolist() == [3, 6]
    with pytest.raises(TraceError, match="being traced"):
        scaled(Tensor([1.0, 2.0]))


@pytest.mark.parametrize(
    ("compiled", "in_context", "model_by", "batch_by"),
    [
        (True, True, "shard", "shard"),
        (True, False, "shard", "jax"),
        (True, True, "jax", "jax"),
        pytest.param(True, False, None, "jax", marks=pytest.mark.slow),
        pytest.param(True, True, "shard", "jax", marks=pytest.mark.slow),
        pytest.param(False, True, "shard", "shard", marks=pytest.mark.slow),
        pytest.param(False, True, "shard", "jax", marks=pytest.mark.slow),
        pytest.param(False, False, "shard", "jax", marks=pytest.mark.slow),
    ],
)
def test_training_on_a_mesh_with_explicit_axes(jax, compiled, in_context, model_by, batch_by):
    explicit = (jax.sharding.AxisType.Explicit,)
    mesh, expected = jax.make_mesh((2,), ("data",), axis_types=explicit), trained(step)
    ways = {
        "shard": lambda value, spec: bg.shard(value, mesh, spec),
        "jax": lambda value, spec: jax.device_put(value, jax.NamedSharding(mesh, spec)),
        None: lambda value, spec: value,
    }
    with jax.set_mesh(mesh) if in_context else contextlib.nullcontext():
        x = ways[batch_by](Tensor(batch(4, 4)), jax.P("data"))
        function = bg.jit(step, donate=True) if compiled else step
        actual = trained(function, lambda model: ways[model_by](model, jax.P()), x)
    check_all(actual, expected)
    assert_close(x, batch(4, 4))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.BatchNorm(4)(x),
        lambda x: nn.GroupNorm(2, 4)(x),
        lambda x: F.binary_cross_entropy(x, x),
        lambda x: F.kl_div(x.log(), x * x),
    ],
    ids=["batch_norm", "group_norm", "binary_cross_entropy", "kl_div"],
)
def test_eager_work_on_a_sharded_batch_inside_an_explicit_mesh(jax, function):
    mesh = jax.make_mesh((2,), ("data",), axis_types=(jax.sharding.AxisType.Explicit,))
    x = np.random.default_rng(0).uniform(0.1, 0.9, (4, 4)).astype("float32")
    with bg.use_backend("numpy"):
        expected = function(Tensor(x))
    with jax.set_mesh(mesh):
        actual = function(bg.shard(Tensor(x), mesh, jax.P("data")))
    check_all([actual], [expected])


@cases("gru", "embedding", "convolution")
def test_under_shard_map_each_device_has_the_gradients_of_its_own_share(jax, name):
    (model, call), x = case(name), batch(4, *CASES[name][2])
    shares = [output_and_gradients(call, model, Tensor(h, device="numpy")) for h in np.split(x, 2)]
    mesh, split = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("data",)), jax.P("data")

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), split), out_specs=split)
    def run(model, x):
        return [one.array[None] for one in output_and_gradients(call, model, Tensor(x))]

    check_all(run(model.to_device("jax"), x), map(np.stack, zip(*shares, strict=True)))


@cases("transformer", "operations")
def test_an_export_with_symbolic_sizes_serves_other_sizes(jax, name):
    (model, call), shape = case(name), CASES[name][2]
    model, served = model.valid(), model.valid().to_device("jax")
    is_fixed = name == "adaptive"  # Its windows depend on the size.
    spec = "b, ..." if is_fixed else "b, _, n + 3, _" if shape == IMAGES else "b, n, _"
    sizes = jax.export.symbolic_shape(
        spec, like=(1, *shape), constraints=["n <= 8"] * (not is_fixed)
    )
    function = jax.jit(lambda x: call(served, Tensor(x)).array)
    exported = jax.export.export(function)(jax.ShapeDtypeStruct(sizes, "float32"))
    for size in (1, 5):
        x = batch(size, *shape[:-2], shape[-2] + (0 if is_fixed else size - 1), shape[-1])
        assert_close(exported.call(x), call(model, Tensor(x, device="numpy")), tol=2e-4)


def test_ordinary_uses_of_a_64_bit_batch_are_quiet(jax):
    model = nn.Linear(2, 3)

    def loss(x, y):
        scaled = Tensor(x[:, 1:].reshape(-1, 2) / 255) - 0.5
        return F.cross_entropy(model(scaled), Tensor(y - 1)) + (Tensor(y == 1) * x[y, 0]).sum()

    x, y = np.arange(12.0).reshape(4, 3), np.array([1, 2, 3, 1])
    with warnings.catch_warnings(action="error"):
        assert_close(bg.jit(loss)(x, y), loss(x, y))


def test_groups_and_sharding_rules_take_several_globs(jax):
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3)))
    mesh, ends = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("a",)), ("*.0.bias", "*.2.bias")
    model = bg.shard(model, mesh, {ends: jax.P("a")})
    assert [x.bias.array.is_fully_replicated for x in model] == [False, True, False]

    def descend(model, sgd):
        loss = sum(layer.bias.sum() for layer in model)
        return sgd.step(model, optim.GradientsParams.from_grads(loss.backward(), model))

    for function in (descend, bg.jit(descend)):
        stepped = function(model, optim.Sgd({ends: 1.0, "*": 0.25}))
        moves = [(old.bias - new.bias).numpy()[0] for old, new in zip(model, stepped, strict=True)]
        assert_close(moves, [1, 0.25, 1])
