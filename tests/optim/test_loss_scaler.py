"""A step with gradients that are not finite is skipped, exactly as if it had been left out."""

import math
import pickle

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import ArgumentError
from tests.support import assert_close

X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")


def scaled_steps(model, adam, scaler, gains):
    for gain in gains:
        grads = scaler.gradients((model(Tensor(X)) ** 2).mean() * gain, model)
        model = scaler.step(adam, model, grads.clip_value(10))
    return model


@pytest.mark.parametrize("at_once", [1, 3])
@pytest.mark.parametrize("compile", [lambda fn: fn, bg.jit], ids=["eager", "jit"])
def test_skipped_steps_leave_no_trace_in_the_optimizer(backend, compile, at_once):
    model = expected = nn.Linear(3, 2)
    adam, plain = optim.AdamW(0.1), optim.AdamW(0.1)
    scaler, scales, step = optim.LossScaler(8, growth_interval=2), [], compile(scaled_steps)
    gains = [math.inf, 1, math.nan, 1, 1, 1]
    for at in range(0, 6, at_once):
        model = step(model, adam, scaler, [Tensor(float(x)) for x in gains[at : at + at_once]])
        scales.append(scaler.scale.item())
    for _ in range(3 + 1):
        grads = (expected(Tensor(X)) ** 2).mean().backward()
        expected = plain.step(expected, optim.GradientsParams.from_grads(grads, expected))
    assert_close(model.weight, expected.weight)
    assert scales == [4, 4, 2, 2, 4, 4][at_once - 1 :: at_once]
    assert (adam.into_record().times, adam.steps) == (plain.into_record().times, 6)


def test_it_saves_a_gradient_that_float16_loses(backend):
    model = nn.Linear(1, 1, bias=False)
    with bg.autocast("float16"):
        loss = model(Tensor([[1.0]])).sum() * 1e-8
    assert model.weight.grad(loss.backward(retain_graph=True)).item() == 0
    found = optim.LossScaler().gradients(loss, model).get(model.weight.id)
    assert found.dtype == "float32" and found.item() == pytest.approx(1e-8, rel=1e-3)


@pytest.mark.parametrize("before", [[math.inf], [math.inf, 1.0]])
def test_a_run_resumes_from_a_checkpoint(backend, tmp_path, before):
    def fresh():
        scaler = optim.LossScaler(8, growth_interval=2)
        return {"model": nn.Linear(3, 2), "adam": optim.Adam(0.1), "scaler": scaler}

    run = fresh()
    run["model"] = scaled_steps(**run, gains=before)
    resumed = bg.load_checkpoint(bg.save_checkpoint(tmp_path / "run.bpk", **run), **fresh())
    assert pickle.loads(pickle.dumps(run["scaler"])).scale.item() == 4
    ends = [scaled_steps(**each, gains=[1.0]).weight.tolist() for each in (run, resumed)]
    assert ends[0] == ends[1]
    assert resumed["scaler"].scale.item() == 4 * len(before)


def test_the_scale_never_sticks_at_0_and_mistakes_are_named():
    model, scaler = nn.Linear(3, 2), optim.LossScaler(2**-24)
    model = scaled_steps(model, optim.Sgd(0.1), scaler, [math.nan])
    assert scaler.scale.item() == 2**-24
    with pytest.raises(ArgumentError, match=r"LossScaler.*scale"):
        optim.LossScaler(0)
    grads = scaler.gradients(model(Tensor(X)).sum(), model)
    with pytest.raises(ArgumentError, match="an optimizer, the model and the gradients"):
        model = scaler.step(model, optim.Sgd(0.1), grads)
    with pytest.warns(bg.BurngenWarning, match="model = scaler"):
        scaler.step(optim.Sgd(0.1), model, grads)
