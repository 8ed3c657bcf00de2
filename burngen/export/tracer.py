"""Runs a twin of the model on stand-ins, and makes a node of each call of one of its modules."""

from __future__ import annotations

import functools
import inspect
import reprlib
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any, cast

from burngen import containers
from burngen.backend.context import context, override
from burngen.backend.formulas import traced
from burngen.backend.graph_backend import Scalar, StandIn
from burngen.backend.lengths import dim, length
from burngen.base import Module
from burngen.containers import join, leaves
from burngen.core import calls, surgery, tree
from burngen.core.builders import Rebuild
from burngen.core.schema import is_built_in, is_module, schema_of
from burngen.errors import ExportError
from burngen.export.caches import CacheStandIn, present, with_caches
from burngen.export.examples import Example, method_of, outputs_in, own_call, tensors_in
from burngen.export.graph import Cache, Call, CodePlace, Graph, Value, Weight, parts_of, refusal
from burngen.export.nesting import fields_of, map_tensors
from burngen.export.recording import Recording, current, value_of
from burngen.tensor import Tensor, wrap
from burngen.tensor.nodes import is_open, same
from burngen.tensor.public import bind


class Tracer:
    """`hosted` is `model` on NumPy. Listen to calls with `listen` while it runs."""

    def __init__(self, model: Module, hosted: Module, method: str, example: Example) -> None:
        self.hosted, self.method, self.example = hosted, method, example
        self.zeros: Collection[str] = ()
        """The labels that may be 0."""
        self.modules = {path: each for path, each, _ in tree.walk(model) if is_module(each)}
        self.paths = {id(each): path for path, each in reversed(self.modules.items())}
        leaves = tree.leaves(hosted)
        paths: dict[int, list[str]] = {}
        for path, leaf in leaves:
            paths.setdefault(id(leaf), []).append(path)
        self.weights = {
            id(leaf): Weight(x.dtype, x.shape, tuple(paths[id(leaf)]), x)
            for _, leaf in tree.unique(leaves)
            for x in [tree.tensor_of(leaf)]
        }

    def run(self, recording: Recording) -> Graph:
        with recording.active(sys._getframe()):
            shapes = self.example.shapes(self.zeros)
            inputs = {
                name: Value(x.dtype, shapes[name])
                for name, x in tensors_in(self.example.arguments).items()
            }
            arguments = map_tensors(self.example.arguments, lambda at, _: wrap(StandIn(inputs[at])))
            arguments, caches = with_caches(arguments, CacheStandIn)
            twin, function = self.twin(recording)
            recording.as_method = self.listen
            watched = {"self": twin} | {name: x for name, x in arguments.items() if is_module(x)}
            before = _contents(watched)
            recording.held = {id(each) for each in before.values()}
            given = tensors_in(arguments)
            result = self.example.call(function, arguments)
            if recording.refused is not None:
                raise recording.refused
            returned = outputs_in(result, inputs)
            described = recording.describe(result)
            outputs = {name: value_of(x) for name, x in (returned | present(caches)).items()}
        after, gone = _contents(watched), object()
        for path in before | after:
            if before.get(path, gone) is not after.get(path, gone):
                raise _at_start(
                    function,
                    f"{self.method} changes {path}, but an exported model keeps no state. "
                    "Return the new value as an output.",
                )
        kept = set(map(id, (*given.values(), *returned.values())))
        for path in (path for path, x in tensors_in(arguments).items() if id(x) not in kept):
            raise _at_start(
                function,
                f"{self.method} puts a tensor into its argument {path}, which the caller of an "
                "exported model would not see. Return it, or change a copy of the container.",
            )
        others = [x for x in leaves(described, parts_of) if not isinstance(x, Value | Cache | None)]
        if not returned or others:
            raise _at_start(
                function,
                f"{self.method} must return only tensors, alone or in tuples, lists, dicts or "
                f"dataclasses, but it returns {reprlib.repr(result)}.",
            )
        root = next(node for node in recording.nodes if isinstance(node, Call))
        return Graph(root, inputs, outputs, given=tuple(arguments), is_traced=recording.traces)

    def twin(self, recording: Recording) -> tuple[Module, Any]:
        """A model of stand-ins, and its method to export, which records its call."""
        twin = tree.rebuild(self.hosted, Rebuild(self.stand_in, inference=True))
        for path, module in tree.named_modules(twin):
            recording.originals[id(module)] = self.modules[path]
            if recording.traces:
                _trace_fields(module, path)
        with override(listeners=()):  # Any method can be exported, with a hook or without.
            function = method_of(twin, self.method)
        name = "__call__" if self.method == "forward" and own_call(type(twin)) else self.method
        return twin, self.recorded(twin, name, function)

    def listen(self, module: Module, name: str, method: calls.Method) -> calls.Method:
        """Make a node of each call of a module of the model, but for `Module`'s own methods."""
        is_node = own_call(type(module)) if name == "__call__" else not hasattr(Module, name)
        is_held = context.recording is not None and id(module) in current().originals
        if is_node and is_held and inspect.ismethod(method):
            return self.recorded(module, name, method)
        return method

    def stand_in(self, leaf: Any) -> Any:
        return surgery.with_value(leaf, wrap(StandIn(self.weights[id(leaf)])))

    def recorded(self, twin: Module, name: str, function: calls.Method) -> calls.Method:
        """`function`, recording each of its calls as one of the method `name`."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            recording = current()
            module = recording.originals[id(twin)]
            given = bind(function, args, kwargs)
            if recording.hides_constants:
                given.arguments.update(
                    map_tensors(dict(given.arguments), _hidden, skip=recording.originals)
                )
            if recording.traces and not is_built_in(type(twin)):
                # Containers go first, so that the caller can pass on one that it has.
                ordered = sorted(given.arguments.items(), key=lambda x: isinstance(x[1], Tensor))
                given.arguments.update(_distinct(dict(ordered), set()))
            passed = received = _described(given.arguments)
            if recording.traces:
                given.arguments.update({k: _as_argument(v) for k, v in given.arguments.items()})
                received = _described(given.arguments)
            path = self.paths[id(module)]
            node = Call("call", passed, module=module, method=name, path=path, received=received)
            return recording.enclose(node, lambda: function(*given.args, **given.kwargs))

        return call


def _trace_fields(module: Module, path: str) -> None:
    """Give each number among the constants of a twin its formula."""

    def change(item: Any, keys: tuple[Any, ...]) -> Any:
        if type(item) in (int, float):
            return traced(item, "field", path, keys)
        if type(item) is dict or is_module(item) or (inside := containers.children(item)) is None:
            return item
        return containers.like(item, [change(each, (*keys, key)) for key, each in inside])

    for field in schema_of(module).fields:
        if field.kind.is_constant and field.name in vars(module):
            vars(module)[field.name] = change(vars(module)[field.name], (field.name,))


def _hidden(_: str, x: Tensor) -> Tensor:
    return x if is_open(x) else same(x)


def _distinct(item: Any, seen: set[Value]) -> Any:
    """`item`, with a value of its own for each tensor that it holds more than once.

    A list or a dict stays the same object, since the method may fill it for its caller.
    """
    if isinstance(item, Tensor) and type(item._array) is StandIn:
        is_seen = item._array.value in seen
        seen.add(item._array.value)
        return same(item) if is_seen else item
    if is_module(item) or id(item) in current().held:
        return item
    before = list(containers.entries(fields_of(item) or item) or ())
    after = [(key, _distinct(each, seen)) for key, each in before]
    if all(old is new for (_, old), (_, new) in zip(before, after, strict=True)):
        return item
    if not isinstance(item, list | dict):
        return containers.like(item, [each for _, each in after])
    for key, each in after:
        item[key] = each
    return item


def _described(arguments: dict[str, Any]) -> dict[str, Any]:
    """A cache's position goes from method to method as the size that it is."""
    numbers = {name: x._array.number for name, x in arguments.items() if _is_scalar(x)}
    return cast(dict[str, Any], current().describe(arguments | numbers))


def _is_scalar(x: Any) -> bool:
    return isinstance(x, Tensor) and type(x._array) is Scalar


def _as_argument(item: Any) -> Any:
    """A number, or a tuple of them, with the formula of an argument."""
    if _is_scalar(item):
        return wrap(Scalar(_as_argument(item._array.number), item.dtype))
    if type(item) is tuple and item and all(isinstance(each, int | float) for each in item):
        return tuple(map(_as_argument, item))
    if isinstance(item, int | float):
        return length(traced(dim(item), "argument", dim(item)))
    return item


def _contents(item: Any, path: str = "") -> dict[str, Any]:
    """Everything in `item` by path, constants included."""
    found = {path: item}
    if is_module(item):
        parts: Iterable[Any] = vars(item).items()
    elif isinstance(item, Mapping):
        parts = item.items()
    else:
        parts = enumerate(item) if isinstance(item, list | tuple) else ()
    for key, each in parts:
        if not isinstance(getattr(type(item), str(key), None), functools.cached_property):
            found |= _contents(each, join(path, key))
    return found


def _at_start(function: Any, message: str) -> ExportError:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return refusal(message, [CodePlace(code, 0, 0)] if code else [])
