import numpy as np

import burngen as bg
from burngen import Param, RunningState, Tensor


class Collect(bg.ModuleVisitor):
    def __init__(self):
        self.seen = []

    def visit_float(self, id, tensor):
        self.seen.append(("float", id, tensor.tolist()))

    def visit_int(self, id, tensor):
        self.seen.append(("int", id, tensor.tolist()))

    def visit_bool(self, id, tensor):
        self.seen.append(("bool", id, tensor.tolist()))


def visited(model):
    visitor = Collect()
    model.visit(visitor)
    return visitor.seen


def values(model):
    return [value for _, _, value in visited(model)]


def ids(model):
    return [id for _, id, _ in visited(model)]


def leaf(zoo, weight, bias=None):
    return zoo.Leaf(Param(float(weight)), None if bias is None else Param(float(bias)))


def mixed(zoo, start=0.0):
    return zoo.Mixed(
        Param([start + 1, start + 2]),
        Param(np.array([3, 4]) + int(start)),
        Param([True, False]),
        RunningState(Tensor([start + 5])),
        Tensor([start + 6]),
        Tensor([start + 7]),
    )


def disguised(zoo, start=0):
    """Sixteen parameters, whose values count up from `start` in field order."""
    numbers = iter(range(start, start + 16))

    def one():
        return leaf(zoo, next(numbers))

    return zoo.Disguised(
        alias=one(),
        hidden=one(),
        later=zoo.Later(one().weight),
        annotated=one(),
        optional=one(),
        deep={"a": [(one(), 3), None], "b": [(one(), 4)]},
        sequence=(one(),),
        named=zoo.Two(one(), 5),
        either=zoo.Other(one().weight),
        old_style=Param(one()),
        old_list=Param([one()]),
        generic=one(),
        protocol=one(),
        function=one(),
        anything={"x": [one().weight, "text"]},
    )
