"""From a model and an example to a `Graph` that holds for every size of the dynamic axes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Collection, Mapping
from typing import Any

from burngen.backend import Device, use_backend
from burngen.backend.context import restores_context
from burngen.backend.sizes import Size, evaluate
from burngen.base import Module
from burngen.core import calls, surgery
from burngen.core.forward_errors import name_the_layer
from burngen.core.schema import is_module
from burngen.errors import ArgumentError, DeviceError, ExportError
from burngen.export import samples
from burngen.export.dynamic import Dynamic
from burngen.export.examples import Example, FixedSize, failure, method_of
from burngen.export.exploration import Branch, explore, outline, places_of
from burngen.export.graph import Check, Graph, Sample, refusal
from burngen.export.recording import Recording
from burngen.export.tracer import Tracer


@restores_context
def capture(
    model: Module,
    inputs: Any,
    *,
    dynamic: Dynamic | None = None,
    method: str = "forward",
    traces: bool = False,
) -> Graph:
    """What `model.valid()` computes in `method`. With `traces`, its numbers have formulas.

    Raises:
        ExportError: The graph would not do what Python does, for some input.
    """
    if not is_module(model):
        raise ArgumentError(f"Expected a module to export, got {type(model).__name__}.")
    with use_backend("numpy"):
        example = Example.of(method_of(model, method), inputs, dynamic)
        hosted = surgery.on_device(surgery.detached(model), Device("numpy"))
        try:
            example = samples.settled(example, hosted, method)
            first = samples.sample(example, hosted, method, example.sizes)  # With Python's checks.
        except DeviceError as error:
            raise failure(
                "An export runs the model on NumPy, but a tensor here is not the model's, and "
                "stays on JAX. Keep it in a field, or make it in forward on x.device.",
                error,
            ) from error
        except Exception as error:
            name_the_layer(error)  # As `model(x)` would, since this calls the method directly.
            raise
        empty = samples.empty_samples(example, hosted, method)
        tracer = Tracer(model, hosted, method, example)
        with calls.listening(tracer.listen, tracer.modules.values()):
            graph = _explored(tracer, empty.keys())
            if traces:
                graph = _traced(tracer, graph)
        others = samples.other_samples(example, hosted, method, graph.checks)
    empties = [
        one
        for one in filter(None, empty.values())
        if not any(check.rejects(graph.sizes_in(one)) for check in graph.checks)
    ]
    for sample in (first, *others, *empties):
        _check_shapes(graph, sample)
    return dataclasses.replace(graph, samples=(first, *others), empties=tuple(empties))


@restores_context
def sketch(
    model: Module,
    inputs: Any,
    sizes: Mapping[FixedSize, int],
    *,
    dynamic: Dynamic | None,
    method: str,
) -> Graph:
    """One traced run, to compare with another. Each answer that it took counts as a check."""
    with use_backend("numpy"):
        example = Example.of(method_of(model, method), inputs, dynamic)
        hosted = surgery.on_device(model, Device("numpy"))
        example = samples.settled(example, hosted, method).resized(sizes)
        tracer = Tracer(model, hosted, method, example)
        tracer.zeros = [label for label, size in example.sizes.items() if not size]
        with calls.listening(tracer.listen, tracer.modules.values()):
            recording = Recording(example.sizes, traces=True, hides_constants=True)
            graph = tracer.run(recording)
    checks = (
        Check(((question[0], size, not answer),), "")
        for question, answer in recording.answers.items()
        if question not in recording.asserted
        for size in question[1:]
    )
    return dataclasses.replace(graph, checks=tuple(checks))


def _explored(tracer: Tracer, empty: Collection[str]) -> Graph:
    """The graph in which the labels in `empty` may be 0, and a check rejects 0 for any other.

    Where burngen's own operations have no one way for 0 and for more, that label is checked too.
    """
    sizes, zeros = tracer.example.sizes, set(empty)
    while True:
        tracer.zeros = zeros
        try:
            graph = explore(tracer.run, sizes)
            break
        except ExportError as error:
            suspects = {label for label in zeros if sizes[label]}
            if isinstance(error, Branch):
                suspects &= set() if error.by_user else error.size.labels
            if not suspects:
                raise
            zeros = zeros - suspects
    filled = (
        Check((("==", Size.of(label), True),), f"the size `{label}` must be 1 or more")
        for label in sizes
        if label not in zeros
    )
    return dataclasses.replace(graph, checks=(*filled, *graph.checks))


def _traced(tracer: Tracer, graph: Graph) -> Graph:
    """`graph` with formulas, unless they change what the model does, as `type(n) is int` may."""
    for hides in (True, False):  # A method may need the values of a constant that it is given.
        fresh = functools.partial(Recording, tracer.example.sizes, hides_constants=hides)
        with contextlib.suppress(Exception):
            found = outline(traced := tracer.run(fresh(traces=True)))
            if found == outline(graph) or found == outline(tracer.run(fresh())):
                return dataclasses.replace(traced, checks=graph.checks)
    return graph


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
            places_of(graph, sys.maxsize),
        )
