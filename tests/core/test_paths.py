"""What visitors and mappers can learn and decide: paths, what trains, and whole modules."""

from typing import Any

import pytest

import burngen as bg
from burngen import Module, Param, Tensor, module, nn
from burngen.errors import ArgumentError, DefinitionError
from tests.core.helpers import leaf, mixed
from tests.core.test_agreement import Paths, seen_by


def test_the_arguments_are_burns(zoo):
    class Log(bg.ModuleVisitor):
        def enter_module(self, name, container_type):
            events.append((name, container_type))

        def visit_float(self, id, tensor):
            events.append(tensor.item())

    events = []
    zoo.Stack([zoo.Anything({"k": (leaf(zoo, 7),)})]).visit(Log())
    assert events == [
        ("blocks", "Struct:Stack"),
        ("0", "Vec"),
        ("value", "Struct:Anything"),
        ("k", "Dict"),
        ("0", "Tuple"),
        ("weight", "Struct:Leaf"),
        7,
        ("bias", "Struct:Leaf"),
    ]


def test_a_mapper_can_choose_by_path(zoo, backend):
    class ZeroBiases(Paths):
        def map_float(self, id, tensor):
            return tensor * 0 if self.stack[-1] in ("bias", "mean") else tensor

    model = zoo.Stack([leaf(zoo, 1, 2), mixed(zoo)], [3]).valid()
    new = model.map(ZeroBiases())
    changed = {
        k: v.tolist() for k, v in new.state_dict().items() if (v != model.state_dict()[k]).any()
    }
    assert changed == {"blocks.0.bias": 0, "blocks.1.mean": [0]}
    assert (new.sizes, new.blocks[1].table.tolist(), new.training) == ([3], [6], False)


@module
class Holder(Module):
    content: Any


@module
class Unaware(Module):
    inner: Any

    def visit(self, visitor):
        self.inner.visit(visitor)

    def map(self, mapper):
        return Unaware(self.inner.map(mapper))


@module
class Aware(Module):
    inner: Any

    def visit(self, visitor):
        visitor.enter_module("inner", "Struct:Aware")
        self.inner.visit(visitor)
        visitor.exit_module("inner", "Struct:Aware")

    def map(self, mapper):
        return super().map(mapper)


@pytest.mark.parametrize("verb", ["visit", "map"])
@pytest.mark.parametrize("place", [lambda one: one, Holder], ids=["root", "nested"])
@pytest.mark.parametrize("inner", [Param(1.0), Holder(Param(1.0))], ids=["param", "module"])
def test_a_hand_written_method_keeps_the_path_or_raises(verb, place, inner):
    model = place(Aware(inner))
    assert seen_by(getattr(model, verb)) == [(path, p.id) for path, p in model.named_params()]
    with pytest.raises(DefinitionError, match=rf"Unaware\.{verb} is hand-written.*enter_module"):
        seen_by(getattr(place(Unaware(inner)), verb))
    assert place(Unaware(inner)).num_params() == 1


def test_a_base_leaves_the_new_field_to_the_subclass_that_visits_it():
    @module
    class Wider(Holder):
        extra: Param

        def visit(self, visitor):
            super().visit(visitor)
            visitor.enter_module("extra", "Struct:Wider")
            self.extra.visit(visitor)
            visitor.exit_module("extra", "Struct:Wider")

    model = Wider(Param(1.0), Param(2.0))
    assert [path for path, _ in seen_by(model.visit)] == ["content", "extra"]


def trains(model):
    return [path for path, param in model.named_params() if param.is_require_grad]


def test_set_require_grad_gives_a_tensor_on_or_off_the_tape(backend):
    x = Tensor([3.0]).set_require_grad(True)
    assert x.grad((x * x).sum().backward()).tolist() == [6.0]
    assert not x.set_require_grad(False).is_require_grad and x.is_require_grad


def test_a_mapper_that_calls_set_require_grad_decides_what_trains(backend):
    model = nn.Linear(2, 2)
    assert trains(model.map(lambda x: x.set_require_grad(x.ndim == 1))) == ["bias"]
    off = model.map(lambda x: x.set_require_grad(False) * 2)
    assert trains(off) == trains(off.valid().train()) == []
    for start in (off, model.valid(), model.freeze()):
        on = start.map(lambda x: x.set_require_grad(True) * 2)
        grads = on(Tensor.ones((1, 2))).sum().backward()
        assert on.bias.grad(grads).tolist() == [1.0, 1.0]


