"""The checks on values that an export keeps, since no kernel runs there that could make them."""

from __future__ import annotations

import numpy as np

from burngen.backend import spans
from burngen.backend.context import context
from burngen.backend.tracing import require_range
from burngen.tensor.convert import misfit
from burngen.tensor.dtypes import INT32, DType, overflow_of
from burngen.tensor.nodes import is_open, same
from burngen.tensor.tensor import Tensor


def within(x: Tensor, low: int, high: int, message: str, what: str, always: bool = False) -> Tensor:
    """`x`, after `require_range`. An export knows its range, and does not check it again."""
    require_range(x._array, low, high, message, what=what, always=always)
    if context.recording is None or not is_open([x, low, high]):
        return x
    spans.narrow((checked := same(x))._array, low, high)
    return checked


def require_all(ok: Tensor, error: Exception) -> None:
    """Have the export demand that all of the bools `ok` are true."""
    spans.require(ok.astype(INT32)._array, 1, 2, error)


def require_whole_part(x: Tensor, dtype: DType) -> None:
    """`check_fits` for a stand-in of floats."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    if x.dtype.itemsize == 8 or low > -(2**24):  # A float may then lie between `low - 1` and `low`.
        x = x.mask_fill(x < 0, x.ceil())
    spans.require(x._array, low, high, misfit(dtype))


def require_finite(x: Tensor, dtype: DType) -> None:
    """`check_finite` for a stand-in. It does not look at the cast, which a runtime may skip."""
    require_all((abs(x) < overflow_of(dtype)) | ~x.isfinite(), misfit(dtype))
