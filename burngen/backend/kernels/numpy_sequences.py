"""Decoding caches and loops over time on NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from burngen.backend.threads import Lock

Array = np.ndarray[Any, Any]
Arrays = tuple[Array, ...]


class _Room(np.ndarray[Any, Any]):
    """Memory for a whole cache. Tensors see only slots below `filled`, which never change."""

    filled: int


_claiming = Lock()


def append(stored: Array, block: Array, position: Array, capacity: int) -> Array:
    """The first `position` slots of `stored` (along axis 2), followed by `block`.

    As with Go's slices, the result shares the memory of `stored` if nothing follows it there yet.
    A second continuation of the same slots, as after a clone or a rewind, copies them.
    """
    start = int(position)
    stop = start + block.shape[2]
    room = _claim(stored, start, stop)
    if room is None:
        room = _Room((*block.shape[:2], capacity, block.shape[3]), block.dtype)
        room.filled = stop
        kept = stored[:, :, :start]
        room[:, :, : kept.shape[2]] = kept
        room[:, :, kept.shape[2] : start] = 0
    shape = (*room.shape[:2], stop, room.shape[3])
    out: Array = np.ndarray(shape, room.dtype, buffer=room, strides=room.strides)
    out[:, :, start:] = block
    return out


def _claim(stored: Array, start: int, stop: int) -> _Room | None:
    """The room of which `stored` is the filled part, if there is one, now filled up to `stop`."""
    room = stored.base
    if not isinstance(room, _Room) or stop > room.shape[2] or stored.strides != room.strides:
        return None
    if stored.shape != (*room.shape[:2], start, room.shape[3]):
        return None
    with _claiming():
        if room.filled != start:
            return None
        room.filled = stop
    return room


def scan(
    step: Callable[..., tuple[Arrays, Arrays]],
    fixed: Arrays,
    state: Arrays,
    inputs: Arrays,
    reverse: bool,
) -> tuple[Arrays, Arrays]:
    """Run `state, outputs = step(*fixed, *state, *inputs[t])` over the first axis, in order.

    Gives the last state, and each output stacked in the order of `inputs`.
    """
    steps = len(inputs[0])
    stacked: Arrays = ()
    for t in reversed(range(steps)) if reverse else range(steps):
        state, outputs = step(*fixed, *state, *[array[t] for array in inputs])
        stacked = stacked or tuple(np.empty((steps, *out.shape), out.dtype) for out in outputs)
        for whole, out in zip(stacked, outputs, strict=True):
            whole[t] = out
    return state, stacked
