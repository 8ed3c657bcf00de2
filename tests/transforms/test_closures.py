"""What a compiled function reads without being passed it never goes stale."""

import collections
import copy
import dataclasses
import random
from types import SimpleNamespace

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Tensor, optim
from tests.core import zoo
from tests.core.helpers import ids, leaf
from tests.transforms.models import counted

pytestmark = pytest.mark.usefixtures("jax")
FACTOR = 2.0


@bg.module
class Scaled(bg.Module):
    def forward(self, x):
        return x * FACTOR


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: float


def through_a_helper():
    def scale(x, config):
        return x * config.factor

    config = SimpleNamespace(factor=2.0)
    return lambda x: scale(x, config), lambda: setattr(config, "factor", 3.0)


def through_a_class_and_a_property():
    class Base:
        base = 2.0

    class Config(Base):
        factor = property(lambda self: self.base)

    config = Config()
    return lambda x: x * config.factor, lambda: setattr(Base, "base", 3.0)


def through_a_class_method():
    class Config:
        factor = 2.0

        @classmethod
        def scale(cls, x):
            return x * cls.factor

    return lambda x: Config.scale(x), lambda: setattr(Config, "factor", 3.0)


def through_a_slot():
    config = Slotted(2.0)
    return lambda x: x * config.factor, lambda: setattr(config, "factor", 3.0)


def through_getattr():
    config = SimpleNamespace(factor=2.0)
    return lambda x: x * getattr(config, "factor", 1), lambda: setattr(config, "factor", 3.0)


def in_an_array():
    array = np.full(1, 2.0)
    return lambda x: x * array.item(), lambda: array.fill(3)


def in_a_large_array():
    array = np.full(100_000, 2.0)
    return lambda x: x * array[0].item(), lambda: array.fill(3)


def in_a_long_list():
    items = [2.0] * 100
    return lambda x: x * items[70], lambda: items.__setitem__(70, 3.0)


def in_a_set():
    names = {"a", "b"}
    return lambda x: x * len(names), lambda: names.add("c")


def beside_a_tally():
    config = {"traces": 0, "factor": 2.0}

    def scale(x):
        config["traces"] += 1
        return x * config["factor"]

    return scale, lambda: config.update(factor=3.0)


@pytest.mark.parametrize(
    "case",
    [
        through_a_helper,
        through_a_class_and_a_property,
        through_a_class_method,
        through_a_slot,
        through_getattr,
        in_an_array,
        in_a_large_array,
        in_a_long_list,
        in_a_set,
        beside_a_tally,
    ],
)
def test_a_plain_value_that_changes_is_seen(case):
    function, change = case()
    (compiled, traces), x = counted(function), Tensor(1.0)
    assert [compiled(x).item(), compiled(x).item(), len(traces)] == [2, 2, 1]
    change()
    assert [compiled(x).item(), compiled(x).item(), len(traces)] == [3, 3, 2]


@pytest.mark.parametrize("callee", [Scaled(), lambda x: x * FACTOR], ids=["module", "function"])
def test_a_global_that_an_argument_reads_is_seen(callee, monkeypatch):
    compiled, x = bg.jit(lambda callee, x: callee(x)), Tensor(1.0)
    assert compiled(callee, x).item() == 2
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert compiled(callee, x).item() == 3


@pytest.mark.parametrize("counts", [{"a": 0, "b": 0}, collections.Counter(), [0, 0]], ids=type)
def test_functions_that_share_a_tally_do_not_retrace_each_other(counts):
    def counting(key):
        def function(x):
            counts[key] += 1
            return x

        return bg.jit(function)

    keys = [0, 1] if isinstance(counts, list) else ["a", "b"]
    for function in [counting(key) for key in keys] * 3:
        function(Tensor(1.0))
    assert [counts[key] for key in keys] == [1, 1]


def test_a_count_that_the_function_uses_moves_on_as_it_does_eagerly():
    calls = 0

    @bg.jit
    def scale(x):
        nonlocal calls
        calls += 1
        return x * calls

    assert [scale(Tensor(1.0)).item() for _ in range(3)] == [1, 2, 3]


def test_a_host_generator_would_repeat_itself():
    rng, x = np.random.default_rng(0), Tensor(1.0)
    for draw in (lambda: rng.normal(), lambda: np.random.normal(), lambda: random.random()):
        with pytest.raises(BurngenError, match="every call would get the same ones"):
            bg.jit(lambda x, draw: x * draw())(x, draw)
    with pytest.raises(BurngenError, match="every call would get the same ones"):
        bg.jit(lambda x, rng: x * rng.normal())(x, rng)
    seeded = bg.jit(lambda x: x * np.random.default_rng(1).integers(9).item())
    assert seeded(x).item() == np.random.default_rng(1).integers(9)


