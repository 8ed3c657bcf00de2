"""What a step does to a model, and what it refuses."""

import copy
import pickle
import threading

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Param, Tensor, nn, optim
from burngen.optim import GradientsParams
from tests.core import zoo
from tests.core.helpers import ids, leaf, values
from tests.support import assert_close

pytestmark = pytest.mark.usefixtures("backend")


def grads_of(model):
    return GradientsParams.from_grads(
        model(Tensor(1.0, device=model.devices()[0])).backward(), model
    )


def pair():
    return zoo.Pair(leaf(zoo, 2), leaf(zoo, 3))


def test_step_returns_a_new_model_and_consumes_the_gradients():
    model, sgd = pair(), optim.Sgd(0.5)
    grads = grads_of(model)
    stepped = sgd.step(model, grads)
    assert (values(model), values(stepped), ids(stepped)) == ([2, 3], [0.5, 2], ids(model))
    assert grads.is_empty() and sgd.steps == 1
    with pytest.raises(BurngenError, match="consumed by an optimizer step"):
        sgd.step(stepped, grads)


def test_update_params_works_in_place_and_spares_earlier_twins():
    model = pair()
    twin, weight = model.map(lambda t: t), model.left.weight
    assert model.update_params(grads_of(model), optim.Sgd(0.5)) is None
    assert (values(model), values(twin), weight.item()) == ([0.5, 2], [2, 3], 0.5)


def test_update_params_goes_through_a_subclasss_step():
    class Clipped(optim.Sgd):
        def step(self, model, grads):
            return super().step(model, grads.clip_value(1))

    model = pair()
    model.update_params(grads_of(model), Clipped(0.5))
    assert values(model) == [1.5, 2.5]


def test_update_params_reduces_what_ended_threads_left():
    def work():
        replica = model.fork(model.devices()[0])
        grads.append(GradientsParams.from_grads(replica(x).sum().backward(), replica))

    model, x, grads = nn.BatchNorm(1, momentum=0.5), Tensor([[8.0], [8.0]]), []
    for _ in range(3):
        (thread := threading.Thread(target=work)).start()
        thread.join()
        model.update_params(grads.pop(), optim.Sgd(0.1))
    assert model.running_mean.value().item() == 7


def test_a_half_precision_copy_trains_its_float32_original():
    model = zoo.Leaf(Param(1.0))
    half = model.map(lambda weight: weight.astype("bfloat16"))
    grads = GradientsParams.from_grads(half(Tensor(1.0, "bfloat16")).backward(), half)
    weight = optim.Sgd(2**-12).step(model, grads).weight
    assert (weight.item(), weight.dtype) == (1 - 2**-12, np.float32)


def test_float32_statistics_do_not_widen_a_half_precision_copy():
    half = nn.BatchNorm(1, epsilon=3.0).map(lambda weight: weight.astype("bfloat16"))
    out = half.valid()(Tensor([[6.0]], "bfloat16"))
    assert (out.item(), out.dtype.name) == (3, "bfloat16")


def test_habits_from_pytorch_are_pointed_out():
    model, sgd = pair(), optim.Sgd(0.5)
    grads = grads_of(model)
    with pytest.warns(bg.BurngenWarning, match=r"grads = grads\.clip_norm"):
        grads.clip_norm(1.0)
    with pytest.warns(bg.BurngenWarning, match=r"model = bg\.replace"):
        bg.replace(model, "left", model.right)
    with pytest.warns(bg.BurngenWarning, match=r"model = optimizer\.step"):
        sgd.step(model, grads * 1)
    sgd.momentum = 0.9
    for mistake, message in [
        (lambda: grads.remove(model.left.weight), r"such as param\.id"),
        (lambda: grads.clip_norm(np.float32(-1)), "must be above 0"),
        (lambda: model.update_params(sgd, grads), "the gradients and then an optimizer"),
        (lambda: sgd.step(model, grads), r"needs the state \['velocity'\]"),
        (lambda: nn.functional.layer_norm(Tensor.ones(4), (4,)), "gamma must be a tensor"),
    ]:
        with pytest.raises(BurngenError, match=message):
            mistake()


