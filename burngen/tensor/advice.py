"""Our spelling for PyTorch's habits, given in the error that they raise. None of them works."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from burngen.errors import DTypeError
from burngen.tensor.dtypes import DType, is_float

_P = ParamSpec("_P")
_R = TypeVar("_R")

TENSOR_HABITS = {
    "amax": "t.max(axis)",
    "amin": "t.min(axis)",
    "bfloat16": 't.astype("bfloat16")',
    "bmm": "a @ b",
    "bool": "t.astype(bool)",
    "clamp": "t.clip(min, max)",
    "clone": "t itself: tensors are immutable",
    "contiguous": "t itself: reshape copies if it must",
    "cpu": 't.to_device("numpy")',
    "cuda": 't.to_device("jax:gpu:0")',
    "dim": "t.ndim",
    "expand_as": "t.expand(other.shape)",
    "float": "t.astype(float)",
    "half": 't.astype("float16")',
    "index_add": "t.at[index].add(value)",
    "index_put": "t.at[index].set(value)",
    "long": "t.astype(int)",
    "masked_fill": "t.mask_fill(mask, value)",
    "masked_fill_": "t = t.mask_fill(mask, value)",
    "multinomial": "t.log().categorical()",
    "numel": "t.size",
    "permute": "t.transpose(*axes)",
    "pow": "t ** exponent",
    "randn": 'Tensor.random(shape, "normal")',
    "randperm": "Tensor.permutation(n)",
    "relu": "F.relu(t), from burngen.nn.functional",
    "repeat_interleave": "t.repeat(repeats, axis)",
    "requires_grad": "t.is_require_grad",
    "requires_grad_": "t = t.require_grad()",
    "scatter": "t.at[index].set(value)",
    "scatter_add": "t.at[index].add(value)",
    "sigmoid": "F.sigmoid(t), from burngen.nn.functional",
    "split_with_sizes": "t.split_sizes(sizes, axis)",
    "to": "t.to_device(device) or t.astype(dtype)",
    "view": "t.reshape(*shape)",
}

MODULE_HABITS = {
    "children": "bg.named_modules(model)",
    "cpu": 'model = model.to_device("numpy")',
    "cuda": 'model = model.to_device("jax:gpu:0")',
    "eval": "model = model.valid(), which returns a twin for inference",
    "half": 'model = model.map(lambda weight: weight.astype("float16"))',
    "named_parameters": "model.named_params()",
    "parameters": "model.named_params(). An optimizer takes none: model = opt.step(model, grads)",
    "requires_grad_": "model = model.freeze(glob) or model.unfreeze(glob)",
    "to": "model = model.to_device(device), or model.map(lambda weight: weight.astype(dtype))",
    "zero_grad": "nothing: backward() returns new gradients each time",
}

OPTIMIZER_HABITS = {"zero_grad": MODULE_HABITS["zero_grad"]}

# Python itself suggests the names that are close to ours, such as Relu for ReLU.
NN_HABITS = {
    "BCELoss": "F.binary_cross_entropy, from burngen.nn.functional",
    "BCEWithLogitsLoss": "F.binary_cross_entropy_with_logits, from burngen.nn.functional",
    "CrossEntropyLoss": "F.cross_entropy, from burngen.nn.functional",
    "MSELoss": "F.mse_loss, from burngen.nn.functional",
    "Module": "bg.Module, with the decorator @bg.module",
    "ModuleDict": "a plain dict, in a field such as `heads: dict[str, nn.Linear]`",
    "ModuleList": "a plain list, in a field such as `layers: list[nn.Linear]`",
    "Parameter": "bg.Param",
    "Upsample": "nn.Interpolate2d, or F.interpolate for PyTorch's defaults",
}

_KEYWORDS = {
    "dim": "axis",
    "dims": "axis",
    "dim0": "axis1",
    "dim1": "axis2",
    "keepdim": "keepdims",
    "start_dim": "start_axis",
    "end_dim": "end_axis",
    "unbiased": "ddof",
    "correction": "ddof",
    "diagonal": "k",
    "p": "ord",
    "index": "indices",
}


class Absent:
    """A class attribute that is not there, and says what to write instead.

    `__getattr__` could do this too, but it would slow down every attribute of the class.
    """

    def __init__(self, name: str, spelling: str, on_class: bool) -> None:
        self._name, self._spelling, self._on_class = name, spelling, on_class

    def __get__(self, instance: object, cls: type) -> Any:
        if (found := _written(cls, self._name)) is not None:  # By a mixin that comes later.
            member = vars(found)[self._name]
            bind = getattr(type(member), "__get__", None)
            return member if bind is None else bind(member, instance, cls)
        if instance is None and not self._on_class:
            return self
        raise AttributeError(
            f"{cls.__name__} has no attribute {self._name!r}. Use {self._spelling}."
        )


def advise_on_attributes(cls: type, habits: Mapping[str, str], *, on_class: bool = True) -> None:
    """Make each name in `habits` that `cls` lacks raise an AttributeError with its advice.

    Without `on_class`, only instances raise: IPython's autoreload reads all that a class holds.
    """
    taken = set(dir(cls))
    for name, spelling in habits.items():
        if name not in taken:
            setattr(cls, name, Absent(name, spelling, on_class))
    if _written(cls, "__dir__") is object:
        cls.__dir__ = _dir  # type: ignore[method-assign, assignment]


def _dir(self: object) -> list[str]:
    """Keeps the absent names out of tab completion."""
    own = getattr(self, "__dict__", ())
    return [name for name in object.__dir__(self) if name in own or _written(type(self), name)]


def _written(cls: type, name: str) -> type | None:
    """The first of `cls` and its bases that really has the attribute."""
    holders = (base for base in cls.__mro__ if name in vars(base))
    return next((base for base in holders if not isinstance(vars(base)[name], Absent)), None)


def advise_on_arguments(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let `function` answer PyTorch's arguments, such as `dim=` or separate sizes, with its own."""

    @functools.wraps(function)
    def advised(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError):  # Further sizes are taken for a dtype and a device.
            check_arguments(function, args, kwargs)
            raise

    return advised


def check_arguments(function: Callable[..., Any], args: Any, given: Mapping[str, object]) -> None:
    """Raise with our spelling if a call that failed has used PyTorch's."""
    known, name = inspect.signature(function).parameters, function.__qualname__
    name = name.removesuffix(".__init__")
    if (
        "shape" in known
        and len(args) > 1 + ("value" in known)
        and all(type(size) is int for size in args)
    ):
        example = "(3, 4), value" if "value" in known else "(3, 4)"
        raise DTypeError(
            f"{name}: expected the shape as one tuple, as in Tensor.{name}({example}), "
            f"got {len(args)} integers."
        ) from None
    wrong = [f"{_KEYWORDS[x]}= for {x}=" for x in given if _KEYWORDS.get(x) in known]
    if "requires_grad" in given:
        wrong.append(".require_grad() on the result for requires_grad=")
    if wrong:
        raise TypeError(
            f"{name}: tensors are spelled as NumPy is. Write {', '.join(wrong)}."
        ) from None


def mask_advice(dtype: DType) -> str:
    """How to make a bool mask, true where masked, from a mask of numbers."""
    ones = "with ones on the real tokens, pass `mask == 0`."
    if not is_float(dtype):
        return f"For a mask {ones}"
    return (
        "For an additive mask, with 0 on the real tokens and -inf or a very low number elsewhere, "
        f"pass `mask < 0`. For one {ones}"
    )
