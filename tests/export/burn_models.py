"""Models whose structure, more than their arithmetic, is what the Rust must get right."""

import linecache
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

import burngen as bg
from burngen import Param, Tensor, export, nn
from burngen.nn import functional as F

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
SEQUENCE = {0: "batch", 1: "length"}


@dataclass
class Case:
    model: bg.Module
    inputs: dict
    dynamic: dict | None = None
    options: dict = field(default_factory=dict)

    def export(self, path):
        return export.to_burn(self.model, path, self.inputs, dynamic=self.dynamic, **self.options)


def floats(*shape):
    return Tensor(np.random.default_rng(shape).normal(size=shape))


def tokens(count=11):
    return Tensor(np.random.default_rng(0).integers(0, count, (2, 5)))


def sequences(model, /, **inputs):
    inputs = inputs or {"x": floats(2, 5, 4)}
    tensors = [name for name, value in inputs.items() if isinstance(value, Tensor)]
    return Case(model, inputs, dict.fromkeys(tensors, SEQUENCE))


CASES = {}


def case(function, cases=CASES):
    def build():
        with bg.use_backend("numpy"):
            bg.seed(0)
            return function()

    cases[function.__name__] = build
    return build


@bg.module
class Tagger(bg.Module):
    """Gives each token a tag."""

    embed: nn.Embedding
    lstm: nn.BiLstm
    head: nn.Linear

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.embed(tokens))
        return F.log_softmax(self.head(states))


@case
def tagger():
    return sequences(Tagger(nn.Embedding(11, 4), nn.BiLstm(4, 3), nn.Linear(6, 5)), tokens=tokens())


@bg.module
class Head(bg.Module):
    weight: Param
    bias: Param

    def forward(self, x):
        return x @ self.weight.T + self.bias


