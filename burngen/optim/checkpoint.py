"""Checkpoints: everything that a training run needs to go on, in one file.

The file is a burnpack. Its tensors are named `item.path`, and its metadata has a JSON manifest
with the format's version, the random state, and what each item is. It ends with a checksum.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from burngen.core.must_use import warn_if_unused
from burngen.core.schema import is_module
from burngen.core.tree import globs_of
from burngen.errors import ArgumentError, LoadingError
from burngen.optim.files import StateForm, tensors_of
from burngen.optim.gradients import paths_by_id
from burngen.optim.optimizer import Optimizer, take_apart
from burngen.record import checksum
from burngen.record.choices import Choices, file_path
from burngen.record.faults import Unreadable, plain
from burngen.record.formats import BURNPACK
from burngen.record.json import parse
from burngen.record.layouts import Stated
from burngen.record.limits import Limits
from burngen.record.opening import CHECKPOINT_KEY, Contents, open_record
from burngen.record.outline import Outline
from burngen.record.tree import Flat
from burngen.record.writing import save
from burngen.saving.fitting import Fitting, Offer, Options
from burngen.saving.loading import in_one_pass
from burngen.saving.settings import stated_settings
from burngen.saving.values import ValuePacker, unpacked
from burngen.tensor import random

_VERSION = 1
_SKIPPED = object()
_SAME = "Build the module as it was when the checkpoint was saved."


def save_checkpoint(path: str | os.PathLike[str], /, **items: Any) -> Path:
    """Write named items and the random state to one file, atomically, and return its path.

    An item is a module, an optimizer, or a value: None, a number, a string, a `Param`, a tensor,
    an array, a config, or lists, tuples (named ones too) and dicts of values. The path is used as
    it is, and a file there that holds something else, such as weights, is not replaced.
    """
    target, packer = file_path(path), _Packer()
    packed = {name: packer.item(name, item) for name, item in items.items()}
    manifest = {"version": _VERSION, "random": random.get_state(), "items": packed}
    notes = {CHECKPOINT_KEY: json.dumps(manifest), **checksum.NOTES}
    notes |= Stated("burn", settings=packer.settings).notes()
    save(target, Choices(BURNPACK), packer.stored, notes, packer.tensors, by_name=True)
    return target


def load_checkpoint(
    path: str | os.PathLike[str], /, *, ignore: str | Iterable[str] = (), **receivers: Any
) -> dict[str, Any]:
    """Restore the random state from a checkpoint, and return its items by name.

    Pass each module and optimizer that you want under the name that it was saved with. A module
    comes back as a new one, as from `load_file`, and an optimizer is restored in place. Values
    always come back. If one is passed for a value, such as optax's initial state, it gives its
    tensors' dtypes and places and its containers' classes. A config comes back as a dict, unless
    its class is passed for it, or an instance, which must equal the stored one.

    `ignore` is as in `load_file`, for every module. If anything does not fit, or the file is
    damaged, nothing has changed.
    """
    with open_record(file_path(path), exact=True, verify=False) as contents:
        items, state = _manifest(contents)
        if "ignore" in items and not _is_globs(ignore):  # It is the receiver of that item.
            receivers["ignore"], ignore = ignore, ()
        globs = globs_of(ignore or (), "ignore")
        results, problems = {}, []
        for name in receivers.keys() - items.keys():
            problems.append(f"{contents.name} has no item {name}, only {plain(list(items))}.")
        for name, item in items.items():
            try:
                results[name] = _read(contents, name, item, receivers.get(name), globs)
            except LoadingError as error:
                problems.append(str(error))
    if problems:
        raise LoadingError("\n".join(problems))

    results = {name: result for name, result in results.items() if result is not _SKIPPED}
    modules = _loaded({k: x for k, x in receivers.items() if is_module(x)}, results)
    results |= modules
    for name, receiver in receivers.items():
        if isinstance(receiver, Optimizer):
            receiver.load_record(results[name])
            ids = {id for one in modules.values() for id in paths_by_id(one)}
            take_apart(receiver).store.saved_with = ids
            results[name] = receiver
    random.set_state(state)
    if modules:
        warn_if_unused("load_checkpoint", keep="items = bg.")
    return results


def _is_globs(value: Any) -> bool:
    is_plain = type(value) in (str, list, tuple, set, frozenset)
    return is_plain and all(isinstance(item, str) for item in value)


def read_checkpoint(path: str | os.PathLike[str], /) -> dict[str, Any]:
    """A checkpoint's values by name, such as the epoch, leaving the random state as it is.

    Modules and optimizers are left out: they need a receiver, which `load_checkpoint` takes.
    """
    with open_record(file_path(path), exact=True, verify=False) as contents:
        stored, _ = _manifest(contents)
        items = {name: _read(contents, name, item, None, ()) for name, item in stored.items()}
    return {name: item for name, item in items.items() if item is not _SKIPPED}


def _loaded(modules: dict[str, Any], records: dict[str, Any]) -> dict[str, Any]:
    """One walk over all the modules keeps the parameters that two of them share."""
    seen: set[int] = set()
    for name, module in modules.items():
        if id(module) in seen:  # One skeleton for several items, such as the last and the best.
            modules[name] = module.clone()
        seen.add(id(module))

    def load() -> dict[str, Any]:
        return {name: module.load_record(records[name]) for name, module in modules.items()}

    return in_one_pass(load, modules, {name: records[name] for name in modules})


def _manifest(contents: Contents) -> tuple[dict[str, Any], tuple[int, int]]:
    """The items and the random state of a sound file. A later version may have another checksum."""
    if CHECKPOINT_KEY not in contents.metadata:
        raise Unreadable("save_checkpoint did not write it. Load it with load_file")
    match parse(contents.metadata[CHECKPOINT_KEY], Limits()):
        case {"version": int(version)} if version > _VERSION:
            raise Unreadable(
                f"it is a checkpoint of version {plain(version)}, and this burngen reads up to "
                f"{_VERSION}. Upgrade burngen"
            )
        case {"random": [int(seed), int(counter)], "items": dict(items)}:
            if 0 <= seed < 1 << 64 and 0 <= counter < 1 << 64:
                contents.verify()
                return items, (seed, counter)
    raise Unreadable("it is corrupt: its list of items makes no sense")


class _Packer(ValuePacker):
    """Turns items into JSON, setting their tensors and their layers' settings aside."""

    def __init__(self) -> None:
        super().__init__()
        self.settings: dict[str, Any] = {}

    def item(self, name: str, item: Any) -> Any:
        if not name.isidentifier():
            raise ArgumentError(f"save_checkpoint: an item's name is an identifier, not {name!r}.")
        if is_module(item):
            outline = Outline(item)
            self.tensors += outline.tensors()
            self.stored |= Flat().add(outline.tree, name).tensors
            names = {path: slot.burn_name for path, slot in outline.slots.items()}
            found = stated_settings(item, names, names)
            self.settings |= {f"{name}.{key}": values for key, values in found.items()}
            return {"module": outline.variants}
        if isinstance(item, Optimizer):
            record = item.into_record()
            self.tensors += tensors_of(record)
            flat = Flat().add(StateForm(item, generic=True).tree(record))
            self.stored |= {f"{name}.{path}": tensor for path, tensor in flat.tensors.items()}
            return {"optimizer": record.steps}
        return self.value(item, name)


