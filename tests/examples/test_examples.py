"""The short examples, against NumPy, optax and the tape."""

import json
import re
import threading

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.nn import functional as F
from tests.examples import pinn_in_torch
from tests.support import assert_close


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for path, array in expected.items():
        assert_close(actual[path], array)


def tape_step(model, optimizer, loss):
    return optimizer.step(model, optim.GradientsParams.from_grads(loss.backward(), model))


def test_eight_threads_give_the_combined_gradient_and_the_mean_statistics(example, backend):
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm(4))
    xs, weight = normal(8, 5, 4), model[0].weight.numpy().astype("float64")
    ys = xs.argmax(axis=-1)
    stepped, loss = example("data_parallel").step(
        model, optim.Sgd(1.0), list(zip(xs, ys, strict=True)), [backend] * 8
    )

    def combined(weight):
        h = xs @ weight
        h = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5)
        return np.mean(np.log(np.exp(h).sum(-1)) - np.take_along_axis(h, ys[..., None], -1)[..., 0])

    nudges = 1e-6 * np.eye(16).reshape(16, 4, 4)
    grad = np.reshape([combined(weight + e) - combined(weight - e) for e in nudges], (4, 4)) / 2e-6
    assert loss == pytest.approx(combined(weight), abs=1e-5)
    assert_close(stepped[0].weight, weight - grad)
    assert_close(stepped[1].running_mean.value(), 0.1 * (xs @ weight).mean(1).mean(0))
    assert_close(stepped[1].running_var.value(), 0.9 + 0.1 * (xs @ weight).var(1).mean(0))


def test_own_state_is_written_back_kept_in_inference_and_saved(example, backend, tmp_path):
    own, batches = example("own_state"), normal(3, 5, 4)
    scaler = own.PeakScaler(4)
    for number, batch in enumerate(batches, 1):
        peak = abs(batches[:number]).max(axis=(0, 1))
        assert_close(own.scale(scaler, Tensor(batch)), batch / peak)
    served = own.PeakScaler(4).load_file(scaler.save_file(tmp_path / "scaler")).valid()
    assert_close(own.scale(served, Tensor(batch * 9)), batch * 9 / peak)
    assert_same(served.state_dict(), {"peak": peak, "rows": 15})


def test_own_reduction_takes_every_threads_update(example):
    scaler, batches = example("own_state").PeakScaler(4), normal(3, 5, 4)
    for batch in batches:
        thread = threading.Thread(target=scaler.peak.update, args=[Tensor(abs(batch).max(0))])
        thread.start()
        thread.join()
    assert_close(scaler.peak.value_sync(), abs(batches).max(axis=(0, 1)))


def test_lion_matches_optax(example, backend):
    optax, own = pytest.importorskip("optax"), example("own_optimizer")
    model, lion, x, y = nn.Linear(4, 1), own.Lion(0.3), normal(5, 4), normal(5, 1)
    params, reference = model.state_dict(), optax.lion(0.3, weight_decay=0)
    state = reference.init(params)
    for _ in range(8):
        model, _ = own.step(model, lion, Tensor(x), Tensor(y))
        error = 2 * (x @ params["weight"] + params["bias"] - y) / len(x)
        grads = {"weight": x.T @ error, "bias": error.sum(0)}
        updates, state = reference.update(grads, state, params)
        params = optax.apply_updates(params, updates)
    assert_same(model.state_dict(), params)


def test_optax_trains_as_the_tape_does(example, jax):
    pytest.importorskip("optax")
    with bg.use_backend("numpy"):
        start = expected = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        adam, batches = optim.Adam(0.02, epsilon=1e-8), [(x, x.argmax(1)) for x in normal(3, 5, 4)]
        for x, y in batches:
            expected = tape_step(expected, adam, F.cross_entropy(expected(Tensor(x)), Tensor(y)))
    on_jax = [(Tensor(x), Tensor(y)) for x, y in batches]
    trained = example("with_optax").train(start.to_device("jax"), on_jax)
    assert_same(trained.state_dict(), expected.state_dict())
    assert trained[0].weight.id == start[0].weight.id


def test_an_ensemble_trains_as_its_members_do_alone(example, jax):
    own, x, y = example("ensemble"), normal(5, 1), normal(5, 1) ** 2
    members = [own.member() for _ in range(3)]
    outputs = own.predict(own.step(own.stack(members), Tensor(x), Tensor(y)), Tensor(x))
    with bg.use_backend("numpy"):
        for member, output in zip(members, outputs.numpy(), strict=True):
            alone = member.fork("numpy")
            alone = tape_step(alone, optim.Sgd(0.1), F.mse_loss(alone(Tensor(x)), Tensor(y)))
            assert_close(output, alone(Tensor(x)))


def test_scanned_blocks_train_as_a_loop_does(example, jax):
    own, x = example("scanned_blocks"), normal(5, 4)
    blocks = [own.Block(4) for _ in range(3)]
    scanned, loss = own.step(own.Scanned(blocks), optim.Sgd(0.5), Tensor(x), Tensor(-x))
    with bg.use_backend("numpy"):
        looped = nn.Sequential(blocks).fork("numpy")
        expected = F.mse_loss(looped(Tensor(x)), Tensor(-x))
        states = [block.state_dict() for block in tape_step(looped, optim.Sgd(0.5), expected)]
    assert_close(loss, expected)
    stacked = {path: np.stack([state[path] for state in states]) for path in states[0]}
    assert_same(scanned.blocks.state_dict(), stacked)


@pytest.mark.parametrize("source", ["stored", "fresh"])
def test_the_pinn_has_the_gradients_of_pytorch(example, backend, source):
    if source == "fresh":
        pytest.importorskip("torch", reason="PyTorch is not installed")
        theirs = pinn_in_torch.computed_by_torch()
    else:
        theirs = json.loads(pinn_in_torch.STORED.read_text(encoding="utf-8"))
    own = example("pinn")

    def loaded(lists):
        model, arrays = own.network(3), {name: np.float32(each) for name, each in lists.items()}
        model.load_state_dict(arrays, layout="pytorch")
        return model

    # A step of SGD at the rate 1 subtracts the gradients as they are.
    model, gradients = loaded(theirs["weights"]), loaded(theirs["gradients"]).state_dict()
    expected = {path: weight - gradients[path] for path, weight in model.state_dict().items()}
    stepped, loss = own.step(model, optim.Sgd(1.0), Tensor(pinn_in_torch.POINTS))
    assert_close(loss, theirs["loss"])
    assert_same(stepped.state_dict(), expected)


@pytest.mark.parametrize(
    "name, needs, pattern, low, high",
    [
        ("data_parallel", "numpy", r"step 40: loss (\S+)", 0, 0.5),  # Guessing gives log(4).
        ("own_state", "numpy", r"after 100 rows: .* (\S+)\]", 90, 100),
        ("own_optimizer", "numpy", r"step 200: loss (\S+)", 0, 0.05),
        ("pinn", "numpy", r"largest error (\S+)", 0, 0.02),
        ("with_optax", "optax", r"accuracy: (\d+)%", 85, 100),
        ("ensemble", "jax", r"sin\(1.0\) is about (\S+),", np.sin(1) - 0.1, np.sin(1) + 0.1),
        ("scanned_blocks", "jax", r"step 60: loss (\S+)", 0, 0.06),  # Guessing gives 1 / 12.
    ],
)
def test_main(example, capsys, name, needs, pattern, low, high):
    pytest.importorskip(needs)
    example(name).main()
    assert low <= float(re.search(pattern, capsys.readouterr().out)[1]) <= high
