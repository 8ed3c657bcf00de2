"""The inputs on which a port is observed and compared, and PyTorch's side of running them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from burngen import containers
from burngen.backend.context import override
from burngen.backend.sizes import evaluate
from burngen.errors import ArgumentError
from burngen.export.dynamic import Dynamic
from burngen.export.examples import Example
from burngen.export.nesting import map_tensors
from burngen.export.samples import moved, resized
from burngen.nn import functional as F
from burngen.port import layers
from burngen.port.units import gets_class
from burngen.tensor import Tensor
from burngen.tensor.dtypes import is_float

EXAMPLE, OTHER_INPUTS = "on the example", "on other inputs"
_DRAWS = re.compile("randn?(_like)?|randint|uniform_|normal_|bernoulli_?|dropout")


@dataclass(frozen=True)
class Trial:
    """One call, with PyTorch's tensors.

    Attributes:
        occasion: Where a difference was found, as in "on the example".
        is_needed: Whether the port must run it, or may leave a line of it to the user.
        expected: PyTorch's result, once it has run.
        is_random: Whether PyTorch then drew numbers that the port is not given.
    """

    method: str
    arguments: dict[str, Any]
    occasion: str = EXAMPLE
    is_needed: bool = True
    is_training: bool = False
    expected: Any = None
    is_random: bool = False

    def copied(self, change: Callable[[torch.Tensor], Any] = torch.clone) -> dict[str, Any]:
        return map_torch(self.arguments, change)  # type: ignore[no-any-return]


def map_torch(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    return containers.mapped(value, lambda _, x: change(x) if isinstance(x, torch.Tensor) else x)


def to_burngen(tensor: torch.Tensor) -> Tensor:
    tensor = tensor.detach().cpu()
    array = (tensor.float() if tensor.is_floating_point() else tensor).numpy().copy()
    return Tensor(array, array.dtype, "numpy")


def example_of(model: Any, method: str, inputs: Any, dynamic: Dynamic | None) -> Example:
    function = getattr(model, method, None)
    if not callable(function) or getattr(function, "__name__", "") == "_forward_unimplemented":
        raise ArgumentError(f"{type(model).__name__} has no method {method!r} to port.")
    return Example.of(function, map_torch(inputs, to_burngen), dynamic)


def trials_of(model: Any, method: str, example: Example) -> list[Trial]:
    """The example, and then those of the others that PyTorch accepts."""
    first = Trial(method, _as_torch(example.arguments))
    try:
        first = run(model, first)
    except Exception as error:
        raise ArgumentError(
            f"{type(model).__name__}.{method} rejects the example in PyTorch: "
            f"{type(error).__name__}: {error}\nPass inputs on which it runs."
        ) from error
    rng, shapes = np.random.default_rng(0), example.shapes()

    found = [first]

    def add(*candidates: Trial) -> None:
        """Add the first that PyTorch accepts, if any."""
        for trial in candidates:
            with contextlib.suppress(Exception):
                return found.append(run(model, trial))

    def at(sizes: dict[str, int]) -> Trial:
        sized = {name: [evaluate(n, sizes) for n in shape] for name, shape in shapes.items()}
        arguments = map_tensors(example.arguments, lambda name, x: resized(x, sized[name]))
        changed = ", ".join(f"{x}={n}" for x, n in sizes.items() if n != example.sizes[x])
        return Trial(method, _as_torch(arguments), f"at {changed}")

    for scale in (1, 3):
        arguments = map_tensors(example.arguments, functools.partial(_other, rng, scale))
        add(Trial(method, _as_torch(arguments), OTHER_INPUTS))
    for label, size in example.sizes.items():
        for targets in ([size + 1, 2 * size], [size // 2 or 2 * size + 1, size - 1]):
            others = [one for one in targets if one not in (0, size)]
            add(*map(at, moved(label, others, example.sizes, example.sizes)))
    defaults = inspect.signature(getattr(model, method)).parameters
    for name, value in first.arguments.items():
        rest = {key: one for key, one in first.arguments.items() if key != name}
        if name in defaults and defaults[name].default is None and value is not None:
            add(Trial(method, rest, f"without {name}", is_needed=False))
        elif isinstance(value, bool):
            other = rest | {name: not value}
            add(Trial(method, other, f"with {name}={not value}", is_needed=False))
    add(replace(first, occasion="in training", is_needed=False, is_training=True))
    return found


def run(model: Any, trial: Trial, *, tape: bool = False) -> Trial:
    """The trial with PyTorch's result, for which its hooks and decorators run too."""
    function = model if trial.method == "forward" else getattr(model, trial.method)
    with running(model, trial), torch.set_grad_enabled(tape):
        state = torch.get_rng_state()
        result = function(**trial.copied())
        is_random = not torch.equal(state, torch.get_rng_state())
        return replace(trial, expected=result, is_random=is_random)


