"""Models whose numbers, strings and arguments differ from module to module or from call to call."""

import math

import burngen as bg
from burngen import nn
from tests.export.burn_models import sequences


@bg.module
class Scaled(bg.Module):
    k: float
    pair: tuple[float, float] = (1, 2)

    def forward(self, x):
        return x * (self.k * 2 + 1) + self.pair[0] * self.pair[1]


@bg.module
class Floored(bg.Module):
    k: int

    def forward(self, x):
        return x * ((self.k + 1) // 2) + self.k % 3


@bg.module
class Numbered(bg.Module):
    index: int

    def forward(self, x):
        return (x.cos() if self.index % 2 == 0 else x.sin()) * (self.index + 1)


@bg.module
class Named(bg.Module):
    mode: str

    def forward(self, x):
        return x.sin() if self.mode == "sin" else x.cos()


@bg.module
class Taking(bg.Module):
    def forward(self, x, k):
        n = k * 3
        return x * (n + 1) - k**2

    def paired(self, x, pair):
        return x - pair[0] * pair[1].sin()

    def mean(self, xs):
        return sum(xs) / len(xs)

    def logged(self, x, t):
        return x * t + math.log(t)


@bg.module
class Giving(bg.Module):
    inner: Taking

    def forward(self, x):
        x = self.inner(x, 2) + self.inner(x, -1) + self.inner(x, 0.5)
        x = self.inner.paired(x, (x, x)) + self.inner.paired(x, (x.sin(), x.cos()))
        return self.inner.logged(self.inner.mean([x, x.tanh()]), 2.0)


MODELS = {
    "mixed_types": lambda: sequences(nn.Sequential(Scaled(2), Scaled(0.5, (-1, 0.5)))),
    "mixed_signs": lambda: sequences(nn.Sequential(Floored(2), Floored(-4))),
    "alternating": lambda: sequences(nn.Sequential(*map(Numbered, range(4)))),
    "modes": lambda: sequences(nn.Sequential(Named("sin"), Named("cos"))),
    "mixed_arguments": lambda: sequences(Giving(Taking())),
}
