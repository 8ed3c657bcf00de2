"""Models that are built from a config, in several styles."""

import enum
import math
from typing import Any, Literal

import numpy as np

import burngen as bg
from burngen import Tensor, nn
from burngen.nn import functional as F


@bg.config
class TaggerConfig(bg.Config):
    """The sizes of a tagger."""

    words: int
    width: int = 8
    depth: int = 3
    ratio: float = 2.5
    epsilon: float = 1e-5
    bias: bool = True
    gated: bool = False
    epochs: int = 10

    def init(self) -> "Tagger":
        return Tagger(self)


@bg.module
class Mlp(bg.Module):
    norm: nn.LayerNorm
    up: nn.Linear
    down: nn.Linear
    gate: nn.Linear | None

    def __init__(self, config: TaggerConfig):
        inner = int(config.ratio * config.width)
        self.norm = nn.LayerNorm(config.width, config.epsilon)
        self.up = nn.Linear(config.width, inner, bias=config.bias)
        self.down = nn.Linear(inner, config.width)
        self.gate = nn.Linear(config.width, inner) if config.gated else None

    def forward(self, x):
        hidden = F.relu(self.up(self.norm(x)))
        return x + self.down(hidden if self.gate is None else hidden * self.gate(x))


@bg.module
class Tagger(bg.Module):
    config: TaggerConfig
    words: nn.Embedding
    blocks: list[Mlp]
    head: nn.Linear

    def __init__(self, config: TaggerConfig):
        assert config.width % 2 == 0
        self.config = config
        self.words = nn.Embedding(config.words, config.width)
        self.blocks = [Mlp(config) for _ in range(config.depth)]
        self.head = nn.Linear(config.width, 4 if config.width > 512 else config.width // 2 + 1)

    def forward(self, tokens):
        x = self.words(tokens)
        for block in self.blocks:
            x = block(x)
        return self.head(x)


class Pooling(enum.Enum):
    Mean = 1
    Max = 2


@bg.config
class TowerConfig(bg.Config):
    width: int
    depth: int = 1
    shift: int = 0


@bg.config
class CosineConfig(bg.Config):
    steps: int = 5


@bg.config
class Config(bg.Config):
    """Every kind of field."""

    left: TowerConfig
    right: TowerConfig = TowerConfig(6, depth=2, shift=-1)
    widths: tuple[int, ...] = (5, 7)
    kernel: tuple[int, int] = (3, 3)
    span: tuple[int, float] = (1, 0.5)
    name: str = 'a "pair"'
    mode: Literal["fast", "slow"] = "fast"
    pooling: Pooling = Pooling.Max
    schedule: Literal["Constant"] | CosineConfig = CosineConfig()
    clip: float | None = None
    limit: int | None = 4
    labels: dict[int, str] | None = None
    stride: int | tuple[int, int] = 1
    extra: Any = None
    gain: float = 1 / math.sqrt(7)

    def init(self) -> "Pair":
        sizes = (self.left.width + self.right.width, *self.widths)
        head = [nn.Linear(a, b) for a, b in zip(sizes, self.widths, strict=False)]
        return Pair(Tower(self.left), Tower(self.right), nn.Sequential(*head))


@bg.module
class Tower(bg.Module):
    config: TowerConfig
    first: nn.Linear
    layers: list[nn.Linear]
    scale: float

    def __init__(self, config):
        self.config, self.first = config, nn.Linear(4, config.width)
        self.scale = config.width**-0.5
        self.layers = [nn.Linear(config.width, config.width) for _ in range(config.depth)]

    def forward(self, x):
        x = self.first(x) * self.scale
        for layer in self.layers:
            x = layer(x).tanh()
        return x


@bg.module
class Pair(bg.Module):
    """It does not keep the config that built it."""

    left: Tower
    right: Tower
    head: nn.Sequential

    def forward(self, x):
        return self.head(bg.concat([self.left(x), self.right(x)], -1))


@bg.config
class TrapConfig(bg.Config):
    """Each field but `free` does something that a few samples would hide."""

    rounded: int = 4
    period: int = 3
    last: int = 3
    logged: int = 40
    baked: float = 2.0
    free: int = 3


@bg.module
class Trap(bg.Module):
    config: TrapConfig
    wide: nn.Linear
    periodic: list[nn.Linear]
    tapering: list[nn.Linear]
    small: nn.Linear

    def __init__(self, config):
        self.config = config
        self.wide = nn.Linear(config.free, 64 * ((int(1.5 * config.rounded) + 63) // 64))
        self.periodic = [nn.Linear(2, 2, bias=at % 12 != 11) for at in range(config.period)]
        self.tapering = [
            nn.Linear(2, 1 if at == config.last - 1 else 2) for at in range(config.last)
        ]
        self.small = nn.Linear(2, math.floor(math.log10(config.logged)))

    def forward(self, x):
        return x * math.exp(self.config.baked)


@bg.config
class WaveConfig(bg.Config):
    width: int = 4
    period: float = 10.0
    dropout: float = 0.1


@bg.module
class Wave(bg.Module):
    """Python computes its table, and Rust can only load that."""

    config: WaveConfig
    table: Tensor
    linear: nn.Linear
    dropout: nn.Dropout

    def __init__(self, config):
        self.config, self.table = config, Tensor(np.sin(np.arange(4) / config.period), "float32")
        self.linear, self.dropout = nn.Linear(4, config.width), nn.Dropout(config.dropout)

    def forward(self, x):
        return self.dropout(self.linear(x + self.table))