def _read(contents: Contents, name: str, item: Any, receiver: Any, ignore: Iterable[str]) -> Any:
    """A value, or the record for a module or an optimizer, checked against its `receiver`."""
    source = f"the item {plain(name)} of {contents.name}"
    match item:
        case {"module": dict()} | {"optimizer": int()} if receiver is None:
            return _SKIPPED
        case {"module": dict(variants)} if is_module(receiver):
            outline, part = Outline(receiver), contents.below(name)
            chosen = {path: str(variant) for path, variant in variants.items()}
            offer = Offer(
                name=source,
                tensors=part.tensors,
                variants=chosen,
                stated=Stated(settings=part.layout.settings),
                repair=_SAME,
            )
            # A glob may start with the item's name, as the tensors' names in the file do.
            options = Options(ignore=[*ignore, *(x.removeprefix(f"{name}.") for x in ignore)])
            fitting = Fitting(receiver, outline.slots, outline.variants, offer, options)
            return outline.record_with(fitting.values())
        case {"optimizer": int(steps)} if isinstance(receiver, Optimizer) and steps >= 0:
            tensors = contents.below(name).tensors
            return StateForm(receiver, generic=True).record(source, tensors, steps)
        case {"module": _} | {"optimizer": _}:
            saved = "a module" if "module" in item else "an optimizer"
        case _ if is_module(receiver) or isinstance(receiver, Optimizer):
            saved = "a plain value"
        case _:
            return unpacked(item, receiver, contents.tensors, source)
    raise LoadingError(f"{source} is {saved}, and {type(receiver).__name__} cannot take it.")
