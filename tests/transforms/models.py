import numpy as np

import burngen as bg
from burngen import Tensor, nn, optim
from burngen.nn import functional as F
from tests.support import assert_close


@bg.module
class Net(bg.Module):
    """BatchNorm, a tie and a tensor that forward assigns."""

    first: nn.Linear
    norm: nn.BatchNorm
    second: nn.Linear
    head: nn.Linear
    dropout: nn.Dropout
    calls: Tensor = bg.field(persistent=True)
    scale: float = 1.0

    def forward(self, x):
        self.calls = self.calls + 1
        x = self.dropout(F.relu(self.norm(self.first(x))))
        return self.head(self.second(x).tanh()) * self.scale


def net(seed=0, dropout=0.0):
    bg.seed(seed)
    first, second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4)
    second.weight = first.weight
    return Net(first, nn.BatchNorm(4), second, nn.Linear(4, 2), nn.Dropout(dropout), Tensor(0))


def batch(seed=0, size=8):
    rng = np.random.default_rng(seed)
    return Tensor(rng.normal(size=(size, 4))), Tensor(rng.integers(2, size=size))


def train_step(model, optimizer, x, y):
    loss = F.cross_entropy(model(x), y)
    grads = optim.GradientsParams.from_grads(loss.backward(), model)
    return optimizer.step(model, grads), loss


def first_step(optimizer, seed=0):
    """A new model after one step: on NumPy, since eager JAX compiles each operation."""
    return on_numpy(lambda: train_step(net(seed), optimizer, *batch())[0])


def on_numpy(function, *args):
    with bg.use_backend("numpy"):
        return function(*args)


def assert_same_state(actual, expected, tol=None):
    actual, expected = actual.state_dict(), expected.state_dict()
    assert list(actual) == list(expected)
    for path in expected:
        assert_close(actual[path], expected[path], dtype=expected[path].dtype, tol=tol)


def counted(function, **options):
    """`function` compiled, and a list that grows by one with each trace."""
    traces = []

    def traced(*args, **kwargs):
        traces.append(1)
        return function(*args, **kwargs)

    return bg.jit(traced, **options), traces
