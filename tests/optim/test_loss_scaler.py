"""A step with gradients that are not finite is skipped, exactly as if it had been left out."""

import math
import pickle

import numpy as np
import pytest

import burngen as bg
from burngen import Param, RunningState, Tensor, nn, optim
from burngen.errors import ArgumentError, GradientError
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


@pytest.mark.parametrize("compile", [lambda fn: fn, bg.jit, bg.jit(check=False)])
def test_gradients_that_no_scale_can_mend_raise_and_change_nothing(backend, compile):
    model, adam, scaler = nn.Linear(3, 2), optim.Adam(0.1), optim.LossScaler(2**-22)
    step, nan = compile(scaled_steps), [Tensor(math.nan)]
    for gains in (nan, nan, [Tensor(1.0)]):
        model = step(model, adam, scaler, gains)
    with pytest.raises(bg.BurngenError, match=r"not finite even at the least scale.*bfloat16"):
        step(model, adam, scaler, nan)
    assert (scaler.scale.item(), scaler.good_steps.item(), adam.steps) == (2**-24, 1, 3)


def test_the_gradient_that_stays_nan_is_named(backend):
    model, scaler = nn.Linear(3, 2), optim.LossScaler(2**-24)
    loss = model.weight.sum() + (model.bias * 0).sum().sqrt()
    with pytest.raises(GradientError, match="the gradient of bias is not finite"):
        model = scaler.step(optim.Sgd(0.1), model, scaler.gradients(loss, model))


@bg.module
class Tracked(bg.Module):
    """States that are read after their update, count, start infinite, and never reach the loss."""

    gain: Param
    power: RunningState
    calls: RunningState
    least: RunningState

    def forward(self, x):
        self.power.update(0.5 * self.power.value() + 0.5 * (x * x).mean().astype("float32"))
        self.power.value()
        self.calls.update(self.calls.value() + 1)
        self.least.update(self.least.value().minimum(Tensor([0.0, math.inf])))
        return x * self.gain


def stateful():
    bg.seed(0)
    states = RunningState(0.0), RunningState(0), RunningState([math.inf] * 2)
    layers = nn.BatchNorm(3), nn.Linear(3, 3), nn.BatchNorm(3)
    return nn.Sequential(Tracked(Param(1.0), *states), *layers)


def loss_of(model, x):
    with bg.autocast("float16"):
        return (model(x.astype("float16")) ** 2).mean()


def once(model, sgd, scaler, x):
    return scaler.step(sgd, model, scaler.gradients(loss_of(model, x), model))


def several(model, sgd, scaler, x):
    loss = loss_of(model, x) + loss_of(model, x / 2) + loss_of(model, x / 3) + loss_of(model, x / 4)
    return scaler.step(sgd, model, scaler.gradients(loss, model))


def scanned(model, sgd, scaler, x):
    loss, _ = bg.scan(lambda sum, x: (sum + loss_of(model, x), None), Tensor(0.0), bg.stack([x, x]))
    return scaler.step(sgd, model, scaler.gradients(loss, model))


def on_a_copy(model, sgd, scaler, x):
    half = model.map(lambda weight: weight.astype("float16"))
    loss = (half(x.astype("float16")).astype("float32") ** 2).mean()
    return scaler.step(sgd, model, scaler.gradients(loss, half))


@bg.jit
def compiled_gradients(model, scaler, x):
    return scaler.gradients(loss_of(model, x), model)


def in_two_programs(model, sgd, scaler, x):
    return scaler.step(sgd, model, compiled_gradients(model, scaler, x))


@pytest.mark.parametrize("step", [once, bg.jit(once), several, scanned, on_a_copy, in_two_programs])
def test_a_batch_that_overflows_leaves_no_trace_in_running_state(backend, step):
    def trained(gains):
        model, sgd, scaler = stateful(), optim.Sgd(0.1), optim.LossScaler(16)
        loss_of(model, Tensor(X))  # What precedes the first step stays too.
        model = model.train()
        for gain in gains:
            model = step(model, sgd, scaler, Tensor(X) * gain)
        return model.state_dict(), scaler.scale.item()

    (expected, _), (found, scale) = trained([1, 2]), trained([1e6, 1, math.nan, 2])
    assert scale == 4 and expected["layers.0.calls"] >= 3
    for path, value in expected.items():
        np.testing.assert_allclose(found[path], value, atol=2e-3, err_msg=path)


