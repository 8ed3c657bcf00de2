"""What goes into `tests/`: Python's inputs and outputs, and the test that compares with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from burngen.export.burn import names, passing
from burngen.export.burn.parameters import arguments
from burngen.export.burn.parts import dtype_name
from burngen.export.burn.printer import Printer
from burngen.export.burn.scope import type_of
from burngen.export.burn.syntax import (
    NONE,
    UNIT,
    Expr,
    atom,
    call,
    held_by,
    items,
    let,
    literal,
    prefix,
    string,
)
from burngen.export.burn.translation import Translation
from burngen.export.graph import Cache, Graph, Sample, Value, values_in

_TAKEN = ("device", "model", "read", "assert_close", "data", "output", "filled")
_SIDES = ("keys", "values")


def parity(
    graphs: list[Graph], translation: Translation, library: str
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The variables of the template, and the files that the test reads."""
    files: dict[str, bytes] = {}
    tests: dict[str, str] = {}
    for graph in graphs:
        start = f"{translation.exported[graph].name}_" * (len(graphs) > 1)
        for sample in (*graph.samples, *graph.empties):
            name = f"{start}matches_python_{_label(graph, sample)}"
            if name not in tests and _is_tested(graph, sample):
                test = _Test(graph, sample, len(tests), files, library)
                tests[name] = Printer(()).body(test.code(translation), 4)
    samples = [{"name": name, "body": body} for name, body in tests.items()]
    tolerance = literal(max((graph.tolerance for graph in graphs), default=0)).text
    return {"samples": samples, "tolerance": tolerance}, files


def _is_tested(graph: Graph, sample: Sample) -> bool:
    """Many of Burn's operations panic on an empty tensor, but `cat` takes one, as a past needs."""
    if not all(array.size for array in sample.outputs.values()):
        return False
    empty = {graph.inputs[name] for name, array in sample.inputs.items() if not array.size}
    for node in graph.core() if empty else ():
        if not empty.isdisjoint(values_in(node.args)):
            if node.op == "identity":
                empty.add(node.result)
            elif node.op != "concat":
                return False
    return True


def _label(graph: Graph, sample: Sample) -> str:
    sizes = graph.sizes_in(sample)
    words = "_".join(f"{names.snake(label).strip('_')}_{size}" for label, size in sizes.items())
    return f"at_{words}" if words else "on_the_example"


class _Test:
    def __init__(
        self, graph: Graph, sample: Sample, number: int, files: dict[str, bytes], library: str
    ) -> None:
        self.graph, self.sample, self.number, self.files = graph, sample, number, files
        self.library = library
        self._labels = {value: name for name, value in graph.inputs.items()}
        self._taken, self._stems = set(_TAKEN), set[str]()
        self._code: list[Expr] = []
        self._caches: dict[str, Expr] = {}

    def code(self, translation: Translation) -> list[Expr]:
        method, given = translation.exported[self.graph], arguments(self.graph.root.args)
        params = method.signature.params
        passed = [self._argument(name, given.get(name), kind) for name, kind in params.items()]
        passed += [atom("&device")] * (len(method.params) - len(params))
        self._code.append(let(output := atom("output"), atom("model").method(method.name, *passed)))
        ways = translation.results.places(passing.without_caches(self.graph.root.result), output)
        found = dict(zip(self.sample.outputs, ways, strict=False))
        for name, cache in self._caches.items():
            found |= {f"present.{name}.{side}": cache.method(side) for side in _SIDES}
        for label, way in found.items():
            self._code.append(let(atom("data"), self._read(label, self.sample.outputs[label])))
            self._code.append(let(UNIT, call("assert_close", way.method("to_data"), atom("data"))))
        return self._code

    def _argument(self, name: str, tree: Any, kind: str) -> Expr:
        if kind.startswith("Option<"):
            is_absent = passing.is_absent(tree)
            return NONE if is_absent else call("Some", self._argument(name, tree, held_by(kind)))
        if not passing.holds(tree):
            return literal(float(tree) if kind == "f64" else tree)
        if isinstance(passing.essence(tree), Value):
            return self._made(tree, NONE)
        variable, sign = self._fresh(name), passing.sign_of(kind)
        made = self._made(tree, variable, "[")
        self._code.append(let(atom("mut " * ("mut" in sign) + variable.text), made))
        return prefix(sign, variable) if sign else variable

    def _made(self, tree: Any, place: Expr, opening: str = "vec![") -> Expr:
        """`tree`, which will be at `place`."""
        if isinstance(tree := passing.essence(tree), Value):
            return self._tensor(self._labels[tree])
        if isinstance(tree, Cache):
            self._caches[tree.name] = place
            return self._cache(tree.name)
        is_list = passing.is_vector(tree)
        parts = (
            self._made(part, place.at(at) if is_list else place.dot(str(at)))
            for at, part in enumerate(passing.members(tree))
        )
        return items(opening if is_list else "(", parts)

    def _cache(self, name: str) -> Expr:
        made = call(f"{self.library}::{passing.CACHE}::new")
        if not self.sample.inputs[f"{name}.keys"].size:
            return made
        variable = self._fresh(name)
        filled = variable.method("append", *(self._tensor(f"{name}.{x}") for x in _SIDES))
        self._code += [let(atom(f"mut {variable.text}"), made), let(UNIT, filled)]
        return variable

    def _tensor(self, label: str) -> Expr:
        value, name = self.graph.inputs[label], self._fresh(label)
        data = self._read(label, self.sample.inputs[label])
        options = atom("&device")
        if value.dtype.kind != "b":
            options = items("(", [options, data.parts[2]])
        made = call(f"{type_of(value).replace('<', '::<')}::from_data", atom("data"), options)
        self._code += [let(atom("data"), data), let(name, made)]
        return name

    def _fresh(self, name: str) -> Expr:
        self._taken.add(name := names.unused(names.snake(name), self._taken))
        return atom(name)

    def _read(self, label: str, array: np.ndarray[Any, Any]) -> Expr:
        array = np.atleast_1d(array.astype(np.uint8) if array.dtype.kind == "b" else array)
        self._stems.add(stem := names.unused(names.snake(label), self._stems))
        self.files[f"tests/samples/{self.number}/{stem}.bin"] = array.tobytes()
        shape, dtype = prefix("&", literal(array.shape)), atom(f"DType::{dtype_name(array.dtype)}")
        return call("read", string(f"{self.number}/{stem}"), shape, dtype)
