"""Each way to lose a parameter is an error that names the class, the field and the repair."""

import dataclasses
import functools
import warnings
from typing import Any, ClassVar

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Module, Param, Tensor, module, nn
from tests.core.helpers import Collect, leaf, mixed


@dataclasses.dataclass
class Box:
    content: Any


TRAVERSALS = {
    "visit": lambda m: m.visit(Collect()),
    "map": lambda m: m.map(lambda t: t),
    "into_record": lambda m: m.into_record(),
    "num_params": lambda m: m.num_params(),
    "state_dict": lambda m: m.state_dict(),
    "valid": lambda m: m.valid(),
    "split": bg.split,
}
traversals = pytest.mark.parametrize("traverse", TRAVERSALS.values(), ids=TRAVERSALS)


@pytest.mark.parametrize(
    "hide",
    [
        lambda x: {x},
        Box,
        lambda x: [Box([x])],
        lambda x: {x: 1},
        lambda x: lambda: x,
        lambda x: functools.partial(print, x),
        lambda x: iter([x]),
        lambda x: x.devices if isinstance(x, Module) else x.sum,
    ],
)
def test_a_foreign_object_may_hide_nothing(zoo, hide):
    for hidden in (leaf(zoo, 1), Param(1.0), Tensor(1.0)):
        with pytest.raises(BurngenError, match=r"Anything\.value.* holds an? \w+ inside .*a list"):
            zoo.Anything(hide(hidden))


def test_harmless_foreign_objects_are_constants(zoo):
    box = Box([1, np.ones(3), nn.functional.relu, nn.Linear])
    assert zoo.Anything(box).map(lambda t: t).value is box


@pytest.mark.parametrize("field", ["repeat", "shape", "config"])
def test_a_constant_may_hold_nothing(zoo, field):
    model = mixed(zoo)
    with pytest.raises(BurngenError, match=rf"Mixed\.{field} is a constant, but it holds a Param"):
        setattr(model, field, (1, Param(1.0)))
    assert getattr(model, field) == getattr(mixed(zoo), field)


@pytest.mark.parametrize("name", [name for name in TRAVERSALS if name != "visit"])
def test_what_is_put_in_a_constant_later_is_found_before_it_is_lost(zoo, name):
    stack = zoo.Stack([])
    stack.sizes.append(Param(1.0))
    with pytest.raises(BurngenError, match=r"Stack\.sizes is a constant"):
        TRAVERSALS[name](stack)


@traversals
def test_what_is_put_in_later_is_found_too(zoo, traverse):
    stack = zoo.Stack([leaf(zoo, 1)])
    stack.blocks.append(Tensor(1.0))
    with pytest.raises(BurngenError, match=r"Stack\.blocks\.1 must hold a module"):
        traverse(stack)
    boxed = zoo.Anything(Box(None))
    boxed.value.content = Param(1.0)
    with pytest.raises(BurngenError, match=r"Anything\.value holds a Param inside a Box"):
        traverse(boxed)


@traversals
def test_a_cycle_made_in_place_is_named(zoo, traverse):
    stack, anything = zoo.Stack([]), zoo.Anything([])
    stack.blocks.append(stack)
    anything.value.append({"me": anything})
    with pytest.raises(BurngenError, match=r"Stack\.blocks\.0 leads back"):
        traverse(stack)
    with pytest.raises(BurngenError, match=r"Anything\.value\.0\.me leads back"):
        traverse(anything)


def test_assigning_a_cycle_is_refused(zoo):
    inner = zoo.Chain(Param(1.0))
    with pytest.raises(BurngenError, match=r"Chain\.next\.next leads back to the Chain"):
        inner.next = zoo.Chain(Param(2.0), inner)
    assert inner.next is None


@pytest.mark.parametrize(
    "field, value, message",
    [
        ("weight", lambda: Tensor(1.0), r"must hold a Param, but got a Tensor.*Param\(value\)"),
        ("weight", lambda: None, r"but got None\. Add `\| None`"),
        ("mean", lambda: Param(1.0), "must hold a RunningState, but got a Param"),
        ("table", lambda: Param(1.0), "Annotate it as Param to train"),
        ("table", lambda: np.ones(2), r"got an ndarray.*Tensor\(value\)"),
        ("weigth", lambda: Param(1.0), "is not a declared field.*`weigth: Param`"),
        ("training", lambda: False, "valid"),
    ],
)
def test_a_wrong_assignment(zoo, field, value, message):
    with pytest.raises(BurngenError, match=rf"Mixed\.{field} .*{message}"):
        setattr(mixed(zoo), field, value())


