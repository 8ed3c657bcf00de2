"""Encodings of position. Their tables are bare tensors: moved with the module, never saved."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from burngen.backend import DeviceLike, use_backend
from burngen.core import field
from burngen.derive import module, typed
from burngen.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from burngen.nn.expect import expect, expect_backend
from burngen.tensor import Tensor
from burngen.tensor.dtypes import DTypeLike, is_float
from burngen.tensor.guards import within
from burngen.tensor.nodes import as_size
from burngen.tensor.ops import settings
from burngen.tensor.ops.attention import rotate


@module
class PositionalEncoding(typed.PositionalEncoding):
    """Add sinusoids to `[..., length, d_model]`.

    Channels 2i and 2i + 1 get the sine and cosine of `position / max_timescale^(2i / d_model)`.
    """

    sinusoids: Tensor
    max_sequence_size: int
    max_timescale: float

    _unstated = ("max_sequence_size",)  # It only bounds the input.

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
        angles = _angles(0, max_sequence_size, _frequencies(d_model, max_timescale))
        table = np.where(np.arange(d_model) % 2, np.cos(angles), np.sin(angles))
        self.sinusoids = Tensor(table, dtype, device)

    def forward(self, x: Tensor, offset: int | Tensor = 0) -> Tensor:
        """`offset` is the first position, or `[batch]` of them.

        As a tensor, `bg.jit` compiles once for all of them.
        """
        return x + _rows_for("PositionalEncoding", self.sinusoids, x, offset)


@module
class RotaryEncoding(typed.RotaryEncoding):
    """Rotate pairs of channels of `[..., length, d_model]`, by angles that grow with position.

    Channels 2i and 2i + 1 turn by `position / theta^(2i / d_model)`. The pairs are adjacent, as in
    Burn and the paper. With `halves`, channel i pairs with i + d_model / 2 instead, as in Hugging
    Face's Llama.

    For attention, `d_model` is the width of one head. `start_offset` is added to every position.

    `scale_frequencies` is Burn's `init_with_frequency_scaling`. It is called once, with a tensor of
    the d_model / 2 frequencies `theta^(-2i / d_model)`, and returns those to use. That tensor is
    float64 on NumPy, so that every backend gets the same table. The layer keeps the result as
    `scaled_frequencies`, which files state, and not the function.
    """

    freq_complex: Tensor
    theta: float
    start_offset: int
    halves: bool = field(default=False, kw_only=True, burn=False)
    scaled_frequencies: tuple[float, ...] | None = field(default=None, kw_only=True, burn=False)

    def __init__(
        self,
        max_sequence_length: int,
        d_model: int,
        theta: float = 10_000,
        *,
        start_offset: int = 0,
        halves: bool = False,
        scale_frequencies: Callable[[Tensor], Tensor] | None = None,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        place = "RotaryEncoding"
        length = settings.count(place, "max_sequence_length", max_sequence_length)
        if settings.count(place, "d_model", d_model) % 2:
            raise ArgumentError(f"{place}: d_model must be even, got {d_model}.")
        self.theta = settings.number(place, "theta", theta, above=0)
        self.start_offset = settings.count(place, "start_offset", start_offset, least=0)
        frequencies, self.scaled_frequencies = _frequencies(d_model, theta), None
        if scale_frequencies is not None:
            scaled = _scaled(place, frequencies[::2], scale_frequencies)
            if not np.array_equal(scaled, frequencies[::2]):
                # Rounded, since a load compares them, and machines differ in the last bits.
                self.scaled_frequencies = tuple(scaled.astype(np.float32).tolist())
            frequencies = scaled.repeat(2)
        angles = _angles(start_offset, length, frequencies)
        signs = np.where(np.arange(d_model) % 2, 1, -1)
        table = np.stack([np.cos(angles), signs * np.sin(angles)])
        self.halves = settings.flag(place, "halves", halves)
        if halves:
            table = np.concatenate([table[..., ::2], table[..., 1::2]], -1)
        self.freq_complex = Tensor(table, dtype, device)

    def forward(self, x: Tensor, offset: int | Tensor = 0) -> Tensor:
        """`offset` is the first position, or `[batch]` of them: one for each row of `x`.

        As a tensor, `bg.jit` compiles once for all of them. A tensor `[batch, length]` gives each
        position outright, as packed sequences need.
        """
        rows = _rows_for("RotaryEncoding", self.freq_complex, x, offset)
        return rotate(x, rows, halves=self.halves)


def _frequencies(d_model: int, base: float) -> NDArray[np.float64]:
    """`[d_model]`, equal within each pair of channels."""
    return float(base) ** -(np.arange(d_model) // 2 * 2 / d_model)


def _angles(start: int, length: int, frequencies: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.outer(np.arange(start, start + length), frequencies)


def _scaled(
    place: str, frequencies: NDArray[np.float64], scale: Callable[[Tensor], Tensor]
) -> NDArray[np.float64]:
    if not callable(scale):
        raise ArgumentError(
            f"{place}: scale_frequencies must be a function, such as `lambda f: f / 4`, got "
            f"{type(scale).__name__}."
        )
    with use_backend("numpy"):
        result = scale(Tensor(frequencies, "float64"))
    name = "the result of scale_frequencies"
    expect(place, name, result, len(frequencies))
    if not is_float(result.dtype):
        raise DTypeError(f"{place}: expected {name} to be floats, got {result.dtype}.")
    scaled = result.numpy().astype(np.float64)
    if not np.isfinite(scaled).all():
        raise ArgumentError(f"{place}: expected {name} to be finite, got a nan or an infinity.")
    return scaled


def _rows_for(place: str, table: Tensor, x: Tensor, offset: int | Tensor) -> Tensor:
    """The rows of `table` for the positions of `x`, in its dtype."""
    size, d_model = table.shape[-2:]
    length = expect(place, "an input", x, "...", "length", d_model)[-2]
    expect_backend(place, "an input", x, table)
    if not is_float(x.dtype):
        raise DTypeError(f"{place}: expected an input of floats, got {x.dtype}.")
    if not isinstance(offset := as_size(offset), Tensor):
        offset = settings.count(place, "offset", offset, least=0)
    elif offset.dtype.kind not in "iu":
        raise DTypeError(f"{place}: expected an offset of integers, got {offset.dtype}.")
    elif offset.shape:
        return _rows_by_batch(place, table, x, offset)
    message = (
        f"{place}: {length} positions from offset {{}} do not fit its {size}. "
        "Build it for longer sequences."
    )
    if isinstance(offset, Tensor):
        if length > size:
            raise IndexingError(message.format("0 or later"))
        offset = within(offset, 0, size - length + 1, message, "the offset", always=True)
    elif offset + length > size:
        raise IndexingError(message.format(offset))
    return table.narrow(-2, offset, length).astype(x.dtype)


def _rows_by_batch(place: str, table: Tensor, x: Tensor, offset: Tensor) -> Tensor:
    """As `_rows_for`, where each row of `x` has its own first position, or all its positions."""
    (size, d_model), batch, length = table.shape[-2:], x.shape[0], x.shape[-2]
    expect_backend(place, "offset", offset, x)
    if x.ndim < 3 or offset.shape not in ((batch,), (batch, length)):
        raise ShapeError(
            f"{place}: expected offset to be one integer, or [batch] or [batch, length] for an "
            f"input [batch, ..., length, d_model]. Got {offset.shape} for an input of {x.shape}."
        )
    positions = offset.astype("int32")
    if offset.ndim == 1:
        positions = positions.unsqueeze(1) + Tensor.arange(length, device=x.device)
    message = f"{place}: position {{}} is outside its {size}. Build it for longer sequences."
    positions = within(positions, 0, size, message, "a position", always=True)
    rows = table[..., positions, :].astype(x.dtype)
    return rows.reshape(*table.shape[:-2], batch, *(1,) * (x.ndim - 3), length, d_model)
