"""Modules under JAX's own transforms."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Tensor, nn, optim
from burngen.nn import functional as F
from tests.core import zoo
from tests.core.helpers import disguised, ids, leaf, mixed, values
from tests.support import assert_close
from tests.transforms.models import assert_same_state, batch, net, on_numpy, train_step


def test_one_architecture_is_one_treedef_and_ids_survive(jax):
    a, b = disguised(zoo), disguised(zoo, 100)
    assert jax.tree.structure(a) == jax.tree.structure(b) != jax.tree.structure(a.valid())
    total = jax.tree.map(lambda x, y: x + y, b, a)
    assert values(total) == list(range(100, 132, 2)) and ids(total) == ids(b)
    made = [zoo.Anything(lambda x: x) for _ in range(2)]
    assert jax.tree.structure(made[0]) == jax.tree.structure(made[1])


def test_key_paths_are_the_dotted_paths_and_a_tie_is_one_leaf(jax):
    shared = leaf(zoo, 1)
    model = zoo.Stack([mixed(zoo), shared, zoo.Anything({"again": shared, "own": leaf(zoo, 2)})])
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(model)]
    assert paths[:2] + paths[-3:] == [
        ".blocks.0.weight",
        ".blocks.0.steps",
        ".blocks.0.kept",
        ".blocks.1.weight",
        ".blocks.2.value.own.weight",
    ]
    twin = jax.jit(lambda m: m)(model)
    assert twin.blocks[2].value["again"] is twin.blocks[1]


def test_any_object_can_stand_for_an_array(jax):
    assert "Param('x')" in str(jax.tree.map(lambda _: "x", mixed(zoo)))
    shapes = jax.eval_shape(lambda m: m, nn.Linear(2, 3))
    assert shapes.weight.shape == (2, 3)


def test_split_and_merge_with_jax_grad_agree_with_the_tape(jax):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm(4), nn.Linear(4, 2)).freeze("layers.1")
    x, y = batch()
    trainable, rest = bg.split(model)
    assert list(trainable) == [f"layers.{n}.{name}" for n in (0, 2) for name in ("weight", "bias")]

    def loss(trainable, rest):
        return F.cross_entropy(bg.merge(trainable, rest)(x), y).array

    by_jax = jax.jit(jax.grad(loss))(trainable, rest)
    by_tape = F.cross_entropy(model(x), y).backward()
    for path, param in model.named_params():
        if path in trainable:
            assert_close(by_jax[path], param.grad(by_tape))
    with pytest.raises(BurngenError, match=r"layers\.0\.bias: missing"):
        bg.merge({k: v for k, v in trainable.items() if "0.bias" not in k}, rest)


def test_vmap_and_scan_take_stacked_modules(jax):
    layers, x = [nn.Linear(4, 4) for _ in range(3)], batch()[0]
    stacked = jax.tree.map(lambda *arrays: jax.numpy.stack(arrays), *layers)
    assert_close(
        jax.vmap(lambda layer: layer(x))(stacked), bg.stack([layer(x) for layer in layers])
    )
    out, _ = jax.lax.scan(lambda x, layer: (layer(x), None), x, stacked)
    assert_close(out, nn.Sequential(layers)(x))
    with pytest.raises(BurngenError, match="came through a JAX transform"):
        (out.sum() + layers[0](x).sum()).backward()


@pytest.mark.parametrize("outer", [lambda f: f, bg.jit], ids=["alone", "inside bg.jit"])
def test_an_update_that_would_be_lost_raises(jax, outer):
    def under_vmap(function, model):
        return outer(lambda model, x: jax.vmap(lambda x: function(model, x))(x[None]))(model, x)

    (x, y), norm, model = batch(), nn.BatchNorm(4), net()
    with pytest.raises(BurngenError, match="Updating a RunningState under a JAX transform"):
        under_vmap(lambda norm, x: norm(x), norm)
    with pytest.raises(BurngenError, match=r"Assigning to Net\.calls under a JAX transform"):
        under_vmap(lambda model, x: model(x), model)
    with pytest.raises(BurngenError, match=r"Sgd\.step under a JAX transform"):
        under_vmap(lambda model, x: train_step(model, optim.Sgd(0.1), x, y), nn.Linear(4, 2))
    with pytest.raises(BurngenError, match="has no key"):
        under_vmap(lambda layer, x: layer(x), nn.Dropout(0.5))
    assert_close(under_vmap(lambda norm, x: norm(x), norm.valid())[0], x / np.sqrt(1 + 1e-5))


def test_a_module_can_be_built_and_given_a_key_under_a_transform(jax):
    def noisy(key, value):
        with bg.use_key(key):
            return nn.Dropout(0.5)(zoo.Extended(bg.Param(value))(Tensor.ones((32,))))

    out = jax.vmap(noisy)(jax.random.split(jax.random.key(0)), np.ones(2, "float32")).numpy()
    assert set(out.flat) == {0, 22} and (out[0] != out[1]).any()


def test_modules_are_pytrees_even_if_jax_comes_later(jax):
    code = (
        "import sys, burngen; layer = burngen.nn.Linear(2, 3); assert 'jax' not in sys.modules\n"
        "import jax; print([a.shape for a in jax.tree.leaves(layer)])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "[(2, 3), (3,)]\n", result.stderr


@pytest.mark.parametrize("compiler", ["jax", "bg"])
def test_a_mutable_merge_hands_its_state_back(jax, compiler):
    def loss(trainable, rest, x, y):
        model = bg.merge(trainable, rest, mutable=True)
        return F.cross_entropy(model(x), y).array, bg.split(model)[1]

    def by_tape():
        model = net()
        grads = F.cross_entropy(model(batch()[0]), batch()[1]).backward()
        return model, {path: param.grad(grads) for path, param in model.named_params()}

    trainable, rest = bg.split(net())
    compiled = {"jax": jax.jit, "bg": bg.jit}[compiler](jax.grad(loss, has_aux=True))
    (grads, rest), (model, expected) = compiled(trainable, rest, *batch()), on_numpy(by_tape)
    assert_same_state(bg.merge(trainable, rest), model)
    for path in trainable:
        assert_close(grads[path], expected[path].numpy())


def test_a_mutable_merge_is_detached_and_only_for_its_own_level(jax):
    trainable, rest = bg.split(zoo.Anything([bg.Param(2.0), bg.RunningState(0.0)]))

    def loss(trainable, inner=lambda update: update):
        weight, state = bg.merge(trainable, rest, mutable=True).value
        inner(state.update)(weight * 3)
        return (weight * state.value()).array

    assert jax.grad(loss)(trainable) == {"value.0": 6}
    with pytest.raises(BurngenError, match="would be lost"):
        jax.grad(loss)(trainable, jax.jit)


def after_untracked(jax, layer, x):
    function = jax.jit(lambda h: {"h": h.tanh(), "label": h.argmax(axis=1)})
    function(x), function(x)
    out = function(layer(x))
    assert not out["label"].is_require_grad
    return out["h"]


def after_no_grad(jax, layer, x):
    function = jax.checkpoint(lambda layer, x: layer(x))
    with bg.no_grad():
        function(layer, x)
    return function(layer, x)


def closed_over_after_no_grad(jax, layer, x):
    function = jax.jit(lambda array: layer(Tensor(array)))
    with bg.no_grad():
        function(x.array)
    return function(x.array)


@pytest.mark.parametrize("outer", [lambda f: f, bg.jit], ids=["alone", "inside bg.jit"])
@pytest.mark.parametrize(
    "through",
    [
        after_untracked,
        after_no_grad,
        closed_over_after_no_grad,
        lambda jax, layer, x: jax.lax.cond(False, lambda: x, lambda: layer(x)),
        lambda jax, layer, x: jax.lax.cond(True, lambda: layer(x), lambda: x),
        lambda jax, layer, x: jax.lax.switch(2, [lambda h: h, lambda h: -h, layer.forward], x),
        lambda jax, layer, x: jax.lax.fori_loop(0, 2, lambda _, h: layer(h), x),
        lambda jax, layer, x: jax.lax.while_loop(lambda h: False, layer.forward, x),
        lambda jax, layer, x: jax.tree.map(jax.numpy.add, [x, x], [layer(x), x])[0],
    ],
)
def test_a_reused_treedef_does_not_hide_a_lost_gradient(jax, outer, through):
    def loss(layer, x):
        layer(through(jax, layer, x)).sum().backward()

    with pytest.raises(BurngenError, match="came through a JAX transform"):
        outer(loss)(nn.Linear(4, 4), batch()[0])


def test_data_stays_off_the_tape_beside_a_reused_trace(jax):
    layer, x = nn.Linear(4, 4), batch()[0]
    assert jax.tree.structure(x) == jax.tree.structure(layer(x))
    total, draw = jax.jit(lambda h: h.sum().array), jax.jit(lambda array: Tensor(array * 2))
    double = jax.jit(lambda h: h * 2)
    for _ in range(2):
        total(x), total(layer(x))
        assert not draw(x.array).is_require_grad
        assert [double(h).is_require_grad for h in (x, layer(x), x)] == [False, True, False]


def squares(layer):
    return lambda h: (layer(h) ** 2).sum().array


def pulled_back(jax, layer, x):
    out, pull = jax.vjp(squares(layer), x)
    return pull(out)[0]


def of_a_cached_trace(jax, layer, x):
    function = jax.jit(squares(layer))
    function(x), jax.grad(function)(x)
    return jax.grad(function)(x)


DERIVATIVES = {
    "grad": lambda jax, layer, x: jax.grad(squares(layer))(x),
    "value_and_grad": lambda jax, layer, x: jax.value_and_grad(squares(layer))(x)[1],
    "argument": lambda jax, layer, x: jax.grad(lambda m, h: squares(m)(h), 1)(layer, x),
    "module": lambda jax, layer, x: jax.grad(lambda m: squares(m)(x))(layer).weight,
    "jit": lambda jax, layer, x: jax.jit(jax.grad(squares(layer)))(x),
    "vmap": lambda jax, layer, x: jax.vmap(jax.grad(squares(layer)))(x),
    "vjp": pulled_back,
    "cached": of_a_cached_trace,
    "jacfwd": lambda jax, layer, x: jax.jacfwd(squares(layer))(x),
    "jacrev": lambda jax, layer, x: jax.jacrev(squares(layer))(x),
    "transpose": lambda jax, layer, x: jax.linear_transpose(lambda h: (h @ layer.weight).array, x)(
        x.array
    )[0],
    "mapped": lambda jax, layer, x: jax.tree.map(abs, jax.grad(squares(layer))(x)),
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_a_derivative_by_jax_is_not_dropped_from_a_loss(jax, name):
    layer, x = nn.Linear(4, 4), batch()[0]
    derivative = DERIVATIVES[name](jax, layer, x)
    with pytest.raises(BurngenError, match=r"depends on a gradient.*detach\(\)"):
        (layer(x).sum() + derivative.norm()).backward()
    grads = (layer(x).sum() + derivative.detach().norm()).backward()
    assert_close(layer.bias.grad(grads), [len(x)] * 4)


def test_differentiation_leaves_a_cached_trace_of_data_off_the_tape(jax):
    layer, x, double = nn.Linear(4, 4), batch()[0], jax.jit(lambda h: h * 2)
    jax.grad(lambda h: double(h).sum().array)(x), jax.jacfwd(double)(x)
    assert_close(layer.bias.grad(layer(double(x)).sum().backward()), [len(x)] * 4)


def test_jax_grad_differentiates_a_penalty_on_the_tapes_gradient(jax):
    """This is the repair that the error names. The penalty is the square of the weight."""
    params, rest = bg.split(nn.Linear(4, 1))

    def penalty(params):
        x = Tensor.ones((1, 4)).require_grad()
        return (x.grad(bg.merge(params, rest)(x).sum().backward()) ** 2).sum().array

    assert_close(jax.grad(penalty)(params)["weight"], 2 * params["weight"])


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("tracked", range(2))
def test_cond_refuses_whichever_branch_is_tracked_or_was_traced_first(jax, order, tracked):
    w, one = Tensor(2.0).require_grad(), Tensor(1.0)
    branches = [lambda a, b: a * 1, lambda a, b: a * 2]
    branches[tracked] = lambda a, b: b * 3
    for at in order:
        jax.lax.cond(True, branches[at], branches[at], one, w)
    for out in (jax.lax.cond(True, *branches, one, w), jax.lax.switch(0, branches, one, w)):
        with pytest.raises(BurngenError, match="came through a JAX transform"):
            (out + w).backward()


def custom(jax, kind, function):
    wrapped = kind(function)
    if kind is jax.custom_vjp:
        wrapped.defvjp(lambda h: (function(h), None), lambda _, grad: (grad,))
    else:
        wrapped.defjvp(lambda primals, tangents: (function(*primals), *tangents))
    return wrapped


TRANSFORMS = {
    "jit": lambda jax, f, x: jax.jit(f)(x),
    "vmap of jit": lambda jax, f, x: jax.vmap(jax.jit(f))(x),
    "checkpoint": lambda jax, f, x: jax.checkpoint(f)(x),
    "map": lambda jax, f, x: jax.lax.map(f, x),
    "map in batches": lambda jax, f, x: jax.lax.map(f, x, batch_size=3),
    "scan": lambda jax, f, x: jax.lax.scan(lambda h, _: (f(h), None), x, length=2)[0],
    "while": lambda jax, f, x: jax.lax.while_loop(lambda h: False, f, x),
    "associative_scan": lambda jax, f, x: jax.lax.associative_scan(lambda a, b: f(a + b), x),
    "jvp": lambda jax, f, x: jax.jvp(f, (x,), (x,))[0],
    "vjp": lambda jax, f, x: jax.vjp(f, x)[0],
    "aux": lambda jax, f, x: jax.grad(lambda h: (0.0, f(h)), has_aux=True)(x)[1],
    "custom_vjp": lambda jax, f, x: custom(jax, jax.custom_vjp, f)(x),
    "custom_jvp": lambda jax, f, x: custom(jax, jax.custom_jvp, f)(x),
    "custom_root": lambda jax, f, x: jax.lax.custom_root(f, x, lambda g, h: h, lambda g, h: h),
    "barrier": lambda jax, f, x: jax.lax.optimization_barrier(jax.device_put(f(x))),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_transform_refuses_what_is_tracked_and_passes_data(jax, name):
    layer, x, through = nn.Linear(4, 4), batch()[0], TRANSFORMS[name]
    closed_over, of_data, of_tracked = layer.forward, (lambda h: h * 2), (lambda h: h * 3)
    for _ in range(2):  # The second round meets JAX's caches.
        assert not through(jax, of_data, x).is_require_grad
        for function, value in ((closed_over, x), (of_tracked, layer(x))):
            with pytest.raises(BurngenError, match="came through a JAX transform"):
                layer(through(jax, function, value)).sum().backward()
    with pytest.raises(BurngenError, match="came through a JAX transform"):
        layer(through(jax, of_data, layer(x))).sum().backward()


def test_tree_map_hides_no_lost_gradient_on_numpy(jax):
    x = Tensor([1.0], device="numpy")
    w = x.require_grad()
    with pytest.raises(BurngenError, match="came through a JAX transform"):
        (jax.tree.map(np.add, x, w) + w).backward()


def halved(model):
    return model.map(lambda tensor: tensor / 2)


@pytest.mark.parametrize("outer", ["jit", "jit of jit", "vmap of jit", "checkpoint", "scan"])
def test_a_module_that_jax_returns_has_the_ids_of_its_own_argument(jax, outer):
    def second(a, b, x):
        return halved(b), a

    def step(carry, x):
        return (carry[0], halved(carry[1])), None

    compiled = jax.jit(second)
    function = {
        "jit": compiled,
        "jit of jit": jax.jit(lambda *args: compiled(*args)),
        "vmap of jit": jax.vmap(compiled, (None, None, 0), None),
        "checkpoint": jax.checkpoint(second),
        "scan": lambda a, b, x: jax.lax.scan(step, (a, b), x[:1])[0][::-1],
    }[outer]
    models, random = [nn.Linear(2, 2) for _ in range(4)], np.random.default_rng(0)
    for _ in range(12):
        a, b = (models[at] for at in random.permutation(4)[:2])
        # Each kind of last argument misses another of JAX's caches.
        x = random.choice([np.ones, jax.numpy.ones])(random.integers(1, 3), "float32")
        first, last = function(a, b, x)
        assert (ids(first), ids(last)) == (ids(b), ids(a))
        assert_close(first.weight, b.weight.numpy() / 2)


@pytest.mark.parametrize("compiler", ["jax", "bg"])
def test_a_returned_rest_has_the_ids_of_its_own_module(jax, compiler):
    compile = {"jax": jax.jit, "bg": bg.jit}[compiler]
    traces = []

    @compile
    def function(params, rest):
        traces.append(1)
        return bg.split(bg.merge(params, rest))[1]

    for model in [nn.BatchNorm(2) for _ in range(3)]:
        params, rest = bg.split(model)
        assert ids(bg.merge(params, function(params, rest))) == ids(model)
    assert len(traces) == 1


def test_ids_that_a_reused_trace_cannot_tell_apart_are_refused(jax):
    a, b, second = nn.Linear(2, 2), nn.Linear(2, 2), jax.jit(lambda a, b: halved(b))
    assert ids(second(a, a)) == ids(a) and ids(second(b, b)) == ids(b)
    with pytest.raises(BurngenError, match=r"same parameter ids.*bg\.jit"):
        second(a, b)


def test_a_rest_is_pickled_and_copied(jax):
    model = nn.BatchNorm(2)
    params, rest = bg.split(model)
    for twin in (pickle.loads(pickle.dumps(rest)), copy.deepcopy(jax.jit(lambda r: r)(rest))):
        assert ids(bg.merge(params, twin)) == ids(model)
        assert jax.tree.structure(twin) == jax.tree.structure(rest)


def test_a_rest_that_a_release_pickled_opens(jax):
    params, rest = pickle.loads((Path(__file__).parents[1] / "stored/rest1/split.pkl").read_bytes())
    for each in (rest, jax.jit(lambda rest: rest)(rest)):
        assert_close(bg.merge(params, each).running_mean.value(), [0.2, 0.4])
