"""Optimizer files and checkpoints."""

import collections
import io
import math
import random
import subprocess
import sys
import zlib
from pathlib import Path

import msgpack
import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim, record
from burngen.record.convert import convert
from burngen.record.ids import id_text
from burngen.tensor.random import get_state
from tests.record.models import FORMATS, assert_same, assert_same_arrays, mixed, mlp
from tests.record.test_bad_files import encoded, mutated
from tests.record.training import build, schedule, step, train


class Averaged(optim.Optimizer):
    """A user's optimizer, whose rule needs the time."""

    def init(self, param):
        return {"time": param * 0}

    def update(self, param, grad, state, lr, time):
        total = state["time"] + grad
        return param - lr * total / time, {"time": total}


OPTIMIZERS = {
    "sgd": optim.Sgd,
    "momentum": lambda lr: optim.Sgd(lr, momentum=0.9),
    "adam": optim.Adam,
    "adamw": optim.AdamW,
    "rmsprop": lambda lr: optim.RmsProp(lr, momentum=0),
    "centered": lambda lr: optim.RmsProp(lr, momentum=0.9, centered=True),
    "adagrad": optim.AdaGrad,
    "own": Averaged,
}


def linear():
    return nn.Linear(3, 2)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_goes_on_from_its_file_with_its_schedule(name, format, tmp_path):
    optimizer, resumed = OPTIMIZERS[name](schedule), OPTIMIZERS[name](schedule)
    model = train(linear(), optimizer, range(2))
    assert resumed.load_file(optimizer.save_file(tmp_path / f"state.{format}")) is None
    resumed.load_file(resumed.save_file(tmp_path / f"again.{format}"))
    assert resumed.steps == 2
    assert_same(train(model, resumed, [2, 3]), train(model, optimizer, [2, 3]))


def test_adams_state_is_laid_out_as_burns(tmp_path):
    adam = optim.Adam(schedule)
    model = train(linear(), adam, range(2))
    document = msgpack.unpackb(encoded(adam, "mpk"))
    assert list(document["metadata"]) == ["float", "int", "format", "version", "settings"]
    state = document["item"][id_text(model.weight.id)]["V1"]["Rank2"]["momentum"]
    assert list(state) == ["time", "moment_1", "moment_2"]
    assert (state["time"], state["moment_1"]["shape"]) == (2, [3, 2])
    assert list(state["moment_2"]) == ["bytes", "shape", "dtype"]

    flat = convert(adam.save_file(tmp_path / "state"), tmp_path / "state.bpk")
    assert msgpack.unpackb(convert(flat, tmp_path / "back").read_bytes()) == document


def test_converting_keeps_the_position_of_the_schedule(tmp_path):
    sgd, resumed = optim.Sgd(schedule), optim.Sgd(schedule)
    train(linear(), sgd, range(2))
    resumed.load_file(convert(sgd.save_file(tmp_path / "state"), tmp_path / "state.bpk"))
    assert resumed.steps == 2


def test_a_schedule_needs_the_position_that_burns_file_lacks():
    sgd, resumed = optim.Sgd(0.1, momentum=0.9), optim.Sgd(schedule, momentum=0.9)
    train(linear(), sgd, range(2))
    with pytest.raises(bg.LoadingError, match=r"does not say how many steps.*steps="):
        resumed.load_file(encoded(sgd, "mpk"))
    assert not resumed.into_record().states
    resumed.load_file(encoded(sgd, "mpk"), steps=2)
    assert (resumed.steps, len(resumed.into_record().states)) == (2, 2)


@pytest.mark.parametrize("format", ["mpk", "bin", "bpk"])
@pytest.mark.parametrize("other", ["sgd", "momentum", "adagrad", "model"])
def test_another_optimizers_file_is_refused(other, format):
    saved, adam = OPTIMIZERS.get(other, optim.Sgd)(0.1), optim.Adam(0.1)
    model = train(linear(), saved, [0])
    train(model, adam, range(2))
    with pytest.raises((bg.LoadingError, bg.RecorderError)):
        adam.load_file(encoded(model if other == "model" else saved, format))
    assert adam.steps == 2


def test_resuming_in_a_new_process_gives_the_same_bits(tmp_path, backend):
    compiled, adam = bg.jit(step), optim.Adam(schedule)
    model = train(build(), adam, range(3), compiled)
    path = bg.save_checkpoint(tmp_path / "run", model=model, optimizer=adam, step=3)
    command = [sys.executable, "-m", "tests.record.training", backend, path, tmp_path / "end.mpk"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])

    bg.seed(0)
    straight = train(build(), optim.Adam(schedule), range(6), compiled)
    assert_same(build().load_file(tmp_path / "end.mpk"), straight)