@pytest.mark.parametrize("compile", [lambda fn: fn, bg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("dtype", ["float32", "float16"], ids=["autocast", "weights"])
def test_an_overflow_stays_out_of_modules_that_the_scaler_does_not_see(backend, compile, dtype):
    @compile
    def step(encoder, head, sgd, scaler, x):
        with bg.autocast("float16" if dtype == "float32" else None):
            loss = head(encoder(x.astype(dtype))).astype("float32").mean()
        return scaler.step(sgd, head, scaler.gradients(loss, head))

    encoder = nn.Sequential(nn.Linear(3, 3, dtype=dtype), nn.BatchNorm(3, dtype=dtype))
    encoder[0].weight = Param(Tensor(300 * np.eye(3), dtype))
    encoder[0].bias = None
    head, sgd, scaler = nn.Linear(3, 1, dtype=dtype), optim.Sgd(0.1), optim.LossScaler(8)
    for gain in (1, 1e3, 1):
        head = step(encoder, head, sgd, scaler, Tensor(X) * gain)
    assert scaler.scale.item() == 4
    mean, variance = encoder[1].running_mean.value(), encoder[1].running_var.value()
    np.testing.assert_allclose(mean.numpy(), 0.19 * 300 * X.mean(axis=0), atol=0.05)
    np.testing.assert_allclose(variance.numpy(), 0.81 + 0.19 * (300 * X).var(axis=0), rtol=5e-3)


@pytest.mark.parametrize("compile", [lambda fn: fn, bg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", None])
@pytest.mark.parametrize(
    ("reduce", "start", "end"),
    [
        ("mean", 1.0, 2),
        (lambda total, updates: total + sum(updates), 1.0, 6),
        (lambda least, updates: least.minimum(updates[0]), math.inf, 2),
    ],
    ids=["mean", "sum", "least"],
)
def test_only_float16_keeps_nan_out_of_a_state(backend, compile, dtype, reduce, start, end):
    @compile
    def update(state, x):
        with bg.autocast(dtype):
            state.update(x)

    state = RunningState(start, reduce)
    for x in (math.nan, 3.0, -math.inf, 2.0, math.nan):
        update(state, Tensor(x))
    np.testing.assert_equal(state.value().item(), end if dtype == "float16" else math.nan)


def test_a_state_that_overflows_beside_a_finite_loss_skips_the_step(backend):
    model, scaler = stateful()[0], optim.LossScaler(1)
    model(Tensor([2.0]))
    loss = model(Tensor([300.0], "float16")).sum()
    model = scaler.step(optim.Sgd(0.1), model, scaler.gradients(loss, model))
    assert (loss.item(), model.power.value().item(), model.gain.item()) == (300, 2, 1)


def test_loaded_statistics_outlast_an_overflow_in_the_first_step():
    norm = nn.BatchNorm(3)
    norm.load_state_dict(norm.state_dict() | {"running_mean": np.float32([1, 2, 3])})
    norm = several(norm, optim.Sgd(0.1), optim.LossScaler(), Tensor(X) * math.nan)
    assert norm.running_mean.value().tolist() == [1, 2, 3]


def test_statistics_move_on_when_only_the_scale_was_too_large(backend):
    model, scaler = nn.Sequential(nn.BatchNorm(3), nn.Linear(3, 1)), optim.LossScaler(2**40)
    model = once(model, optim.Sgd(0.1), scaler, Tensor(X))
    assert scaler.scale.item() == 2**39
    assert_close(model[0].running_mean.value(), 0.1 * X.mean(axis=0), tol=1e-3)


@bg.module
class Assigning(bg.Module):
    gain: Param
    mask: Tensor = bg.field(persistent=True)
    mean: Tensor = bg.field(persistent=True)

    def forward(self, x):
        self.mean = (0.5 * self.mean + 0.5 * x.mean()).detach()
        return x * self.gain


@pytest.mark.parametrize("step", [once, bg.jit(once), bg.jit(once, check=False)])
def test_a_tensor_field_that_cannot_be_put_back_raises(backend, step):
    model = Assigning(Param(1.0), Tensor(-math.inf), Tensor(0.0))
    model = step(model, optim.Sgd(0.1), optim.LossScaler(1), Tensor([2.0]))
    with pytest.raises(bg.BurngenError, match=r"field mean holds nan or inf.*RunningState"):
        step(model, optim.Sgd(0.1), optim.LossScaler(1), Tensor([1e6]))


def test_mistakes_are_named():
    model, scaler = nn.Linear(3, 2), optim.LossScaler()
    with pytest.raises(ArgumentError, match=r"LossScaler.*scale"):
        optim.LossScaler(0)
    grads = scaler.gradients(model(Tensor(X)).sum(), model)
    with pytest.raises(ArgumentError, match="an optimizer, the model and the gradients"):
        model = scaler.step(model, optim.Sgd(0.1), grads)
    with pytest.warns(bg.BurngenWarning, match="model = scaler"):
        scaler.step(optim.Sgd(0.1), model, grads)