def test_other_parameters_and_mappers_keep_what_trained(backend):
    model = nn.Linear(2, 2)
    assert trains(model.map(lambda x: x.detach())) == ["weight", "bias"]
    assert trains(model.freeze().map(lambda x: x.detach().require_grad())) == []
    only_weight = model.map(lambda x: x.set_require_grad(False) if x.ndim == 2 else x.detach())
    assert trains(only_weight) == ["bias"]


def network():
    shared = nn.Linear(2, 2)
    return nn.Sequential(shared, nn.Sequential(nn.Relu(), shared), nn.Dropout(0.5))


def test_named_modules_gives_parents_first_and_a_tie_once():
    model = network()
    assert bg.named_modules(model) == [
        ("", model),
        ("layers.0", model[0]),
        ("layers.1", model[1]),
        ("layers.1.layers.0", model[1][0]),
        ("layers.2", model[2]),
    ]


def test_map_modules_goes_children_first_and_keeps_ties(backend):
    model, order = network(), []

    def change(path, one):
        order.append(path)
        if isinstance(one, nn.Dropout):
            one.prob = 0.0
        return nn.Sequential(one, nn.Tanh()) if isinstance(one, nn.Linear) else one

    new = bg.map_modules(model, change)
    assert order == ["layers.0", "layers.1.layers.0", "layers.1", "layers.2", ""]
    assert new[0] is new[1][1] and new[0][0].weight.id == model[0].weight.id
    x, layer = Tensor.ones((1, 2)), model[0]
    assert new(x).tolist() == layer(nn.Relu()(layer(x).tanh())).tanh().tolist()
    assert model[2].prob == 0.5


def test_what_map_modules_takes_from_the_old_model_is_tied_to_its_copy():
    model = nn.Sequential(nn.Linear(2, 2), nn.Relu(), nn.Linear(2, 2))

    def tie(path, one):
        if path == "layers.2":
            one.weight = model[0].weight
        return model[0] if path == "layers.1" else one

    new = bg.map_modules(model, tie)
    assert new[0].weight is new[1].weight is new[2].weight is not model[0].weight
    assert [path for path, _ in new.named_params()] == [
        "layers.0.weight",
        "layers.0.bias",
        "layers.2.bias",
    ]


def test_visit_mut_cannot_choose_what_trains():
    class Freeze(bg.ModuleVisitorMut):
        def visit_mut(self, id, tensor):
            tensor.inplace(False, Tensor.set_require_grad)

    with pytest.raises(ArgumentError, match=r"Freeze\.visit_mut calls set_require_grad.*freeze"):
        nn.Linear(2, 2).visit_mut(Freeze())


def test_map_modules_explains_its_misuse():
    with pytest.raises(ArgumentError, match=r"expected a function \(path, module\), got 3"):
        bg.map_modules(network(), 3)
    with pytest.raises(ArgumentError, match=r"returned NoneType for layers\.0\. Return a module"):
        bg.map_modules(network(), lambda path, one: None)
    with pytest.raises(ArgumentError, match=r"bg\.map_modules: expected a module, got function"):
        bg.map_modules(lambda path, one: one, network())
    with pytest.warns(bg.BurngenWarning, match=r"model = bg\.map_modules"):
        bg.map_modules(network(), lambda path, one: one)


def test_a_list_of_globs():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    frozen = model.freeze(["layers.0", "*.bias"])
    assert trains(frozen) == ["layers.1.weight"]
    assert trains(frozen.unfreeze(iter(["*0.bias"]))) == ["layers.0.bias", "layers.1.weight"]
    assert trains(model.freeze([])) == trains(model)
    with pytest.raises(ArgumentError, match="no path matches 'haed'"):
        model.freeze(["layers.0", "haed"])
    with pytest.raises(ArgumentError, match="takes a glob or a list"):
        model.freeze(["layers.0", 1])


@pytest.mark.parametrize("base", [Module, object])
def test_a_hand_written_root_is_noticed_without_the_decorator_and_by_keyword(base):
    @module
    class Plain(base):
        inner: Param

    class Heir(Plain):
        def visit(self, visitor):
            self.inner.visit(visitor)

    with pytest.raises(DefinitionError, match=r"Heir\.visit is hand-written"):
        Heir(Param(1.0)).visit(visitor=Paths())