def test_values_come_back_as_they_were(tmp_path, backend):
    plain = {"losses": [0.1, -math.inf, None], (1, "a"): (True, 2**70), 3: {"dict": "é\n"}}
    arrays = {"a.b": np.arange(6).reshape(2, 3).T, "a": {"b": np.float16(2)}}
    noise = Tensor([1.5], dtype="float16")
    path = bg.save_checkpoint(
        tmp_path / "run.ckpt", path=plain, arrays=arrays, noise=noise, best=math.nan, model=mlp()
    )
    assert path == tmp_path / "run.ckpt"
    items = bg.load_checkpoint(path)
    assert list(items) == ["path", "arrays", "noise", "best"]
    assert items["path"] == plain and math.isnan(items["best"])
    np.testing.assert_array_equal(items["arrays"]["a.b"], arrays["a.b"], strict=True)
    assert repr(items["arrays"]["a"]) == repr(arrays["a"])
    assert (items["noise"].item(), items["noise"].dtype) == (1.5, np.float16)
    assert items["noise"].device == backend
    assert bg.load_checkpoint(path, noise=Tensor([0.0]))["noise"].dtype == np.float32


def test_a_lone_parameter_goes_on_training(tmp_path, backend):
    heat, fixed = bg.Param([2.0]), bg.Param([1], trainable=False)
    path = bg.save_checkpoint(tmp_path / "run", extra={"heat": heat, "fixed": fixed})
    for receivers in ({}, {"extra": {"heat": bg.Param(Tensor([0], dtype="float16"))}}):
        loaded = bg.load_checkpoint(path, **receivers)["extra"]["heat"]
        assert (loaded.id, loaded.item(), loaded.is_require_grad) == (heat.id, 2, True)
    assert loaded.dtype == np.float16
    with pytest.raises(bg.LoadingError, match=r"extra of .*, at heat, has shape \(1,\)"):
        bg.load_checkpoint(path, extra={"heat": Tensor.zeros(3)})


def test_a_dict_takes_the_class_of_its_receiver(tmp_path):
    path = bg.save_checkpoint(tmp_path / "run", seen=collections.Counter(a=2))
    receiver = collections.Counter(b=1)
    seen = bg.load_checkpoint(path, seen=receiver)["seen"]
    assert (seen["a"], seen["b"], receiver) == (2, 0, {"b": 1})


def test_optax_goes_on_from_a_checkpoint(tmp_path, jax):
    optax = pytest.importorskip("optax")
    adam, params = optax.adam(0.1), {"w": jax.numpy.array([1.0, 2.0])}
    _, state = adam.update({"w": params["w"] * 3}, adam.init(params))
    path = bg.save_checkpoint(tmp_path / "run", state=state)
    for receivers in ({}, {"state": adam.init(params)}):
        loaded = bg.load_checkpoint(path, **receivers)["state"]
        assert_same_arrays(adam.update(params, loaded)[0], adam.update(params, state)[0])
    assert jax.tree.structure(loaded) == jax.tree.structure(state)
    assert isinstance(loaded[0].mu["w"], jax.Array)
    with pytest.raises(bg.LoadingError, match=r"has the fields \['count', 'mu', 'nu'\], not"):
        bg.load_checkpoint(path, state=optax.rmsprop(0.1).init(params))
    with pytest.raises(bg.BurngenError, match=r"jax\.random\.key_data"):
        bg.save_checkpoint(path, key=jax.random.key(0))


def test_one_skeleton_takes_several_items(tmp_path):
    last, best, skeleton = mlp(), mlp(), mlp()
    path = bg.save_checkpoint(tmp_path / "run", last=last, best=best)
    items = bg.load_checkpoint(path, last=skeleton, best=skeleton)
    assert_same(items["last"], last)
    assert_same(items["best"], best)


def test_a_run_resumes_after_a_layer_was_replaced(tmp_path, backend):
    adam, resumed = optim.Adam(0.1), optim.Adam(0.1)
    model = train(nn.Sequential(linear()), adam, [0])
    model = bg.replace(model, "layers.0", linear())
    path, fresh = bg.save_checkpoint(tmp_path / "run", m=model, o=adam), nn.Sequential(linear())
    loaded = bg.load_checkpoint(path, m=fresh, o=resumed)["m"]
    with pytest.raises(bg.LoadingError, match="matches no parameter"):
        train(fresh, resumed, [1])
    assert_same(train(loaded, resumed, [1]), train(model, adam, [1]))


def test_modules_keep_their_variants_int8_weights_and_what_they_share(tmp_path):
    def pair():
        shared = linear()
        return {"a": nn.Sequential(shared), "b": nn.Sequential(nn.Relu(), shared)}

    saved = pair() | {"c": mixed(fill=5).quantize_weights(bg.Quantizer())}
    items = bg.load_checkpoint(bg.save_checkpoint(tmp_path / "run", **saved), **pair(), c=mixed())
    for name, module in saved.items():
        assert_same(items[name], module)
    assert items["a"][0].weight is items["b"][1].weight
    assert items["c"].stack[0].weight._quantized is not None


