"""The user's example inputs, and the labels of their dynamic axes."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import numpy as np

from burngen.backend.registry import is_jax_array
from burngen.backend.sizes import Dim, MayBeZero, Size
from burngen.base import Module
from burngen.containers import leaves, mapped
from burngen.errors import ArgumentError, ExportError
from burngen.export.caches import Slots, with_caches
from burngen.export.dynamic import Dynamic, labels_of, sizes_of
from burngen.export.graph import CodePlace, refusal
from burngen.export.nesting import map_tensors, outside_modules
from burngen.export.recording import is_users
from burngen.nn.attention_cache import AttentionCache
from burngen.tensor import Tensor

FixedSize: TypeAlias = tuple[str, int, int]
"""A parameter, an axis of its tensors or else `LENGTH`, and the size that the example has there."""
LENGTH = -1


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
    if not isinstance(method, str):
        raise ArgumentError(
            f"method must be one name, got {method!r}. An ONNX file holds one method, so export "
            "each to a file of its own."
        )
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
    # A cache that is returned has outputs of its own.
    result = mapped(
        result, lambda _, x: None if isinstance(x, AttentionCache) else x, outside_modules
    )
    found = tensors_in(result, "" if named else "output")
    return {f"output.{name}" if name in taken else name: x for name, x in found.items()}


@dataclass(frozen=True)
class Example:
    """The arguments of the exported method, by name, and the dynamic axes of its tensors."""

    arguments: dict[str, Any]
    """A cache is there as its `Slots`."""
    labels: dict[str, dict[int, tuple[str, ...]]]
    """For each tensor and dynamic axis, the labels whose sum is its size."""
    sizes: dict[str, int]
    """What each label stands for in the example."""
    caches: tuple[str, ...]

    @staticmethod
    def of(function: Any, inputs: Any, dynamic: Dynamic | None) -> Example:
        arguments = _arguments(function, inputs)
        tensors, caches = tensors_in(arguments), tuple(with_caches(arguments, lambda *_: None)[1])
        labels = labels_of(dynamic, {name: x.shape for name, x in tensors.items()}, caches)
        return Example(arguments, labels, sizes_of(labels, tensors), caches)

    def shapes(self, zeros: Collection[str] = ()) -> dict[str, tuple[Dim, ...]]:
        """The shape of each tensor, in which the labels in `zeros` may be 0."""
        sizes = {one: Size.of(MayBeZero(one) if one in zeros else one) for one in self.sizes}
        return {
            name: tuple(
                sum(sizes[one] for one in labelled[axis]) if axis in labelled else size
                for axis, size in enumerate(x.shape)
            )
            for name, x in tensors_in(self.arguments).items()
            for labelled in [self.labels[name]]
        }

    def resized(self, sizes: Mapping[FixedSize, int]) -> Example:
        """An example of zeros, with these sizes in place of the fixed ones."""
        arguments, labels = dict(self.arguments), dict(self.labels)
        for name, given in self.arguments.items():
            if type(given) is list and given:
                count = sizes.get((name, LENGTH, len(given)), len(given))
                arguments[name] = [given[min(at, len(given) - 1)] for at in range(count)]
                for at, path in itertools.product(range(len(given), count), tensors_in(given[-1])):
                    last = f"{name}.{len(given) - 1}.{path}".rstrip(".")
                    labels[f"{name}.{at}.{path}".rstrip(".")] = labels[last]

        def zeros(path: str, x: Tensor) -> Tensor:
            axes = ((path.partition(".")[0], *one) for one in enumerate(x.shape))
            shape = [
                n if at in labels[path] else sizes.get((name, at, n), n) for name, at, n in axes
            ]
            return Tensor.zeros(shape, x.dtype)

        return replace(self, arguments=map_tensors(arguments, zeros), labels=labels)

    def call(self, function: Any, arguments: dict[str, Any]) -> Any:
        signature = inspect.signature(function)
        first = [n for n, p in signature.parameters.items() if p.kind is p.POSITIONAL_ONLY]
        rest = {name: value for name, value in arguments.items() if name not in first}
        return function(*(arguments[name] for name in first if name in arguments), **rest)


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
    caches = [id(x) for x in leaves(dict(inputs), outside_modules) if isinstance(x, AttentionCache)]
    if len(set(caches)) < len(caches):
        raise ArgumentError("The inputs hold one AttentionCache twice. Make one for each layer.")
    return {each: mapped(inputs[each], _as_input, outside_modules, each) for each in names}


def _is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) or is_jax_array(item)


def _as_input(name: str, item: Any) -> Any:
    """An array becomes a tensor of its own dtype. Left as it is, it would be baked in."""
    if isinstance(item, AttentionCache):
        return Slots.of(name, item)
    if _is_array(item):
        return Tensor(np.asarray(item), item.dtype if item.dtype.kind in "iu" else None)
    return item
