"""Copying a record from one format to another, one tensor at a time, without its module."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from burngen.errors import RecorderError
from burngen.record.arrays import NDArray
from burngen.record.reading import CHECKPOINT_KEY, open_record
from burngen.record.recorders import PathLike, Recorder, full_path, recorder_for
from burngen.record.stored import Stored
from burngen.record.tree import is_optimizer_state, map_tensors
from burngen.record.writing import write_tensors, write_tree


def convert(
    source: PathLike,
    target: PathLike,
    *,
    reader: Recorder | None = None,
    writer: Recorder | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Path:
    """Write the tensors of `source` to `target`, with their names, ids and layout.

    `progress` is told how many bytes of tensor data have been read, and how many there are.
    """
    writer = writer or recorder_for(target)
    path = full_path(target, writer)
    with open_record(source, reader) as contents:
        if CHECKPOINT_KEY in contents.metadata:
            raise RecorderError(
                f"cannot convert {contents.name}: it is a checkpoint, which holds more than "
                "tensors. Load it with load_checkpoint, and save the model with save_file."
            )
        done, total = 0, sum(tensor.nbytes for tensor in contents.tensors.values())

        def counted(_: str, tensor: Stored) -> Stored:
            def fetch(start: int, stop: int) -> NDArray:
                nonlocal done
                array = tensor.fetch(start, stop)
                done += array.nbytes
                if progress:
                    progress(done, total)
                return array

            return replace(tensor, fetch=fetch)

        notes = {key: text for key, text in contents.metadata.items() if key.startswith("burngen.")}
        notes |= contents.layout.notes()
        needs_ids = writer.extension.startswith((".mpk", ".json"))
        if needs_ids and contents.tree is not None:
            write_tree(path, writer, map_tensors(contents.tree, counted), notes)
        else:
            tensors = map_tensors(contents.tensors, counted)
            if needs_ids:
                tensors = map_tensors(tensors, _as_parameter)
            write_tensors(path, writer, tensors, notes)
    return path


def _as_parameter(path: str, tensor: Stored) -> Stored:
    """Burn's recorders cannot load a parameter that has no id."""
    if tensor.id is not None or is_optimizer_state(path):
        return tensor
    return replace(tensor, id=int.from_bytes(os.urandom(8), "little"))
