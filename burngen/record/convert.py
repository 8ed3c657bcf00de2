"""Copying a record from one format to another, one tensor at a time, without its module."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from burngen.errors import ArgumentError, RecorderError
from burngen.record.arrays import NDArray
from burngen.record.choices import Choices, PathLike, Precision, full_path
from burngen.record.faults import Unreadable, plain
from burngen.record.formats import BURNPACK, PYTORCH, named_by
from burngen.record.json import parse
from burngen.record.limits import Limits
from burngen.record.named import version_in
from burngen.record.opening import CHECKPOINT_KEY, CONFIG_KEY, Contents, open_record, peek
from burngen.record.optimizer_names import for_recorders
from burngen.record.stored import Stored
from burngen.record.tree import BURN_0_18, is_optimizer_state, map_tensors
from burngen.record.writing import save


def convert(
    source: PathLike,
    target: PathLike,
    *,
    precision: Precision | None = None,
    key: str | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Path:
    """Write the tensors of `source` to `target`, with their names, ids and layout.

    `key` names the module to take from a checkpoint, or the part of a PyTorch file.
    `progress` is told how many bytes of tensor data have been read, and how many there are.
    """
    reader, item = Choices(named_by(source)), key
    if key is not None and not (os.path.isfile(source) and peek(Path(source))[0] is BURNPACK):
        reader, item = Choices(PYTORCH, key=key), None
    writer = Choices(named_by(target), precision)
    path = full_path(target, writer.format)
    with open_record(source, reader) as contents:
        for found in contents.paths:
            if os.path.exists(path) and os.path.samefile(found, path):
                raise ArgumentError(f"cannot convert {plain(found)} onto itself. Name a new file.")
        if CHECKPOINT_KEY in contents.metadata:
            contents = _module_in(contents, item)
        elif item is not None:
            raise RecorderError(
                f"cannot convert {contents.name} by a key: only a checkpoint or a PyTorch file "
                "has any. Leave out --key."
            )
        contents.require_readable()
        if writer.format.layout == "burn":
            _check_fit_for_burn(contents)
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
        if writer.format.is_tree and writer.format.has_names and contents.tree is not None:
            # A tree keeps the fields of the Burn that wrote it, so its dtypes stay that Burn's.
            burn = min(max(version_in(contents.metadata) or BURN_0_18, BURN_0_18), (0, 21))
            save(path, replace(writer, burn=burn), map_tensors(contents.tree, counted), notes)
        else:
            tensors = map_tensors(for_recorders(contents.tensors), counted)
            if writer.format.is_tree:
                tensors = map_tensors(tensors, _as_parameter)
            save(path, writer, tensors, notes, by_name=True)
    return path


def _check_fit_for_burn(contents: Contents) -> None:
    """Refuse what Burn would misread. Only a module knows which matrices to transpose."""
    if contents.layout.usual == "burn":
        return
    exceptions = set(contents.layout.burn_names)
    square = [
        name
        for name, tensor in contents.tensors.items()
        if name.rpartition(".")[2] == "weight" and name not in exceptions
        if len(tensor.shape) == 2 and tensor.shape[0] == tensor.shape[1] > 1
    ]
    if square:
        verb = "may be" if contents.layout.guessed else "is"
        raise RecorderError(
            f"cannot convert {contents.name} to a format of Burn's: it {verb} in PyTorch's layout, "
            f"and Burn would not notice that square weights are transposed: "
            f"{plain(', '.join(square))}. Load it into its module with load_file and save that, or "
            "convert it to .safetensors."
        )


def _module_in(checkpoint: Contents, name: str | None) -> Contents:
    """One module of a checkpoint, as a file of its own, with the config if there is just one."""
    match parse(checkpoint.metadata[CHECKPOINT_KEY], Limits()):
        case {"version": 1, "items": dict(found)}:
            items = {key: one for key, one in found.items() if isinstance(one, dict)}
        case _:
            raise Unreadable("it is a checkpoint that is corrupt, or from a newer burngen")
    modules = [key for key, one in items.items() if "module" in one]
    if name not in modules:
        problem = "it is a checkpoint, which holds more than tensors"
        if name is not None:
            problem = f"it has no module named {plain(name)}"
        repair = (
            f"Choose one with --key: {plain(', '.join(modules))}"
            if modules
            else "It holds no module"
        )
        raise RecorderError(f"cannot convert {checkpoint.name}: {problem}. {repair}.")
    configs = [one for one in items.values() if "config" in one]
    notes = {CONFIG_KEY: json.dumps(configs[0])} if len(configs) == 1 else {}
    return replace(checkpoint.below(name), metadata=notes)


def _as_parameter(path: str, tensor: Stored) -> Stored:
    """Burn's recorders cannot load a parameter that has no id."""
    if tensor.id is not None or is_optimizer_state(path):
        return tensor
    return replace(tensor, id=int.from_bytes(os.urandom(8), "little"))
