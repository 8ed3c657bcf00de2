"""Saving tensors that several processes hold between them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from burngen.backend import Backend, backend_of
from burngen.errors import RecorderError
from burngen.record.arrays import NDArray
from burngen.record.stored import Stored
from burngen.record.tree import Tree, map_tensors
from burngen.tensor import Tensor


class _AnotherFailed(RecorderError):
    pass


def save_together(
    write: Callable[[Path | BinaryIO, Tree], None],
    target: Path | BinaryIO,
    tree: Tree,
    tensors: Iterable[Tensor],
) -> None:
    """Call `write(target, tree)`, so that one file results even if `tensors` span processes.

    Gathering a tensor takes all of them, so those that do not write go through the same motions.
    They check on each other before each gather and at the end: if one fails all raise, and none
    waits for ever or returns before the file is there.
    """
    backend = _spanning(tensors)
    if backend is None:
        write(target, tree)
        return

    def check() -> None:
        if not backend.all_agree(True):
            raise _AnotherFailed(f"cannot write {target}: another process failed to save it.")

    def checked(_: str, tensor: Stored) -> Stored:
        def fetch(start: int, stop: int) -> NDArray:
            check()
            return tensor.fetch(start, stop)

        return replace(tensor, fetch=fetch)

    writes = backend.is_writer() or not isinstance(target, Path)
    try:
        with nullcontext(target) if writes else open(os.devnull, "wb") as own:
            write(own, map_tensors(tree, checked))
    except _AnotherFailed:
        raise
    except Exception:
        backend.all_agree(False)
        raise
    check()


def _spanning(tensors: Iterable[Tensor]) -> Backend | None:
    for tensor in tensors:
        array = tensor._array if tensor._quantized is None else tensor._quantized.values
        if (backend := backend_of(array)).spans_processes(array):
            return backend
    return None
