"""`autocast`. Each operation's row says what it computes in under it."""

from __future__ import annotations

import functools
import sys
from contextlib import nullcontext
from typing import Any

from burngen.backend.context import context
from burngen.errors import DTypeError
from burngen.tensor.dtypes import DTypeLike, as_dtype, is_half


class autocast:
    """Compute products and convolutions in half precision, within a `with` block in this thread.

    Matrix products, convolutions and attention cast their inputs to `dtype`. Norms, sums and other
    statistics, softmax, exponentials, powers and losses give float32. Other operations follow their
    inputs, and float64 and integers are left alone. Parameters and their gradients keep their own
    dtype, and `backward` may be called inside the block or after it.

    Args:
        dtype: `"bfloat16"`, or `"float16"`, which also needs an `optim.LossScaler` to train. None
            turns an outer block off.
    """

    def __init__(self, dtype: DTypeLike | None) -> None:
        self._dtype = None if dtype is None else as_dtype(dtype)
        if self._dtype is not None and not is_half(self._dtype):
            raise DTypeError(
                f'autocast: expected "bfloat16" or "float16", got {self._dtype}. '
                "To turn it off, pass None."
            )

    def __enter__(self) -> None:
        told: Any = nullcontext()
        if sys.modules.get("jax") is not None:
            told = _jax_context()(None if self._dtype is None else self._dtype.name)
        told.__enter__()
        context.jax_autocasts += (told,)
        context.autocasts += (self._dtype,)

    def __exit__(self, *exception: object) -> None:
        context.autocasts = context.autocasts[:-1]
        told, context.jax_autocasts = context.jax_autocasts[-1], context.jax_autocasts[:-1]
        told.__exit__(*exception)


@functools.cache
def _jax_context() -> Any:
    """What keeps `jax.jit` from replaying a program that it traced under another dtype."""
    return sys.modules["jax"].make_user_context(None)
