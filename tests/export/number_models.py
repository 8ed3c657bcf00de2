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

    def first(self, xs, y):
        return xs[0] * y

    def logged(self, x, t):
        return x * t + math.log(t)


@bg.module
class Giving(bg.Module):
    inner: Taking

    def forward(self, x):
        x = self.inner(x, 2) + self.inner(x, -1) + self.inner(x, 0.5)
        x = self.inner.paired(x, (x, x)) + self.inner.paired(x, (x.sin(), x.cos()))
        x = x + self.inner.first([x], x)
        return self.inner.logged(self.inner.mean([x, x.tanh()]), 2.0)


@bg.module
class Gated(bg.Module):
    is_on: bool
    is_short: bool
    layer: nn.Linear | None

    def forward(self, x):
        if self.is_on and self.layer is not None:
            x = self.layer(x)
        elif self.is_short:
            return x.cos()
        return x * 2


@bg.module
class Pooled(bg.Module):
    mode: str

    def forward(self, x):
        if self.mode == "max":
            y = x.max(1)
        elif self.mode == "mean":
            y = x.mean(1)
        else:
            y = x[:, 0]
        return x - y[:, None]


@bg.module
class Deep(bg.Module):
    layers: list[nn.Linear]

    def forward(self, x):
        for layer in self.layers[:-1]:
            x = layer(x).tanh()
        return self.layers[-1](x)


def depths():
    return sequences(nn.Sequential(*(Deep([nn.Linear(4, 4) for _ in range(n)]) for n in (3, 4))))


MODELS = {
    "depths": depths,
    "three_modes": lambda: sequences(nn.Sequential(*map(Pooled, ("max", "mean", "first")))),
    "gated": lambda: sequences(Gated(False, False, nn.Linear(4, 4))),
    "mixed_types": lambda: sequences(nn.Sequential(Scaled(2), Scaled(0.5, (-1, 0.5)))),
    "mixed_signs": lambda: sequences(nn.Sequential(Floored(2), Floored(-4))),
    "alternating": lambda: sequences(nn.Sequential(*map(Numbered, range(4)))),
    "modes": lambda: sequences(nn.Sequential(Named("sin"), Named("cos"))),
    "mixed_arguments": lambda: sequences(Giving(Taking())),
}
