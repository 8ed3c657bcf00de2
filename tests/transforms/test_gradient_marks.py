"""A gradient that crosses `bg.jit` or `bg.scan` is guarded, and usable, as it is eagerly."""

import pytest

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.errors import GradientError

REFUSAL = "depends on a gradient"


def gradient(w):
    return w.grad((w * w / 4).sum().backward())


def test_a_scan_over_a_gradient_is_guarded(backend):
    w = Tensor([1.0, 2.0]).require_grad()
    penalty, _ = bg.scan(lambda total, g: (total + g * g, None), 0.0, gradient(w))
    assert penalty.item() == 1.25
    with pytest.raises(GradientError, match=REFUSAL):
        (w.sum() + penalty).backward()


def test_gradients_by_id_are_guarded_on_the_way_out_and_in(backend):
    @bg.jit
    def gradients(layer):
        return optim.GradientsParams.from_grads(layer.bias.sum().backward(), layer)

    def penalized(layer, grads):
        return layer.bias.grad((layer.bias.sum() + grads.norm()).backward())

    layer = nn.Linear(1, 1)
    for function in (penalized, bg.jit(penalized)):
        with pytest.raises(GradientError, match=REFUSAL):
            function(layer, gradients(layer))


def test_a_program_for_a_leaf_does_not_serve_a_gradient(backend):
    compiled = bg.jit(lambda w, other: w.grad((w * other).sum().backward()))
    w = Tensor([2.0]).require_grad()
    assert compiled(w, Tensor([3.0]).require_grad()).tolist() == [3]
    for other in (gradient(w), Tensor([3.0]).require_grad() + gradient(w)):
        with pytest.raises(GradientError, match=REFUSAL):
            compiled(w, other)


def test_an_update_by_hand_takes_a_compiled_gradient(backend):
    w, compiled = Tensor([8.0]).require_grad(), bg.jit(gradient)
    for _ in range(3):
        w = (w.detach() - compiled(w)).require_grad()
    assert w.tolist() == [1] and not compiled(w).is_require_grad
