"""From a model and an example to a `Graph` that holds for every size of the dynamic axes."""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import reprlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any, cast

from burngen.backend import Device, use_backend
from burngen.backend.context import context, override, restores_context
from burngen.backend.graph_backend import StandIn
from burngen.backend.recording import Question
from burngen.backend.sizes import Size, evaluate
from burngen.base import Module
from burngen.containers import join, leaves
from burngen.core import calls, surgery, tree
from burngen.core.builders import Rebuild
from burngen.core.forward_errors import name_the_layer
from burngen.core.schema import is_module
from burngen.errors import ArgumentError, DeviceError, ExportError
from burngen.export.examples import (
    Dynamic,
    Example,
    failure,
    method_of,
    outputs_in,
    own_call,
    tensors_in,
)
from burngen.export.graph import (
    Call,
    CodePlace,
    Constant,
    Graph,
    Sample,
    Value,
    Weight,
    parts_of,
    refusal,
    walk,
)
from burngen.export.nesting import map_tensors
from burngen.export.recording import Recording, current, value_of
from burngen.tensor import wrap
from burngen.tensor.public import bind

_MOST_RUNS = 500


@restores_context
def capture(
    model: Module, inputs: Any, *, dynamic: Dynamic | None = None, method: str = "forward"
) -> Graph:
    """What `model.valid()` computes in `method`.

    Raises:
        ExportError: The graph would not do what Python does, for some input.
    """
    if not is_module(model):
        raise ArgumentError(f"Expected a module to export, got {type(model).__name__}.")
    with use_backend("numpy"):
        example = Example.of(method_of(model, method), inputs, dynamic)
        hosted = surgery.on_device(surgery.detached(model), Device("numpy"))
        try:
            first = example.sample(hosted, method, example.sizes)  # With Python's own checks.
        except DeviceError as error:
            raise failure(
                "An export runs the model on NumPy, but a tensor here is not the model's, and "
                "stays on JAX. Keep it in a field, or make it in forward on x.device.",
                error,
            ) from error
        except Exception as error:
            name_the_layer(error)  # As `model(x)` would, since this calls the method directly.
            raise
        tracer = _Tracer(model, hosted, method, example)
        with calls.listening(tracer.listen, tracer.modules.values()):
            graph = tracer.explore()
        samples = (first, *example.other_samples(hosted, method))
    for sample in samples:
        _check_shapes(graph, sample)
    return dataclasses.replace(graph, samples=samples)


class _Tracer:
    def __init__(self, model: Module, hosted: Module, method: str, example: Example) -> None:
        self.model, self.hosted, self.method, self.example = model, hosted, method, example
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

    def explore(self) -> Graph:
        """Run with the example's answers to the questions about sizes, then with all others.

        An answer that only leads to a `raise` belongs to a check, and the graph need not obey it.
        """
        recording = Recording(self.example.sizes, {})
        try:
            graph = self.run(recording)
        except ExportError:
            raise
        except Exception as error:
            message = f"This runs in Python, but not on an export's stand-ins for tensors: {error}"
            raise recording.refused or failure(message, error) from error
        expected = _outline(graph)
        if (at := _difference(expected, _outline(self.run(Recording(recording.example, {}))))) >= 0:
            raise refusal(
                "Two runs of the model differ here, so it uses random numbers or state from "
                "outside. Pass those in as inputs.",
                _places_of(graph, at),
            )
        pending, runs = _alternatives(recording, {}), 0
        while pending:
            answers, places = pending.pop()
            other, runs = Recording(recording.example, answers), runs + 1
            try:
                agrees = runs < _MOST_RUNS and _outline(self.run(other)) == expected
            except Exception as error:
                agrees = not other.refused and not other.worked_since_asking and _is_raised(error)
            if not agrees:
                relation, size = list(answers)[-1]
                raise refusal(
                    f"What the model computes depends on whether `{size} {relation} 0`, so the "
                    "example's answer would be baked in. Write one way for all sizes (a slice "
                    "stops at the end by itself), or leave the axis out of `dynamic`.",
                    places,
                )
            pending += _alternatives(other, answers)
        return graph

    def run(self, recording: Recording) -> Graph:
        with recording.active(sys._getframe()):
            inputs = {
                name: Value(x.dtype, self.example.shapes[name])
                for name, x in tensors_in(self.example.arguments).items()
            }
            arguments = map_tensors(self.example.arguments, lambda at, _: wrap(StandIn(inputs[at])))
            twin, function = self.twin(recording)
            watched = {"self": twin} | {name: x for name, x in arguments.items() if is_module(x)}
            before = _contents(watched)
            recording.held = {id(each) for each in before.values()}
            result = self.example.call(function, arguments)
            if recording.refused is not None:
                raise recording.refused
            outputs = {name: value_of(x) for name, x in outputs_in(result, inputs).items()}
            described = recording.describe(result)
        after, gone = _contents(watched), object()
        for path in before | after:
            if before.get(path, gone) is not after.get(path, gone):
                raise _at_start(
                    function,
                    f"{self.method} changes {path}, but an exported model keeps no state. "
                    "Return the new value as an output.",
                )
        others = [x for x in leaves(described, parts_of) if not isinstance(x, Value | None)]
        if not outputs or others:
            raise _at_start(
                function,
                f"{self.method} must return only tensors, alone or in tuples, lists, dicts or "
                f"dataclasses, but it returns {reprlib.repr(result)}.",
            )
        return Graph(cast(Call, recording.nodes[-1]), inputs, outputs)

    def twin(self, recording: Recording) -> tuple[Module, Any]:
        """A model of stand-ins, and its method to export, which records its call."""
        twin = tree.rebuild(self.hosted, Rebuild(self.stand_in, inference=True))
        for path, module in tree.named_modules(twin):
            recording.originals[id(module)] = self.modules[path]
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
            node = Call(
                "call",
                recording.describe(given.arguments),
                None,
                (),
                body=[],
                module=module,
                method=name,
                path=self.paths[id(module)],
            )
            return recording.enclose(node, lambda: function(*given.args, **given.kwargs))

        return call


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