def test_no_tracer_leaks_into_a_new_name_or_another_container():
    log, recent, metrics = SimpleNamespace(), collections.deque(), collections.defaultdict(list)

    def keep(x):
        log.last = x

    def publish(x):
        global LAST
        LAST = x

    for function in (keep, publish, lambda x: recent.append(x), lambda x: metrics["a"].append(x)):
        with pytest.raises(BurngenError, match="which it only closed over"):
            bg.jit(function)(Tensor(1.0))
    assert not (vars(log) or recent or metrics or "LAST" in globals())


def gradients(model):
    return optim.GradientsParams.from_grads(model(Tensor(1.0)).backward(), model)


@pytest.mark.parametrize("change", ["lr", "step", "load"])
def test_a_closed_over_optimizer_may_be_read_until_it_changes(change):
    sgd, model = optim.Sgd(0.5), leaf(zoo, 1)
    compiled = bg.jit(lambda x: x * sgd.lr + sgd.steps)
    assert compiled(Tensor(1.0)).item() == compiled(Tensor(1.0)).item() == 0.5
    if change == "lr":
        sgd.lr = 0.25
    elif change == "step":
        sgd.step(model, gradients(model))
    else:
        sgd.load_record(sgd.into_record())
    with pytest.raises(BurngenError, match="closed over `sgd`, which has changed"):
        compiled(Tensor(1.0))


def test_closed_over_gradients_cannot_be_consumed():
    model = leaf(zoo, 1)
    grads = gradients(model)
    with pytest.raises(BurngenError, match="changes `grads`, which it only closed over"):
        bg.jit(lambda model, sgd: sgd.step(model, grads))(model, optim.Sgd(0.5))
    assert optim.Sgd(0.5).step(model, grads).weight.item() == 0.5


def test_a_module_that_lies_unread_beside_a_setting_may_change():
    context = {"model": leaf(zoo, 1), "factor": 2.0}
    compiled = bg.jit(lambda x: x * context["factor"])
    compiled(Tensor(1.0))
    context["model"] = leaf(zoo, 5)
    assert compiled(Tensor(1.0)).item() == 2


def test_closed_over_ids_are_not_taken_for_another_models():
    student, other = leaf(zoo, 1), leaf(zoo, 1)
    teacher, chosen = student.clone(), {student.weight.id}
    twin = bg.jit(lambda model: teacher.valid())
    assert ids(twin(student)) == ids(twin(other)) == ids(teacher)
    is_chosen = bg.jit(lambda model: model.weight.id in chosen)
    assert [is_chosen(model) for model in (student, other, student)] == [True, False, True]


def test_a_module_that_is_both_passed_and_closed_over_is_one_module():
    model, state = leaf(zoo, 2), bg.RunningState(0.0)
    gradient = bg.jit(lambda m: m.weight.grad((m.weight + model.weight * 3).backward()))
    assert [gradient(m).item() for m in (model.clone(), model, model.clone())] == [1, 4, 1]
    read = bg.jit(lambda own, x: [own.update(x), state.value()][1])
    assert read(copy.copy(state), Tensor(1.0)).item() == 0
    with pytest.raises(BurngenError, match="that it has also closed over"):
        read(state, Tensor(1.0))


def test_a_key_that_is_given_outside_is_not_ignored(jax):
    draw = bg.jit(lambda: Tensor.random(()))
    draw()
    with bg.use_key(jax.random.key(0)), pytest.raises(BurngenError, match="inside the transformed"):
        draw()


def test_a_trainers_own_loop_is_no_part_of_the_method_that_it_compiles():
    class Trainer:
        def __init__(self):
            self.model, self.sgd, self.scale = leaf(zoo, 4), optim.Sgd(1.0), 1.0
            self.steps = self.traces = 0
            self.compiled = bg.jit(self.pure)

        def pure(self, model, sgd):
            self.traces += 1
            return sgd.step(model, self.scaled(gradients(model)))

        def scaled(self, grads):
            return grads * self.scale

        def step(self):
            self.model, self.steps = self.compiled(self.model, self.sgd), self.steps + 1

    trainer = Trainer()
    for _ in range(3):
        trainer.step()
    assert (trainer.model.weight.item(), trainer.traces) == (1, 1)
    trainer.scale = 0.5
    trainer.step()
    assert (trainer.model.weight.item(), trainer.traces) == (0.5, 2)
