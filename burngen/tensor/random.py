"""The random state: a seed, and a count of the draws made from it.

Every draw is a function of its `(seed, counter)` alone, so a compiled function, which is handed
that pair as a ticket, draws exactly what the same function draws eagerly.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from burngen.backend import Array, Device, is_tracer, trace_level, tracing
from burngen.backend.context import context, override
from burngen.backend.protocol import Shape
from burngen.backend.recording import refuse_export
from burngen.backend.registry import is_jax_array
from burngen.backend.threads import Lock
from burngen.errors import ArgumentError, TraceError
from burngen.tensor.convert import place
from burngen.tensor.dtypes import FLOAT32, DType

_WORD = 0xFFFFFFFF

_lock = Lock()
_seed, _counter = int.from_bytes(os.urandom(8)), 0


def seed(n: int) -> None:
    """Make initialisation, dropout and `Tensor.random` reproducible, in all threads."""
    set_state((n, 0))


def get_state() -> tuple[int, int]:
    """The seed, and how many draws have been made."""
    with _lock():
        return _seed, _counter


def set_state(state: tuple[int, int]) -> None:
    """Go back to what `get_state` returned."""
    global _seed, _counter
    if context.trace is not None:
        raise TraceError(
            "seed: inside bg.jit it would take effect only while tracing. Call it outside."
        )
    checked = [_in_range("seed", value) for value in state]
    with _lock():
        _seed, _counter = checked


def _in_range(place: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or not 0 <= value < 2**64:
        raise ArgumentError(f"{place}: expected an integer from 0 to 2**64 - 1, got {value!r}.")
    return int(value)


def take(n: int = 1) -> tuple[int, int]:
    """Reserve `n` draws. Gives the seed and the counter of the first."""
    global _counter
    if (private := context.private_draws) is not None:
        context.private_draws = private[0], private[1] + n
        return private
    with _lock():
        _counter += n
        return _seed, _counter - n


def position() -> tuple[int, int]:
    """What `take` would give next."""
    return context.private_draws or get_state()


def give_back(first: tuple[int, int], n: int) -> None:
    """Undo a `take(n)` at the position `first`, if it happened and nothing was drawn since."""
    if position() != (first[0], first[1] + n):
        return
    if context.private_draws is None:
        set_state(first)
    else:
        context.private_draws = first


def initializer_seed() -> tuple[int, int]:
    """The draw for a value that is made later, on the host."""
    if (stream := context.keys) is None:
        if context.private_draws and trace_level() not in (None, context.private_level):
            raise TraceError(
                "A layer or Param.lazy is constructed under a JAX transform, which may keep its "
                "weights for calls with other seeds. Construct it outside, or enter bg.use_key "
                "inside the transformed function."
            )
        return take()
    if is_tracer(key := stream.key()):
        raise TraceError(
            "A layer or Param.lazy is constructed under a traced key, but its weights are made on "
            "the host, so every key would give the same ones. Construct the modules outside; for "
            "an ensemble, stack them with jax.tree.map."
        )
    import jax

    stream.count += 1
    with tracing.outside_trace():
        key = jax.random.fold_in(key, stream.count - 1)
        high, low = jax.random.bits(key, (2,), np.uint32).tolist()
    return high << 32 | low, 0


def ticket(seed: int, counter: int) -> np.ndarray[Any, np.dtype[np.uint32]]:
    """One draw as `uint32[3]`: two words of seed, then the counter."""
    return np.array([(seed ^ counter) >> 32, seed & _WORD, counter & _WORD], np.uint32)


def host_generator(seed: int, counter: int) -> np.random.Generator:
    """The NumPy generator of one draw."""
    return np.random.Generator(np.random.PCG64(ticket(seed, counter)))


@dataclass
class _KeyStream:
    key: Callable[[], Array]
    """Called at each draw, so that code which draws nothing needs no key."""
    level: object | None
    count: int = 0


@contextmanager
def use_key(key: int | Array) -> Iterator[None]:
    """Within a `with` block, this thread draws from `key`, and `bg.seed`'s stream stays as it is.

    Under `jax.jit`, `jax.grad`, `jax.vmap` or `lax.scan`, enter it inside the function.

    Blocks nest. `bg.seed` and checkpoints act on the shared stream even within one, and a thread
    that you start there draws from the shared stream. Inside `bg.jit`, a new integer compiles
    again.

    Args:
        key: An integer gives the draws that would follow `bg.seed(key)`, on either backend. Around
            a `bg.jit` call, a new one compiles nothing. A JAX key may be traced, so it is what
            gives each call under JAX's own transforms its own draws.
    """
    with _stream_of(key):
        yield


def _stream_of(key: Any) -> AbstractContextManager[None]:
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return _private(_in_range("use_key", key))
    if is_jax_array(key) and _is_key(key):
        return keys_from(lambda: key)
    is_array = is_jax_array(key) or isinstance(key, np.ndarray)
    got = f"an array of {key.dtype}{list(key.shape)}" if is_array else type(key).__name__
    repair = (
        " For a seed that changes, enter use_key around the bg.jit call, or pass "
        "jax.random.key(seed)."
    )
    raise ArgumentError(
        f"use_key: expected an integer or one jax.random.key(), got {got}."
        + ("" if trace_level() is None else repair)
    )


def _is_key(array: Array) -> bool:
    import jax

    if jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key):
        return bool(array.ndim == 0)
    return bool(array.ndim == 1 and array.dtype == np.uint32)  # What jax.random.PRNGKey gives.


def keys_from(key: Callable[[], Array]) -> AbstractContextManager[None]:
    """As `use_key`, with a function that gives the JAX key if a draw needs it."""
    return override(keys=_KeyStream(key, trace_level()))


def deferred_key() -> Callable[[], Array]:
    """What makes one JAX key from the present source of draws, when it is first called."""
    stream = context.keys

    @functools.cache
    def key() -> Array:
        with override(keys=stream):
            return _next_key()

    return key


def has_key() -> bool:
    """Whether this thread draws from a JAX key."""
    return context.keys is not None


def private_stream(seed: int, counter: int) -> AbstractContextManager[None]:
    """Within a `with` block, this thread draws from a stream that one draw seeds."""
    derived = np.random.SeedSequence(ticket(seed, counter), spawn_key=[1])
    return _private(int(derived.generate_state(1, np.uint64)[0]))


def _private(seed: int) -> AbstractContextManager[None]:
    return override(keys=None, private_draws=(seed, 0), private_level=trace_level())


_NO_EXPORT = (
    "Random numbers cannot be exported. Pass them in as an input. For dropout, use nn.Dropout "
    "or pass training=self.training."
)


def _next_key() -> Array:
    import jax

    refuse_export(_NO_EXPORT)
    level, stream, trace = trace_level(), context.keys, context.trace
    if stream is not None and stream.level == level:
        stream.count += 1
        return jax.random.fold_in(stream.key(), stream.count - 1)
    # A stream that the traced function opened starts anew in each call, so its draws are constants.
    if stream is None and (level is None or level == context.private_level):
        words: Array = ticket(*take())
    elif stream is None and trace is not None and trace.level == level:
        words = trace.next_ticket()
    else:
        raise TraceError(
            "A random draw under a JAX transform has no key, so every call would repeat it. "
            "Pass a key as an argument and enter `with bg.use_key(key):` inside the transformed "
            "function, or use bg.jit alone, or model.valid() to turn dropout off."
        )
    return jax.random.fold_in(jax.random.wrap_key_data(words[:2], impl="threefry2x32"), words[2])


def _next_generator() -> np.random.Generator:
    refuse_export(_NO_EXPORT)
    if trace_level() is not None:
        raise TraceError(
            "A random draw on NumPy while JAX is tracing would be repeated by every call. "
            'Draw on device "jax".'
        )
    if context.keys is None:
        return host_generator(*take())
    import jax

    return np.random.default_rng(np.asarray(jax.random.key_data(_next_key())))


def _on(array: Array, device: Device) -> Array:
    # Within `jax.set_mesh` a draw is on the whole mesh, which stands for the default device.
    return array if device is Device("jax") else place(array, device)


def uniform(shape: Shape, dtype: DType, device: Device) -> Array:
    """A raw float32 or float64 array, uniform on [0, 1)."""
    if device.backend == "numpy":
        return _next_generator().random(shape, dtype)
    import jax

    return _on(jax.random.uniform(_next_key(), shape, dtype), device)


def normal(shape: Shape, dtype: DType, device: Device) -> Array:
    """A raw float32 or float64 array from the standard normal distribution."""
    if device.backend == "numpy":
        return _next_generator().standard_normal(shape, dtype)
    import jax

    return _on(jax.random.normal(_next_key(), shape, dtype), device)


def integers(low: int, high: int, shape: Shape, dtype: DType, device: Device) -> Array:
    """A raw array of integers, uniform on [low, high)."""
    if device.backend == "numpy":
        return np.asarray(_next_generator().integers(low, high, shape, dtype))
    import jax

    # Offsets are drawn unsigned, since `high` itself need not fit the dtype.
    unsigned, span = np.dtype(f"u{dtype.itemsize}"), high - low
    if span > np.iinfo(unsigned).max:
        offsets = jax.random.bits(_next_key(), shape, unsigned)
    else:
        offsets = jax.random.randint(_next_key(), shape, 0, unsigned.type(span), unsigned)
    return _on(offsets.astype(dtype) + dtype.type(low), device)


def bernoulli(p: float, shape: Shape, device: Device) -> Array:
    """A raw bool array, true with probability `p`."""
    mask = uniform(shape, FLOAT32, device) < p
    return np.asarray(mask) if device.backend == "numpy" else mask
