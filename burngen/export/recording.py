"""One run of a model on stand-ins: the nodes that it makes, and its questions about sizes."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NoReturn, cast

from burngen.backend import recording as recorder
from burngen.backend.context import context, override
from burngen.backend.formulas import OPPOSITES, bare, formula_of, is_traced, traced
from burngen.backend.graph_backend import StandIn
from burngen.backend.lengths import dim
from burngen.backend.recording import Question
from burngen.backend.sizes import Dim, evaluate
from burngen.containers import leaves
from burngen.errors import ExportError
from burngen.export import source
from burngen.export.caches import CacheStandIn
from burngen.export.graph import (
    NOTES,
    Cache,
    Call,
    CodePlace,
    Constant,
    Node,
    Struct,
    Value,
    parts_of,
    refusal,
    values_in,
)
from burngen.export.nesting import fields_of, map_tensors
from burngen.tensor import Tensor, wrap
from burngen.tensor.dtypes import DType
from burngen.tensor.nodes import is_open, same

_LIBRARIES = {"burngen", "numpy", *sys.stdlib_module_names}


def current() -> Recording:
    """The recording of the export that this thread is in."""
    return cast(Recording, recorder.current())


def is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package not in _LIBRARIES


def _users_frames(boundary: FrameType | None) -> Iterator[FrameType]:
    """The user's frames that are running below `boundary`, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not boundary:
        if is_users(frame):
            yield frame
        frame = frame.f_back


