"""What operations need to know of an export while it runs a model on stand-ins."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, NoReturn, Protocol, TypeAlias, TypeVar, cast

import numpy as np

from burngen.backend.context import context
from burngen.backend.sizes import Dim, Size
from burngen.errors import ExportError

Question: TypeAlias = tuple[str, *tuple[Size, ...]]
"""Whether one of some sizes is `"=="` zero, or whether a size is `">="` zero."""
_Method = TypeVar("_Method", bound=Callable[..., Any])


class Recorder(Protocol):
    """Builds the graph of one run. An export puts its own in `context.recording`."""

    as_method: Callable[[Any, str, Any], Any]
    """Given a module, the name of a method and that method, it gives one that records its calls."""

    def emit(
        self, op: str, dtype: np.dtype[Any], shape: Sequence[Dim], args: Mapping[str, Any]
    ) -> Any:
        """Add a core operation to the graph, and give the value that it makes."""

    def call(self, name: str, args: Mapping[str, Any], run: Callable[[], Any]) -> Any:
        """Add a public operation, whose body is what `run` records, and give what `run` returns."""

    def decide(self, question: Question) -> bool:
        """Answer a question about dynamic sizes that their expressions leave open."""

    def require_range(self, x: Any, low: int, high: int, message: str) -> None:
        """Make the export fail with `message` unless `low <= x < high` for all of the tensor."""

    def read_shape(self, value: Any, reader: FrameType) -> Sequence[Dim]:
        """The shape of a value, for the code in `reader`, which may name its sizes."""

    def note_number(self, number: Any, maker: FrameType) -> None:
        """The code in `maker` has computed this number, and may name it."""

    def note_float(self, number: int, reader: FrameType) -> None:
        """The code in `reader` has turned this traced number into a plain float."""

    def note_test(self, a: Any, relation: str, b: Any, answer: bool, asker: FrameType) -> None:
        """The code in `asker` has compared two numbers."""

    def before_change(self, owner: object, what: str) -> None:
        """Refuse a change in place to what outlives the run."""

    def refuse(self, message: str) -> NoReturn:
        """Raise an ExportError at the user's line, which ends the export even if it is caught."""


def current() -> Recorder:
    """The recorder of the export that this thread is in."""
    recorder: Recorder | None = context.recording
    if recorder is None:
        raise ExportError(
            "This tensor or size was made during an export, and has no value. The model kept it "
            "in a global or a cache: compute it in forward, or keep it in a field."
        )
    return recorder


def refuse(message: str) -> NoReturn:
    """End the export with this reason."""
    current().refuse(message)


def refuse_export(message: str) -> None:
    """End the export with this reason, if this thread is in one."""
    if context.recording is not None:
        refuse(message)


def exported(function: _Method) -> _Method:
    """Mark a layer's method, other than `forward`, that an export should keep as a method."""

    @functools.wraps(function)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        bound = types.MethodType(function, self)
        if context.recording is not None:
            bound = current().as_method(self, function.__name__, bound)
        return bound(*args, **kwargs)

    return cast(_Method, method)
