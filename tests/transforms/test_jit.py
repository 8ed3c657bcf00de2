"""A compiled function gives what the same function gives eagerly."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import burngen as bg
from burngen import Param, RunningState, Tensor, nn, optim
from burngen.nn import functional as F
from burngen.tensor import random
from tests.core import zoo
from tests.core.helpers import disguised, ids, leaf, values
from tests.support import assert_close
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


def test_on_numpy_it_is_a_plain_call():
    compiled, traces = counted(lambda x: x.item())
    assert [compiled(Tensor(n, device="numpy")) for n in range(3)] == [0, 1, 2] and len(traces) == 3


def test_training_agrees_with_eager_and_is_traced_once():
    def run(step):
        model = net(dropout=0.3).freeze("head.bias")
        adam = optim.AdamW({"norm": 0.05, "*": optim.CosineDecay(0.02, 6)}, weight_decay=0.1)
        losses = []
        for seed in range(5):
            model, loss = step(model, adam, *batch(seed))
            losses.append(loss.item())
        return model, adam, losses, random.get_state()

    compiled, traces = counted(train_step)
    (model, adam, losses, state), eager = run(compiled), run(train_step)
    assert_same_state(model, eager[0])
    assert_close(losses, eager[2], tol=1e-5)
    assert (len(traces), adam.steps, state, model.calls.item()) == (1, 5, eager[3], 5)
    assert model.first.weight is model.second.weight and not model.head.bias.is_require_grad
    for ours, theirs in zip(
        *(o.into_record().states.values() for o in (adam, eager[1])), strict=True
    ):
        assert_close(ours["moment_1"], theirs["moment_1"])


def test_two_optimizers_and_several_steps_in_one_program():
    def step(a, b, adam, sgd, x, y):
        for _ in range(2):
            grads = F.cross_entropy(a(x) + b(x), y).backward()
            a = adam.step(a, optim.GradientsParams.from_grads(grads, a))
            b.update_params(optim.GradientsParams.from_grads(grads, b).clip_norm(0.1), sgd)
        a = a.freeze("head")
        return train_step(a, adam, x, y)[0].unfreeze("*")

    def run(step):
        a, b = net(1), net(2)
        adam, sgd = optim.Adam(optim.ExponentialDecay(0.05, 0.8)), optim.Sgd(0.1, momentum=0.9)
        for seed in range(3):
            a = step(a, b, adam, sgd, *batch(seed))
        return a, b

    for ours, theirs in zip(run(bg.jit(step)), on_numpy(run, step), strict=True):
        assert_same_state(ours, theirs)


def test_eager_and_compiled_steps_and_a_new_rate_mix_without_a_trace():
    def run(steps):
        model, adam = net(), optim.Adam(0.1)
        for step in steps:
            model, _ = step(model, adam, *batch())
            adam.lr /= 2
            adam.load_record(adam.into_record())
        return model

    compiled, traces = counted(train_step)
    assert_same_state(
        run([compiled, train_step, compiled, compiled]), on_numpy(run, [train_step] * 4)
    )
    assert len(traces) == 1


def test_no_call_returns_another_models_ids_or_state():
    compiled, traces = counted(train_step)
    for seed in (1, 2):
        model, adam = net(seed), optim.Adam(0.1)
        stepped, _ = compiled(model, adam, *batch())
        assert ids(stepped) == ids(model)
        assert set(adam.into_record().states) == {p.id for _, p in model.named_params()}
        assert_same_state(stepped, first_step(optim.Adam(0.1), seed))
    assert len(traces) == 1
    fresh = bg.jit(lambda model: model.clone(new_ids=True))
    assert len({*ids(fresh(model)), *ids(fresh(model)), *ids(model)}) == 3 * len(ids(model))


def test_changes_are_written_back_to_the_arguments():
    def twice(model, x):
        return model(model(x) @ Tensor.ones((2, 4)))

    model, eager, forward = net(), on_numpy(net), bg.jit(twice)
    for seed in range(2):
        x = batch(seed)[0]
        assert_close(forward(model, x), on_numpy(twice, eager, x.to_device("numpy")).numpy())
    assert_same_state(model, eager)
    assert model.calls.item() == 4


def test_containers_and_tensors_changed_in_place_are_written_back():
    def change(holder, table, total):
        holder.value["cache"][1] = holder.value["cache"][0] + 1
        holder.value["pair"] = tuple(reversed(holder.value["pair"]))
        table["sum"] = table["sum"] + 1
        total.inplace(2, lambda t, n: t * n)

    cache = [Tensor(1), Tensor(0)]
    holder = zoo.Anything({"cache": cache, "pair": (Tensor(1), Tensor(2))})
    table, total = {"sum": Tensor(0)}, Tensor(3)
    assert bg.jit(change)(holder, table, total) is None
    assert [t.item() for t in (*cache, *holder.value["pair"], table["sum"], total)] == [
        1,
        2,
        2,
        1,
        1,
        6,
    ]


def test_sharing_across_arguments_and_results_is_kept():
    def both(a, b):
        a.weight.inplace(1, lambda t, n: t + n)
        return b.weight * 1, a, zoo.Pair(a, b).map(lambda t: t * 2)

    compiled, shared = bg.jit(both), leaf(zoo, 1)
    seen, same, pair = compiled(shared, zoo.Leaf(shared.weight))
    assert seen.item() == 2 and same is shared and pair.left.weight is pair.right.weight
    seen, _, pair = compiled(leaf(zoo, 1), leaf(zoo, 1))
    assert seen.item() == 1 and values(pair) == [4, 2]


def test_every_kind_of_field_and_argument_goes_through():
    @dataclasses.dataclass(frozen=True)
    class Batch:
        x: Tensor
        name: str

    class Out(NamedTuple):
        batch: Batch
        model: object

    def double(batch, array, *, model):
        return Out(Batch(batch.x * array, batch.name * 2), model.map(lambda t: t * 2))

    model = disguised(zoo)
    out = bg.jit(double)(Batch(Tensor([1.0]), "a"), np.array([3.0]), model=model)
    assert (out.batch.x.tolist(), out.batch.name) == ([3], "aa")
    assert values(out.model) == list(range(0, 32, 2)) and str(out.model) == str(model)


def test_gradients_go_in_and_out():
    def gradients(model, x, y):
        return optim.GradientsParams.from_grads(F.cross_entropy(model(x), y).backward(), model)

    def apply(model, sgd, grads):
        return sgd.step(model, grads)

    def run(gather, step):
        model = net()
        grads = gather(model, *batch(0)) + gather(model, *batch(1))
        model = step(model, optim.Sgd(0.1), grads)
        assert grads.is_empty()
        return model

    assert_same_state(run(bg.jit(gradients), bg.jit(apply)), on_numpy(run, gradients, apply))


def test_dropout_differs_from_call_to_call_and_follows_the_seed():
    drop, x = bg.jit(lambda layer, x: (layer(x), layer(x))), Tensor.ones((64,))

    def masks():
        bg.seed(5)
        return [tuple(mask.tolist()) for _ in range(2) for mask in drop(nn.Dropout(0.5), x)]

    assert len(set(masks())) == 4 and masks() == masks()


def test_static_values_are_compared_by_type_and_value():
    @dataclasses.dataclass
    class Config:
        sizes: list

    class Settings:
        factor = 1

    compiled, traces = counted(lambda x, n: (x / n, repr(n)))
    numbers = [1, 1.0, True, 0.0, -0.0, 1, float("nan"), float("nan")]
    assert [compiled(Tensor(1), n)[1] for n in numbers] == list(map(repr, numbers))
    assert len(traces) == 6
    config, settings = Config([2]), Settings()
    scaled, traces = counted(lambda x, config, settings: x * config.sizes[0] * settings.factor)
    assert (
        scaled(Tensor(1), config, settings).item()
        == scaled(Tensor(1), Config([2]), Settings()).item()
    )
    config.sizes[0], settings.factor = 3, 5
    assert scaled(Tensor(1), config, settings).item() == 15 and len(traces) == 2


def test_a_changed_constant_mode_or_setting_is_seen():
    model, x = net(), batch()[0]
    forward = bg.jit(lambda model, x: model(x))
    first = forward(model.valid(), x)
    model.scale = 2.0
    assert_close(forward(model.valid(), x), first * 2)
    with bg.no_grad():
        assert_close(forward(model.clone(), x), model.clone()(x))
    step, sgd = bg.jit(train_step), optim.Sgd(0.1)
    step(net(), sgd, *batch())
    sgd.weight_decay = 0.5
    assert_same_state(step(net(), sgd, *batch())[0], first_step(sgd))


def test_what_passes_through_unchanged_is_not_copied():
    model = net().freeze("head")
    stepped, _ = bg.jit(train_step)(model, optim.Adam(0.1), *batch())
    assert stepped.head.weight._array is model.head.weight._array


def test_a_closed_over_module_may_be_read_and_plain_values_may_change():
    teacher, factor, offset = leaf(zoo, 3), 2, Tensor(0.0)
    compiled, traces = counted(lambda x: teacher(x) * factor + offset)
    assert [compiled(Tensor(n)).item() for n in (1.0, 2.0)] == [6, 12] and len(traces) == 1
    factor = 10
    assert compiled(Tensor(1.0)).item() == 30
    offset = Tensor(1.0)
    assert compiled(Tensor(1.0)).item() == 31
    assert bg.jit(teacher)(np.float32(2)).item() == bg.jit(teacher.forward)(Tensor(2.0)).item() == 6


def test_as_a_method_and_inside_another_compiled_function():
    @bg.module
    class Counter(bg.Module):
        count: RunningState

        @bg.jit
        def forward(self, x):
            self.count.update(self.count.value() + x)

    counter = Counter(RunningState(0.0))
    counter(Tensor(1.0))
    bg.jit(lambda counter, x: [counter(x), counter(x)])(counter, Tensor(2.0))
    assert counter.count.value().item() == 5


def test_compiled_replicas_in_threads_feed_one_state():
    norm, forward = nn.BatchNorm(4), bg.jit(lambda norm, x: norm(x))
    inputs = [batch(seed)[0] for seed in range(2)]
    for index, x in enumerate(inputs):
        with ThreadPoolExecutor(1) as pool:
            device = f"jax:cpu:{index}"
            assert (
                pool.submit(forward, norm.fork(device), x.to_device(device)).result().device
                == device
            )
    assert_close(norm.running_mean.value_sync(), 0.1 * bg.concat(inputs).mean(axis=0))


def test_int8_weights_stay_int8():
    layer, x = nn.Linear(4, 3).quantize_weights(), batch()[0]
    out, twin = bg.jit(lambda layer, x: (layer(x), layer.valid()))(layer, x)
    assert_close(out, layer(x))
    assert "int8[4, 3]" in str(twin)


@pytest.mark.filterwarnings("error")
def test_donation_gives_the_same_results_and_spends_the_old_model():
    def run(step):
        model, adam = net().freeze("head"), optim.Adam(0.1)
        for _ in range(3):
            old, kept = model, model.clone()
            model, _ = step(model, adam, *batch())
        return old, kept, model

    old, kept, model = run(bg.jit(train_step, donate=True))
    expected = on_numpy(run, train_step)
    assert_same_state(model, expected[2])
    assert_same_state(kept, expected[1])
    for use in (
        old.state_dict,
        lambda: old(batch()[0]),
        lambda: bg.jit(call_model)(old, batch()[0]),
    ):
        with pytest.raises(bg.BurngenError, match=r"donated to bg\.jit"):
            use()


def call_model(model, x):
    return model(x)


def test_donating_one_array_that_two_parameters_hold():
    value = Tensor([1.0])
    model = zoo.Pair(zoo.Leaf(Param(value)), zoo.Leaf(Param(value)))
    assert values(bg.jit(lambda m: m.map(lambda t: t + 1), donate=True)(model)) == [[2], [2]]


def test_ids_go_in_and_out_as_values_and_as_keys():
    def scale(model, table, chosen):
        table[model.weight.id] = table[model.weight.id] * 2
        return model.weight.id, model.weight.id == chosen

    (compiled, traces), models = counted(scale), [leaf(zoo, 1), leaf(zoo, 1)]
    for model in models:
        table = {(id := model.weight.id): Tensor(1.0)}
        assert compiled(model, table, id) == (id, True)
        assert [(key, tensor.item()) for key, tensor in table.items()] == [(id, 2)]
    assert len(traces) == 1
    assert compiled(model, table, models[0].weight.id) == (id, False)


def test_numpy_arguments_are_copied_and_may_hold_text():
    # JAX shares the memory of an array only if it is aligned, and one of these is.
    memory = np.ones(80, "float32")
    compiled = bg.jit(lambda array, names: (Tensor(array), names.tolist()))
    results = [compiled(memory[start : start + 64], np.array(["a"])) for start in range(16)]
    memory[:] = 3
    for tensor, names in results:
        assert (tensor.device.backend, tensor.tolist(), names) == ("jax", [1] * 64, ["a"])


@pytest.mark.parametrize("decorate", [bg.module, dataclasses.dataclass])
def test_a_trainer_may_replace_its_model_with_the_next(decorate):
    @decorate
    class Trainer:
        model: zoo.Leaf

        @bg.jit
        def step(self, sgd, x):
            grads = optim.GradientsParams.from_grads(self.model(x).backward(), self.model)
            self.model = sgd.step(self.model, grads)

    trainer, sgd = Trainer(first := leaf(zoo, 3)), optim.Sgd(0.5)
    for _ in range(2):
        trainer.step(sgd, Tensor(1.0))
    assert (values(trainer.model), values(first), ids(trainer.model)) == ([2], [3], ids(first))


def test_a_hidden_state_in_a_field_is_traced_once():
    @bg.module
    class Recurrent(bg.Module):
        weight: Param
        hidden: Tensor

        def forward(self, x):
            self.hidden = self.hidden.detach() * self.weight + x

    (compiled, traces), model = counted(call_model), Recurrent(Param(2.0), Tensor(0.0))
    for _ in range(3):
        compiled(model, Tensor(1.0))
    assert (model.hidden.item(), len(traces)) == (7, 1)
    for _ in range(2):
        with pytest.raises(bg.BurngenError, match="keeps no graph"):
            model.hidden.backward()


@pytest.mark.parametrize("detach", [False, True])
def test_a_gradient_through_what_an_earlier_call_assigned_is_not_dropped(detach):
    @bg.module
    class Recurrent(bg.Module):
        weight: Param
        hidden: Tensor

    @bg.jit
    def step(model, train):
        model.hidden = (model.hidden.detach() if detach else model.hidden) * model.weight
        return model.weight.grad(model.hidden.backward()) if train else None

    assert step(Recurrent(Param(2.0), Tensor(3.0)), True).item() == 3
    step(model := Recurrent(Param(2.0), Tensor(3.0)), False)
    if detach:
        assert [step(model, True).item() for _ in range(2)] == [6, 12]
    else:
        with pytest.raises(bg.BurngenError, match=r"gradient would be lost.*detach\(\)"):
            step(model, True)


@pytest.mark.parametrize("is_warm", [False, True])
def test_what_is_computed_from_a_field_that_an_earlier_call_assigned_keeps_its_cut(is_warm):
    def fill(model, holder):
        holder.value = model.weight * 3

    def gradient(model, x):
        return model.weight.grad((model.weight + x).backward())

    model, holder = leaf(zoo, 2), zoo.Anything(Tensor(0.0))
    read = bg.jit(lambda holder: holder.value * 2)
    if is_warm:
        assert gradient(model, read(holder)).item() == 1
    bg.jit(fill)(model, holder)
    for function in (gradient, bg.jit(gradient)) * 2:
        with pytest.raises(bg.BurngenError, match=r"detach\(\)"):
            function(model, read(holder))
    if is_warm:
        assert gradient(model, read(zoo.Anything(Tensor(0.0)))).item() == 1


@pytest.mark.parametrize(
    "relative",
    [
        lambda model: model.map(lambda t: t).weight,
        lambda model: model.to_device("jax").weight,
        lambda model: model.weight.val(),
    ],
    ids=["twin", "moved", "value"],
)
def test_a_gradient_flows_through_a_relative_of_an_argument(relative):
    def gradient(model, weight):
        return model.weight.grad((model.weight + weight * 3).backward())

    compiled, model = bg.jit(gradient), leaf(zoo, 2)
    for weight, expected in [(relative(model), 4), (relative(model.clone()), 1)] * 2:
        assert compiled(model, weight).item() == gradient(model, weight).item() == expected


@pytest.mark.parametrize("outside", [call_model, bg.jit(call_model)], ids=["eager", "compiled"])
def test_a_gradient_through_work_done_outside_is_not_lost_in_silence(outside):
    compiled = bg.jit(lambda model, x: model.weight.grad(model(x).backward()))
    model, x = leaf(zoo, 2), Tensor(1.0)
    assert compiled(model, outside(leaf(zoo, 5), x)).item() == 5
    with pytest.raises(bg.BurngenError, match="computed outside from another argument"):
        compiled(model, outside(model, x) * 2)
    assert compiled(model, outside(model, x).detach()).item() == 2


def test_an_optimizer_with_slots_steps_and_comes_back_as_itself(jax):
    class Scaled(optim.Optimizer):
        __slots__ = ("factor",)

        def update(self, param, grad, state, lr, time):
            return param - lr * self.factor * grad, state

    @bg.jit
    def step(model, optimizer):
        grads = optim.GradientsParams.from_grads(model(Tensor(1.0)).backward(), model)
        return optimizer.step(model, grads), optimizer

    scaled = Scaled(0.5)
    scaled.factor = 3.0
    model, returned = step(leaf(zoo, 2), scaled)
    assert (model.weight.item(), scaled.steps) == (0.5, 1) and returned is scaled
