"""The backend of an export. Its arrays have a dtype and a shape, but no values.

An operation that meets one adds a node to the graph in place of running its kernel. Nothing can be
baked in unnoticed: a stand-in refuses to give values, and a dynamic size to become a number.
"""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import numpy as np

from burngen.backend.formulas import is_traced
from burngen.backend.lengths import Length, length
from burngen.backend.numpy_backend import NumpyBackend
from burngen.backend.protocol import Backend, Shape
from burngen.backend.recording import current, refuse


class StandIn:
    """What a tensor holds in place of an array: one value of the graph."""

    __slots__ = ("_value", "dtype", "recorder")

    def __init__(self, value: Any) -> None:
        self._value, self.dtype, self.recorder = value, value.dtype, current()

    @property
    def value(self) -> Any:
        return self._value

    @property
    def shape(self) -> Shape:
        reader = sys._getframe(2)  # Between them lies `Tensor.shape`.
        return tuple(map(length, current().read_shape(self._value, reader)))

    @property
    def ndim(self) -> int:
        current()  # Raises once the export is over.
        return len(self._value.shape)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(
            "This needs a tensor's values, as `if`, item(), int() and NumPy's functions do. The "
            "export would keep the example's for every input. Use the tensor's own operations, "
            "and choose between results with bg.where(condition, a, b)."
        )

    __getattr__ = __array__ = __getitem__ = __bool__ = _refuse
    __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = _refuse


class Scalar(StandIn):
    """A Python number or a size as an operand. It becomes a node only where a tensor is needed."""

    __slots__ = ("number",)
    shape, ndim = (), 0

    def __init__(self, number: Any, dtype: np.dtype[Any]) -> None:
        plain = {"b": bool, "i": int, "u": int}.get(dtype.kind, float)
        # A traced int may stand for a float, but a traced float would have to be cut first.
        keeps = is_traced(number) and (plain is float or (plain is int and isinstance(number, int)))
        self.number = number if keeps or type(number) is Length else plain(number)
        self.dtype, self.recorder = dtype, current()

    @property
    def value(self) -> Any:
        return self.recorder.emit("full", self.dtype, (), {"value": self.number})


class GraphBackend(NumpyBackend):
    """An export runs on the host, so NumPy's arrays may meet stand-ins, and become constants."""

    name = "graph"


GRAPH: Backend = GraphBackend()
