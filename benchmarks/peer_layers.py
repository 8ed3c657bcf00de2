"""The layers that PyTorch lacks, written in it with our field names."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in "qkvo")

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        parts = self.query(x), self.key(context), self.value(context)
        heads = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.output(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


class Gate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.input_transform, self.hidden_transform = (nn.Linear(width, width) for _ in "ih")

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        return self.input_transform(x) + self.hidden_transform(hidden)


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear_inner = nn.Linear(width, 4 * width)
        self.linear_outer = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear_outer(F.gelu(self.linear_inner(x)))


class SwiGlu(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear_inner, self.linear_outer = (nn.Linear(width, 2 * width, False) for _ in "io")

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.linear_inner(x)) * self.linear_outer(x)


def _angles(length: int, width: int) -> Tensor:
    return torch.outer(torch.arange(length), 10000 ** -(torch.arange(0, width, 2) / width))


class Sinusoids(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        angles = _angles(length, width)
        self.table = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table[: x.shape[1]]


class Rotary(nn.Module):
    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        angles = _angles(length, width).repeat(1, 2)
        self.cos, self.sin = angles.cos(), angles.sin()

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        length = x.shape[-2]
        return x * self.cos[:length] + torch.cat([-second, first], -1) * self.sin[:length]
