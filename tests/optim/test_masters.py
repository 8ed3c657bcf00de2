"""A half-precision weight follows the float32 weight that gets the same gradients."""

import copy

import numpy as np
import pytest

import burngen as bg
from burngen import Param, Tensor, nn, optim
from burngen.errors import LoadingError, RecorderError
from tests.core import zoo
from tests.record.models import FORMATS

PULL = np.float32([1, -0.5, 0.25, 2])  # Half precision holds these gradients exactly.
RULES = {
    "sgd": lambda: optim.Sgd(1e-4),
    "adam": lambda: optim.Adam(1e-4),
    "decay": lambda: optim.AdamW(1e-4, weight_decay=1.0),
}


def pair(dtype):
    return zoo.Pair(*(zoo.Leaf(Param(Tensor.ones(4, dtype) * size)) for size in (1, 2)))


def step(model, optimizer):
    loss = sum((weight.astype("float32") * PULL).sum() for _, weight in model.named_params())
    return optimizer.step(model, optim.GradientsParams.from_grads(loss.backward(), model))


def trained(model, optimizer, steps, step=step):
    for _ in range(steps):
        model = step(model, optimizer)
    return model


def weights(model):
    return [weight.tolist() for _, weight in model.named_params()]


def masters(optimizer):
    return {id: x["_master"].tolist() for id, x in optimizer.into_record().states.items()}


@pytest.mark.parametrize(
    ("rule", "dtype", "compile"),
    [
        ("sgd", "float16", lambda fn: fn),
        ("adam", "bfloat16", lambda fn: fn),
        ("adam", "float16", bg.jit(donate=True)),
        ("decay", "bfloat16", bg.jit),
    ],
)
def test_small_updates_add_up(backend, rule, dtype, compile):
    half = trained(pair(dtype), RULES[rule](), 60, compile(step))
    full = trained(pair("float32"), RULES[rule](), 60, compile(step))
    assert half.left.weight.dtype == dtype and half.left.weight[0].item() < 1
    assert weights(half) == weights(full.map(lambda weight: weight.astype(dtype)))


def test_a_weight_that_is_changed_between_steps_keeps_its_new_value(backend):
    sgd = optim.Sgd(2**-12)
    model = trained(pair("bfloat16"), sgd, 3)
    pruned = step(model.map(lambda weight: weight * Tensor([0, 1, 1, 1], "bfloat16")), sgd)
    assert pruned.left.weight[0].item() == -(2**-12)
    assert masters(sgd)[model.left.weight.id][1:] == (1 - 4 * 2**-12 * PULL[1:]).tolist()


def test_the_dtype_may_change_between_steps(backend):
    sgd = optim.Sgd(2**-12, momentum=0.5)
    model = step(step(pair("float32"), sgd).map(lambda w: w.astype("bfloat16")), sgd)
    assert len(masters(sgd)) == 2
    step(model.map(lambda weight: weight.astype("float32")), sgd)
    assert [list(state) for state in sgd.into_record().states.values()] == [["velocity"]] * 2


def test_a_skipped_step_leaves_the_master(backend):
    @bg.jit
    def scaled(model, sgd, scaler, gain):
        loss = (model.weight.astype("float32") * gain).sum()
        return scaler.step(sgd, model, scaler.gradients(loss, model))

    model, sgd = zoo.Leaf(Param(Tensor(1.0, "float16"))), optim.Sgd(2**-14)
    scaler = optim.LossScaler(4)
    for gain in (1.0, 1e9, 1.0):
        model = scaled(model, sgd, scaler, Tensor(gain))
    assert masters(sgd) == {model.weight.id: 1 - 2**-13}


@pytest.mark.parametrize("rule", ["sgd", "adam"])
def test_a_checkpoint_resumes_bit_for_bit(backend, tmp_path, rule):
    compiled, optimizer = bg.jit(step), RULES[rule]()
    model = trained(pair("bfloat16"), optimizer, 15, compiled)
    path = bg.save_checkpoint(tmp_path / "run", model=model, optimizer=optimizer)
    items = bg.load_checkpoint(path, model=pair("bfloat16"), optimizer=RULES[rule]())
    resumed = trained(items["model"], items["optimizer"], 15, compiled)
    assert weights(resumed) == weights(trained(model, optimizer, 15, compiled))
    assert masters(items["optimizer"]) == masters(optimizer)


@pytest.mark.parametrize("rule", ["sgd", "adam"])
@pytest.mark.parametrize("format", FORMATS)
def test_a_file_has_the_masters_or_is_refused(tmp_path, format, rule):
    optimizer, resumed, path = RULES[rule](), RULES[rule](), tmp_path / f"state.{format}"
    trained(pair("bfloat16"), optimizer, 2)
    if format.startswith("bin"):
        with pytest.raises(RecorderError, match=r"no place for the float32 copies.*Use \.mpk"):
            optimizer.save_file(path)
    else:
        resumed.load_file(optimizer.save_file(path))
        assert masters(resumed) == masters(optimizer) == masters(copy.deepcopy(optimizer))


def test_state_without_masters_starts_them_and_a_misshapen_one_is_refused():
    adam = optim.Adam(2**-12, epsilon=0)
    model = step(pair("bfloat16"), adam)
    record = adam.into_record()
    record.states[model.left.weight.id]["_master"] = Tensor.ones(3)
    adam.load_record(record)
    with pytest.raises(LoadingError, match=r"'_master': \(3,\)"):
        step(model, adam)
    for state in record.states.values():
        del state["_master"]
    adam.load_record(record)
    step(model, adam)
    assert masters(adam)[model.left.weight.id] == pytest.approx(1 - 2**-12 * np.sign(PULL))


def test_the_master_is_sharded_with_its_weight(jax):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:2]), ("model",))
    sgd, spec = optim.Sgd(1e-3), jax.sharding.PartitionSpec(None, "model")
    model = step(nn.Linear(4, 4, bias=False, dtype="bfloat16"), sgd)
    model = bg.jit(step)(bg.shard(model, mesh, {"weight": spec}, optimizer=sgd), sgd)
    (state,) = sgd.into_record().states.values()
    assert state["_master"]._array.sharding == model.weight._array.sharding
