import contextvars
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from burngen import Gradients, Tensor, no_grad, primitive
from burngen.errors import DTypeError, GradientError, ShapeError
from burngen.tensor import tape, wrap
from tests.gradients import check_gradients


def variable(data=(1.0, 2.0)):
    return Tensor(data).require_grad()


def test_the_gradients_container(backend):
    x, unused = variable(), variable()
    square = x * x
    grads = (square + square * x).sum().backward()
    assert (len(grads), grads.len(), grads.is_empty()) == (1, 1, False)
    assert x.grad(grads).tolist() == grads.get(x.node_id).tolist() == [5, 16]
    assert unused.grad(grads) is None and square.grad(grads) is None
    grads.register(x.node_id, Tensor([1.0, 1.0]))
    assert x.grad_remove(grads).tolist() == [1, 1]
    assert grads.is_empty() and Gradients.empty().is_empty()


def test_require_grad_keeps_an_intermediate_gradient_and_the_graph(backend):
    x = variable()
    middle = (x * 2).require_grad()
    grads = (middle * 3).sum().backward()
    assert (middle.grad(grads).tolist(), x.grad(grads).tolist()) == ([3, 3], [6, 6])


def test_a_second_pass_needs_retain_graph(backend):
    x = variable()
    loss = (x * x).sum()
    assert x.grad(loss.backward(retain_graph=True)).tolist() == [2, 4]
    assert x.grad(loss.backward()).tolist() == [2, 4]
    with pytest.raises(GradientError, match="retain_graph=True"):
        loss.backward()


def test_misuse_of_backward():
    with pytest.raises(GradientError, match="require_grad"):
        variable().detach().sum().backward()
    with pytest.raises(ShapeError, match="one element"):
        variable().backward()
    with pytest.raises(DTypeError, match="float"):
        Tensor([1]).require_grad()
    with pytest.raises(GradientError, match="compiled"):
        wrap(np.ones(1), tape.barrier("compiled")).sum().backward()


def test_backward_frees_the_graph_without_the_collector():
    gc.disable()
    try:
        hidden = variable().exp()
        alive = weakref.ref(hidden._array)
        loss = (hidden * 2).sum()
        del hidden
        assert alive() is not None
        loss.backward()
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("walk", [True, False])
def test_a_graph_100000_deep_is_walked_and_dropped(walk):
    x = y = variable(0.0)
    for _ in range(100_000):
        y = y + x
    if walk:
        assert x.grad(y.backward()).item() == 100_001
    alive = weakref.ref(x._array)
    del x, y
    assert alive() is None


def test_threads_share_a_leaf_but_not_no_grad():
    x = variable()
    with no_grad(), ThreadPoolExecutor(8) as pool:
        assert not (x * 2).is_require_grad
        results = pool.map(lambda n: x.grad(sum([x] * n).sum().backward()).tolist(), range(1, 99))
        assert list(results) == [[n, n] for n in range(1, 99)]
    assert not no_grad()(Tensor.exp)(x).is_require_grad
    assert x.exp().is_require_grad


def test_detach_and_no_grad_stop_jax_too(jax):
    def loss(array):
        x = Tensor(array)
        with no_grad():
            double = x * 2
        return (x * x.detach() * double).array

    assert jax.vmap(jax.grad(loss))(np.array([3.0], "float32")).tolist() == [18]


def test_inplace_leaves_earlier_results_alone(backend):
    x = variable()
    same, loss = x.astype("float32"), (x * x).sum()
    with no_grad():
        x.inplace(10, lambda tensor, step: tensor + step)
    assert (x.tolist(), same.tolist(), x.is_require_grad) == ([11, 12], [1, 2], True)
    assert same.grad(loss.backward()).tolist() == [2, 4]


@primitive(saves=True)
def scaled_exp(a, b, *, scale):
    exp = a.__array_namespace__().exp(a)
    return scale * exp * b, exp


@scaled_exp.vjp
def _scaled_exp_vjp(grad, out, a, b, *, scale, saved, needs):
    return grad * out, grad * scale * saved if needs[1] else None


def test_a_users_operation(backend):
    check_gradients(lambda a, b: scaled_exp(a, b, scale=3), [[1, 2], [0, -1]], [2, 3])
    x = variable([0.0])
    assert x.grad(scaled_exp(x, 2, scale=3).backward()).item() == 6


def test_jax_obeys_a_users_rule(jax):
    straight_through = primitive(lambda x: x.round())
    straight_through.vjp(lambda grad, out, x: grad)
    assert jax.grad(lambda x: straight_through(Tensor(x)).array)(0.3) == 1


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        (None, "double has no gradient rule"),
        (lambda grad, out, x: None, "returned NoneType for input 0"),
        (lambda grad, out, x: grad[:1], r"returned shape \(1,\)"),
        (lambda grad, out, x: (grad, grad), "expected 1, got 2"),
    ],
)
def test_a_bad_rule_is_named(backend, rule, text):
    double = primitive(name="double")(lambda x: 2 * np.asarray(x))  # JAX cannot differentiate it.
    if rule is not None:
        double.vjp(rule)
    with pytest.raises(GradientError, match=text):
        double(variable()).sum().backward()


def test_a_users_operation_cannot_write_to_its_input():
    with pytest.raises(ValueError, match="read-only"):
        primitive(lambda x: x.__iadd__(1))(variable())


def test_a_tracked_tensor_is_no_option_of_a_users_operation(backend):
    scaled = primitive(lambda x, *, by: x * by[0].array)
    x, w = Tensor([1.0, 2.0]), Tensor(3.0).require_grad()
    with pytest.raises(GradientError, match=r"the option by holds a tensor.*positional"):
        scaled(x, by=[w])
    assert scaled(x, by=[w.detach()]).tolist() == [3, 6]


def test_a_primitive_and_its_rule_see_the_callers_context_variables(backend):
    factor = contextvars.ContextVar("factor", default=1)
    scaled = primitive(lambda x: x * factor.get())
    scaled.vjp(lambda grad, out, x: grad * factor.get())
    factor.set(3)
    x = Tensor([2.0]).require_grad()
    assert (scaled(x).item(), x.grad(scaled(x).backward()).item()) == (6, 3)


def test_operations_are_silent_whatever_numpy_was_told():
    with np.errstate(all="raise"):
        assert (Tensor([1.0]) / (Tensor([1.0]) * 1e-60)).item() == np.inf
        assert np.geterr()["divide"] == "raise"
