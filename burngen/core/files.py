"""Saving and loading a module: what `Module`'s methods of the same names do."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from burngen.backend import Device, DeviceLike
from burngen.core import surgery, tree
from burngen.core.collective import save_together
from burngen.core.fitting import Fitting, Globs, Offer, Options, chosen
from burngen.core.held import twin
from burngen.core.layout import completed, laid_out, spellings
from burngen.core.outline import Outline, Slot, as_stored
from burngen.core.param import Param
from burngen.core.state import RunningState
from burngen.errors import ArgumentError, LoadingError
from burngen.record.arrays import NDArray
from burngen.record.bincode import Misfit
from burngen.record.faults import plain
from burngen.record.layouts import Layout, LayoutName, checked_layout
from burngen.record.reading import CHECKPOINT_KEY, Contents, Readable, open_record
from burngen.record.recorders import Recorder
from burngen.record.stored import Stored
from burngen.record.writing import Writable, destination, write_tensors, write_tree
from burngen.tensor import Tensor

__all__ = ["Options", "load_file", "load_state_dict", "save_file", "state_dict"]

M = TypeVar("M")


def save_file(
    module: object,
    path: Writable,
    recorder: Recorder | None,
    layout: Layout | None,
    only: Globs | None,
) -> Path | None:
    target, recorder = destination(path, recorder)
    layout = checked_layout("burn" if layout is None else layout)
    if not isinstance(layout, str):
        layout = completed(layout, "burn" if "pytorch" in layout.values() else "pytorch")
    outline = Outline(module)
    slots = chosen(outline.slots, only)
    write: Callable[..., None]
    if layout == "burn" and only is None:
        write, record, notes = write_tree, outline.tree, {}
    else:
        record, stated = laid_out(slots, spellings(module, outline.slots, layout))
        write, notes = write_tensors, stated.notes()
    save_together(
        lambda file, record: write(file, recorder, record, notes),
        target,
        record,
        (slot.tensor for slot in slots.values()),
    )
    return target if isinstance(target, Path) else None


def load_file(
    module: M,
    path: Readable,
    recorder: Recorder | None,
    device: DeviceLike | None,
    layout: Layout | None,
    options: Options,
) -> M:
    if device is not None:
        module = surgery.on_device(module, Device(device))
    outline = Outline(module)
    try:
        with open_record(path, recorder, lambda: outline.tree) as contents:
            offer = _offer(contents, layout)
            fitting = Fitting(module, outline.slots, outline.variants, offer, options)
            values = fitting.values()
    except Misfit as error:
        raise LoadingError(
            f"this bincode file does not fit {type(module).__name__}.\n  {error}\n"
            "Build the module as it was when saved."
        ) from None
    loaded: M = module.load_record(outline.record_with(values))  # type: ignore[attr-defined]
    fitting.warn(stacklevel=3)
    return loaded


def _offer(contents: Contents, layout: Layout | None) -> Offer:
    stated = contents.layout
    usual = stated.usual or "pytorch"
    given = None if layout is None else checked_layout(layout)
    overruled = isinstance(given, str) or "*" in (given or ())
    nesting = None
    if contents.format == "pt":
        nesting = "pass PyTorchFileRecorder(key='{}')"
    elif CHECKPOINT_KEY in contents.metadata:
        nesting = "this is a checkpoint, so call bg.load_checkpoint(path, {}=...)"
    return Offer(
        name=contents.name,
        tensors=contents.tensors,
        layout=completed(given or usual, usual, known=stated.usual is not None),
        variants=contents.variants,
        burn_names=() if overruled else stated.burn_names,
        part_ids=stated.part_ids,
        nesting=nesting,
    )


def state_dict(module: object) -> dict[str, NDArray]:
    arrays: dict[int, NDArray] = {}
    leaves = tree.stored(module)
    for _, leaf in tree.unique(leaves.items()):
        arrays[id(leaf)] = tree.tensor_of(leaf).numpy()
    return {path: arrays[id(leaf)] for path, leaf in leaves.items()}


def load_state_dict(
    module: object, state: Mapping[str, Any], layout: Layout | None, options: Options
) -> None:
    if not isinstance(state, Mapping):
        raise ArgumentError(
            f"load_state_dict takes a dict from paths to arrays, got {type(state).__name__}. "
            "For a file, use load_file; for a record, load_record."
        )
    usual: LayoutName = "pytorch" if any(map(_is_torch, state.values())) else "burn"
    offer = Offer(
        name="this state dict",
        noun="the dict",
        tensors={str(path): _described(path, value) for path, value in state.items()},
        layout=completed(checked_layout(usual if layout is None else layout), usual),
    )
    leaves = tree.stored(module)
    slots = {path: Slot(path, path, tree.tensor_of(x), None, x) for path, x in leaves.items()}
    fitting = Fitting(module, slots, {}, offer, options)
    values = fitting.values()
    fitting.warn(stacklevel=3)  # First, so that nothing has changed if warnings are errors.

    bare: dict[int, Tensor] = {}
    for path, (_, tensor) in values.items():
        if isinstance(leaf := leaves[path], Param | RunningState):
            leaf._assign(tensor)
        else:
            surgery.assign(module, path, bare.setdefault(id(leaf), twin(tensor)))


def _is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _described(path: object, value: Any) -> Stored:
    if isinstance(value, Tensor | RunningState):
        return as_stored(tree.tensor_of(value))
    try:
        if _is_torch(value):  # NumPy takes no bfloat16 from PyTorch, and no tensor in a graph.
            is_narrow = value.is_floating_point() and value.element_size() < 4
            value = (value.float() if is_narrow else value).numpy(force=True)
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise LoadingError(
            f"this state dict has a {type(value).__name__} at {plain(path)} that does not convert "
            f"to a NumPy array ({error}). Convert it first."
        ) from None
    if array.dtype.kind in "OSU":
        raise LoadingError(
            f"this state dict has a {type(value).__name__} at {plain(path)}, where an array of "
            "numbers belongs. Its keys are whole dotted paths, such as 'head.weight'."
        )
    return Stored.of(array)
