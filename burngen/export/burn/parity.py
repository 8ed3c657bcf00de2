"""What goes into `tests/`: Python's inputs and outputs, and the test that compares with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from burngen.export.burn import names
from burngen.export.burn.body import dtype_name, type_of
from burngen.export.burn.methods import Method
from burngen.export.burn.printer import Printer
from burngen.export.burn.results import accessors, parameters
from burngen.export.burn.syntax import Expr, atom, call, items, let, literal, prefix
from burngen.export.graph import Graph, Sample

_TAKEN = ("device", "model", "read", "assert_close", "data", "output")


def parity(graph: Graph, method: Method) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The variables of the template, and the files that the test reads."""
    files: dict[str, bytes] = {}
    samples = [
        {"name": f"matches_python_{_label(graph, sample)}", "body": _test(graph, method, at, files)}
        for at, sample in enumerate(graph.samples)
        if all(array.size for array in sample.outputs.values())
    ]
    unique = {sample["name"]: sample for sample in samples}
    return {"samples": list(unique.values()), "tolerance": literal(graph.tolerance).text}, files


def _label(graph: Graph, sample: Sample) -> str:
    sizes = graph.sizes_in(sample)
    words = "_".join(f"{names.snake(label).strip('_')}_{size}" for label, size in sizes.items())
    return f"at_{words}" if words else "on_the_example"


def _test(graph: Graph, method: Method, number: int, files: dict[str, bytes]) -> str:
    sample, taken = graph.samples[number], set(_TAKEN)
    stems: set[str] = set()

    def fresh(name: str) -> Expr:
        taken.add(name := names.unused(names.snake(name), taken))
        return atom(name)

    def read(label: str, array: np.ndarray[Any, Any]) -> Expr:
        array = np.atleast_1d(array.astype(np.uint8) if array.dtype.kind == "b" else array)
        stems.add(stem := names.unused(names.snake(label), stems))
        files[f"tests/samples/{number}/{stem}.bin"] = array.tobytes()
        path, dtype = f'"{number}/{stem}"', f"DType::{dtype_name(array.dtype)}"
        return call("read", Expr("string", path), prefix("&", literal(array.shape)), atom(dtype))

    code, given = [], []
    arrays = {value: sample.inputs[name] for name, value in graph.inputs.items()}
    for value, label in parameters(graph.root.args).items():
        given.append(name := fresh(label))
        code.append(let(atom("data"), data := read(label, arrays[value])))
        kind = type_of(value).replace("<", "::<")
        options = atom("&device")
        if value.dtype.kind != "b":
            options = items("(", [options, data.parts[2]])
        code.append(let(name, call(f"{kind}::from_data", atom("data"), options)))
    code.append(let(output := atom("output"), atom("model").method(method.name, *given)))
    ways = accessors(graph.root.result, output)
    for way, (label, expected) in zip(ways, sample.outputs.items(), strict=True):
        code.append(let(atom("data"), read(label, expected)))
        code.append(atom(f"assert_close({Printer(()).flat(way)}.into_data(), data);"))
    return Printer(()).body(code, 4)
