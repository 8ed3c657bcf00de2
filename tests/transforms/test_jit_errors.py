"""What a compiled function cannot do is an error, after which everything is as it was."""

import copy
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Param, Tensor, nn, optim
from burngen.optim.optimizer import take_apart
from burngen.tensor import random
from burngen.transforms.jit import CACHE_SIZE
from tests.core import zoo
from tests.core.helpers import leaf
from tests.transforms.models import (
    assert_same_state,
    batch,
    counted,
    first_step,
    net,
    on_numpy,
    train_step,
)

pytestmark = pytest.mark.usefixtures("jax")


@pytest.fixture
def midway():
    """A model and optimizer in mid-training, which the test must leave as they were."""
    adam = optim.Adam(0.1)
    model, _ = train_step(net(dropout=0.2), adam, *batch())
    before, state = copy.deepcopy((model, adam)), random.get_state()
    yield model, adam
    assert random.get_state() == state and (adam.steps, adam.lr, adam.epsilon) == (1, 0.1, 1e-5)
    assert_same_state(model, before[0], tol=0)
    stepped = train_step(model, adam, *batch())[0]
    random.set_state(state)
    assert_same_state(stepped, train_step(*before, *batch())[0], tol=0)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda m, o: setattr(m, "scale", 3.0), r"changes Net\.scale in the argument `model`"),
        (lambda m, o: setattr(m.head, "bias", None), r"changes Linear\.bias .* the structure"),
        (lambda m, o: setattr(m.head, "bias", Param(m.head.bias)), r"changes Linear\.bias"),
        (lambda m, o: setattr(o, "epsilon", 1.0), r"changes Adam\.epsilon in the argument `adam`"),
        (lambda m, o: setattr(o, "lr", 1.0), "Setting lr of Adam inside bg.jit"),
        (lambda m, o: o.steps, "Reading steps"),
        (lambda m, o: o.into_record(), "Taking the record"),
        (lambda m, o: m.calls.item(), "is being traced"),
        (lambda m, o: bool(m.calls.array), "needs the value of an array"),
        (lambda m, o: nn.Linear(2, 2), "constructed inside bg.jit"),
        (lambda m, o: bg.seed(1), "seed"),
        (lambda m, o: {m.calls}, "its result holds a Tensor inside a set"),
        (lambda m, o: m.head.bias.sum().backward(), "its result holds Gradients"),
        (lambda m, o: train_step(m, optim.Sgd(0.1), *batch()), "steps an optimizer .* closed over"),
    ],
)
def test_a_mistake_after_a_whole_step(midway, mistake, message):
    def step(model, adam, x, y):
        train_step(model, adam, x, y)
        return mistake(model, adam)

    with pytest.raises(BurngenError, match=message):
        bg.jit(step)(*midway, *batch())


def test_growing_a_list_is_a_change_of_structure():
    stack = zoo.Stack([])
    with pytest.raises(BurngenError, match=r"changes Stack\.blocks"):
        bg.jit(lambda stack, x: stack.blocks.append(zoo.Leaf(Param(x))))(stack, Tensor(1.0))
    assert stack.blocks == []


def step_on_computed_labels(model, adam, x, y):
    """The program itself must check these, since they are no argument."""
    return train_step(model, adam, x, y * 2 - y)


@pytest.mark.parametrize("function", [train_step, step_on_computed_labels])
@pytest.mark.parametrize("donate", [False, True])
def test_a_label_out_of_range_raises(midway, donate, function):
    step, (x, y) = bg.jit(function, donate=donate), batch()
    with pytest.raises(BurngenError) as eager:
        nn.functional.cross_entropy(x[:, :2], y * 0 + 7)
    with pytest.raises(BurngenError) as compiled:
        step(*midway, x, y * 0 + 7)
    assert str(compiled.value) == str(eager.value)


