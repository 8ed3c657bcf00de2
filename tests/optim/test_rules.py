"""Each optimizer against optax, or against its formula in float64, over several steps."""

import numpy as np
import pytest

import burngen as bg
from burngen import Param, Tensor, optim
from burngen.backend import NUMPY
from tests.support import assert_close

SHAPES = [(3, 2), (2,), (), (NUMPY.small_size + 1,)]
STEPS = 5


@bg.module
class Bag(bg.Module):
    params: list[Param]


def problem():
    rng = np.random.default_rng(0)
    draws = [
        [rng.normal(size=shape).astype("float32") for shape in SHAPES] for _ in range(STEPS + 1)
    ]
    return draws[0], draws[1:]


def gradients(model, arrays):
    grads = optim.GradientsParams()
    for param, array in zip(model.params, arrays, strict=True):
        if array is not None:
            grads.register(param.id, Tensor(array, dtype=param.dtype))
    return grads


def run(optimizer, start, steps, wrap=lambda step: step):
    model = Bag([Param(array) for array in start])
    step = wrap(lambda model, optimizer, grads: optimizer.step(model, grads))
    for arrays in steps:
        model = step(model, optimizer, gradients(model, arrays))
    return model.params


def decayed(optax, rule):
    return optax.chain(optax.add_decayed_weights(0.1), rule)


AGAINST_OPTAX = {
    "sgd": (lambda: optim.Sgd(0.1), lambda o: o.sgd(0.1)),
    "momentum": (
        lambda: optim.Sgd(0.1, momentum=0.9, dampening=0, weight_decay=0.1),
        lambda o: decayed(o, o.sgd(0.1, 0.9)),
    ),
    "nesterov": (
        lambda: optim.Sgd(0.1, momentum=0.9, dampening=0, nesterov=True),
        lambda o: o.sgd(0.1, 0.9, nesterov=True),
    ),
    "adam": (lambda: optim.Adam(0.1), lambda o: o.adam(0.1, eps=1e-5)),
    "adam-decay": (
        lambda: optim.Adam(0.1, beta_1=0.5, beta_2=0.8, epsilon=0.1, weight_decay=0.1),
        lambda o: decayed(o, o.adam(0.1, 0.5, 0.8, 0.1)),
    ),
    "adamw": (
        lambda: optim.AdamW(optim.CosineDecay(0.1, 4, 0.01), weight_decay=0.3),
        lambda o: o.adamw(o.cosine_decay_schedule(0.1, 4, 0.1), eps=1e-5, weight_decay=0.3),
    ),
    "rmsprop": (
        lambda: optim.RmsProp(0.01, weight_decay=0.1, epsilon=0.01),
        lambda o: decayed(o, o.rmsprop(0.01, 0.99, 0.01, eps_in_sqrt=False, momentum=0.9)),
    ),
    "centered": (
        lambda: optim.RmsProp(0.01, alpha=0.9, momentum=0, centered=True),
        lambda o: o.rmsprop(0.01, 0.9, 1e-5, eps_in_sqrt=False, centered=True),
    ),
}


@pytest.mark.parametrize("name", AGAINST_OPTAX)
def test_against_optax(backend, name):
    optax = pytest.importorskip("optax")
    ours, theirs = AGAINST_OPTAX[name]
    start, steps = problem()
    rule, expected = theirs(optax), np.concatenate(start, axis=None)
    state = rule.init(expected)
    for arrays in steps:
        updates, state = rule.update(np.concatenate(arrays, axis=None), state, expected)
        expected = optax.apply_updates(expected, updates)
    for wrap in (lambda step: step, bg.jit):
        params = run(ours(), start, steps, wrap)
        assert [param.shape for param in params] == SHAPES
        assert_close(
            np.concatenate([p.numpy() for p in params], axis=None), expected, dtype="float32"
        )


