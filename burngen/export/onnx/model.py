"""From a captured graph to an ONNX model that lacks only its tensors' bytes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import ModelProto, NodeProto, ValueInfoProto, helper

from burngen._version import __version__
from burngen.export.graph import Call, CodePlace, Graph, Node, Value, refusal, values_in, walk
from burngen.export.onnx import core, fused, quantized
from burngen.export.onnx.builder import Builder, Stored
from burngen.export.onnx.guards import Guards


def build(graph: Graph, opset: int) -> tuple[ModelProto, dict[str, Stored]]:
    """The model, and the tensors that are to be its initializers."""
    builder = Builder(graph, opset)
    quantized.add_weights(builder, graph)
    guards = Guards(builder)
    guards.check_sizes(graph)
    _lower(builder, guards, [graph.root], ())
    sources = {
        name: builder.value(value) if at else guards.released(value)
        for at, (name, value) in enumerate(graph.outputs.items())
    }
    _name_outputs(builder.nodes, sources)
    nodes, used = _needed(builder.nodes, graph.outputs)
    made = {name for node in nodes for name in node.output}
    inner = {name: value for value, name in builder.names.items() if name in made}
    proto = helper.make_graph(
        nodes,
        type(graph.root.module).__name__,
        [_info(*each) for each in graph.inputs.items()],
        [_info(*each) for each in graph.outputs.items()],
        value_info=[_info(*each) for each in inner.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(
        proto,
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="burngen",
        producer_version=__version__,
    )
    return model, {name: tensor for name, tensor in builder.tensors.items() if name in used}


def _lower(
    builder: Builder, guards: Guards, nodes: Iterable[Node], places: tuple[CodePlace, ...]
) -> None:
    for node in nodes:
        if node.op == "require_range":
            guards.require_range(**node.args)
        elif node.body is None:
            if reason := core.lack(node):
                raise refusal(reason, places + node.places)
            builder.names[node.result] = core.lower(builder, node)
        else:
            names = fused.fuse(builder, node)
            # Of a fused operation's body, only the checks and what they read stay in the model.
            if names is None or any(inner.op == "require_range" for inner in walk(node.body)):
                with builder.at(node.path if isinstance(node, Call) else builder.path):
                    _lower(builder, guards, node.body, places + node.places)
            if names is not None:
                builder.names.update(zip(values_in(node.result), names, strict=True))
        if node.body and not isinstance(node, Call):
            builder.makers.update(dict.fromkeys(values_in(node.result), node))


def _name_outputs(nodes: list[NodeProto], sources: Mapping[str, str]) -> None:
    """Rename each source to its output. An Identity would copy it, and a cache is large."""
    made = {name for node in nodes for name in node.output}
    names = {source: name for name, source in reversed(list(sources.items())) if source in made}
    for name, source in sources.items():
        if names.get(source) != name:  # It is an input, a constant or another output.
            nodes.append(helper.make_node("Identity", [source], [name], name))
    for node in nodes:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def _needed(nodes: list[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names that those read."""
    kept, used = [], set(outputs)
    for node in reversed(nodes):
        if not used.isdisjoint(node.output):
            kept.append(node)
            used.update(node.input)
    return kept[::-1], used


def _info(name: str, value: Value) -> ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