def test_a_step_with_checks_still_donates():
    model, adam, step = net(), optim.Adam(0.1), bg.jit(step_on_computed_labels, donate=True)
    model, _ = step(model, adam, *batch())
    assert_same_state(model, first_step(optim.Adam(0.1)))
    packs = take_apart(adam).store.distinct()
    old = [model.head.weight.array, *(x.array for pack in packs for x in pack.state.values())]
    step(model, adam, *batch())
    assert len(old) > 1 and all(array.is_deleted() for array in old)


MISTAKES = {
    "index": lambda n: Tensor([1.0, 2.0])[n],
    "negative index": lambda n: Tensor([1.0, 2.0])[-n],
    "token": lambda n: nn.functional.embedding(n, Tensor.ones((2, 1))),
    "label": lambda n: nn.functional.cross_entropy(Tensor.ones((2, 2)), n),
    "division": lambda n: 7 // (n - 5),
    "cast": lambda n: (n * 1e9).astype("int32"),
    "second check": lambda n: Tensor.ones(9)[n] + Tensor([1.0, 2.0])[n],
}


@pytest.mark.parametrize("inside", ["top", "scan", "jax.jit", "jax.jit in scan"])
@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES)
def test_what_raises_eagerly_raises_compiled(jax, mistake, inside):
    inner = jax.jit(lambda n: mistake(n)) if "jax.jit" in inside else mistake

    def function(n):
        return (
            bg.scan(lambda c, n: (c, inner(n)), None, n[None])[1][0]
            if "scan" in inside
            else inner(n)
        )

    good, bad, compiled = Tensor([0, 1]), Tensor([1, 5]), bg.jit(function)
    assert inner(good).tolist() == compiled(good).tolist() == function(good).tolist()
    with pytest.raises(BurngenError) as eager:
        on_numpy(lambda: mistake(Tensor([1, 5])))
    with pytest.raises(type(eager.value)) as raised:
        compiled(bad)
    assert str(raised.value) == str(eager.value)


def test_checks_reach_inside_jaxs_transforms(jax):
    table = Tensor([1.0, 2.0])
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("a",))

    def pick(n):
        return table[Tensor(n)].array

    def loop(n):
        return jax.lax.while_loop(lambda total: total < 1, lambda total: total + pick(n), 0.0)

    for transformed in (
        jax.vmap(pick),
        jax.checkpoint(pick),
        lambda n: jax.lax.map(loop, n),
        lambda n: jax.lax.cond(n[0] == 0, pick, pick, n),
        lambda n: jax.grad(lambda w: (w * pick(n)).sum())(np.ones(2, "float32")),
        jax.shard_map(pick, mesh=mesh, in_specs=jax.P("a"), out_specs=jax.P("a")),
    ):
        compiled = bg.jit(transformed, donate=True)
        assert compiled(jax.numpy.array([0, 1])).tolist() == [1, 2]
        with pytest.raises(bg.errors.IndexingError, match="5"):
            compiled(jax.numpy.array([0, 5]))
    with pytest.raises(bg.errors.TraceError, match="Pass check=False"):
        bg.jit(jax.vmap(loop))(jax.numpy.array([0, 1]))


def test_check_false_opts_out():
    lookup = bg.jit(lambda table, at: table[at], check=False)
    assert lookup(Tensor([1.0, 2.0]), Tensor(5)).shape == ()


def test_changing_what_was_only_closed_over(midway):
    model, adam = midway
    x, y = batch()
    hidden = type("Hidden", (), {"__getitem__": staticmethod(lambda _, model=[model]: model[0])})()
    with pytest.raises(BurngenError, match="changes `model`, which it only closed over"):
        bg.jit(lambda x: model(x))(x)
    with pytest.raises(BurngenError, match="which it only closed over"):
        bg.jit(lambda x: hidden[0](x))(x)
    with pytest.raises(BurngenError, match="not among the arguments"):
        bg.jit(lambda adam: train_step(model, adam, x, y))(adam)
    with pytest.raises(BurngenError, match=r"optimizer \(Adam\) that it closed over"):
        bg.jit(lambda model: train_step(model, adam, x, y))(model)
    with pytest.raises(BurngenError, match=r"optimizer \(Adam\) that it closed over"):
        bg.jit(lambda model, unused: train_step(model, adam, x, y))(model, adam)


