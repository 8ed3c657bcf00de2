"""Classes that go their own way: hand-written methods, caches, subclasses and constructors."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pytest

import burngen as bg
from burngen import BurngenError, Module, Param, RunningState, Tensor, module, nn, optim
from burngen.errors import FieldError
from tests.core.helpers import Collect


@module
class Holder(Module):
    content: Any


def test_a_nested_visit_reaches_the_users_own_visitor():
    class Counting(Collect):
        entered = 0

        def enter(self):
            self.entered += 10

    @module
    class Own(Module):
        weight: Param

        def visit(self, visitor):
            if isinstance(visitor, Counting):
                visitor.enter()
                visitor.entered += 1
                visitor.seen.append("own")
            self.weight.visit(visitor)

    tied, visitor = Param([1.0]), Counting()
    model = Holder([Own(tied), Own(tied)])
    model.visit(visitor)
    assert visitor.entered == 22
    assert visitor.seen == ["own", ("float", tied.id, [1.0]), "own"]
    assert model.num_params() == 1


def test_a_nested_map_reaches_the_users_own_mapper():
    class Scale(bg.ModuleMapper):
        factor, made = 3, 0

        def map_float(self, id, tensor):
            return tensor * self.factor

    @module
    class Own:
        weight: Param
        scale: int = 1

        def map(self, mapper):
            mapper.made += 1
            return Own(self.weight.map(mapper), self.scale * mapper.factor)

    tied, mapper = Param([2.0]), Scale()
    first, second = Holder([Own(tied), Own(tied)]).map(mapper).content
    assert (mapper.made, first.scale, first.weight.tolist()) == (2, 3, [6.0])
    assert first.weight is second.weight


def test_a_method_may_not_leave_a_new_field_to_its_base():
    with pytest.raises(BurngenError, match=r"Wider\.extra would be left out.*bg\.Module\.visit"):

        @module
        class Wider(Holder):
            extra: Param

            def visit(self, visitor):
                super().visit(visitor)

    with pytest.raises(BurngenError, match=r"Stored\.extra would be left out"):

        @module
        class Stored(Holder):
            extra: Param

            def into_record(self):
                return super().into_record()


def test_the_ways_to_cover_a_new_field():
    @module
    class Handles(Holder):
        extra: Param

        def visit(self, visitor):
            super().visit(visitor)
            self.extra.visit(visitor)

        def map(self, mapper):
            return super().map(mapper)

    @module
    class Delegates(Holder):
        extra: Param

        def visit(self, visitor):
            Module.visit(self, visitor)

    for cls in (Handles, Delegates):
        model = cls(Param([1.0]), Param([2.0, 3.0]))
        assert model.num_params() == 3
        assert model.map(lambda t: -t).extra.tolist() == [-2.0, -3.0]


def test_a_cached_property_may_not_own_parameters():
    @module
    class Cached(Module):
        head: nn.Linear

        @functools.cached_property
        def hidden(self):
            return [nn.Linear(2, 2)]

        @functools.cached_property
        def view(self):
            return [self.head, Tensor([1.0])]

    model = Cached(nn.Linear(2, 2))
    assert model.view is model.view
    assert list(model.state_dict()) == ["head.weight", "head.bias"]
    loss = model.hidden[0](model.head(Tensor.ones((1, 2)))).sum()
    with pytest.raises(FieldError, match=r"Cached\.hidden holds parameters but is not a declared"):
        optim.GradientsParams.from_grads(loss.backward(), model)
    assert not hasattr(Cached.hidden.func, "__wrapped__")


def test_layers_may_not_wait_in_an_iterator():
    for layers in ((nn.Relu() for _ in range(2)), map(nn.LayerNorm, [2, 2])):
        with pytest.raises(BurngenError, match=r"Holder\.content holds a (generator|map).*list"):
            Holder(layers)


@pytest.mark.parametrize("base", [Param, RunningState])
def test_a_leaf_has_no_subclasses(base):
    with pytest.raises(BurngenError, match=f"Tagged cannot subclass {base.__name__}"):
        type("Tagged", (base,), {})


def test_the_constructor_is_a_dataclasss():
    @module
    class Sized(Module):
        width: dataclasses.InitVar[int]
        weight: Param = bg.field(init=False)
        repeat: int = 1
        fill: "dataclasses.InitVar[float]" = 2.0

        def __post_init__(self, width, fill):
            self.weight = Param(np.full(width, fill, "float32"))

    @module
    class Named(Sized):
        _: dataclasses.KW_ONLY
        name: str

    model = Named(2, 5, name="a")
    assert (model.weight.tolist(), model.repeat, model.name) == ([2.0, 2.0], 5, "a")
    assert Named(1, fill=3.0, name="b").weight.tolist() == [3.0]
    assert list(vars(model.into_record())) == ["weight", "repeat", "name"]
    with pytest.raises(TypeError, match="positional"):
        Named(2, 5, 2.0, "a")
    assert Holder.__match_args__ == ("content",)


def test_a_tuple_that_does_not_fit_says_where():
    @module
    class Pair:
        both: tuple[Param, int]

    with pytest.raises(BurngenError, match="must hold 2 items, but got 1"):
        Pair((Param([1.0]),))
    with pytest.raises(BurngenError, match=r"Pair\.both\.0 must hold a Param, but got a Tensor"):
        Pair((Tensor([1.0]), 1))


def test_a_lazy_shape_may_be_a_numpy_integer():
    assert Param.lazy(np.int64(2), np.ones).tolist() == [1.0, 1.0]


def test_a_class_may_borrow_a_generated_method():
    @module
    class Quiet(Holder):
        label: str = ""
        visit = Holder.visit

    assert Quiet(Param([1.0, 2.0]), "a").map(abs).num_params() == 2


def test_a_bases_load_record_may_not_leave_out_a_new_field():
    @module
    class Wider(Holder):
        extra: Param = bg.field(default_factory=lambda: Param([0.0]))

        def __init__(self):
            self.content = None

        def load_record(self, record):
            return super().load_record(record)

    with pytest.raises(bg.LoadingError, match=r"does not know the fields \['extra'\]"):
        Wider().load_record(Wider().into_record())


def test_equal_modules_are_not_taken_for_ties():
    @module
    class Alike(Module):
        weight: Param

        def __eq__(self, other):
            return True

    first = Alike(Param(1.0))
    model = nn.Sequential(first, Alike(Param(2.0)), first)
    for new in (model.map(abs), model.valid(), model.load_record(model.into_record())):
        assert [one.weight.item() for one in new.layers] == [1, 2, 1] and new[0] is new[2]


def test_temporary_modules_of_a_hand_written_method_are_not_taken_for_ties():
    @module
    class Unwrapping(Module):
        inner: nn.Linear

        def map(self, mapper):
            return self.inner.train().map(mapper)

        def load_record(self, record):
            return nn.Linear(1, 1).load_record(record.inner)

    model = nn.Sequential(*(Unwrapping(nn.Linear(1, 1)) for _ in range(200)))
    expected = [param.id for _, param in model.named_params()]
    for new in (model.map(lambda x: x), model.load_record(model.into_record())):
        assert [param.id for _, param in new.named_params()] == expected
