"""Models made of the lines in `cases.py`: one line alone, or a seeded random chain of them.

A `Program` is real source in a file, as a user's model is, so it serves every target.
"""

import importlib.util
import math
import random
import re
import sys
from dataclasses import dataclass

import numpy as np

import burngen as bg
from burngen import Tensor, nn, xp
from burngen.export.examples import tensors_in
from burngen.nn import functional as F
from tests.export.cases import CASES, FIELDS

SIZES = [(2, 5), (3, 8), (1, 1), (1, 2)]
"""Pairs of batch and length: the example's, and then others."""
INPUT = re.compile(r"(?<![\w.'\"])(x|y|i|j|m|n|image|heads)\b")
HEADER = """\
import math

import numpy as np

import burngen as bg
from burngen import Param, Tensor, nn, xp
from burngen.nn import functional as F


@bg.module
class Program(bg.Module):
"""
NAMES = {"math": math, "np": np, "bg": bg, "Param": bg.Param, "Tensor": Tensor, "nn": nn, "F": F}
NAMES["xp"] = xp


def all_inputs(batch, length):
    rng, shape = np.random.default_rng([batch, length]), (batch, length, 6)
    arrays = {name: rng.normal(size=shape) for name in "xy"}
    arrays |= {name: rng.integers(-3, 6, shape) for name in "ij"}
    arrays |= {name: rng.random(shape) < 0.4 for name in "mn"}
    arrays["image"] = rng.normal(size=(batch, 4, length + 3, 6))
    arrays["heads"] = rng.normal(size=(batch, 2, length, 3))
    return {name: Tensor(array, device="numpy") for name, array in arrays.items()}


def field(name):
    """A field's value, with weights and statistics that are not their plain initial ones."""
    with bg.use_backend("numpy"):
        bg.seed(list(FIELDS).index(name))
        value = eval(FIELDS[name], NAMES)
        if isinstance(value, bg.Module) and (state := value.state_dict()):
            rng = np.random.default_rng(0)
            value.load_state_dict({k: v + rng.uniform(0, 0.2, v.shape) for k, v in state.items()})
    return value


@dataclass(frozen=True)
class Program:
    """The lines of a `forward`, of which the last returns."""

    lines: tuple[str, ...]

    @property
    def parameters(self):
        return list(dict.fromkeys(INPUT.findall("\n".join(self.lines))))

    @property
    def dynamic(self):
        axes = {"image": {0: "batch", 2: "height"}, "heads": {0: "batch", 2: "length"}}
        return {name: axes.get(name, {0: "batch", 1: "length"}) for name in self.parameters}

    def inputs(self, batch=SIZES[0][0], length=SIZES[0][1]):
        return {name: all_inputs(batch, length)[name] for name in self.parameters}

    def model(self, folder, name="program"):
        """Write the class to a file in `folder`, import it, and build it."""
        used = re.findall(r"self\.(\w+)", "\n".join(self.lines))
        fields = [each for each in FIELDS if each in used]
        parameters = "".join(f", {each}: Tensor" for each in self.parameters)
        path = folder / f"{name}.py"
        path.write_text(
            HEADER
            + "".join(f"    {each}: {_annotation(each)}\n" for each in fields)
            + f"\n    def forward(self{parameters}):\n"
            + "".join(f"        {line}\n" for line in self.lines)
        )
        spec = importlib.util.spec_from_file_location(f"exported_{name}", path)
        sys.modules[spec.name] = loaded = importlib.util.module_from_spec(spec)
        exec(compile(path.read_text(), path, "exec"), vars(loaded))
        return loaded.Program(*map(field, fields))


def _annotation(name):
    return FIELDS[name].partition("(")[0].removesuffix(".random")


def single(case):
    return Program((f"return {case}",))


class _Fields:
    """Stands for `self` while a random program is tried out."""

    training = False

    def __getattr__(self, name):
        value = field(name)
        setattr(self, name, value.valid() if isinstance(value, bg.Module) else value)
        return getattr(self, name)


def random_program(seed, steps=8, cases=CASES):
    """Lines of `cases` that feed on one another's results, whatever shapes those have.

    A line is kept if it runs at all `SIZES`, and rounding cannot change its result by much.
    """
    rng, fields = random.Random(seed), _Fields()
    scopes = [all_inputs(*sizes) for sizes in SIZES]
    lines, unused = [], []
    while len(lines) < steps:
        name, case = f"v{len(lines)}", rng.choice(cases)
        for _ in range(4):
            chosen = {each: _like(rng, scopes[0], each) for each in INPUT.findall(case)}
            line = INPUT.sub(lambda match, chosen=chosen: chosen[match[0]], case)
            results = [_steady(line, scope, fields) for scope in scopes]
            if all(result is not None for result in results):
                for scope, result in zip(scopes, results, strict=True):
                    scope[name] = result
                lines.append(f"{name} = {line}")
                unused = [each for each in unused if each not in chosen.values()] + [name]
                break
    return Program((*lines, f"return {', '.join(unused)}"))


def _like(rng, scope, name):
    """A variable that holds the same kind of numbers as the input `name`: mostly a late one."""
    kind = scope[name].dtype.kind
    made = [k for k, x in scope.items() if k[0] == "v" and isinstance(x, Tensor)]
    alike = [each for each in made if scope[each].dtype.kind == kind]
    return rng.choice([name, *alike, *alike[-2:] * 2])


def _steady(line, scope, fields):
    """The line's result, or None if it fails, grows large, or hangs on the last digits."""
    rng = np.random.default_rng(0)

    def shaken(x):
        floats = isinstance(x, Tensor) and x.dtype.kind == "f"
        return (
            x + Tensor(rng.uniform(-1e-5, 1e-5, x.shape) * (x.numpy() != 0), x.dtype)
            if floats
            else x
        )

    used = {name: x for name, x in scope.items() if re.search(rf"\b{name}\b", line)}
    try:
        with bg.use_backend("numpy"):
            result, *others = (
                eval(line, NAMES | values | {"self": fields})
                for values in [used, *({k: shaken(x) for k, x in used.items()} for _ in range(3))]
            )
    except (bg.BurngenError, IndexError, ValueError):
        return None
    for other in others:
        for a, b in zip(tensors_in(result).values(), tensors_in(other).values(), strict=True):
            a, b = a.numpy().astype(float), b.numpy().astype(float)
            if a.size > 20_000 or not (np.all(abs(a) < 1e3) and np.allclose(a, b, 1e-3, 1e-3)):
                return None
    return result
