"""The one walker of lists, tuples, dicts, named tuples and dataclasses."""

import collections
import dataclasses
from typing import NamedTuple

import pytest

from burngen.containers import children, entries, leaves, like, mapped


class Pair(NamedTuple):
    first: object
    second: object


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    first: object
    second: object


@dataclasses.dataclass
class Checked:
    first: int
    second: int
    later: int = dataclasses.field(init=False, compare=False)

    def __post_init__(self):
        assert self.first == 1
        self.note = "kept"


class Stack(list):
    def __init__(self, first, second):
        super().__init__([first, second])


@pytest.mark.parametrize(
    ("value", "keys"),
    [
        ([1, 2], [0, 1]),
        ((1, 2), [0, 1]),
        (Stack(1, 2), [0, 1]),
        ({"b": 1, "a": 2}, ["b", "a"]),
        (collections.defaultdict(list, b=1, a=2), ["b", "a"]),
        (Pair(1, 2), ["first", "second"]),
        (Frozen(1, 2), ["first", "second"]),
        (Checked(1, 2), ["first", "second"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_container_is_rebuilt_with_its_type_and_keys(value, keys):
    new = like(value, [3, 4])
    assert type(new) is type(value)
    assert children(new) == list(zip(keys, [3, 4], strict=True))
    assert children(value) == list(zip(keys, [1, 2], strict=True))


def test_what_is_no_item_is_carried_over():
    assert like(Checked(1, 2), [3, 4]).note == "kept"
    assert like(collections.defaultdict(list, a=1), [2]).default_factory is list


@pytest.mark.parametrize("leaf", ["text", b"bytes", {1}, None, Frozen, Pair])
def test_anything_else_is_a_leaf(leaf):
    assert children(leaf) is None
    assert list(leaves(leaf)) == [leaf]


def test_entries_count_a_named_tuple_and_leave_a_dataclass_shut():
    value = [Pair(1, Frozen(2, 3))]
    assert entries(value[0]) == [(0, 1), (1, Frozen(2, 3))]
    assert list(leaves(value, entries)) == [1, Frozen(2, 3)]
    assert list(leaves(value)) == [1, 2, 3]


def test_a_map_names_each_leaf_and_shares_what_it_leaves_alone():
    value = {"a": [Frozen(1, Pair(None, 1))], "b": [None]}
    new = mapped(value, lambda path, leaf: leaf and path)
    assert new == {"a": [Frozen("a.0.first", Pair(None, "a.0.second.second"))], "b": [None]}
    assert new["b"] is value["b"]
