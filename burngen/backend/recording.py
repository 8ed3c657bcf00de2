"""What operations need to know of an export while it runs a model on stand-ins."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np

from burngen.backend.context import context
from burngen.backend.sizes import Dim, Size
from burngen.errors import ExportError

Question: TypeAlias = tuple[str, Size]
"""Whether a size is `"=="` or `">="` zero."""


class Recorder(Protocol):
    """Builds the graph of one run. An export puts its own in `context.recording`."""

    def emit(
        self, op: str, dtype: np.dtype[Any], shape: Sequence[Dim], args: Mapping[str, Any]
    ) -> Any:
        """Add a core operation to the graph, and give the value that it makes."""

    def call(self, name: str, args: Mapping[str, Any], run: Callable[[], Any]) -> Any:
        """Add a public operation, whose body is what `run` records, and give what `run` returns."""

    def decide(self, question: Question) -> bool:
        """Answer a question about dynamic sizes that their expressions leave open."""

    def note_shape(self, value: Any, reader: FrameType) -> None:
        """The code in `reader` has read the shape of this value, and may name its sizes."""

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