@pytest.mark.parametrize(
    ("receivers", "message"),
    [
        (lambda: {"model": mlp()}, r"(?s)item model of .* does not fit Mlp.*head.bias: missing"),
        (lambda: {"modle": linear()}, r"has no item modle, only \['optimizer', 'model', 'step'\]"),
        (lambda: {"model": optim.Sgd(0.1)}, "is a module, and Sgd cannot take it"),
        (lambda: {"step": linear()}, "is a plain value, and Linear cannot take it"),
    ],
)
def test_loading_is_all_or_nothing(receivers, message, tmp_path):
    adam, fresh = optim.Adam(0.1), optim.Adam(0.1)
    model = train(linear(), adam, [0])
    path = bg.save_checkpoint(tmp_path / "run", optimizer=adam, model=model, step=1)
    given = receivers()
    bg.seed(7)
    with pytest.raises(bg.LoadingError, match=message):
        bg.load_checkpoint(path, optimizer=fresh, **given)
    assert (fresh.steps, fresh.into_record().states, get_state()) == (0, {}, (7, 0))


@pytest.mark.parametrize(
    "value",
    [
        {1, 2},
        [mlp],
        {"model": [nn.Relu()]},
        np.array(["text"]),
        collections.deque(),
        np.ma.array([1], mask=True),
    ],
)
def test_what_a_checkpoint_cannot_hold_leaves_the_old_one(value, tmp_path):
    path = bg.save_checkpoint(tmp_path / "run", step=1)
    with pytest.raises(bg.BurngenError, match="extra"):
        bg.save_checkpoint(path, step=2, extra=value)
    assert bg.load_checkpoint(path) == {"step": 1}


def test_the_wrong_sort_of_file_says_what_to_call(tmp_path):
    model = mlp()
    checkpoint = bg.save_checkpoint(tmp_path / "run", model=model)
    with pytest.raises(bg.LoadingError, match=r"bg\.load_checkpoint\(path, model=\.\.\.\)"):
        _ = model.load_file(checkpoint)
    assert_same(mlp().load_file(checkpoint, rename={r"^model\.": ""}), model)
    expected = {f"model.{name}": array for name, array in model.state_dict().items()}
    assert_same_arrays(record.load_tensors(checkpoint), expected)
    with pytest.raises(bg.RecorderError, match="Load it with load_file"):
        bg.load_checkpoint(model.save_file(tmp_path / "m"))
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(bg.RecorderError, match=r"version 2.*Upgrade burngen"):
        bg.load_checkpoint(checkpoint)


def fuzz(path, seed, runs):
    rng, adam, model = random.Random(seed), optim.Adam(0.1), linear()
    model.weight.id, model.bias.id = bg.ParamId(1), bg.ParamId(2)
    model = train(model, adam, [0])
    extra = {
        "a": (1, [np.float32(2), Tensor([3])]),
        "b": collections.namedtuple("P", "p")(model.bias),
    }
    checkpoint = bg.save_checkpoint(path, model=model, optimizer=adam, extra=extra).read_bytes()
    states = [encoded(adam, format) for format in ("mpk", "bin", "safetensors")]
    refused = 0
    for run in range(runs):
        try:
            if run % 2:
                adam.load_file(io.BytesIO(mutated(rng.choice(states), rng)))
            else:
                # With a right checksum, the fault reaches the code behind it.
                data = mutated(checkpoint, rng)[:-4]
                path.write_bytes(data + zlib.crc32(data).to_bytes(4, "little"))
                _ = bg.load_checkpoint(path, model=model, optimizer=adam)
        except bg.BurngenError:
            refused += 1
    return refused


def test_fuzzing_raises_only_burngens_errors(tmp_path, backend):
    assert fuzz(tmp_path / "run", seed=0, runs=200) > 100


def test_dropping_a_checkpoints_modules_warns(tmp_path, recwarn):
    path = bg.save_checkpoint(tmp_path / "run", model=mlp(), optimizer=optim.Adam(0.1))
    bg.load_checkpoint(path, optimizer=optim.Adam(0.1))  # In place, so nothing is lost.
    assert not recwarn
    bg.load_checkpoint(path, model=mlp())
    warning = recwarn.pop(bg.BurngenWarning)
    assert "items = bg.load_checkpoint(" in str(warning.message)
    assert warning.filename == __file__


def test_reading_a_checkpoint_leaves_the_random_state_alone(backend, tmp_path):
    values = {"epoch": 3, "heat": bg.Param([2.0]), "log": {"loss": [0.5]}}
    path = bg.save_checkpoint(tmp_path / "run", model=mlp(), adam=optim.Adam(0.1), **values)
    bg.seed(5)
    before = bg.tensor.random.get_state()
    found = bg.read_checkpoint(path)
    assert bg.tensor.random.get_state() == before
    assert found.pop("heat").tolist() == [2]
    assert found == {"epoch": 3, "log": {"loss": [0.5]}}
    with pytest.raises(bg.RecorderError, match="save_checkpoint did not write it"):
        bg.read_checkpoint(mlp().save_file(tmp_path / "m.bpk"))