def test_a_tied_weight_gets_one_update_from_summed_gradients():
    shared = Param(3.0)
    model = zoo.Pair(zoo.Leaf(shared), zoo.Leaf(shared))
    model = optim.Sgd(0.25).step(model, grads_of(model))
    assert values(model) == [3 - 0.25 * 6] and model.left.weight is model.right.weight


def test_two_parameters_with_one_id_do_not_train_together():
    one = leaf(zoo, 2)
    with pytest.raises(
        BurngenError, match=r"left\.weight and right\.weight .*clone\(new_ids=True\)"
    ):
        grads_of(zoo.Pair(one, one.clone()))
    assert len(grads_of(zoo.Pair(one, one.clone(new_ids=True)))) == 2
    taught = zoo.Pair(one, one.clone().no_grad())
    assert values(optim.Sgd(0.5).step(taught, grads_of(taught))) == [1, 2]


def test_gradients_that_fit_nothing_are_refused_and_nothing_changes():
    model, other, adam = pair(), pair(), optim.Adam(0.1)
    with pytest.raises(BurngenError, match=r"no gradient belongs to .* another model"):
        GradientsParams.from_grads(other(Tensor(1.0)).backward(), model)
    with pytest.raises(BurngenError, match="2 gradients match no parameter of Pair"):
        adam.step(model, grads_of(other))
    with pytest.raises(BurngenError, match=r"GradientsParams\.from_grads"):
        adam.step(model, model(Tensor(1.0)).backward())
    grads = grads_of(model)
    with pytest.raises(BurngenError, match=r"gradient for left\.weight, which does not train"):
        adam.step(model.freeze("left"), grads)
    grads.register(model.right.weight.id, Tensor([1.0, 2.0]))
    with pytest.raises(BurngenError, match=r"right\.weight is float32\[\], but .* float32\[2\]"):
        adam.step(model, grads)
    assert (len(grads), adam.steps, adam.into_record().states) == (2, 0, {})


@pytest.mark.parametrize("compile", [lambda fn: fn, bg.jit], ids=["eager", "jit"])
def test_a_quantized_weight_must_be_frozen_or_made_float(compile, tmp_path):
    @compile
    def step(model, sgd):
        loss = model(Tensor.ones((1, 2))).sum()
        return sgd.step(model, GradientsParams.from_grads(loss.backward(), model))

    path = nn.Linear(2, 2).quantize_weights().save_file(tmp_path / "small.bpk")
    model, sgd = nn.Linear(2, 2).load_file(path), optim.Sgd(1.0)
    for stuck in (model, nn.apply_lora(model, "*", 1).unfreeze("*")):
        with pytest.raises(BurngenError, match=r"weight is not frozen.*dequantize.*freeze\(glob"):
            step(stuck, sgd)
    assert sgd.steps == 0
    assert_close(step(model.freeze("weight"), sgd).bias, model.bias - 1)
    assert_close(step(model.map(Tensor.dequantize), sgd).weight, model.weight - 1)
    assert step(nn.apply_lora(model, "*", 1), sgd).lora.b.numpy().all()


def test_a_quantized_adapter_must_be_made_float(backend):
    def step(model):
        grads = GradientsParams.from_grads(model(Tensor.ones((1, 2))).sum().backward(), model)
        return optim.Sgd(1.0).step(model, grads)

    # An earlier release quantized adapters too, and its files still hold them so.
    model = nn.apply_lora(nn.Linear(2, 2).quantize_weights(), "*", 2)
    model.lora.a = nn.Linear(2, 2).quantize_weights().weight
    with pytest.raises(BurngenError, match=r"lora\.a is not frozen.*dequantize") as caught:
        step(model)
    assert "apply_lora" not in str(caught.value)
    repaired = model.map(lambda weight: weight.dequantize()).quantize_weights()
    assert repaired.num_params(trainable=True) == 8 and step(repaired).lora.b.numpy().all()


def registered(grads, model):
    new = GradientsParams()
    new.register(model.weight.id, grads.get(model.weight.id) + 0.1 * model.weight)
    return new


