"""Seeded random classes whose arithmetic is plain, and whose loops, branches and names are not."""

import linecache
import random

import burngen as bg
from burngen import Param, nn
from burngen.nn import functional as F
from tests.export.burn_models import Stack, floats, sequences

HEADER = """\
@bg.module
class Block(bg.Module):
    first: nn.Linear
    second_projection_of_input: nn.Linear
    layers: list[nn.Linear]
    norms: list[nn.LayerNorm]
    norm: nn.LayerNorm | None
    scale: Param | None
    residual: bool
    gain: float

    def both(self, x, y):
        return y.tanh(), self.first(x)

    def forward(self, x):
        batch, length, width = x.shape
        y = x.sin()
        h = x
        kept = []
"""
VARIABLES = ["x", "y", "h"]
FORMS = [
    "self.first({})",
    "self.second_projection_of_input({})",
    "F.gelu({}).tanh()",
    "({} + {})",
    "({} * self.gain - {}.cos())",
    "{}.reshape(batch, length * width).tanh().reshape(batch, -1, width)",
    "({0} if self.norm is None else self.norm({1}))",
    "({0} * self.scale if self.scale is not None else {0})",
    "({} if self.residual else {})",
    "bg.stack([each({}) for each in self.norms]).sum(0)",
    "({} + Tensor.arange(length)[:, None] / length)",
]
BLOCKS = [
    ("for layer in self.layers:", ["layer({})"]),
    ("for norm, layer in zip(self.norms, self.layers):", ["layer({})", "norm({})"]),
    ("for at, layer in enumerate(self.layers[1:]):", ["layer({})", "({} + at)"]),
    ("for layer in reversed(self.layers):", ["layer({})"]),
    ("for layer in self.layers:", ["(layer({}) + (kept.pop() if kept else 1))"]),
    ("for _ in range(2):", []),
    ("for at in range(3):", ["({} * (at + 2))", "({} + x[..., at][..., None])"]),
    ("if self.norm is not None:", ["self.norm({})"]),
    ("if self.scale is not None:", ["({} * self.scale)"]),
    ("if self.residual:", []),
]


def _expression(rng, extra, depth):
    if depth == 0:
        return rng.choice(VARIABLES)
    form = rng.choice(extra if extra and rng.random() < 0.6 else FORMS)
    return form.format(*(_expression(rng, extra, rng.randrange(depth)) for _ in range(2)))


def _lines(rng, extra, depth, count):
    for _ in range(count):
        target, other, choice = *rng.sample(VARIABLES, 2), rng.random()
        if choice < 0.1 and depth == 2:
            yield "for layer in self.layers:"
            yield f"    {target} = layer({rng.choice(VARIABLES)})"
            yield f"    kept.append({target})"
            yield from (f"    {x}" for x in _lines(rng, extra, 0, rng.randint(0, 1)))
            yield "for norm in self.norms:"
            yield f"    {other} = norm({_expression(rng, extra, 1)}) + kept.pop()"
        elif choice < 0.35 and depth:
            head, forms = rng.choice(BLOCKS)
            yield head
            yield from (
                f"    {x}" for x in _lines(rng, extra + forms, depth - 1, rng.randint(1, 3))
            )
        elif choice < 0.45:
            yield f"{target} = {other}"
        elif choice < 0.52:
            yield f"{target}, {other} = self.both({rng.choice(VARIABLES)}, {other})"
        elif choice < 0.64:
            yield f"kept.append({target})"
        else:
            yield f"{target} = {_expression(rng, extra, rng.randint(1, 3))}"


def random_case(seed):
    """Three modules of one random class, each with its own options and its own length of list."""
    rng = random.Random(seed)
    total = rng.choice(["sum(kept, x)", "(bg.stack(kept).sum(0) if kept else x)"])
    lines = [*_lines(rng, [], 2, 4), f"return ({total} + {_expression(rng, [], 1)}).tanh()"]
    source, name = HEADER + "".join(f"        {line}\n" for line in lines), f"<flow {seed}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    names = {"__name__": __name__, "bg": bg, "nn": nn, "F": F, "Param": Param, "Tensor": bg.Tensor}
    exec(compile(source, name, "exec"), names)

    def block(count):
        linears = [nn.Linear(4, 4) for _ in range(count + 2)]
        lists = linears[2:], [nn.LayerNorm(4, 0.1) for _ in range(count)]
        options = (rng.choice([None, value]) for value in (nn.LayerNorm(4, 0.1), Param(floats(4))))
        return names["Block"](*linears[:2], *lists, *options, rng.random() < 0.5, rng.random())

    return sequences(Stack([block(rng.choice([3, 3, 2, 1])) for _ in range(3)]))
