"""A user's code. Type checkers reject the lines that are marked so, and nothing else."""

from typing import assert_type

import burngen as bg
from burngen import Module, Param, RunningState, Tensor, module, nn, xp
from burngen.nn import functional as F


@module
class Net(Module):
    blocks: list[nn.Linear]
    scale: Param
    mean: RunningState | None = None
    sizes: list[int] = bg.field(default_factory=list[int])
    repeat: int = bg.field(default=1, kw_only=True)

    def forward(self, x: Tensor, *, twice: bool = False) -> tuple[Tensor, int]:
        for block in self.blocks:
            x = block(x)
        return x * self.scale, self.repeat + twice


def double(tensor: Tensor) -> Tensor:
    return tensor * 2


def accepted(x: Tensor) -> None:
    model = Net([nn.Linear(2, 2)], Param([1.0]), repeat=2)
    assert_type(model(x, twice=True), tuple[Tensor, int])
    assert_type(model.blocks[0](x), Tensor)
    assert_type(model.scale.val(), Tensor)
    assert_type(model.map(double), Net)
    assert_type(model.load_record(model.into_record()), Net)
    assert_type(model.valid().to_device("numpy").load_file("net.mpk"), Net)
    assert_type(model.num_params(), int)
    layer: bg.Forward[Tensor, Tensor] = nn.Linear(2, 2)
    assert_type(layer.forward(x), Tensor)
    assert_type(nn.Conv1d(2, 4, 3, padding="same").stride, int)
    assert_type(nn.ConvTranspose2d(2, 4, 3).padding_out, tuple[int, int])
    assert_type(nn.MaxPool2d(2)(x), Tensor)
    assert_type(nn.TransformerEncoder(8, 16, 2, 1).layers[0], nn.TransformerEncoderLayer)


def operations(x: Tensor, name: str) -> None:
    activations = {"relu": F.relu, "gelu": F.gelu, "silu": F.silu, "tanh": F.tanh}
    activations[name](x)
    activation = F.sigmoid
    if name:
        activation = F.mish
    assert_type(activation(x), Tensor)
    assert_type(xp.exp.__name__, str)
    assert_type(x << 1, Tensor)
    assert_type(abs(x), Tensor)
    assert_type(sum([x, x], x), Tensor)
    assert_type(max([x, x]), Tensor)
    sum([x, x])


def rejected(model: Net, x: Tensor) -> None:
    Net("blocks", model.scale)  # rejected
    Net([], model.scale, depth=3)  # rejected
    Net([])  # rejected
    nn.Conv2d(2, 4)  # rejected
    nn.Conv4d(2, 4, 3)  # rejected
    Net([], model.scale, None, [], 2)  # rejected
    model("x")  # rejected
    model(x, thrice=True)  # rejected
    model.scael = model.scale  # rejected
