"""Checking the tape's gradients against float64 finite differences, on the default backend."""

from contextlib import nullcontext

import numpy as np

from burngen import Tensor, concat, default_device


def float64():
    """A context in which the default backend has 64-bit dtypes."""
    if default_device().backend == "numpy":
        return nullcontext()
    import jax

    return jax.enable_x64(True)


def check_gradients(function, *arrays, tol=1e-6, step=1e-6):
    """Check `function` of tensors along a random direction for each of its float inputs."""
    rng = np.random.default_rng(0)
    arrays = [np.asarray(array, np.float64) for array in arrays]
    with float64():
        inputs = [Tensor(array, "float64").require_grad() for array in arrays]
        out = function(*inputs)
        assert out.dtype == np.float64
        weights = rng.normal(size=out.shape)
        grads = (out * weights).sum().backward()

        def loss_at(position, moved):
            values = [moved if at == position else array for at, array in enumerate(arrays)]
            result = function(*(Tensor(value, "float64") for value in values))
            return (result.numpy() * weights).sum()

        for position, (tensor, array) in enumerate(zip(inputs, arrays, strict=True)):
            grad = tensor.grad(grads)
            assert grad is not None, f"input {position} got no gradient"
            assert (grad.shape, grad.dtype) == (tensor.shape, tensor.dtype)
            nudge = step * rng.normal(size=array.shape)
            change = loss_at(position, array + nudge) - loss_at(position, array - nudge)
            np.testing.assert_allclose(
                (grad.numpy() * nudge).sum() / step,
                change / (2 * step),
                rtol=tol,
                atol=tol,
                err_msg=f"input {position}",
            )


def gradient_of(function):
    """The function that gives all the gradients of `function` in one vector, on the tape.

    Squaring its result makes the gradient that arrives depend on the inputs too.
    """

    def gradient(*inputs):
        inputs = [x.require_grad() for x in inputs]
        out = function(*inputs)
        weights = np.random.default_rng(1).normal(size=out.shape)
        loss = (out * weights + out * out / 4).sum()
        grads, plain = loss.backward(create_graph=True), loss.backward(retain_graph=True)
        for x in inputs:
            np.testing.assert_allclose(x.grad(grads).numpy(), x.grad(plain).numpy(), atol=1e-9)
        # The last term keeps an input on the graph whose gradient is constant.
        return concat([(x.grad(grads) + 0 * x).flatten() for x in inputs])

    return gradient
