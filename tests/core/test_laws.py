"""Laws that hold for randomly nested classes, against a plain list of what was put in them."""

import itertools
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

import burngen as bg
from burngen import Param, RunningState, Tensor
from burngen.core.records import ParamRecord, Record
from tests.core.helpers import ids, values

LEAVES = st.sampled_from(["param", "int", "state", "tensor", "constant", "absent"])
SHAPES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.tuples(st.sampled_from(["optional", "any"]), inner),
        st.tuples(st.sampled_from(["list", "dict", "repeated"]), inner, st.integers(0, 2)),
        st.tuples(
            st.sampled_from(["module", "module", "tuple"]), st.lists(inner, min_size=1, max_size=3)
        ),
    ),
    max_leaves=8,
)
CLASSES = st.lists(SHAPES, max_size=4).map(lambda fields: ("module", fields))


def declare(shape):
    """The annotation for a shape, and a function that builds a value from a supply of numbers."""
    match shape:
        case "param":
            return Param, lambda n: Param(float(next(n)))
        case "int":
            return Param[Tensor], lambda n: Param(next(n))
        case "state":
            return RunningState, lambda n: RunningState(float(next(n)))
        case "tensor":
            return Tensor, lambda n: Tensor(-1.0)
        case "constant":
            return int, lambda n: -1
        case "absent":
            return Param | None, lambda n: None
        case "module" | "tuple" as kind, fields:
            hints, builders = zip(*map(declare, fields), strict=True) if fields else ((), ())
            if kind == "tuple":
                return tuple[hints], lambda n: tuple(build(n) for build in builders)
            annotations = {f"field_{index}": hint for index, hint in enumerate(hints)}
            cls = bg.module(type("Random", (bg.Module,), {"__annotations__": annotations}))
            return cls, lambda n: cls(*(build(n) for build in builders))
    kind, (hint, build), count = shape[0], declare(shape[1]), range(shape[-1] if shape[2:] else 0)
    return {
        "optional": (hint | None, build),
        "any": (Any, build),
        "list": (list[hint], lambda n: [build(n) for _ in count]),
        "repeated": (tuple[hint, ...], lambda n: tuple(build(n) for _ in count)),
        "dict": (dict[str, hint], lambda n: {f"k{9 - key}": build(n) for key in count}),
    }[kind]


def built(build, start=0):
    numbers = itertools.count(start)
    model = build(numbers)
    return model, list(range(start, next(numbers)))


def entries(record):
    if isinstance(record, ParamRecord):
        return [(record.id, record.val().item())]
    if isinstance(record, Record):
        record = vars(record)
    inner = record.values() if isinstance(record, dict) else record or ()
    return [entry for item in inner for entry in entries(item)]


class Note(bg.ModuleMapper):
    def __init__(self):
        self.seen = []

    def map_float(self, id, tensor):
        self.seen.append((id, tensor.item()))
        return tensor

    map_int = map_float


@pytest.mark.usefixtures("backend")
@given(CLASSES)
def test_the_laws(shape):
    _, build = declare(shape)
    model, expected = built(build)
    assert values(model) == expected

    mapper = Note()
    mapped = model.map(mapper)
    assert (values(mapped), ids(mapped), str(mapped)) == (expected, ids(model), str(model))
    assert (
        mapper.seen == entries(model.into_record()) == list(zip(ids(model), expected, strict=True))
    )
    assert [array.item() for array in model.state_dict().values()] == expected

    other, others = built(build, 1000)
    loaded = model.load_record(other.into_record())
    assert (values(loaded), ids(loaded)) == (others, ids(other))
    assert loaded.into_record() == other.into_record()
