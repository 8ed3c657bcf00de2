"""One run of a model on stand-ins, which have a dtype and a shape but no values.

Nothing can be baked in unnoticed: a stand-in refuses to give values, and a dynamic size refuses to
become a number.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from burngen.backend import NUMPY, registry
from burngen.backend.context import context, override
from burngen.backend.sizes import Dim, Size, at_least, evaluate
from burngen.errors import ExportError
from burngen.export.graph import Constant, Node, Place, Struct, Value, refusal, values_in, walk
from burngen.export.intercept import DETOUR
from burngen.export.nesting import fields_of, map_tensors
from burngen.tensor import Tensor, wrap
from burngen.tensor.dtypes import DType, is_float

Question = tuple[str, Size]
"""Whether a size is `"=="` or `">="` zero."""


_LIBRARIES = {"burngen", "numpy", *sys.stdlib_module_names}


def current() -> Recording:
    recording: Recording | None = context.recording
    if recording is None:
        raise ExportError(
            "This tensor or size was made during an export, and has no value. The model kept it "
            "in a global or a cache: compute it in forward, or keep it in a field."
        )
    return recording


def is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in _LIBRARIES and frame.f_code.co_filename != DETOUR


def refuse(message: str) -> NoReturn:
    """Raise an ExportError at the user's line, which ends the export even if it is caught."""
    recording = current()
    error = refusal(message, recording.places(recording.start))
    recording.refused = recording.refused or error
    raise error