@contextlib.contextmanager
def running(model: Any, trial: Trial) -> Iterator[None]:
    """Set the mode, and afterwards undo what the call did to the model's state.

    Only the user's classes train: built-in layers have no code to port.
    """
    states = [(one, dict(vars(one))) for one in model.modules()]
    model.train(trial.is_training)
    for module, _ in states:
        module._buffers = dict(map_torch(module._buffers, torch.clone))
        module.training &= gets_class(module) or not trial.is_training
    try:
        with same_noise(), _Noise():
            yield
    finally:
        for module, attributes in states:
            rank = {key: one for key, one in vars(module).items() if key == layers.RANK}
            vars(module).clear()
            vars(module).update(attributes | rank)


def same_noise() -> contextlib.AbstractContextManager[None]:
    """Within it, burngen draws the same numbers each time, and the user's stream stays as it is."""
    return override(keys=None, private_draws=(0, 0))


class _Noise(TorchFunctionMode):  # type: ignore[misc]
    """Gives PyTorch the random numbers that the port will draw, so that the two can be compared."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        state = torch.get_rng_state() if _DRAWS.fullmatch(name) else None
        result = func(*args, **kwargs)
        if state is None:
            return result
        is_dropping = kwargs.get("training") and kwargs.get("p")
        if name in ("rand", "rand_like") or (name == "uniform_" and not args[1:] and not kwargs):
            drawn = Tensor.random(result.shape)
        elif name in ("randn", "randn_like") or (name == "normal_" and not args[1:] and not kwargs):
            drawn = Tensor.random(result.shape, "normal")
        elif name == "randint" and (bounds := [x for x in args if isinstance(x, int)]):
            low, high = [0, *bounds][-2:]
            drawn = (Tensor.random(result.shape) * (high - low)).astype(int) + low
        elif name == "bernoulli_" or (name == "bernoulli" and not kwargs):
            chance = kwargs.get("p", args[-1])
            drawn = Tensor.random(result.shape) < np.asarray(chance, np.float32)
        elif name == "dropout" and is_dropping and not kwargs.get("inplace"):
            torch.set_rng_state(state)
            return args[0] * _as_torch(F.dropout(Tensor.ones(result.shape), kwargs["p"]))
        else:
            return result
        torch.set_rng_state(state)
        result.detach().copy_(_as_torch(drawn))
        return result


def _as_torch(value: Any) -> Any:
    def one(path: str, x: Tensor) -> torch.Tensor:
        return torch.from_numpy(np.array(x.numpy(), "float32" if is_float(x.dtype) else None))

    return map_tensors(value, one)


def _other(rng: np.random.Generator, scale: int, path: str, x: Tensor) -> Tensor:
    """Other values like those of `x`. What may be a mask stays, since few others are valid."""
    values = x.numpy()
    if values.dtype.kind == "f" and values.size and np.isfinite(values).all():
        if scale == 1:
            return Tensor(rng.permutation(values.ravel()).reshape(x.shape), x.dtype)
        return Tensor(rng.normal(0, scale * (values.std() or 1), x.shape), x.dtype)
    if values.dtype.kind in "iu" and values.size and values.max() > 1:
        return Tensor(rng.integers(values.min(), values.max() + 1, x.shape), x.dtype)
    return x
