"""Every way down a module meets the same parameters in the same order, and refuses the same."""

import functools
import io
from typing import Any

import numpy as np
import pytest

import burngen as bg
from burngen import Module, Param, RunningState, Tensor, module, nn, optim
from burngen.errors import FieldError
from tests.core.helpers import disguised, ids, leaf


class Paths(bg.ModuleVisitor, bg.ModuleMapper, bg.ModuleVisitorMut):
    def __init__(self):
        self.stack, self.seen = [], []

    def enter_module(self, name, container_type):
        self.stack.append(name)

    def exit_module(self, name, container_type):
        assert self.stack.pop() == name

    def visit_float(self, id, tensor):
        self.seen.append((".".join(self.stack), id))
        return tensor

    map_float = visit_mut = visit_float


def seen_by(method):
    visitor = Paths()
    method(visitor)
    assert visitor.stack == []
    return visitor.seen


def saved(model):
    file = io.BytesIO()
    model.save_file(file)
    return file.getvalue()


REBUILDS = {
    "map": lambda m: m.map(lambda x: x + 0),
    "map with paths": lambda m: m.map(Paths()),
    "valid": lambda m: m.valid(),
    "train": lambda m: m.train(),
    "freeze": lambda m: m.freeze(),
    "no_grad": lambda m: m.no_grad(),
    "detach": lambda m: m.detach(),
    "to_device": lambda m: m.to_device("numpy"),
    "fork": lambda m: m.fork("numpy"),
    "clone": lambda m: m.clone(),
    "load_record": lambda m: m.load_record(m.into_record()),
    "load_file": lambda m: m.load_file(saved(m)),
    "split": lambda m: bg.merge(*bg.split(m)),
    "zip_map": lambda m: bg.zip_map(lambda a, b: a, m, m),
    "map_modules": lambda m: bg.map_modules(m, lambda path, one: one),
    "quantize_weights": lambda m: m.quantize_weights(),
}
READS = {
    "visit": ids,
    "visit with paths": lambda m: m.visit(Paths()),
    "visit_mut": lambda m: m.visit_mut(bg.ModuleVisitorMut()),
    "devices": lambda m: m.devices(),
    "num_params": lambda m: m.num_params(),
    "into_record": lambda m: m.into_record(),
    "named_params": lambda m: m.named_params(),
    "named_modules": bg.named_modules,
    "state_dict": lambda m: m.state_dict(),
    "save_file": saved,
}


def tied(zoo):
    """The classes of every shape, then a module and a parameter that are met for a second time."""
    first = disguised(zoo)
    return zoo.Stack([first, first.alias, zoo.Anything({"k": (first.later.weight, leaf(zoo, 15))})])


PATHS = [
    *(f"blocks.0.{path}.weight" for path in ("alias", "hidden", "later", "annotated", "optional")),
    *(f"blocks.0.{path}.weight" for path in ("deep.a.0.0", "deep.b.0.0", "sequence.0", "named.0")),
    *(f"blocks.0.{path}.weight" for path in ("either", "old_style", "old_list.0", "generic")),
    *("blocks.0.protocol.weight", "blocks.0.function.weight", "blocks.0.anything.x.0"),
    "blocks.2.value.k.1.weight",
]


def test_order_and_paths(zoo, backend):
    model = tied(zoo)
    expected = list(zip(PATHS, ids(model), strict=True))
    assert [param.item() for _, param in model.named_params()] == [*range(16), 15]
    assert [(path, param.id) for path, param in model.named_params()] == expected
    assert seen_by(model.visit) == seen_by(model.map) == seen_by(model.visit_mut) == expected
    assert list(bg.split(model)[0]) == PATHS
    assert [path for path in model.state_dict() if path in PATHS] == PATHS


@pytest.mark.parametrize("rebuild", REBUILDS.values(), ids=REBUILDS)
def test_ties_and_order_survive(zoo, rebuild):
    model = tied(zoo)
    new = rebuild(model)
    assert [(path, p.id, p.item()) for path, p in new.named_params()] == list(
        zip(PATHS, ids(model), [*range(16), 15], strict=True)
    )
    first, again, rest = new.blocks
    assert again is first.alias and again is not model.blocks[1]
    assert rest.value["k"][0] is first.later.weight is not model.blocks[0].later.weight


