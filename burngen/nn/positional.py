"""Encodings of position. Their tables are bare tensors: moved with the module, never saved."""

import numpy as np
from numpy.typing import NDArray

from burngen.backend import DeviceLike
from burngen.backend.tracing import insist_range
from burngen.core import Module
from burngen.derive import module
from burngen.errors import ArgumentError, DTypeError, IndexingError
from burngen.nn.expect import expect, expect_backend
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike, is_float
from burngen.tensor.ops import settings


@module
class PositionalEncoding(Module):
    """Add sinusoids to `[..., length, d_model]`.

    Channels 2i and 2i + 1 get the sine and cosine of `position / max_timescale^(2i / d_model)`.
    """

    sinusoids: Tensor
    max_sequence_size: int
    max_timescale: float

    def __init__(
        self,
        d_model: int,
        max_sequence_size: int = 5000,
        max_timescale: float = 10_000,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "PositionalEncoding"
        d_model = settings.count(place, "d_model", d_model)
        self.max_sequence_size = settings.count(place, "max_sequence_size", max_sequence_size)
        self.max_timescale = settings.number(place, "max_timescale", max_timescale, above=0)
        angles = _angles(0, max_sequence_size, d_model, max_timescale)
        table = np.where(np.arange(d_model) % 2, np.cos(angles), np.sin(angles))
        self.sinusoids = Tensor(table, dtype, device)

    def forward(self, x: Tensor, offset: int | Tensor = 0) -> Tensor:
        """`offset` is the first position. As a tensor, `bg.jit` compiles once for all of them."""
        return x + _rows_for("PositionalEncoding", self.sinusoids, x, offset)


@module
class RotaryEncoding(Module):
    """Rotate pairs of channels of `[..., length, d_model]`, by angles that grow with position.

    Channels 2i and 2i + 1 turn by `position / theta^(2i / d_model)`. The pairs are adjacent, as in
    Burn and the paper; Hugging Face's Llama pairs the two halves.

    For attention, `d_model` is the width of one head. `start_offset` is added to every position.
    """

    freq_complex: Tensor
    theta: float
    start_offset: int

    def __init__(
        self,
        max_sequence_length: int,
        d_model: int,
        theta: float = 10_000,
        *,
        start_offset: int = 0,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "RotaryEncoding"
        length = settings.count(place, "max_sequence_length", max_sequence_length)
        if settings.count(place, "d_model", d_model) % 2:
            raise ArgumentError(f"{place}: d_model must be even, got {d_model}.")
        self.theta = settings.number(place, "theta", theta, above=0)
        self.start_offset = settings.count(place, "start_offset", start_offset, least=0)
        angles = _angles(start_offset, length, d_model, theta)
        signs = np.where(np.arange(d_model) % 2, 1, -1)
        self.freq_complex = Tensor(
            np.stack([np.cos(angles), signs * np.sin(angles)]), dtype, device
        )

    def forward(self, x: Tensor, offset: int | Tensor = 0) -> Tensor:
        """`offset` is the first position. As a tensor, `bg.jit` compiles once for all of them."""
        rows = _rows_for("RotaryEncoding", self.freq_complex, x, offset)
        swapped = x.reshape(x.size // 2, 2).flip(1).reshape(x.shape)
        return x * rows[0] + swapped * rows[1]


def _angles(start: int, length: int, d_model: int, base: float) -> NDArray[np.float64]:
    """`[length, d_model]`, equal within each pair of channels."""
    frequencies = float(base) ** -(np.arange(d_model) // 2 * 2 / d_model)
    return np.outer(np.arange(start, start + length), frequencies)


def _rows_for(place: str, table: Tensor, x: Tensor, offset: int | Tensor) -> Tensor:
    """The rows of `table` for the positions of `x`, in its dtype."""
    size, d_model = table.shape[-2:]
    length = expect(place, "an input", x, "...", "length", d_model)[-2]
    expect_backend(place, "an input", x, table)
    if not is_float(x.dtype):
        raise DTypeError(f"{place}: expected an input of floats, got {x.dtype}.")
    if not isinstance(offset, Tensor):
        start = np.asarray(settings.count(place, "offset", offset, least=0))
    elif offset.shape or offset.dtype.kind not in "iu":
        raise DTypeError(
            f"{place}: expected offset to be one integer, got {offset.dtype} of shape "
            f"{offset.shape}."
        )
    else:
        start = offset._array
    message = (
        f"{place}: {length} positions from offset {{}} do not fit its {size}. "
        "Build it for longer sequences."
    )
    if length > size:
        raise IndexingError(message.format("0 or later"))
    insist_range(start, 0, size - length + 1, message)
    return table.narrow(-2, offset, length).astype(x.dtype)
