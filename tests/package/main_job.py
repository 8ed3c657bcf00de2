"""A user's program, which the tests run against each installation and through `burngen gen`."""

import inspect

import numpy as np

import burngen as bg
from burngen import Module, Tensor, module, nn, optim
from burngen.nn import functional as F


@module
class Net(Module):
    blocks: list[nn.Linear]
    head: nn.Linear

    def forward(self, x: Tensor) -> Tensor:
        for block in self.blocks:
            x = F.relu(block(x))
        return self.head(x)


def build():
    return Net([nn.Linear(4, 8)], nn.Linear(8, 3))


@bg.jit
def step(model, adam, x, y):
    loss = F.cross_entropy(model(x), y)
    grads = optim.GradientsParams.from_grads(loss.backward(), model)
    return adam.step(model, grads), loss


bg.seed(0)
model, adam = build(), optim.Adam(lr=1e-2)
x, y = Tensor(np.eye(3, 4)), Tensor([0, 1, 2])
model, before = step(model, adam, x, y)
model, after = step(model, adam, x, y)
assert after.item() < before.item()

for extension in ("mpk", "bpk", "safetensors"):
    loaded = build().load_file(model.save_file(f"net.{extension}"))
    assert loaded(x).tolist() == model(x).tolist()

assert "self.head.visit(visitor)" in bg.source(Net)
print(inspect.getsourcefile(inspect.unwrap(Net.visit)))
print(model(x).tolist())
