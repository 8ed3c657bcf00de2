"""Classes that model.py builds on. The tests check both files after `gen --in-place`."""

import burngen as bg
from burngen import nn


@bg.module
class Block(bg.Module):
    mixer: nn.MultiHeadAttention
    norm: nn.LayerNorm | nn.RmsNorm


@bg.module
class Hidden(bg.Module):
    weight: bg.Param


@bg.config
class BlockConfig(bg.Config):
    size: int
    names: list[str] = bg.field(default_factory=list[str])


@bg.config
class WideConfig(BlockConfig):
    factor: float = 2.0