def _alternatives(
    recording: Recording, given: Mapping[Question, bool]
) -> list[tuple[dict[Question, bool], tuple[CodePlace, ...]]]:
    """For each question that was left to the run: the answers before it, and its other answer."""
    answers = list(recording.answers.items())
    return [
        (dict(answers[:at]) | {question: not answer}, recording.asked[question])
        for at, (question, answer) in enumerate(answers)
        if question not in given
    ]


def _is_raised(error: Exception) -> bool:
    """Whether a `raise` or an `assert` made the error, and not a stand-in that failed to serve."""
    step = error.__traceback__
    while step is not None and step.tb_next is not None:
        step = step.tb_next
    return step is not None and (
        step.tb_frame.f_code.co_code[step.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    )


def _outline(graph: Graph) -> list[Any]:
    """An entry for each core operation, which is equal for graphs that compute the same."""
    numbers: dict[Value, Any] = {value: name for name, value in graph.inputs.items()}

    def plain(item: Any) -> Any:
        if isinstance(item, Constant):
            return item.dtype, item.shape, item.data.tobytes()
        if isinstance(item, Value):
            return item if isinstance(item, Weight) else numbers.setdefault(item, len(numbers))
        if isinstance(item, dict | list | tuple):
            return list(map(plain, item.items() if isinstance(item, dict) else item))
        return item if isinstance(item, Size) else repr(item)  # As text, nan equals itself.

    return [
        (node.op, plain(node.args), plain(node.result), node.result.dtype, node.result.shape)
        for node in walk([graph.root])
        if node.body is None
    ] + [plain(graph.outputs)]


def _difference(one: list[Any], other: list[Any]) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), -1)


def _places_of(graph: Graph, position: int) -> tuple[CodePlace, ...]:
    """The user's last place at the core operation with this number."""
    places: tuple[CodePlace, ...] = ()
    for node in walk([graph.root]):
        places = node.places or places
        if node.body is None and (position := position - 1) < 0:
            break
    return places


def _check_shapes(graph: Graph, sample: Sample) -> None:
    sizes = graph.sizes_in(sample)
    found = {name: (x.dtype.name, x.shape) for name, x in sample.outputs.items()}
    expected = {
        name: (value.dtype.name, tuple(evaluate(size, sizes) for size in value.shape))
        for name, value in graph.outputs.items()
    }
    if found != expected:
        shapes = {name: x.shape for name, x in sample.inputs.items()}
        raise refusal(
            f"For inputs of shapes {shapes}, Python gives {found}, but the export would give "
            f"{expected}. Leave the axes that cause this out of `dynamic`.",
            _places_of(graph, sys.maxsize),
        )
