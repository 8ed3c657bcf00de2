"""Code that was written for NumPy or for the standard, on the tape."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor
from burngen.errors import GradientError
from tests.tensor.references import agrees, slow_on_jax

LINES = """\
np.arctan2(x, x[0]) + np.tan(x) + np.square(x) + np.logaddexp(np.ones(4), x)
np.sum(x, 0) + np.prod(x) + np.mean(x, axis=0, keepdims=True) + np.amax(x) + np.min(x, 0)
np.var(x, 1, ddof=1) + np.std(x, dtype=None, out=None)
np.cumsum(x) + np.cumprod(x)
np.clip(x, -0.5, None) + np.where([1, 0, 2, 0], x, 0.5) + np.round(x)
np.concatenate([x, np.ones((3, 1))], 1)
np.stack([x, np.flip(x, 1), np.roll(x, 1), np.tril(x, -1), np.triu(x), np.sort(x)], axis=1)
np.diff(x, 2, 0)
np.dot(np.ones((2, 3)), np.stack([x, -x]))
np.dot(x, 2) @ np.dot(x[:, 0], x)
np.einsum("ij,kj", x, x, optimize=True) + np.tensordot(x, x, ([1], [1]))
np.outer(x, [1, 2])
np.linalg.norm(x, axis=1) + np.linalg.norm(x) + np.linalg.norm(x[0], 1) + np.vecdot(x, x)
np.pad(x, 1, constant_values=2) + np.pad(x, (2, 0), "reflect")
np.squeeze(np.expand_dims(np.reshape(x, (4, 3)), (0, 2)), 0)
np.transpose(x) + np.swapaxes(x, 0, 1) + np.moveaxis(x, 0, 1)
np.repeat(x, [1, 0, 2], 0) + np.tile(x[0], (3, 1)) + np.broadcast_to(x[1], (3, 4))
np.take(x, [5, -1]) + np.ravel(x)[:2] + np.split(x, 2, 1)[1]
np.take_along_axis(x, np.argsort(x, 0), 0)""".splitlines()


@slow_on_jax
@pytest.mark.parametrize("line", LINES)
def test_numpys_functions_stay_on_the_tape(backend, line):
    def function(x):
        return eval(line, {"np": np, "x": x})

    agrees(function, function, (3, 4))


@pytest.mark.parametrize(
    "line",
    [
        "np.sum(x, where=x > 0)",
        "np.sum(x, 0, float)",
        "np.reshape(x, 4, order='F')",
        "np.linalg.norm(x, 2)",
        "np.pad(x, 1, 'wrap')",
        "np.tan(x, out=np.zeros((2, 2)))",
    ],
)
def test_an_argument_is_honoured_or_refused(line):
    with pytest.raises(GradientError, match=r"would drop .* burngen\.xp"):
        eval(line, {"np": np, "x": Tensor.ones((2, 2)).require_grad()})


def test_numpy_gives_its_own_results_where_no_gradient_is_due(backend):
    x = Tensor.ones((2, 2)).require_grad()
    with bg.no_grad():
        assert type(np.sum(x, 0)) is np.ndarray
    assert {type(each) for each in (np.tan(x.detach()), np.where(x, 1, 0))} == {np.ndarray}


def test_einops(backend):
    einops = pytest.importorskip("einops.array_api", reason="einops is not installed")

    def ours(x):
        patches = einops.rearrange(x, "b (h p) c -> b h (p c)", p=2)
        pooled = einops.reduce(patches, "b h d -> b d", "max")
        packed, shapes = einops.pack([einops.repeat(pooled, "b d -> b 2 d"), patches], "b * d")
        first, second = einops.unpack(packed, shapes, "b * d")
        return einops.reduce(first, "b n d -> b 1 d", "mean") * second

    def reference(x):
        patches = x.reshape(2, 3, 8)
        return patches.max(1, keepdims=True) * patches

    agrees(ours, reference, (2, 6, 4))
    if backend == "jax":
        x = Tensor.random((2, 6, 4))
        np.testing.assert_allclose(bg.jit(ours)(x).numpy(), reference(x.numpy()), 1e-6)
