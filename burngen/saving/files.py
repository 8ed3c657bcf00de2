"""Saving and loading a module: what `Module`'s methods of the same names do."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from burngen.backend import Device, DeviceLike
from burngen.configs.files import config_notes
from burngen.core import surgery, tree
from burngen.core.param import Param
from burngen.core.state import RunningState
from burngen.core.tensors import matched, twin
from burngen.core.tree import Globs
from burngen.errors import ArgumentError, LoadingError
from burngen.record.arrays import NDArray
from burngen.record.bincode import Misfit
from burngen.record.faults import plain
from burngen.record.layouts import Layout, Stated, checked_layout
from burngen.record.opening import CHECKPOINT_KEY, Contents, Readable, open_record
from burngen.record.outline import Outline, Slot, as_stored
from burngen.record.recorders import Recorder, choices_of, destination
from burngen.record.shards import is_index
from burngen.record.state_dict import StateDict, recalled, remembering
from burngen.record.stored import Stored
from burngen.record.tree import Template, Tree, Version
from burngen.record.tree import leaves as tree_leaves
from burngen.record.writing import Writable, save
from burngen.saving.fitting import Fitting, Offer, Options, chosen
from burngen.saving.layout import check_exportable, completed, laid_out, spellings
from burngen.saving.renaming import renamed_for_saving
from burngen.saving.settings import stated_settings
from burngen.tensor import Tensor, wrap
from burngen.tensor.ops import settings

__all__ = ["Options", "load_file", "load_state_dict", "save_file", "state_dict"]

M = TypeVar("M")


def save_file(
    module: object,
    path: Writable,
    recorder: Recorder | None,
    layout: Layout | None,
    only: Globs | None,
    rename: Mapping[str, str] | None,
    config: object,
    shard_bytes: int | None,
) -> Path | None:
    target, choices = destination(path, recorder)
    if shard_bytes is not None:
        if not is_index(target):
            raise ArgumentError(
                "save_file: shard_bytes= needs the path of an index, such as "
                "'out/model.safetensors.index.json'."
            )
        size = settings.count("save_file", "shard_bytes", shard_bytes)
        choices = replace(choices, shard_bytes=size)
    layout, outline = layout_to_write(layout), Outline(module, burn=choices.burn)
    only = None if only is None else tree.globs_of(only, "only")
    slots = chosen(outline.slots, only)
    if rename and choices.format.layout is None:  # Such a file is for another library.
        check_exportable(slots, spellings(module, outline.slots, "pytorch"), "under other names")
    is_whole = layout == "burn" and only is None
    by_name = bool(rename) or not is_whole
    record, stated = outline.tree, Stated("burn")
    names = {path: slot.burn_name for path, slot in slots.items()}
    if rename and is_whole and choices.format.is_tree:
        # Burn needs the constants too, so they move with the tensors beside them.
        record = dict(tree_leaves(record))
    elif by_name:
        record, stated, names = laid_out(slots, spellings(module, outline.slots, layout))
    stated = replace(stated, settings=stated_settings(module, outline.slots, names, only))
    if rename:
        record, stated = renamed_for_saving(record, stated, rename)
    notes, sources = stated.notes() | config_notes(config), (x.tensor for x in slots.values())
    return save(target, choices, record, notes, sources, by_name=by_name)


def layout_to_write(layout: Layout | None) -> Layout:
    """A save's `layout=`, checked and with a default for the paths that its globs miss."""
    layout = checked_layout("burn" if layout is None else layout)
    if isinstance(layout, str):
        return layout
    return completed(layout, "burn" if "pytorch" in layout.values() else "pytorch")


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
    opener = partial(open_record, path, choices_of(recorder, path))
    record, fitting = decoded(module, opener, layout, options)
    if options.keep_dtype:  # `load_record` gives each tensor the dtype of the one that it replaces.
        module = tree.rebuild(module, fitting.as_loaded)
    loaded: M = module.load_record(record)  # type: ignore[attr-defined]
    fitting.warn(stacklevel=3)
    return loaded


def decoded(
    module: object,
    opener: Callable[[Template], AbstractContextManager[Contents]],
    layout: Layout | None,
    options: Options,
) -> tuple[Any, Fitting]:
    """The module's record with a file's ids and values, and the fitting, which may have to warn."""
    outline = None

    def template(burn: Version) -> Tree:
        nonlocal outline
        outline = Outline(module, burn=burn)
        return outline.tree

    try:
        with opener(template) as contents:
            outline, offer = outline or Outline(module), offer_of(contents, layout)
            fitting = Fitting(module, outline.slots, outline.variants, offer, options)
            return outline.record_with(fitting.values()), fitting
    except Misfit as error:
        raise LoadingError(
            f"this bincode file does not fit {type(module).__name__}.\n  {error}\n"
            "Build the module as it was when saved."
        ) from None


def offer_of(contents: Contents, layout: Layout | None) -> Offer:
    """The tensors of an open file, in the `layout` that the caller has given or else its own."""
    nesting = None
    if contents.format.has_keys:
        nesting = "pass PyTorchFileRecorder(key='{}')"
    elif CHECKPOINT_KEY in contents.metadata:
        nesting = "this is a checkpoint, so call bg.load_checkpoint(path, {}=...)"
    stated = replace(contents.layout, guessed=contents.layout.guessed and layout is None)
    given = None if layout is None else checked_layout(layout)
    if isinstance(given, str) or "*" in (given or ()):
        stated = replace(stated, burn_names=())
    return Offer(
        name=contents.name,
        has_scalars=contents.format.has_scalars,
        tensors=contents.tensors,
        layout=_to_read(contents.layout, given),
        variants=contents.variants,
        stated=stated,
        nesting=nesting,
    )