@bg.module
class Tied(bg.Module):
    """Ties to a field, into a child, and between two layers, beside what must not train."""

    table: Param
    embed: nn.Embedding
    first: nn.Linear
    second: nn.Linear
    frozen: nn.Linear
    head: Head
    scale: Param
    offset: Tensor

    def __init__(self):
        self.embed, self.first, self.second = nn.Embedding(11, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.table, self.second.weight = self.embed.weight, self.first.weight
        self.head = Head(self.embed.weight, Param(floats(11)))
        self.frozen, self.scale = nn.Linear(4, 4).freeze("*"), Param(Tensor(0.5))
        self.offset = floats(4)

    def forward(self, tokens):
        x = self.second(self.first(self.embed(tokens)).tanh()) + self.offset
        return self.head(self.frozen(x) * self.scale) + self.table.mean()


@case
def tied():
    return sequences(Tied(), tokens=tokens())


@bg.module
class Unit(bg.Module):
    linear: nn.Linear
    norm: nn.LayerNorm | None = None
    gate: Param | None = None
    residual: bool = False
    gain: float = 1.0

    def forward(self, x):
        y = self.linear(x) * self.gain
        if self.norm is not None:
            y = F.relu(self.norm(y))
        if self.gate is not None:
            y = y * F.sigmoid(self.gate)
        return x + y if self.residual else y


@bg.module
class Stack(bg.Module):
    units: list[bg.Module]

    def forward(self, x):
        h = x
        for unit in self.units:
            h = unit(h) + x
        return h


@case
def options():
    units = [
        Unit(nn.Linear(4, 4), nn.LayerNorm(4), gain=0.5),
        Unit(nn.Linear(4, 4), gate=Param(floats(4)), residual=True, gain=2.0),
        Unit(nn.Linear(4, 4, bias=False), nn.LayerNorm(4), Param(floats(4)), True),
        Unit(nn.Linear(4, 4)),
    ]
    return sequences(Stack(units))


@case
def always_present():
    return sequences(Unit(nn.Linear(4, 4), nn.LayerNorm(4), Param(floats(4))))


@case
def never_present():
    return sequences(Unit(nn.Linear(4, 4)))


@case
def shared():
    unit, norm = Unit(nn.Linear(4, 4)), nn.LayerNorm(4)
    others = [Stack([Unit(nn.Linear(4, 4), norm)]) for _ in range(2)]
    return sequences(Stack([unit, unit, *others, unit]))


@bg.module
class Turned(bg.Module):
    linear: nn.Linear
    rotary: nn.RotaryEncoding
    gain: Param
    norm: nn.LayerNorm | None

    def forward(self, x):
        x = self.rotary(self.linear(x)) * self.gain
        return x if self.norm is None else self.norm(x)


@case
def pooled():
    shared = nn.RotaryEncoding(16, 4), Param(floats(4)), nn.LayerNorm(4)
    return sequences(Stack([Turned(nn.Linear(4, 4), *shared) for _ in range(5)]))


@bg.module
class Heads(bg.Module):
    qkv: nn.Linear
    heads: int

    def forward(self, x):
        B, T, C = x.shape
        q, k, v = (
            part.reshape(B, T, self.heads, C // self.heads).swapaxes(1, 2)
            for part in self.qkv(x).split(3, axis=-1)
        )
        return F.attention(q, k, v).swapaxes(1, 2).reshape(B, T, C)


@case
def settings():
    return sequences(Stack([Heads(nn.Linear(4, 12), heads) for heads in (1, 2, 4)]))


@bg.module
class Loops(bg.Module):
    linears: list[nn.Linear]
    norms: list[nn.LayerNorm]
    grid: list[list[nn.Linear]]
    step: nn.Linear

    def forward(self, x):
        total = x
        for linear, norm in zip(self.linears, self.norms, strict=True):
            x = norm(linear(x))
            total = total + x
        for linear in self.linears[1:]:
            x = linear(x).tanh()
        for row in self.grid:
            for cell in row:
                x = cell(x)
            x = F.gelu(x)
        for _ in range(3):
            x = self.step(x) + total
        outputs = []
        for at, linear in enumerate(self.linears):
            x = linear(x) * at
            outputs.append(x)
        for linear in reversed(self.linears):
            last = linear(x)
            x = last.tanh()
        return x, bg.stack(outputs), last, total


@case
def loops():
    linears, *grid = ([nn.Linear(4, 4) for _ in range(3)] for _ in range(3))
    return sequences(Loops(linears, [nn.LayerNorm(4) for _ in range(3)], grid, nn.Linear(4, 4)))


@bg.module
class Lists(bg.Module):
    down: list[nn.Linear]
    up: list[nn.Linear]
    experts: list[nn.Linear]
    cell: nn.Linear

    def mixed(self, x):
        chosen, total = x.argmax(-1, keepdims=True), x
        for number, expert in enumerate(self.experts):
            total = total + expert(x) * (chosen == number)
        return bg.concat([expert(total) for expert in self.experts], -1)

    def recurrent(self, x):
        state = x.sum(-1, keepdims=True).tanh() * x
        states = [state]
        for t in range(3):
            state = self.cell(state + x[..., t][..., None])
            states.append(state)
        return bg.stack(states)

    def plain_last(self, x):
        for i in range(len(self.down)):
            x = self.down[i](x)
            if i < len(self.down) - 1:
                x = F.relu(x)
        return x

    def forward(self, x):
        skips = []
        for layer in self.down:
            x = layer(x)
            skips.append(x)
            x = x.tanh()
        for layer in self.up:
            x = layer(x) + skips.pop()
        return self.mixed(x), self.recurrent(x), (self.plain_last(x), x > 0), x.argmax(-1)


@case
def lists():
    return sequences(Lists(*([nn.Linear(4, 4) for _ in range(3)] for _ in "abc"), nn.Linear(4, 4)))


@case
def chains():
    long = [layer for _ in range(6) for layer in (nn.Linear(4, 4), nn.Gelu())]
    short = nn.Sequential(nn.Linear(4, 4), F.relu, nn.Linear(4, 4), lambda x: x * 2)
    ends = nn.Softmax(), nn.Flatten(0, 1), nn.Flatten(0, 1)
    return sequences(nn.Sequential(nn.Sequential(long), short, nn.Sequential(), *ends))


@bg.module
class Scale(bg.Module):
    by: Param

    def forward(self, x, power=1):
        return x * self.by**power


@bg.module
class Ranks(bg.Module):
    scale: Scale
    embed: nn.Embedding

    def forward(self, x):
        found = (x > 0).astype("int32")
        rows = self.embed(found).sum(-1) + self.embed(found[0, 0]).sum(-1) + self.embed(found.max())
        return self.scale(x) + self.scale(x.mean(1), 2)[:, None] + self.scale(x, 3) + rows


@case
def ranks():
    return sequences(Ranks(Scale(Param(floats(4))), nn.Embedding(2, 4)))


@bg.module
class Option(bg.Module):
    r"""Text that must stay text: */ "quotes" {{ braces }} \u{41}.

    Args:
        x: indented, as code is in Markdown.

    ```
    panic!("a doc test")
    ```
    - a list
    that goes on lazily.
    """

    type: nn.Linear
    type_: nn.Linear
    device: nn.Linear
    LayerNorm: nn.LayerNorm
    größe: Param
    parts: dict[str, nn.Linear]
    either: nn.Linear | nn.LayerNorm
    act: Callable[[Tensor], Tensor]
    counts: Tensor = bg.field(persistent=True)
    label: str = 'a "b"\n\\ \u202e{}'
    kernel: tuple[int, int] = (3, 3)
    shift: int = -1
    limit: float | None = None

    def forward(self, fn, match):
        """One line,\rthen \u202eanother."""
        relu = F.relu(self.type(fn)) + self.type_(match)
        loop = self.LayerNorm(self.device(F.relu(relu))) * self.größe
        for part in self.parts.values():
            loop = part(loop)
        return {"self": self.act(self.either(loop)), "2": self.counts * self.shift}


@bg.module
class Linear(bg.Module):
    inner: Option

    def into(self, x):
        return x.sin()

    def forward(self, model, device):
        return self.inner(self.into(model), device)


@case
def names():
    linears = [nn.Linear(4, 4) for _ in range(7)]
    parts = dict(zip(["a-b", "0", "a b"], linears, strict=False))
    fields = nn.LayerNorm(4), Param(floats(4)), parts, linears[3], F.silu, Tensor([1, 2])
    inner = Option(*linears[4:], *fields)
    return sequences(Linear(inner), model=floats(2, 5, 4), device=floats(2, 5, 4).sin())


class Output(NamedTuple):
    states: Tensor
    last: nn.LstmState


@bg.module
class Stateful(bg.Module):
    lstm: nn.Lstm

    def run(self, x, state):
        states, last = self.lstm(x, state)
        return Output(states, last)

    def positions(self, length):
        return Tensor.arange(length).astype(float)[:, None]

    def step(self, x, state, doubled):
        out = self.run(x + self.positions(x.shape[1]), state)
        return {"out": out.states * (2 if doubled else 1), "state": out.last, "x": x}


@case
def records():
    inputs = {"x": floats(2, 5, 4), "state": nn.LstmState(floats(2, 3), -floats(2, 3))}
    dynamic = {"x": SEQUENCE, "state.cell": {0: "batch"}, "state.hidden": {0: "batch"}}
    return Case(Stateful(nn.Lstm(4, 3)), inputs | {"doubled": True}, dynamic, {"method": "step"})


@bg.module
class Masked(bg.Module):
    encoder: nn.TransformerEncoder
    plain: nn.TransformerEncoder
    feed: nn.PositionWiseFeedForward
    positions: nn.PositionalEncoding
    conv: nn.Conv1d

    def forward(self, x):
        padding = x[..., 0] > 0.5
        x = self.encoder(x, mask_pad=padding, causal=True) + self.plain(x, causal=True)
        x = self.feed(x) + self.positions.sinusoids[: x.shape[1]].mean(0)
        return self.conv(x.mT)


@case
def unlike_burn():
    """Layers that Burn has, set up or called in ways that it has not."""
    encoders = (nn.TransformerEncoder(4, 8, 2, 2) for _ in range(2))
    feed = nn.PositionWiseFeedForward(4, 8, activation=nn.PRelu())
    conv = nn.Conv1d(4, 2, 3, stride=2, padding="same", dilation=2)
    return sequences(Masked(*encoders, feed, nn.PositionalEncoding(4, 64), conv))


@case
def other_kernels():
    """Layers whose weights are no longer what their settings say."""
    down, up = nn.Conv1d(5, 5, 3, padding="same"), nn.ConvTranspose1d(5, 5, 3)
    down.weight, up.weight = Param(floats(5, 5, 5)), Param(floats(5, 5, 2))
    return Case(nn.Sequential(down, up), {"x": floats(2, 5, 4)})


@case
def root_layer():
    return sequences(nn.TransformerEncoderLayer(4, 8, 2))


TABLE = Tensor(np.random.default_rng(0).normal(size=(20, 4)))


@bg.module
class Constants(bg.Module):
    linear: nn.Linear

    def forward(self, x):
        x = F.dropout(self.linear(x), 0.25, training=self.training) * 3.14159
        return bg.where(Tensor(np.arange(20) % 3 == 0), x @ TABLE.T, Tensor([0.1, -2.0] * 10))


@case
def constants():
    return sequences(Constants(nn.Linear(4, 4)))


@case
def quantized():
    return sequences(Unit(nn.Linear(4, 4)).quantize_weights(bg.Quantizer()))


@case
def adapted():
    """With adapters that have trained, so that `weight` is not what the layer holds."""
    model = nn.Sequential(nn.TransformerEncoder(4, 8, 2, 3, dropout=0.0), nn.Linear(4, 4))
    model = nn.apply_lora(model, ["layers.1", "*.query", "*.value"], rank=2, alpha=4)
    trained = {path: floats(*x.shape) for path, x in model.named_params() if path.endswith(".b")}
    model.load_state_dict(model.state_dict() | trained)
    return sequences(model)


@case
def adapted_table():
    """An Embedding and the head that is tied to it, each with an adapter of its own."""
    model = nn.Sequential(nn.Embedding(7, 4), nn.TiedLinear(4, 7))
    model[1].weight = model[0].weight
    model = nn.apply_lora(model, "*", rank=2, alpha=4)
    trained = {path: floats(*x.shape) for path, x in model.named_params() if path.endswith(".b")}
    model.load_state_dict(model.state_dict() | trained)
    return sequences(model, x=tokens(7))


@bg.module
class Decoding(bg.Module):
    qkv: nn.Linear
    rotary: nn.RotaryEncoding

    def forward(self, x, keys, values):
        query, key, value = self.qkv(x)[:, None].split(3, -1)
        past = keys.shape[2]
        keys = bg.concat([keys, self.rotary(key, past)], 2)
        values = bg.concat([values, value], 2)
        return F.attention(self.rotary(query, past), keys, values, causal=True), keys, values


@case
def decoding():
    """A cache of keys and values that goes in and comes out."""
    inputs = {"x": floats(2, 2, 4), "keys": floats(2, 1, 3, 4), "values": floats(2, 1, 3, 4).sin()}
    dynamic = {"x": SEQUENCE} | {name: {0: "batch", 2: "past"} for name in ("keys", "values")}
    return Case(Decoding(nn.Linear(4, 12), nn.RotaryEncoding(64, 4)), inputs, dynamic)


@bg.module
class Called(bg.Module):
    """It has no `forward`, as in Equinox."""

    weight: Param
    bias: Param | None

    def __call__(self, x):
        """ """
        hidden = F.linear(x, self.weight, self.bias)
        return hidden.tanh() * hidden


@bg.module
class Tripled(nn.Sequential):
    def __call__(self, x):
        return super().__call__(x) * 3


@case
def called():
    return sequences(Tripled(*(Called(Param(floats(4, 4)), b) for b in (Param(floats(4)), None))))


def _of_dtype(dtype):
    layers = nn.Linear(4, 4, dtype=dtype), nn.LayerNorm(4, dtype=dtype), nn.RmsNorm(4, dtype=dtype)
    chain = nn.Sequential(*layers, lambda x: x + Tensor.ones(4, dtype).cumsum(0))
    return sequences(chain, x=floats(2, 5, 4).astype(dtype))


@case
def doubles():
    return _of_dtype("float64")


@case
def halves():
    return _of_dtype("float16")


@case
def long_tokens():
    return sequences(tagger().model, tokens=tokens().astype("int64"))


def readme_case(scaled=True):
    """The class on the README's first screen."""
    names = {"__name__": __name__}
    source = re.search(r"```python\n(.*?)```", README, re.S)[1]
    linecache.cache["<README>"] = (len(source), None, source.splitlines(True), "<README>")
    exec(compile(source, "<README>", "exec"), names)
    model = names["Net"](nn.Linear(2, 16), nn.Linear(16, 2), Param(floats(2)) if scaled else None)
    return Case(model, {"x": floats(4, 2)})


def load_as_readme_says(model, crate, file):
    """Load one of the crate's files with the line of Python that its README gives."""
    line = re.search(r"```python\nmodel = (.*)\n", (crate / "README.md").read_text("utf-8"))[1]
    return eval(line.replace('"trained.bpk"', repr(str(crate / file))), {"model": model})


@bg.module
class Unalike(bg.Module):
    """Its modules differ in more numbers than Clippy allows parameters."""

    a: nn.Linear
    b: nn.Linear
    c: nn.Linear
    d: nn.Linear
    e: nn.Linear
    f: nn.Linear

    def forward(self, x):
        return self.f(self.e(self.d(self.c(self.b(self.a(x))))))


@case
def unalike():
    def chain(*sizes):
        return Unalike(*map(nn.Linear, sizes, sizes[1:]))

    return sequences(nn.Sequential(chain(4, 5, 3, 7, 2, 9, 6), chain(6, 2, 5, 3, 7, 4, 11)))