@pytest.mark.parametrize("compile", [lambda fn: fn, bg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "change",
    [
        lambda grads, model: grads / 4,
        lambda grads, model: grads * -1 + grads * model.bias.sum(),
        lambda grads, model: grads.clip_norm(9),
        lambda grads, model: grads.clip_norm(9, per_tensor=True),
        lambda grads, model: grads.clip_value(9),
        lambda grads, model: grads.to_device(model.weight.device),
        lambda grads, model: optim.LossScaler(4).gradients(model.weight.sum(), model),
        registered,
    ],
)
def test_a_penalty_on_changed_gradients_is_not_dropped(backend, compile, change):
    @compile
    def penalized(model):
        grads = GradientsParams.from_grads((model.weight**2).sum().backward(), model)
        loss = model.bias.sum() + change(grads, model).norm()
        return model.bias.grad(loss.backward())

    with pytest.raises(BurngenError, match="depends on a gradient"):
        penalized(nn.Linear(2, 2))


def test_a_learning_rate_for_each_group_of_paths():
    model = pair()
    sgd = optim.Sgd({"left": optim.StepDecay(1.0, 1, 0.5), "*": 0.0})
    for _ in range(2):
        model = sgd.step(model, grads_of(model))
    assert values(model) == [2 - 3 - 1.5, 3]
    for rates, message in [
        ({"left": 1.0}, r"no glob matches right\.weight"),
        ({"lfet": 1.0, "*": 1.0}, "no path matches 'lfet'"),
        ({"*": 1.0, "left": 1.0}, "put the narrower glob first"),
    ]:
        with pytest.raises(BurngenError, match=message):
            optim.Sgd(rates).step(model, grads_of(model))


def test_accumulating_and_clipping():
    def plain(grads):
        return pytest.approx([grad.item() for _, grad in grads.items()])

    grads = grads_of(zoo.Pair(leaf(zoo, -4), leaf(zoo, 3)))
    assert plain(sum([grads, grads * 2]) / 2) == [4.5, -6] and plain(np.float32(2) * grads) == [
        6,
        -8,
    ]
    assert plain(GradientsParams() + grads) == [3, -4] and grads.norm().item() == 5
    assert plain(grads.clip_norm(1.0)) == [0.6, -0.8] and plain(grads.clip_norm(6)) == [3, -4]
    assert plain(grads.clip_norm(3.5, per_tensor=True)) == [3, -3.5]
    assert plain(grads.clip_value(3.5)) == [3, -3.5]
    assert plain((grads * 1e25).clip_norm(1.0)) == [0.6, -0.8]
    assert plain((grads * 0).clip_norm(1.0)) == [0, 0]


@pytest.mark.parametrize("scale", [1, 0, 1e-12, 1e-25, 1e25, np.inf, np.nan])
def test_the_norm_holds_at_any_scale(scale):
    rng, grads = np.random.default_rng(0), GradientsParams()
    arrays = [(rng.random(shape) * scale).T for shape in [(), (0, 3), (3, 2), (300, 70)]]
    for array in arrays:
        grads.register(bg.ParamId(), Tensor(array, "float32"))
    norm, expected = grads.norm(), np.linalg.norm(np.concatenate(arrays, axis=None))
    assert (norm.shape, norm.dtype) == ((), "float32")
    np.testing.assert_allclose(norm.item(), expected, rtol=1e-6)


def trained(model, optimizer, steps):
    for _ in range(steps):
        model = optimizer.step(model, grads_of(model))
    return model


def test_a_record_or_a_copy_resumes_exactly():
    adam = optim.Adam(optim.ExponentialDecay(0.1, 0.5))
    model = trained(pair(), adam, 2)
    record, copies = adam.into_record(), [copy.deepcopy(adam), pickle.loads(pickle.dumps(adam))]
    expected = values(trained(model, adam, 2))
    adam.load_record(record)
    assert [values(trained(model, one, 2)) for one in (adam, *copies)] == [expected] * 3


def test_loaded_state_must_match_the_model_and_the_rule():
    adam, sgd = optim.Adam(0.1), optim.Sgd(0.1, momentum=0.9)
    model = trained(pair(), adam, 1)
    adam.load_record(adam.into_record())
    with pytest.raises(bg.LoadingError, match="state of 2 parameters matches no parameter"):
        trained(pair(), adam, 1)
    sgd.load_record(adam.into_record())
    with pytest.raises(bg.LoadingError, match=r"keeps .*velocity.* has .*moment_1"):
        trained(model, sgd, 1)


@pytest.mark.parametrize("target", ["numpy", "jax:cpu:1"])
def test_a_model_and_its_optimizer_train_on_after_a_move(target):
    pytest.importorskip("jax")
    expected, adam = trained(pair(), optim.Adam(0.1), 4), optim.Adam(0.1)
    moved = trained(trained(pair(), adam, 2).to_device(target), adam, 2)
    assert moved.devices() == [target]
    assert_close(values(moved), values(expected), tol=1e-6)


class Both(optim.Optimizer):
    """Hands the first gradient to another optimizer, and then runs `meanwhile`."""

    def __init__(self, meanwhile):
        super().__init__(0.5)
        self.inner, self.meanwhile = optim.Adam(0.1), meanwhile

    def step(self, model, grads):
        first, id = GradientsParams(), next(iter(grads))
        first.register(id, grads.remove(id))
        stepped = self.inner.step(model, first)
        self.meanwhile()
        return stepped


def test_a_failed_update_params_takes_back_the_steps_of_inner_optimizers():
    model, both = pair(), Both(lambda: 1 / 0)
    grads = grads_of(model)
    with pytest.raises(ZeroDivisionError):
        model.update_params(grads, both)
    assert (values(model), list(grads), both.inner.steps) == ([2, 3], ids(model), 0)
    assert both.inner.into_record().states == {}


def test_update_params_keeps_what_another_thread_adds_to_a_state_meanwhile():
    state = bg.RunningState(0.0, reduce=lambda old, updates: old + sum(updates))
    model = zoo.Anything([Param(2.0), state])

    def add_one():
        thread = threading.Thread(target=state.update, args=[Tensor(1.0, device=state.device)])
        thread.start()
        thread.join()

    class Interleaved(optim.Sgd):
        def step(self, model, grads):
            add_one()
            stepped = super().step(model, grads)
            add_one()
            return stepped

    grads = GradientsParams.from_grads((model.value[0] * 2).backward(), model)
    model.update_params(grads, Interleaved(0.5))
    assert (model.value[0].item(), state.value_sync().item()) == (1, 2)


def test_an_update_from_a_mixin_sees_each_parameter_alone():
    class Normalized:
        def update(self, param, grad, state, lr, time):
            return param - lr * grad / (grad * grad).sum().sqrt(), state

    class NormalizedSgd(Normalized, optim.Sgd):
        pass

    model = nn.Linear(1, 1)
    grads = GradientsParams.from_grads(model(Tensor([[3.0]])).sum().backward(), model)
    stepped = NormalizedSgd(0.5).step(model, grads)
    assert_close(stepped.weight - model.weight, [[-0.5]])
    assert_close(stepped.bias - model.bias, [-0.5])


def test_an_optimizer_whose_init_reads_a_slot_is_loaded_and_copied_whole(tmp_path):
    class Counting(optim.Optimizer):
        __slots__ = ("start",)

        def __init__(self, lr):
            super().__init__(lr)
            self.start = 5.0

        def init(self, param):
            return {"count": param * 0 + self.start}

        def update(self, param, grad, state, lr, time):
            return param - lr * grad, {"count": state["count"] + 1}

    model, saved, loaded = leaf(zoo, 2), Counting(0.1), Counting(0.1)
    model = saved.step(model, grads_of(model))
    loaded.load_file(saved.save_file(tmp_path / "counting.bpk"))
    assert loaded.into_record().states[model.weight.id]["count"].item() == 6
    assert copy.deepcopy(saved).start == 5


def test_update_params_keeps_the_statistics_of_a_clone_that_visit_skips():
    @bg.module
    class Distilling(bg.Module):
        teacher: nn.BatchNorm
        student: nn.BatchNorm

        def visit(self, visitor):
            self.student.visit(visitor)

    student = nn.BatchNorm(1, momentum=1.0)
    model = Distilling(student.clone().freeze(), student)
    loss = student(Tensor([[1.0], [3.0]])).sum()
    model.update_params(GradientsParams.from_grads(loss.backward(), model), optim.Sgd(0.5))
    assert model.student.running_mean.value().item() == 2
    assert model.teacher.running_mean.value().item() == 0