class Recording:
    """The nodes so far, and the run's answers. `backend.recording.Recorder` describes the rest."""

    def __init__(
        self,
        example: Mapping[str, int],
        answers: Mapping[Question, bool] = {},
        *,
        traces: bool = False,
        hides_constants: bool = False,
    ) -> None:
        """If it `traces`, sizes have formulas, as `backend.formulas` describes."""
        self.traces = traces
        self.hides_constants = hides_constants
        """Whether a method gets a stand-in for a constant, so that it serves for any other."""
        self.nodes: list[Node] = []
        self.example, self.answers = example, dict(answers)
        self.asked: dict[Question, tuple[CodePlace, ...]] = {}
        self.by_user: set[Question] = set()
        """The questions that the user's own code asked."""
        self.asserted: set[Question] = set()
        """Those that it first asked in a statement that does nothing but demand the answer."""
        self.worked_since_asking = False
        self.refused: ExportError | None = None
        self.originals: dict[int, Any] = {}
        """For the id of each module that runs, the module of the user's model that it copies."""
        self.held: set[int] = set()
        """The ids of all that the model and the inputs hold, which must not change."""
        self.as_method: Callable[[Any, str, Any], Any] = lambda module, name, method: method
        self._start: FrameType | None = None
        self._boundary: FrameType | None = None
        """The frame below which the body of the innermost node runs."""
        self._question: tuple[Question, bool] | None = None
        """The question of the comparison that is under way, and whether it is new."""
        self._noted: set[tuple[FrameType, str]] = set()
        self._runs: dict[FrameType, int] = {}
        self._constants: dict[int, tuple[Any, Constant]] = {}

    def active(self, start: FrameType) -> override:
        self._start = self._boundary = start
        return override(recording=self, paused=0)

    def _places(self, boundary: FrameType | None) -> tuple[CodePlace, ...]:
        """The user's frames below `boundary`, outermost first."""
        runs = self._runs
        return tuple(
            CodePlace(each.f_code, each.f_lasti, runs.setdefault(each, len(runs)))
            for each in reversed(list(_users_frames(boundary)))
        )

    def add(self, node: Node) -> None:
        if self.traces and node.op != "number":
            self._note_fields()
        node.places = self._places(self._boundary)
        node.pauses = context.paused
        self.nodes.append(node)
        self.worked_since_asking |= not _is_idle(node)

    def _note(self, op: str, result: Any, /, **args: Any) -> None:
        """Add a node that computes no tensor."""
        self.add(Node(op, args, result, body=[]))

    def emit(self, op: str, dtype: DType, shape: Sequence[Dim], args: Mapping[str, Any]) -> Value:
        result = Value(dtype, tuple(map(bare, shape)), written=tuple(shape))
        self.add(Node(op, self.describe(args), result))
        return result

    def call(self, name: str, args: Mapping[str, Any], run: Callable[[], Any]) -> Any:
        return self.enclose(Node(name, self.describe(args)), run)

    def require_range(self, x: Any, low: int, high: int, message: str) -> None:
        args = {"x": x if isinstance(x, Tensor) else wrap(x), "low": low, "high": high}
        self._note("require_range", None, **self.describe(args), message=message)

    def read_shape(self, value: Value, reader: FrameType) -> Sequence[Dim]:
        shape = value.shape
        if self.traces:
            shape = tuple(traced(size, "axis", value, axis) for axis, size in enumerate(shape))
        if is_users(reader):
            self._note("shape", shape, x=value)
        return shape

    def read_position(self, cache: Cache) -> Dim:
        position = traced(cache.position, "position", cache) if self.traces else cache.position
        self._note("position", position, cache=cache)
        return position

    def note_number(self, number: Any, maker: FrameType) -> None:
        if formula_of(number) and is_users(maker):
            self._note("number", number)

    def note_float(self, number: int, reader: FrameType) -> None:
        if number > 0:
            self.note_number(traced(math.sqrt(bare(number)), "sqrt", number), reader)

    def note_test(self, a: Any, relation: str, b: Any, answer: bool, asker: FrameType) -> None:
        asked, self._question = self._question, None
        if not is_users(asker):
            return
        held = relation if answer else OPPOSITES[relation]
        is_asserted = source.asserts(CodePlace(asker.f_code, asker.f_lasti, 0), held)
        self._note("test", is_asserted, a=a, relation=held, b=b)
        if asked is not None:
            question, is_new = asked
            self.by_user.add(question)
            if is_new and is_asserted:
                self.asserted.add(question)

    def before_change(self, owner: object, what: str) -> None:
        if id(owner) in self.held or (isinstance(owner, Tensor) and not is_open(owner)):
            self.refuse(
                f"{what} writes state, which an exported model cannot keep. "
                "Return the new value as an output."
            )

    def refuse(self, message: str) -> NoReturn:
        error = refusal(message, self._places(self._start))
        self.refused = self.refused or error
        raise error

    def enclose(self, node: Node, run: Callable[[], Any]) -> Any:
        """Record `run` as the body of `node`, and give its result."""
        outer, node.body = (self.nodes, self._boundary), []
        self.nodes, self._boundary = node.body, sys._getframe()
        try:
            result = run()
            if not node.body and not isinstance(node, Call) and not is_open(result):
                return result  # An operation on constants has given one.
            made = {value for inner in node.body for value in values_in(inner.result)}

            def made_here(path: str, x: Tensor) -> Tensor:
                return x if value_of(x) in made else same(x)

            if not made.issuperset(values_in(self.describe(result))):
                result = map_tensors(result, made_here, skip=self.originals)
        finally:
            self.nodes, self._boundary = outer
        node.result = self.describe(result)
        if not all(map(_is_idle, node.body)):
            self.add(node)
        else:  # It made no tensor, but what it demands of its arguments still holds.
            places = self._places(self._boundary)
            self.nodes += (replace(one, places=places + one.places) for one in node.body)
        return result

    def decide(self, question: Question) -> bool:
        """Answer as for the example, unless told otherwise. The capture tries both answers."""
        self._question = question, question not in self.asked
        if question not in self.asked:
            self.asked[question] = self._places(self._start)
        self.worked_since_asking = False
        relation, *sizes = question
        numbers = [evaluate(size, self.example) for size in sizes]
        answer = 0 in numbers if relation == "==" else numbers[0] >= 0
        return self.answers.setdefault(question, answer)

    def constant(self, tensor: Tensor) -> Constant:
        array = tensor._array
        if id(array) not in self._constants:
            made = Constant(tensor.dtype, tensor.shape, tensor.numpy())
            self._constants[id(array)] = array, made  # Holding the array keeps its id unique.
        found = self._constants[id(array)][1]
        if self.traces and not found.names:
            found.names.extend(itertools.islice(self._variables(tensor), 1))
        return found

    def _variables(self, tensor: Tensor) -> Iterator[str]:
        """The names under which the user's running code has `tensor`."""
        for frame in _users_frames(self._boundary):
            for scope in (frame.f_locals, frame.f_globals):
                yield from (name for name, value in scope.items() if value is tensor)

    def _note_fields(self) -> None:
        """Note each variable that holds a field's number, as a helper function's parameter may."""
        for frame in itertools.islice(_users_frames(self._boundary), 1):
            for name, number in frame.f_locals.items():
                is_field = is_traced(number) and number.formula.op == "field"
                if is_field and (frame, name) not in self._noted:
                    self._noted.add((frame, name))
                    self._note("number", number, name=name)

    def describe(self, item: Any) -> Any:
        """What the graph holds for an argument or a result."""
        if isinstance(item, Tensor):
            return value_of(item)
        if type(item) is CacheStandIn:
            return item.described()
        if id(item) in self.originals:
            return self.originals[id(item)]
        if type(item) is slice:
            return slice(*self.describe((item.start, item.stop, item.step)))
        if (fields := fields_of(item)) is not None:
            struct = Struct(type(item), self.describe(fields))
            inside = leaves(struct, parts_of)
            return struct if any(isinstance(one, Value | Cache) for one in inside) else item
        if isinstance(item, dict):
            return {key: self.describe(each) for key, each in item.items()}
        if isinstance(item, list | tuple):
            return (list if isinstance(item, list) else tuple)(map(self.describe, item))
        return dim(item)


def _is_idle(node: Node) -> bool:
    return node.op in NOTES or node.op == "require_range"


def value_of(tensor: Tensor) -> Value:
    """The value of the graph that `tensor` stands for, or else its constant."""
    array, recording = tensor._array, current()
    if not isinstance(array, StandIn):
        return recording.constant(tensor)
    if array.recorder is not recording:
        recording.refuse(
            "This tensor is left over from an earlier call, so forward keeps state in a global "
            "or a cache. Pass it in and return it, or compute it each time."
        )
    return cast(Value, array.value)
