"""Models for what a shipped crate promises: one method a class, checks, and honest fields."""

import functools
import math

import numpy as np

import burngen as bg
from burngen import Tensor, nn
from burngen.nn import functional as F
from tests.export import burn_models
from tests.export.burn_models import SEQUENCE, Case, floats, sequences, tokens

CASES = {}
case = functools.partial(burn_models.case, cases=CASES)


@bg.module
class Mixer(bg.Module):
    linear: nn.Linear

    def forward(self, x, gain, weights=None):
        x = self.linear(x) * gain
        return x if weights is None else x * weights[..., : x.shape[-1]]


@bg.module
class Ring(bg.Module):
    mixer: Mixer
    turn: int  # How many places the channels move.

    def forward(self, x):
        width, weights = x.shape[-1], None
        # Only a turned ring is weighted.
        if self.turn > 0:
            x = bg.concat([x[..., self.turn :], x[..., : self.turn]], -1)
            weights = Tensor(np.linspace(1, self.turn + 1, 20))
        scale = math.log(width + self.turn)
        return self.mixer(x, 1 / math.sqrt(width), weights) * scale  # Undoes the shrinking.


@bg.module
class Rings(bg.Module):
    narrow: list[Ring]
    wide: list[Ring]

    def forward(self, x):
        # The narrow ones go first.
        for ring in self.narrow:
            x = ring(x)
        x = bg.concat([x, x.sin()], -1)
        for ring in self.wide:
            x = ring(x)
        return x


@case
def rings():
    """Modules of one class that differ in sizes, a branch, a constant and an untraced number."""
    widths = ([Ring(Mixer(nn.Linear(n, n)), turn) for turn in (0, 1, 3)] for n in (4, 8))
    return sequences(Rings(*widths))


@bg.config
class StreamConfig(bg.Config):
    width: int = 8
    heads: int = 2
    depth: int = 3

    def init(self) -> "Stream":
        return Stream(self)


@bg.module
class Step(bg.Module):
    qkv: nn.Linear
    heads: int

    def forward(self, x, past):
        batch, length, width = x.shape
        shape = batch, length, self.heads, width // self.heads
        q, k, v = (part.reshape(shape).swapaxes(1, 2) for part in self.qkv(x).split(3, -1))
        old_k, old_v = past
        k, v = bg.concat([old_k, k], 2), bg.concat([old_v, v], 2)
        return x + F.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape), (k, v)


@bg.module
class Stream(bg.Module):
    config: StreamConfig
    words: nn.Embedding
    steps: list[Step]

    def __init__(self, config):
        self.config, self.words = config, nn.Embedding(11, config.width)
        linears = (nn.Linear(config.width, 3 * config.width) for _ in range(config.depth))
        self.steps = [Step(linear, config.heads) for linear in linears]

    def forward(self, tokens, pasts):
        assert tokens.shape[1] <= 9, "too many tokens"
        x, presents = self.words(tokens), []
        for step, past in zip(self.steps, pasts, strict=True):
            x, present = step(x, past)
            presents.append(present)
        return x, presents


def stream_inputs(config, past):
    shape = 2, config.heads, past, config.width // config.heads
    pasts = [(floats(*shape) + at, floats(*shape).cos()) for at in range(config.depth)]
    return {"tokens": tokens(), "pasts": pasts}


@case
def stream():
    """Keys and values in a list that goes in and comes out."""
    dynamic = {"tokens": SEQUENCE, "pasts": {0: "batch", 2: "past"}}
    return Case(StreamConfig().init(), stream_inputs(StreamConfig(), 3), dynamic)


@bg.module
class Speaker(bg.Module):
    words: nn.Embedding
    positions: nn.PositionalEncoding
    encoder: nn.TransformerEncoder

    def features(self, tokens, cache=None):
        x = self.positions(self.words(tokens), cache[0].position if cache else 0)
        return self.encoder(x, causal=True, cache=cache)

    def forward(self, tokens):
        return self.features(tokens) @ self.words.weight.T

    def step(self, tokens, cache):
        return self.features(tokens, cache)[:, -1] @ self.words.weight.T


@case
def speaker():
    """burngen's own layers, with caches and without."""
    encoder = nn.TransformerEncoder(8, 16, 2, 2)
    model = Speaker(nn.Embedding(11, 8), nn.PositionalEncoding(8, 32), encoder)
    inputs = {"tokens": tokens(), "cache": encoder.new_cache(2, 8)}
    return Case(model, inputs, {"tokens": SEQUENCE}, {"method": ["forward", "step"]})


@bg.module
class Knobs(bg.Module):
    best: int = 2
    groups: int = 2
    limit: float = 1.5
    rounded: float = 0.2
    switch: int = 3

    def forward(self, x, heat, steps):
        top = x.topk(self.best)[0]
        mean = top.sum(-1) / top.shape[-1]
        peaks = x.reshape(x.shape[0], self.groups, -1).max(-1).sum(-1)
        total = (mean + peaks).clip(-self.limit, 4 * self.limit) / heat + round(self.rounded)
        return (total if self.switch < 100 else -total) * math.log(steps)


@case
def knobs():
    return Case(Knobs(), {"x": floats(2, 8), "heat": 0.7, "steps": 5})


@bg.module
class Cooling(bg.Module):
    rate: float = 0.5
    steps: int = 4
    slack: int = 3

    def forward(self, x, heat):
        x = x * math.sqrt(8 - self.slack)
        return x * (1 / heat) + self.rate**-2 + heat**0.5 / self.steps


@case
def cooling():
    return Case(Cooling(), {"x": floats(2, 3), "heat": 0.7})


@bg.module
class Pupil(bg.Module):
    student: nn.Linear
    teacher: nn.Linear

    def forward(self, x):
        with bg.no_grad():
            target = self.teacher(x).tanh()
        return ((self.student(x) - target) ** 2).mean()

    def fresh(self):
        return Tensor.zeros((1, 4))


@case
def pupil():
    model = Pupil(nn.Linear(4, 4), nn.Linear(4, 4))
    return Case(model, {"x": floats(2, 4)}, options={"method": ["forward", "fresh"]})


@bg.module
class Committee(bg.Module):
    members: list[nn.Linear]

    def forward(self, x):
        total = x
        for member in self.members:
            total = total + member(x)
        return total / len(self.members)


@case
def committee():
    return Case(Committee([nn.Linear(4, 4) for _ in range(3)]), {"x": floats(2, 4)})


@bg.module
class Levels(bg.Module):
    stages: list[list[nn.Conv2d]]
    heads: list[nn.Conv2d]

    def cells(self, x):
        batch, channels, height, width = x.shape
        return x.reshape(batch, channels, height * width)

    def levels(self, x):
        levels = []
        for stage in self.stages:
            for conv in stage:
                x = conv(x)
            levels.append(x)
        return levels

    def forward(self, x, label):
        pairs = zip(self.heads, self.levels(x), strict=True)
        return bg.concat([self.cells(head(level)) for head, level in pairs], 2), label * 0


@case
def levels():
    """A list that an outer loop fills, and sizes that were halved many times."""
    stages = [[nn.Conv2d(2, 2, 3, 2, 1) for _ in range(2)] for _ in range(3)]
    model = Levels(stages, [nn.Conv2d(2, 3, 3, padding=1, bias=False) for _ in range(3)])
    dynamic = {"x": {0: "batch", 2: "height", 3: "width"}, "label": {0: "batch"}}
    return Case(model, {"x": floats(2, 2, 9, 7), "label": Tensor([1, 2])}, dynamic)
