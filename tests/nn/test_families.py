"""Layers that take their constructor and `forward` from a family's base."""

import inspect

import pytest

import burngen as bg
from burngen import nn
from burngen.errors import ArgumentError


@bg.module(init=False)
class Pointwise(nn.Conv2d):
    groups: int


def test_a_subclass_that_declares_a_field_again_can_keep_its_constructor():
    assert inspect.signature(Pointwise) == inspect.signature(nn.Conv2d)
    layer = Pointwise(4, 6, 1, groups=2)
    assert layer.weight.shape == (6, 2, 1, 1)
    assert Pointwise.__match_args__ == nn.Conv2d.__match_args__


@pytest.mark.parametrize(
    ("kind", "sizes", "stride"),
    [
        (nn.Conv1d, (1, 1, 3), 2),
        (nn.Conv3d, (1, 1, 3), (2, 2, 2)),
        (nn.ConvTranspose1d, (1, 1, 3), 2),
        (nn.ConvTranspose2d, (1, 1, 3), (2, 2)),
        (nn.MaxPool1d, (3,), 2),
        (nn.AvgPool2d, (3,), (2, 2)),
    ],
)
def test_a_member_keeps_its_own_rank_and_name(kind, sizes, stride):
    assert kind(*sizes, stride=2).stride == stride
    with pytest.raises(ArgumentError, match=f"^{kind.__name__}: stride must be"):
        kind(*sizes, stride=0)


def test_a_subclass_of_dropout_decides_whether_it_is_training():
    class MonteCarlo(nn.Dropout):
        training = True

    assert MonteCarlo(1.0).valid()(bg.Tensor.ones(2)).tolist() == [0, 0]
