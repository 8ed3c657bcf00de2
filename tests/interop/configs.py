"""The twins of the configs in judge/v22/src/configs.rs, with the same sample values."""

import enum
import math
from typing import Literal

import burngen as bg


class Pooling(enum.Enum):
    Mean = 1
    Max = 2


@bg.config
class CosineConfig(bg.Config):
    steps: int


@bg.config
class StepConfig(bg.Config):
    factor: float = 0.5


@bg.config
class RunConfig(bg.Config):
    name: str
    seed: int
    lr: float
    shuffle: bool
    kernel: tuple[int, int]
    range: tuple[int, float]
    widths: list[int]
    labels: dict[int, str]
    pooling: Pooling
    warmup: CosineConfig
    schedules: list[Literal["Constant"] | CosineConfig | StepConfig]
    clip: float | None = None
    decay: StepConfig | None = None
    heads: int = 4


@bg.config
class KaimingUniformConfig(bg.Config):
    gain: float = 1 / math.sqrt(3)
    fan_out_only: bool = False


@bg.config
class LinearConfig(bg.Config):
    """Burn's own, with two of its initializers."""

    d_input: int
    d_output: int
    bias: bool = True
    initializer: Literal["Zeros"] | KaimingUniformConfig = KaimingUniformConfig()
    layout: Literal["Row", "Col"] = "Row"


@bg.config
class DropoutConfig(bg.Config):
    prob: float


RUN = RunConfig(
    name='caf\xe9 "\\\n\U0001f525',
    seed=2**64 - 1,
    lr=1e-7,
    shuffle=True,
    kernel=(3, 5),
    range=(-1, 2),
    widths=[8, 16],
    labels={0: "cat", 10: "dog"},
    pooling=Pooling.Max,
    warmup=CosineConfig(100),
    schedules=["Constant", CosineConfig(7), StepConfig(0.1)],
    decay=StepConfig(),
)
CONFIGS = [RUN, LinearConfig(3, 5), DropoutConfig(0.1)]