def _to_read(stated: Stated, given: Layout | None) -> Layout:
    """The layout that the caller has `given`, which goes first, and else the source's."""
    usual = stated.usual or "pytorch"
    if stated.guessed and isinstance(given, Mapping) and usual in given.values():
        return given
    return completed(given or usual, usual, known=stated.usual is not None)


def state_dict(module: object, layout: Layout | None) -> dict[str, NDArray]:
    leaves = tree.stored(module)
    if (layout := layout_to_write(layout)) != "burn":
        slots = _slots(leaves)
        for slot in slots.values():
            if slot.tensor._quantized is not None:  # As floats, it can be fused with others.
                slot.tensor = wrap(slot.tensor.numpy())
        tensors, stated, names = laid_out(slots, spellings(module, slots, layout))
        arrays = {name: tensor.load() for name, tensor in tensors.items()}
    else:
        copies = {id(x): tree.tensor_of(x).numpy() for _, x in tree.unique(leaves.items())}
        arrays = {path: copies[id(leaf)] for path, leaf in leaves.items()}
        stated, names = Stated("burn"), {path: path for path in leaves}
    return remembering(arrays, replace(stated, settings=stated_settings(module, leaves, names)))


def _slots(leaves: Mapping[str, tree.Leaf]) -> dict[str, Slot]:
    return {path: Slot(path, path, tree.tensor_of(x), None, x) for path, x in leaves.items()}


def load_state_dict(
    module: object, state: Mapping[str, Any], layout: Layout | None, options: Options
) -> None:
    if not isinstance(state, Mapping):
        raise ArgumentError(
            f"load_state_dict takes a dict from paths to arrays, got {type(state).__name__}. "
            "For a file, use load_file; for a record, load_record."
        )
    leaves = tree.stored(module)
    is_plain = layout in (None, "burn") and options == Options()
    if not (is_plain and (values := _as_they_are(module, leaves, state))):
        values = _fitted(module, leaves, _offer_of_dict(state, layout), options)
    bare: dict[int, Tensor] = {}
    for path, tensor in values.items():
        if isinstance(leaf := leaves[path], Param | RunningState):
            leaf._assign(tensor)
        else:
            surgery.assign(module, path, bare.setdefault(id(leaf), twin(tensor)))


def _as_they_are(
    module: object, leaves: Mapping[str, tree.Leaf], state: Mapping[str, Any]
) -> dict[str, Tensor] | None:
    """The value for each path, if `state` is just what this module's `state_dict` might give.

    A `Fitting` would find the same, but its many small objects set off the garbage collector.
    """
    if state.keys() != leaves.keys() or any(type(x) is not np.ndarray for x in state.values()):
        return None
    stated, _ = recalled(state)
    if stated.usual != "burn" or stated.guessed:
        return None
    paths = {path: path for path in leaves}
    if stated.settings and stated.settings != stated_settings(module, leaves, paths):
        return None
    values, ties = {}, dict[int, NDArray]()
    for path, leaf in leaves.items():
        array, like = state[path], tree.tensor_of(leaf)
        is_alike = array.shape == like.shape and array.dtype == like.dtype
        if not is_alike or like._quantized is not None:
            return None
        if ties.setdefault(id(leaf), array) is not array:
            return None
        values[path] = matched(wrap(Stored.of(array).load()), like)
    return values


def _fitted(
    module: object, leaves: Mapping[str, tree.Leaf], offer: Offer, options: Options
) -> dict[str, Tensor]:
    slots = _slots(leaves)
    # A file's names may hold the variants of enums, which are class names.
    if not all(name == name.lower() for name in offer.tensors.keys() - slots.keys()):
        for path, slot in Outline(module).slots.items():
            if path in slots:
                slots[path].burn_name = slot.burn_name
    fitting = Fitting(module, slots, {}, offer, options)
    values = fitting.values()
    fitting.warn(stacklevel=4)  # Nothing has changed yet, in case warnings are errors.
    return {path: tensor for path, (_, tensor) in values.items()}


def _offer_of_dict(state: Mapping[str, Any], layout: Layout | None) -> Offer:
    """The arrays of `state`, with what is remembered of them."""
    torch = getattr(sys.modules.get("torch"), "Tensor", ())
    tensors = {str(path): _described(path, value, torch) for path, value in state.items()}
    theirs = {str(name) for name, value in state.items() if isinstance(value, torch)}
    stated, unknown = recalled(StateDict(state) if theirs else state)
    given = None if layout is None else checked_layout(layout)
    globs = ["*"] if isinstance(given, str) else list(given or ())
    is_burns = stated.usual == "burn" and not stated.guessed
    return Offer(
        name="this state dict",
        noun="the dict",
        tensors=tensors,
        layout=completed(given or "burn", "burn") if is_burns else _to_read(stated, given),
        # The exceptions stay, since a `layout` for the other arrays must not transpose them.
        stated=replace(stated, guessed=stated.guessed and given is None),
        unknown={name for name in unknown if name not in theirs and not tree.matches(name, globs)},
    )


def _described(path: object, value: Any, torch: Any) -> Stored:
    if isinstance(value, Tensor | RunningState):
        return as_stored(tree.tensor_of(value))
    try:
        if isinstance(value, torch):  # NumPy takes no bfloat16 from it, nor a tensor in a graph.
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