def planted(zoo, model):
    vars(model.blocks[0])["x"] = Param([1.0])
    return r"Leaf\.x holds parameters but is not a declared field"


def planted_in_a_plain_class(zoo, model):
    vars(model.blocks[2])["x"] = [RunningState([1.0])]
    return r"Other\.x holds parameters but is not a declared field"


def in_a_constant(zoo, model):
    model.sizes.append(Param([1.0]))
    return r"Stack\.sizes is a constant, but it holds a Param"


def wrong_item(zoo, model):
    model.blocks.append(Tensor([1.0]))
    return r"Stack\.blocks\.3 must hold a module"


def hidden(zoo, model):
    model.blocks[1].value.append({Param([1.0])})
    return "holds a Param inside a set"


def cycle(zoo, model):
    model.blocks[1].value.append(model)
    return "leads back to the"


@pytest.mark.parametrize(
    "spoil", [planted, planted_in_a_plain_class, in_a_constant, wrong_item, hidden, cycle]
)
def test_all_refuse_the_same(zoo, spoil):
    model = zoo.Stack([leaf(zoo, 1), zoo.Anything([]), zoo.Other(Param([2.0]))])
    record, message = model.into_record(), spoil(zoo, model)
    ways = REBUILDS | READS | {"an earlier record": lambda m: m.load_record(record)}
    grads = Param(1.0).sum().backward()
    ways["from_grads"] = functools.partial(optim.GradientsParams.from_grads, grads)
    if spoil in (planted, planted_in_a_plain_class, in_a_constant):
        del ways["visit"], ways["devices"]  # These only look, so they lose nothing.
    for way in ways.values():
        with pytest.raises(FieldError, match=message):
            way(model)


@pytest.mark.parametrize("inference", [False, True])
def test_a_default_that_was_never_assigned_does_not_mask_a_planted_parameter(inference):
    @module
    class Lazy(Module):
        weight: Param
        repeat: int = 1

        def __init__(self):
            self.weight = Param(1.0)

    model, record = Lazy().valid() if inference else Lazy(), Lazy().into_record()
    vars(model).pop("repeat", None)
    vars(model)["x"] = Param(2.0)
    for way in (*REBUILDS.values(), lambda m: m.load_record(record)):
        with pytest.raises(FieldError, match=r"Lazy\.x holds parameters"):
            way(model)


def test_jax_refuses_it_too(zoo, jax):
    model = zoo.Stack([leaf(zoo, 1)])
    message = planted(zoo, model)
    for way in (jax.tree.leaves, bg.jit(lambda m: m.blocks[0].weight * 2)):
        with pytest.raises(FieldError, match=message):
            way(model)


def test_a_subclass_of_a_copy_keeps_its_own_fields(zoo):
    @module
    class Wider(zoo.Leaf):
        extra: Any = None

    model = Wider(Param(1.0), None, Param(2.0))
    assert [path for path, _ in model.valid().named_params()] == ["weight", "extra"]


def test_nesting_past_the_stack_is_a_clear_error():
    deep = functools.reduce(lambda inner, _: nn.Sequential(inner), range(300), nn.Linear(1, 1))
    with pytest.raises(FieldError, match="nests modules and containers more than 100 deep"):
        deep.num_params()


def test_a_module_may_be_built_in_steps_under_a_jax_transform(jax):
    @module
    class Scale(Module):
        factor: Tensor

        def __init__(self, value):
            self.set_up(value)

        def set_up(self, value):
            self.factor = Tensor(value)

    def doubled(value):
        scale = Scale(value)
        scale.set_up(value * 2)
        return scale.factor.array

    assert jax.jit(doubled)(np.float32(3)) == 6
    outside = Scale(1.0)
    with pytest.raises(bg.errors.TraceError, match=r"Assigning to Scale\.factor under a JAX"):
        jax.jit(outside.set_up)(2.0)


def test_a_step_refuses_a_planted_parameter():
    model = nn.Linear(1, 1)
    grads = optim.GradientsParams.from_grads(model(Tensor([[1.0]])).sum().backward(), model)
    vars(model)["x"] = Param([1.0])
    with pytest.raises(FieldError, match=r"Linear\.x holds parameters"):
        optim.Sgd(0.1).step(model, grads)