def test_a_field_that_the_constructor_forgot():
    @module
    class Net(Module):
        head: nn.Linear

        def __init__(self):
            pass

    with pytest.raises(BurngenError, match=r"Net\.head is declared but has no value"):
        Net().num_params()


def test_a_subclass_needs_the_decorator_only_to_add_fields(zoo):
    class Same(zoo.Leaf):
        limit: ClassVar[int] = 1

    class More(zoo.Leaf):
        extra: Param

    assert type(Same(Param(1.0)).map(lambda t: t)) is Same
    with pytest.raises(BurngenError, match=r"More\.extra .* Put @module above class More"):
        More(Param(1.0))
    with pytest.raises(BurngenError, match="Put @module above class More"):
        module(type("Most", (More,), {}))


def test_a_plain_base_class_may_not_declare_parameters():
    class Scaled:
        scale: Param

    with pytest.raises(BurngenError, match=r"Scaled\.scale .* Put @module above class Scaled"):

        @module
        class Net(Scaled, Module):
            head: nn.Linear


@pytest.mark.parametrize(
    "annotations, members, message",
    [
        ({"train": bool}, {}, r"Net\.train has the name of a Module method.*train_"),
        ({"a": int, "b": int}, {"a": 1}, r"Net\.b has no default but follows a.*kw_only"),
        ({"a": Param}, {"a": Param(1.0)}, r"Net\.a .* every instance would share.*default_factory"),
        ({"a": list[int]}, {"a": []}, r"Net\.a .*default_factory"),
        ({}, {"a": nn.Linear(1, 1)}, r"Net\.a holds parameters but is a class attribute"),
        ({}, {"a": bg.field(default=1)}, r"Net\.a is a field without an annotation"),
        ({"a": Param}, {"a": bg.field(constant=True)}, r"Net\.a .* Remove constant=True"),
        ({"a": int}, {"a": bg.field(persistent=True)}, r"Net\.a .* Remove persistent=True"),
        ({"a": int}, {"a": bg.field(default=1, default_factory=int)}, r"Net\.a has both"),
        ({"a": int}, {"__slots__": ("a",)}, r"Net\.a .*__slots__"),
    ],
)
def test_a_wrong_definition(annotations, members, message):
    with pytest.raises(BurngenError, match=message):
        module(type("Net", (Module,), {"__annotations__": annotations, **members}))


def test_wrong_visitors_and_mappers(zoo):
    class Misnamed(bg.ModuleVisitor):
        def visit(self, id, tensor):
            pass

    model = leaf(zoo, 1)
    with pytest.raises(BurngenError, match=r"takes an instance of a bg\.ModuleVisitor"):
        model.visit(Collect)
    with pytest.raises(BurngenError, match="Name it visit_float"):
        model.visit(Misnamed())
    with pytest.raises(BurngenError, match=r"returned NoneType.*Return a Tensor"):
        model.map(lambda t: None)


def test_a_discarded_result_warns(zoo, tmp_path):
    model = leaf(zoo, 1)
    record, path = model.into_record(), model.save_file(tmp_path / "leaf")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(50):  # Long enough for the interpreter to specialise the calls.
            model.load_file(path)
            model.freeze("*")
            model.valid()
            model.to_device("numpy")
            model.train()
            kept = [model.valid(), model.load_record(record).freeze("*")]
    assert len(kept) == 2 and {warning.filename for warning in caught} == {__file__}
    names = ["load_file", "freeze", "valid", "to_device", "train"]
    assert [str(warning.message).partition("(")[0] for warning in caught] == names * 50


@pytest.mark.parametrize("value", [np.ones(2), {"mean": np.float32(1)}, 3])
def test_persistent_data_that_is_no_tensor(value):
    @module
    class Stats(Module):
        kept: Any = bg.field(persistent=True)

    with pytest.raises(BurngenError, match=r"Stats\.kept.* is persistent.*Tensor\(value\)"):
        Stats(value)
    stats = Stats([Tensor(1.0), 3])
    assert list(stats.state_dict()) == ["kept.0"]
    stats.kept.append(np.ones(2))
    with pytest.raises(BurngenError, match=r"Stats\.kept\.2 is persistent"):
        stats.into_record()


def test_a_layer_in_a_functions_attribute():
    def apply(x):
        return x

    apply.layer = nn.Linear(1, 1)
    with pytest.raises(BurngenError, match="holds a Linear inside a function"):
        nn.Sequential(apply)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bg.Quantizer("layers.0"), "select is a function"),
        (lambda: bg.record.BinFileRecorder(limits=5), r"record\.Limits"),
        (lambda: nn.Sequential()["a"], "an index must be an integer"),
    ],
)
def test_arguments_of_the_wrong_kind(call, message):
    with pytest.raises(BurngenError, match=message):
        call()
