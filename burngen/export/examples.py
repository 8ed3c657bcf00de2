"""The user's example inputs, and what plain Python computes for them and for other sizes."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np

from burngen.backend.registry import is_jax_array
from burngen.backend.sizes import Dim, Size, evaluate
from burngen.base import Module
from burngen.containers import Entries, children, mapped
from burngen.core import surgery
from burngen.core.schema import is_module
from burngen.errors import ArgumentError, ExportError
from burngen.export.graph import CodePlace, Sample, refusal
from burngen.export.nesting import map_tensors
from burngen.export.recording import is_users
from burngen.tensor import Tensor

Dynamic: TypeAlias = Mapping[str, Mapping[int, str]]


def own_call(cls: type) -> Any:
    """The `__call__` of a class such as BiLstm. None if that only passes `*args` to `forward`."""
    function = cls.__call__
    if not inspect.isfunction(function) or function.__qualname__ == "Module.__call__":
        return None
    kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
    passes_on = kinds[1:2] == [inspect.Parameter.VAR_POSITIONAL]
    return None if passes_on and inspect.isfunction(getattr(cls, "forward", None)) else function


def method_of(model: Module, method: str) -> Any:
    """The bound method. For `"forward"` that is `__call__`, in a class that has its own."""
    found = getattr(model, method, None)
    if method == "forward" and own_call(type(model)):
        return cast(Any, model).__call__
    if not callable(found):
        raise ArgumentError(f"{type(model).__name__} has no method {method!r} to export.")
    return found


def tensors_in(item: Any, prefix: str = "") -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    map_tensors(item, lambda path, tensor: found.setdefault(path, tensor), prefix)
    return found


def outputs_in(result: Any, taken: Mapping[str, Any]) -> dict[str, Tensor]:
    """The tensors in a result, named by their keys or fields if they have any."""
    named = not isinstance(result, Tensor | list | tuple) or hasattr(result, "_fields")
    found = tensors_in(result, "" if named else "output")
    return {f"output.{name}" if name in taken else name: x for name, x in found.items()}


@dataclass(frozen=True)
class Example:
    """The arguments of the exported method, by name, and the shape of each tensor in them."""

    arguments: dict[str, Any]
    shapes: dict[str, tuple[Dim, ...]]
    sizes: dict[str, int]
    """What each label stands for in the example."""

    @staticmethod
    def of(function: Any, inputs: Any, dynamic: Dynamic | None) -> Example:
        arguments = _arguments(function, inputs)
        tensors = tensors_in(arguments)
        if dynamic is None:
            dynamic = {name: {0: "batch"} for name, x in tensors.items() if x.ndim}
        shapes: dict[str, list[Dim]] = {name: list(x.shape) for name, x in tensors.items()}
        sizes: dict[str, int] = {}
        for name, axis, label in _axes(dynamic, tensors):
            size = tensors[name].shape[axis]
            if size == 0 or sizes.setdefault(label, size) != size:
                raise ArgumentError(
                    f"dynamic: axes labelled {label!r} need one size of 1 or more, but axis {axis} "
                    f"of {name} has {size}, not {sizes.get(label, 1)}. Name the axes that vary, "
                    "as in dynamic={'x': {0: 'batch'}}, with a label for each size."
                )
            shapes[name][axis] = Size.of(label)
        return Example(arguments, {name: tuple(each) for name, each in shapes.items()}, sizes)

    def call(self, function: Any, arguments: dict[str, Any]) -> Any:
        signature = inspect.signature(function)
        first = [n for n, p in signature.parameters.items() if p.kind is p.POSITIONAL_ONLY]
        rest = {name: value for name, value in arguments.items() if name not in first}
        return function(*(arguments[name] for name in first if name in arguments), **rest)

    def sample(self, model: Module, method: str, sizes: Mapping[str, int]) -> Sample:
        """Run the model on the example's own values, cut or repeated so that they stay valid."""

        def resized(name: str, x: Tensor) -> Tensor:
            spans = (np.arange(evaluate(size, sizes)) for size in self.shapes[name])
            return Tensor(x.numpy()[np.ix_(*map(np.mod, spans, x.shape))], x.dtype)

        arguments = map_tensors(self.arguments, resized)
        inputs = {name: x.numpy() for name, x in tensors_in(arguments).items()}
        result = self.call(method_of(surgery.in_mode(model, inference=True), method), arguments)
        return Sample(inputs, {name: x.numpy() for name, x in outputs_in(result, inputs).items()})

    def other_samples(self, model: Module, method: str) -> list[Sample]:
        """One with every dynamic axis at another size, and one with all at 1 if that runs."""
        if not self.sizes:
            return []
        sizes = {label: size + 1 + at for at, (label, size) in enumerate(self.sizes.items())}
        try:
            other = self.sample(model, method, sizes)
        except Exception:  # The model may have a limit, or need a multiple of something.
            sizes = self.sizes
            for label, n in self.sizes.items():
                for size in filter(None, (n + 1, n // 2, n - 1, 2 * n)):
                    try:
                        other = self.sample(model, method, sizes | {label: size})
                        sizes = sizes | {label: size}
                        break
                    except Exception as error:
                        last = error
                else:
                    raise failure(
                        f"The axis {label!r} is to be dynamic, but the model runs only at the "
                        f"example's size {n}. Take the size from x.shape, or leave the axis out "
                        f"of `dynamic`. At size {size}: {last}",
                        last,
                    ) from last
        samples, ones = [other], dict.fromkeys(sizes, 1)
        if ones not in (sizes, self.sizes):
            with contextlib.suppress(Exception):
                samples.append(self.sample(model, method, ones))
        return samples


def failure(message: str, error: BaseException) -> ExportError:
    """An ExportError at the user's last line in the traceback of `error`."""
    places, step = [], error.__traceback__
    while step is not None:
        places += [CodePlace(step.tb_frame.f_code, step.tb_lasti, 0)] * is_users(step.tb_frame)
        step = step.tb_next
    return refusal(message, places)


def _arguments(function: Any, inputs: Any) -> dict[str, Any]:
    signature = inspect.signature(function)
    name, parameters = getattr(function, "__name__", "forward"), list(signature.parameters)
    if not isinstance(inputs, Mapping):
        if not (_is_array(inputs) or isinstance(inputs, Tensor)) or not parameters:
            raise ArgumentError(
                f"inputs must be a tensor, or a dict by the names of {name}'s parameters "
                f"{parameters}, got {type(inputs).__name__}."
            )
        inputs = {parameters[0]: inputs}
    try:
        loose = [
            p.replace(kind=p.POSITIONAL_OR_KEYWORD) if p.kind is p.POSITIONAL_ONLY else p
            for p in signature.parameters.values()
        ]
        signature.replace(parameters=loose).bind(**inputs)
    except TypeError as error:
        raise ArgumentError(
            f"The inputs {list(inputs)} do not fit {name}, which takes {parameters}: {error}."
        ) from None
    names = [*(each for each in parameters if each in inputs), *inputs]
    return {each: mapped(inputs[each], _as_tensor, _inside) for each in names}


def _inside(item: Any) -> Entries | None:
    """An array in a module is one of its constants, so modules stay closed."""
    return None if is_module(item) else children(item)


def _is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) or is_jax_array(item)


def _as_tensor(_: str, item: Any) -> Any:
    """An array becomes a tensor of its own dtype. Left as it is, it would be baked in."""
    if _is_array(item):
        return Tensor(np.asarray(item), item.dtype if item.dtype.kind in "iu" else None)
    return item


def _axes(dynamic: Dynamic, tensors: Mapping[str, Tensor]) -> list[tuple[str, int, str]]:
    if not isinstance(dynamic, Mapping) or not all(
        isinstance(v, Mapping) for v in dynamic.values()
    ):
        raise ArgumentError(f"dynamic must look like {{'x': {{0: 'batch'}}}}, got {dynamic!r}.")
    found = [(name, axis, label) for name, axes in dynamic.items() for axis, label in axes.items()]
    for name, axis, label in found:
        if name not in tensors:
            raise ArgumentError(f"dynamic: {name!r} is none of the input tensors {list(tensors)}.")
        if type(axis) is not int or not -tensors[name].ndim <= axis < tensors[name].ndim:
            raise ArgumentError(
                f"dynamic: {name} of shape {tensors[name].shape} has no axis {axis!r}."
            )
        if not (isinstance(label, str) and label.isascii() and label.isidentifier()):
            raise ArgumentError(f"dynamic: a label must be a name such as 'batch', got {label!r}.")
    return found
