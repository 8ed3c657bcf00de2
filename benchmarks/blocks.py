"""The model of many small tensors that the traversal and scaling benchmarks use."""

from __future__ import annotations

from typing import Any

import burngen as bg
from burngen import nn

BLOCKS, WIDTH = 100, 8


@bg.module
class Block(bg.Module):
    first: nn.Linear
    second: nn.Linear
    third: nn.Linear


@bg.module
class Model(bg.Module):
    blocks: list[Block]


class Gather(bg.ModuleVisitor):
    def __init__(self) -> None:
        self.tensors: list[bg.Tensor] = []

    def visit_float(self, id: bg.ParamId, tensor: bg.Tensor) -> None:
        self.tensors.append(tensor)


def gathered(model: bg.Module) -> list[bg.Tensor]:
    visitor = Gather()
    model.visit(visitor)
    return visitor.tensors


def build(blocks: int = BLOCKS) -> Model:
    model = Model([Block(*(nn.Linear(WIDTH, WIDTH) for _ in "123")) for _ in range(blocks)])
    model.state_dict()  # Makes the lazy values.
    return model


def same(x: Any) -> Any:
    return x
