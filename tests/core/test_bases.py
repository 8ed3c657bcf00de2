"""No order or kind of base class hides a field or a method that the user wrote."""

import copy
import dataclasses
import pickle
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

import pytest

import burngen as bg
from burngen import BurngenError, Module, Param, Tensor, module, nn


@module
class Left(Module):
    left: Param

    def visit(self, visitor):
        self.left.visit(visitor)


@module
class Right(Module):
    right: Param


@module
class Delegating(Module):
    inner: nn.Linear

    def __getattr__(self, name):
        return getattr(self.inner, name)


def test_one_bases_method_is_not_trusted_with_anothers_fields():
    @module
    class Both(Left, Right):
        pass

    assert Both(left=Param([1.0]), right=Param([1.0, 2.0])).num_params() == 3


def test_an_empty_base_does_not_hide_the_fields_of_the_next():
    @module
    class Empty(Module):
        pass

    @module
    class Both(Empty, Left):
        pass

    assert Both(Param([1.0])).num_params() == 1


def test_a_method_is_inherited_while_the_fields_are_the_same():
    @module
    class Child(Left):
        pass

    @module
    class Grandchild(Child):
        pass

    assert Grandchild.visit is Left.visit


def test_a_base_without_module_does_not_hide_a_written_method():
    @module
    class Plain:
        weight: Param

    @module
    class Callable:
        def __call__(self):
            return "written"

    @module
    class Both(Plain, Callable):
        pass

    assert Both(Param([1.0]))() == "written"


def test_module_hides_a_later_base_as_any_class_does():
    class Later:
        def clone(self):
            raise AssertionError

        def __setstate__(self, state):
            vars(self).update(state, restored=True)

    @module
    class First(Module, Later):
        restored: bool = False

    assert First().clone().restored


def test_an_undecorated_subclass_may_not_bring_parameters():
    class Shared:
        extra = nn.Linear(2, 2)

    class Mixed(Shared, Right):
        pass

    class Direct(Right):
        extra = Param([1.0])

    class Both(Left, Right):
        pass

    for cls, message in [
        (Mixed, r"Shared\.extra holds parameters but is a class attribute"),
        (Direct, r"Direct\.extra holds parameters but is a class attribute"),
        (Both, r"Both\.right comes from a second base.*Put @module above class Both"),
    ]:
        with pytest.raises(BurngenError, match=message):
            cls(Param([1.0]))


def test_a_frozen_dataclass_is_checked_too():
    @module
    @dataclasses.dataclass(frozen=True)
    class Frozen(Module):
        scale: float

    assert Frozen(1.0).valid().scale == 1.0
    with pytest.raises(BurngenError, match=r"Frozen\.scale is a constant, but it holds a Param"):
        Frozen(Param(1.0)).state_dict()


def test_dataclass_may_not_swallow_the_options_of_a_field():
    with pytest.raises(BurngenError, match=r"Buffer\.mask is a bg\.field.*Remove @dataclass"):

        @module
        @dataclasses.dataclass
        class Buffer:
            mask: Tensor = bg.field(persistent=True)  # noqa: RUF009


def test_instances_do_not_share_a_default_tensor():
    @module
    class Counter:
        count: Tensor = Tensor([1.0])

    first, second = Counter(), Counter()
    first.count.inplace(1.0, lambda tensor, step: tensor + step)
    assert (first.count.item(), second.count.item(), Counter().count.item()) == (2.0, 1.0, 1.0)


def test_a_wrapper_that_delegates_can_be_copied():
    model = Delegating(nn.Linear(2, 2)).valid()
    for other in (model.clone(), copy.copy(model), pickle.loads(pickle.dumps(model))):
        assert (other.weight.id, other.training) == (model.weight.id, False)


class Layer(Protocol):
    def __call__(self, x): ...

    def num_params(self):
        """How many there are."""


@pytest.mark.parametrize("bases", [(Layer,), (Layer, Module), (Module, Layer)])
def test_what_a_protocol_only_declares_does_not_hide_the_real_method(bases):
    @module
    class Scale(*bases):
        weight: Param

        def forward(self, x):
            return x * self.weight

    assert (Scale(Param(2.0))(Tensor(3.0)).item(), Scale(Param(2.0)).num_params()) == (6, 1)


def test_a_module_that_is_a_sequence_stays_whole_in_a_sequential():
    @module
    class Residual(Module, Sequence):
        inner: list[nn.Identity]

        def __getitem__(self, index):
            return self.inner[index]

        def __len__(self):
            return len(self.inner)

        def forward(self, x):
            return x + self.inner[0](x)

    assert nn.Sequential(Residual([nn.Identity()]))(Tensor(1.0)).item() == 2


def test_the_source_of_a_generic_class_with_its_argument():
    T = TypeVar("T")

    @module
    class Wrap(Module, Generic[T]):
        inner: T

    assert bg.source(Wrap[nn.Linear]) == bg.source(Wrap)