class Recording:
    """The nodes so far, and the answers that the run got to its questions about sizes."""

    def __init__(self, example: Mapping[str, int], answers: Mapping[Question, bool]) -> None:
        self.nodes: list[Node] = []
        self.example, self.answers = example, dict(answers)
        self.asked: dict[Question, tuple[Place, ...]] = {}
        self.worked_since_asking = False
        self.refused: ExportError | None = None
        self.originals: dict[int, Any] = {}
        """For the id of each module that runs, the module of the user's model that it copies."""
        self.held: set[int] = set()
        """The ids of all that the model and the inputs hold, which must not change."""
        self.start: FrameType | None = None
        self._boundary: FrameType | None = None
        self._runs: dict[FrameType, int] = {}
        self._constants: dict[int, tuple[Any, Constant]] = {}

    def active(self, start: FrameType) -> override:
        self.start = start
        return override(recording=self)

    def places(self, boundary: FrameType | None) -> tuple[Place, ...]:
        """The user's frames below `boundary`, outermost first."""
        frames = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not boundary:
            frames += [frame] * is_users(frame)
            frame = frame.f_back
        runs = self._runs
        return tuple(
            Place(each.f_code, each.f_lasti, runs.setdefault(each, len(runs)))
            for each in reversed(frames)
        )

    def add(self, node: Node) -> None:
        node.places = self.places(self._boundary or self.start)
        self.nodes.append(node)
        self.worked_since_asking |= node.op != "shape"

    def enclose(self, node: Node, run: Callable[[], Any]) -> Any:
        """Record `run` as the body of `node`, and give its result."""
        outer, node.body = (self.nodes, self._boundary), []
        self.nodes, self._boundary = node.body, sys._getframe()
        try:
            result = run()
            made = {value for inner in node.body for value in values_in(inner.result)}

            def made_here(path: str, x: Tensor) -> Tensor:
                return x if value_of(x) in made else same(x)

            if not made.issuperset(values_in(self.describe(result))):
                result = map_tensors(result, made_here, skip=self.originals)
        finally:
            self.nodes, self._boundary = outer
        node.result = self.describe(result)
        if any(inner.op != "shape" for inner in walk(node.body)):
            self.add(node)
        return result

    def decide(self, question: Question) -> bool:
        """Answer as for the example, unless told otherwise. The capture tries both answers."""
        if question not in self.asked:
            self.asked[question], self.worked_since_asking = self.places(self.start), False
        relation, size = question
        number = evaluate(size, self.example)
        return self.answers.setdefault(question, number == 0 if relation == "==" else number >= 0)

    def constant(self, tensor: Tensor) -> Constant:
        array = tensor._array
        if id(array) not in self._constants:
            made = Constant(tensor.dtype, tensor.shape, tensor.numpy())
            self._constants[id(array)] = array, made  # Holding the array keeps its id unique.
        return self._constants[id(array)][1]

    def describe(self, item: Any) -> Any:
        """What the graph holds for an argument or a result."""
        if isinstance(item, Tensor):
            return value_of(item)
        if id(item) in self.originals:
            return self.originals[id(item)]
        if type(item) is slice:
            return slice(*self.describe((item.start, item.stop, item.step)))
        if (fields := fields_of(item)) is not None:
            struct = Struct(type(item), self.describe(fields))
            return struct if any(values_in(struct)) else item
        if isinstance(item, dict):
            return {key: self.describe(each) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return (list if isinstance(item, list) else tuple)(map(self.describe, item))
        return dim(item)


class StandIn:
    """What a tensor holds in place of an array."""

    __slots__ = ("dtype", "recording", "value")

    def __init__(self, value: Value) -> None:
        self.value, self.dtype, self.recording = value, value.dtype, current()

    @property
    def shape(self) -> tuple[int, ...]:
        if is_users(sys._getframe(2)):  # Between them lies `Tensor.shape`.
            current().add(Node("shape", {"x": self.value}, self.value.shape, (), []))
        return tuple(map(length, self.value.shape))

    @property
    def ndim(self) -> int:
        return self.value.ndim

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(
            "This needs a tensor's values, as `if`, item(), int() and NumPy's functions do. The "
            "export would keep the example's for every input. Use the tensor's own operations, "
            "and choose between results with bg.where(condition, a, b)."
        )

    def __getattr__(self, name: str) -> NoReturn:
        self.refuse()

    __array__ = __getitem__ = __bool__ = __lt__ = __gt__ = __le__ = __ge__ = refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = refuse
    __eq__ = __ne__ = refuse


registry._BY_TYPE[StandIn] = NUMPY  # So a stand-in's device is the host.


class Number(Tensor):
    """A Python number or a size as an operand. It becomes a node only if a rule needs a tensor."""

    __slots__ = ("_dtype", "number")

    def __init__(self, number: Any, dtype: DType) -> None:
        plain = float if is_float(dtype) else bool if dtype.kind == "b" else int
        self.number = number if type(number) is Length else plain(number)
        self._dtype, self._node = dtype, None

    shape = property(lambda self: ())
    dtype = property(lambda self: self._dtype)
    _array = property(lambda self: emit("full", self._dtype, (), value=self.number)._array)


def value_of(tensor: Tensor) -> Value:
    array = tensor._array
    if type(array) is not StandIn:
        return current().constant(tensor)
    if array.recording is not current():
        refuse(
            "This tensor is left over from an earlier call, so forward keeps state in a global "
            "or a cache. Pass it in and return it, or compute it each time."
        )
    return array.value


def is_symbolic(item: Any) -> bool:
    """Whether a stand-in or a dynamic size is in `item`."""
    if isinstance(item, Tensor):
        return type(item) is Number or (item._quantized is None and type(item._array) is StandIn)
    if type(item) is slice:
        item = item.start, item.stop, item.step
    return any(map(is_symbolic, item)) if isinstance(item, list | tuple) else type(item) is Length


def emit(op: str, dtype: DType, shape: Sequence[int], /, **args: Any) -> Tensor:
    """Record a core operation, and give its result."""
    recording, result = current(), Value(dtype, tuple(map(dim, shape)))
    recording.add(Node(op, recording.describe(args), result, ()))
    return wrap(StandIn(result))


def same(x: Tensor) -> Tensor:
    return emit("identity", x.dtype, x.shape, x=x)


def length(size: Dim) -> Any:
    """A size as Python code sees it."""
    return Length(size) if isinstance(size, Size) else size


def dim(size: Any) -> Any:
    """A size as the graph holds it."""
    return size.size if type(size) is Length else size


def _arithmetic(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Length, other: Any) -> Any:
        if isinstance(other, float | np.floating | np.ndarray):
            self._refuse()
        if not isinstance(other, int | np.integer):
            return NotImplemented
        pair = self.size, int(other) if isinstance(other, np.integer) else dim(other)
        return length(function(*(reversed(pair) if reflected else pair)))

    return method


def _comparison(answer: Callable[[Dim], bool]) -> Any:
    def method(self: Length, other: Any) -> Any:
        difference = self.__sub__(other)
        return difference if difference is NotImplemented else answer(dim(difference))

    return method


def _not_negative(size: Dim) -> bool:
    if isinstance(size, int) or at_least(size, 0) or at_least(-1, size):
        return at_least(size, 0)
    if size.terms[0][0] < 0:  # One question has one spelling, so that its answers agree.
        return not _not_negative(-size - 1)
    return current().decide((">=", size))


def _is_zero(size: Dim) -> bool:
    if isinstance(size, int) or at_least(size, 1) or at_least(-1, size):
        return size == 0
    return _is_zero(-size) if size.terms[0][0] < 0 else current().decide(("==", size))


class Length:
    """The size of a dynamic axis, or one computed from it. It works as an int where it safely can.

    It is no subclass of int, since `range` and `math.sqrt` would read one without asking.
    """

    __slots__ = ("size",)
    __array_ufunc__ = None

    def __init__(self, size: Size) -> None:
        self.size = size

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int  # `isinstance(size, int)` must take the branch that it takes in plain Python.

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __divmod__ = lambda self, other: (self // other, self % other)  # noqa: E731
    __eq__, __ne__ = _comparison(_is_zero), _comparison(lambda gap: not _is_zero(gap))
    __ge__, __lt__ = _comparison(_not_negative), _comparison(lambda gap: not _not_negative(gap))
    __gt__ = _comparison(lambda gap: _not_negative(gap - 1))
    __le__ = _comparison(lambda gap: not _not_negative(gap - 1))

    def __neg__(self) -> Any:
        return length(-self.size)

    def __bool__(self) -> bool:
        return not _is_zero(self.size)

    def __truediv__(self, other: Any) -> Any:
        return NotImplemented if isinstance(other, Tensor) else self._refuse()

    def __pow__(self, other: Any) -> Any:
        if type(other) is int and other >= 0:
            return self * self ** (other - 1) if other else 1
        return self.__truediv__(other)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        refuse(
            f"This needs the dynamic size `{self.size}` as a plain number, so the example's would "
            "be baked in. A dynamic size can be a shape, a bound or a tensor's operand, and takes "
            "+, -, *, // and %. Write x.shape[0] for len(x), Tensor.arange(n) for range(n) and "
            "Tensor.full((), n, float) for float(n), or leave the axis out of `dynamic`."
        )

    __index__ = __int__ = __float__ = __hash__ = __array__ = __round__ = __abs__ = _refuse
    __rtruediv__ = __rpow__ = _refuse

    def __repr__(self) -> str:
        return str(self.size)
