"""WeightNorm, against the formula and against both of PyTorch's forms."""

import numpy as np
import pytest

import burngen as bg
from burngen import Tensor, nn
from burngen.errors import ArgumentError, ShapeError
from tests.nn.sequence_support import normal, varied
from tests.support import assert_close

LAYERS = {
    "Linear": ((4, 4), (2, 4)),
    **{
        f"{kind}{rank}d": ((4, 2, 3), (2, 4, *[3] * rank))
        for kind in ("Conv", "ConvTranspose")
        for rank in (1, 2, 3)
    },
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_fresh_one_computes_what_its_layer_does(name, axis):
    sizes, shape = LAYERS[name]
    layer, x = getattr(nn, name)(*sizes), Tensor(normal(*shape))
    assert_close(nn.WeightNorm(layer, axis)(x), layer(x))


def test_values_and_gradients_follow_the_formula(backend):
    (layer, weights), x = varied(nn.WeightNorm(nn.Linear(4, 3))), normal(2, 4)
    length = np.linalg.norm(weights["layer.weight"], axis=0)
    unit, magnitude = weights["layer.weight"] / length, weights["magnitude"]

    @bg.jit
    def run(layer, x):
        grads = (out := layer(x)).sum().backward()
        return out.detach(), layer.magnitude.grad(grads), layer.layer.weight.grad(grads)

    out, for_magnitude, for_direction = run(layer, Tensor(x))
    along = x.sum(0, keepdims=True) @ unit
    assert_close(out, x @ (magnitude * unit) + weights["layer.bias"])
    assert_close(for_magnitude, along)
    assert_close(for_direction, magnitude / length * (x.sum(0)[:, None] - along * unit))


def test_the_magnitude_is_that_of_the_weight_when_it_was_wrapped(backend):
    layer = nn.WeightNorm(inner := nn.Linear(2, 1, initializer=nn.init.Constant(2)))
    inner.load_state_dict({"weight": np.ones((2, 1)), "bias": np.ones(1)})
    assert_close(layer.magnitude, [[8**0.5]])
    assert layer.magnitude.device.backend == backend


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("axis", [0, 1, None, -1, -2])
@pytest.mark.parametrize("is_newer", [False, True])
def test_it_loads_and_computes_as_pytorch(name, axis, is_newer):
    torch, (sizes, shape) = pytest.importorskip("torch"), LAYERS[name]
    utils = torch.nn.utils.parametrizations if is_newer else torch.nn.utils
    theirs = utils.weight_norm(getattr(torch.nn, name)(*sizes, bias=axis != 1), dim=axis)
    for param in theirs.parameters():
        torch.nn.init.normal_(param)
    ours, x = nn.WeightNorm(getattr(nn, name)(*sizes, bias=axis != 1), axis), normal(*shape)
    ours.load_state_dict(theirs.state_dict(), layout="pytorch")
    assert_close(ours(Tensor(x)), theirs(torch.tensor(x)).detach(), tol=1e-4)
    theirs.load_state_dict(
        {k: torch.tensor(v) for k, v in ours.state_dict(layout="pytorch").items()}
    )


def test_what_it_cannot_wrap_is_named():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    for layer in (nn.Embedding(2, 2), Doubled(2, 2), None):
        with pytest.raises(ArgumentError, match="layer must be a plain Linear"):
            nn.WeightNorm(layer)
    with pytest.raises(ShapeError, match="WeightNorm: axis 2 is out of range"):
        nn.WeightNorm(nn.Linear(2, 2), 2)
