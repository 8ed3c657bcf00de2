"""A gradient inside a loss raises, while the other uses of a gradient work."""

import pickle
import weakref

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import GradientError
from tests.support import assert_close

REFUSAL = r"depends on a gradient.*create_graph=True.*detach\(\)"


def cubes():
    """A leaf, and the gradient of the sum of its cubes."""
    w = Tensor([1.0, 2.0]).require_grad()
    return w, w.grad((w**3).sum().backward())


USES = {
    "itself": lambda w, g: g,
    "with a parameter": lambda w, g: w - 0.1 * g,
    "norm": lambda w, g: (g.norm() - 1) ** 2,
    "list": lambda w, g: Tensor([g[0], 1.0]),
    "half": lambda w, g: g.astype("float16") * 2,
    "require_grad": lambda w, g: g.require_grad(),
    "fast weights": lambda w, g: (w - g).require_grad(),
    "scan": lambda w, g: bg.scan(lambda total, x: (total + x * g, None), w.detach(), w.detach())[0],
    "remat": lambda w, g: bg.remat(lambda x: x.tanh() * w)(g),
}


@pytest.mark.parametrize("compile", [lambda f: f, bg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("use", USES)
def test_backward_through_a_gradient_raises(backend, compile, use):
    def penalized(w, detach):
        g = w.grad((w**3).sum().backward())
        term = USES[use](w, g)
        return w.grad((w.sum() + (term.detach() if detach else term).sum()).backward())

    w = Tensor([1.0, 2.0]).require_grad()
    with pytest.raises(GradientError, match=REFUSAL):
        compile(penalized)(w, False)
    assert compile(penalized)(w, True).tolist() == [1, 1]


def test_a_gradient_stays_guarded_on_another_backend(jax):
    moved = cubes()[1].to_device("numpy")
    assert not moved.is_require_grad
    with pytest.raises(GradientError, match=REFUSAL):
        moved.sum().backward()


def test_each_way_to_take_a_gradient_is_guarded(backend):
    layer = nn.Linear(2, 1)
    grads = layer(Tensor.ones((1, 2))).sum().backward()
    by_id = optim.GradientsParams.from_grads(grads, layer)
    taken = [grads.get(layer.bias), layer.bias.grad_remove(grads), by_id.get(layer.bias.id)]
    for gradient in [*taken, by_id.norm(), *dict(by_id.items()).values()]:
        for loss in (gradient.sum(), gradient.sum() + layer.bias.sum()):
            with pytest.raises(GradientError, match=REFUSAL):
                loss.backward()


def test_a_gradient_is_guarded_as_an_argument_of_a_compiled_function(backend):
    w, g = cubes()
    with pytest.raises(GradientError, match=REFUSAL):
        bg.jit(lambda w, g: w.grad((w * g).sum().backward()))(w, g)


@pytest.mark.parametrize("function", [np.linalg.norm, np.median, lambda g: np.where(True, g, 0)])
def test_numpys_functions_take_a_gradient_and_keep_the_guard(backend, function):
    w, g = cubes()
    assert_close(function(g), function(np.array([3.0, 12.0])))
    with pytest.raises(GradientError, match=REFUSAL):
        (w + function(g)).sum().backward()
    assert round(np.linalg.norm(g), 2) == 12.37
    assert_close(np.linalg.svd(g.reshape(1, 2)).S, [np.hypot(3, 12)])


def paused(w, g):
    with bg.no_grad():
        return (w - g).require_grad()


@pytest.mark.parametrize(
    "update",
    [
        lambda w, g: (w - g).detach().require_grad(),
        lambda w, g: (w.detach() - g).require_grad(),
        lambda w, g: Tensor.from_inner(w.inner() - g).require_grad(),
        paused,
    ],
)
def test_an_update_written_by_hand_works(backend, update):
    w = Tensor([8.0]).require_grad()
    for _ in range(3):
        w = update(w, w.grad((w * w / 4).sum().backward()))
    assert w.tolist() == [1]


def test_a_gradient_takes_no_gradient_and_builds_no_graph():
    _, g = cubes()
    assert (g.is_require_grad, g.node_id, (g * 2).is_require_grad) == (False, None, False)
    assert not pickle.loads(pickle.dumps(g)).is_require_grad
    first = g * 2
    total, alive = first * g, weakref.ref(first._array)
    del first
    assert alive() is None and total.tolist() == [18, 288]


def test_a_mask_or_position_of_a_gradient_is_a_constant(backend):
    w, g = cubes()
    assert w.grad((w[g.argmax()] + (w * (g < 5)).sum()).backward()).tolist() == [1, 1]