def test_no_tracer_leaks_into_a_closed_over_name():
    history, last, model = [], None, leaf(zoo, 1)
    original = model

    def keep(x):
        nonlocal last
        last = x

    def rebind(x):
        nonlocal model
        model = model.map(lambda t: t + x)

    for function, name in [
        (lambda x: history.append(x), "history"),
        (keep, "last"),
        (rebind, "model"),
    ]:
        with pytest.raises(BurngenError, match=f"changes `{name}`, which it only closed over"):
            bg.jit(function)(Tensor(1.0))
    assert history == [] and last is None and model is original


@pytest.mark.parametrize("change", ["rebind", "in place", "assign", "constant"])
@pytest.mark.parametrize("reach", ["name", "attribute", "unseen"])
def test_a_closed_over_module_that_changed_since_is_stale(change, reach):
    class Trainer:
        pass

    model = zoo.Plain(leaf(zoo, 1))
    trainer = Trainer()
    trainer.model = model
    function = {
        "name": lambda x: model(x),
        "attribute": lambda x: trainer.model(x),
        "unseen": lambda x: vars(trainer)["model"](x),
    }[reach]
    compiled = bg.jit(function)
    assert compiled(Tensor(1.0)).item() == compiled(Tensor(1.0)).item() == 2
    if change == "rebind":
        trainer.model = model = model.map(lambda t: t * 2)
    elif change == "in place":
        model.load_state_dict({"inner.weight": np.float32(5)})
    elif change == "assign":
        model.inner = leaf(zoo, 5)
    else:
        model.scale = 3.0
    with pytest.raises(BurngenError, match=r"closed over .* has changed since .* as an argument"):
        compiled(Tensor(1.0))


def test_a_result_keeps_no_graph_and_says_so():
    model, x = leaf(zoo, 2), Tensor(1.0)
    out = bg.jit(lambda model, x: model(x))(model, x)
    with pytest.raises(BurngenError, match=r"Call backward\(\) inside the compiled function"):
        (out + model(x)).backward()


def test_wrong_arguments():
    add, x = bg.jit(lambda x, other: x + other), Tensor(1)
    with pytest.raises(BurngenError, match="`other` holds a tensor on NumPy"):
        add(x, Tensor(1, device="numpy"))
    with pytest.raises(BurngenError, match="`other` holds a Tensor inside a set"):
        add(x, {x})
    with pytest.raises(BurngenError, match="does not fit int32"):
        add(x, np.array(2**40))
    with pytest.raises(BurngenError, match="expected tensors on one device"):
        add(x.to_device("jax:cpu:1"), x.to_device("jax:cpu:2"))
    with pytest.raises(BurngenError, match=r"`other` holds a Leaf inside a .* Pass or return it"):
        add(x, SimpleNamespace(model=leaf(zoo, 1)))
    with pytest.raises(BurngenError, match="writes into an array"):
        bg.jit(lambda array: array.__setitem__(0, 1))(np.zeros(2))
    norm = nn.BatchNorm(2)
    with pytest.raises(BurngenError, match="`x` and `other` are forks"):
        add(norm, norm.fork("jax"))


def test_repeated_compilation_warns_once_and_names_the_argument():
    compiled, x = bg.jit(lambda x, rate: x), Tensor(1.0)
    with pytest.warns(bg.BurngenWarning, match="the argument `rate` keeps changing") as caught:
        for rate in range(12):
            compiled(x, rate)
    assert [warning.filename for warning in caught] == [__file__]


def test_the_cache_is_bounded():
    (compiled, traces), x = counted(lambda x, n: x), Tensor(1.0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bg.BurngenWarning)
        for n in [*range(CACHE_SIZE), 0, CACHE_SIZE, 0, 1]:
            compiled(x, n)
    assert len(traces) == CACHE_SIZE + 2