@pytest.mark.parametrize("wrap", [lambda step: step, bg.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "make, expected",
    [
        # Velocities: 2, then 0.5 * 2 + 0.9 * 4 = 4.6, then 2.3 + 0.9 * -1 = 1.4.
        (lambda: optim.Sgd(0.1, momentum=0.5), 1 - 0.1 * (2 + 4.6 + 1.4)),
        (lambda: optim.Sgd(0.1, momentum=0.5, nesterov=True), 1 - 0.1 * (3 + 6.3 - 0.3)),
        (
            lambda: optim.AdaGrad(0.1, lr_decay=0.5, epsilon=1),
            1 - 0.1 * 2 / 3 - 0.1 / 1.5 * 4 / (20**0.5 + 1) + 0.1 / 2 / (21**0.5 + 1),
        ),
    ],
)
def test_worked_examples(backend, make, expected, wrap):
    (param,) = run(make(), [1.0], [[2.0], [4.0], [-1.0]], wrap)
    assert_close(param, expected)


@pytest.mark.parametrize("wrap", [lambda step: step, bg.jit], ids=["eager", "jit"])
def test_a_parameter_that_misses_steps_keeps_its_own_count(backend, wrap):
    steps = [[1.0, 2.0, None], [3.0, None, 1.0], [2.0, 5.0, 4.0], [1.0, 1.0, 1.0]]
    together = run(optim.Adam(0.1), [0.0] * 3, steps, wrap)
    for index, param in enumerate(together):
        own = [[step[index]] for step in steps if step[index] is not None]
        assert_close(param, run(optim.Adam(0.1), [0.0], own)[0])


def test_half_precision_is_updated_in_float32(backend):
    # In float16 the square of this gradient is 0, and the step would be ten times too long.
    (param,) = run(optim.Adam(0.1), [Tensor([1.0], dtype="float16")], [[[1e-4]]])
    assert_close(param, [1 - 0.1 / 1.1], dtype="float16")


class Lars(optim.Optimizer):
    """A user's optimizer, whose norms would be wrong on packed parameters."""

    def init(self, param):
        return {"velocity": param.zeros_like(), "path": Tensor(0.0, device=param.device)}

    def update(self, param, grad, state, lr, time):
        velocity = 0.5 * state["velocity"] + grad / (grad * grad).sum().sqrt()
        return param - lr * velocity, {"velocity": velocity, "path": state["path"] + lr}


@pytest.mark.parametrize("wrap", [lambda step: step, bg.jit], ids=["eager", "jit"])
def test_a_users_optimizer(backend, wrap):
    first, second = run(Lars(1.0), [[0.0, 0.0], [0.0]], [[[3.0, 4.0], [-7.0]]] * 2, wrap)
    assert_close(first, [-1.5, -2.0])
    assert_close(second, [2.5])


def test_schedules():
    def rates(schedule):
        return pytest.approx([schedule(step) for step in range(6)])

    assert rates(optim.Constant(2)) == [2] * 6
    assert rates(optim.LinearWarmup(1.0, 4, start=0.2)) == [0.2, 0.4, 0.6, 0.8, 1, 1]
    assert rates(optim.CosineDecay(5.0, 3, final=1.0)) == [5, 4, 2, 1, 1, 1]
    assert rates(optim.ExponentialDecay(32, 0.5)) == [32, 16, 8, 4, 2, 1]
    assert rates(optim.StepDecay(100, 2)) == [100, 100, 10, 10, 1, 1]
    assert rates(optim.LinearWarmup(optim.CosineDecay(4.0, 2), 2)) == [0, 2, 4, 2, 0, 0]


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: optim.Adam(-1), "Adam: lr must be a number of at least 0, got -1"),
        (lambda: optim.Adam({"*": "0.1"}), "Adam: lr must be a number"),
        (lambda: optim.Adam(0.1, beta_2=1), "Adam: beta_2 .* below 1"),
        (lambda: optim.Sgd(0.1, nesterov=True), "needs a momentum"),
        (lambda: optim.CosineDecay(0.1, 0), "CosineDecay: steps"),
        (lambda: run(optim.Sgd(lambda step: float("nan")), [1.0], [[1.0]]), "rate at step 0"),
    ],
)
def test_wrong_settings(make, message):
    with pytest.raises(bg.BurngenError, match=message):
        make()


def test_a_compiled_step_sees_the_settings_of_an_optimizer_inside_another(jax):
    class Masked(optim.Optimizer):
        def update(self, param, grad, state, lr, time):
            return self.inner.update(param, grad * self.mask, state, lr, time)

    masked, step = Masked(0.5), bg.jit(lambda model, masked, grads: masked.step(model, grads))
    model, masked.inner = Bag([Param([2.0, 2.0])]), optim.Sgd(1.0)

    def stepped():
        return step(model, masked, gradients(model, [[1.0, 1.0]])).params[0].tolist()

    masked.mask = Tensor([1.0, 0.0])
    assert stepped() == [1.5, 2]
    masked.mask = Tensor([0.0, 1.0])
    assert stepped() == [2, 1.5]
    masked.inner.weight_decay = 1.0
    assert stepped() == [1, 0.5]
