"""Checkpoints: everything that a training run needs to go on, in one file.

The file is a burnpack. Its tensors are named `item.path`, and its metadata has a JSON manifest
with the format's version, the random state, and what each item is.
"""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from burngen.core.collective import save_together
from burngen.core.fitting import Fitting, Offer, Options, placed
from burngen.core.loading import Load
from burngen.core.must_use import warn_if_unused
from burngen.core.outline import Outline, as_stored
from burngen.core.schema import is_module
from burngen.errors import ArgumentError, DTypeError, LoadingError
from burngen.optim.files import StateForm, tensors_of
from burngen.optim.optimizer import Optimizer
from burngen.record.faults import Unreadable, plain
from burngen.record.json import parse
from burngen.record.limits import Limits
from burngen.record.reading import CHECKPOINT_KEY, Contents, open_record
from burngen.record.recorders import BurnpackFileRecorder, file_path
from burngen.record.stored import Stored
from burngen.record.tree import Flat
from burngen.record.writing import write_tensors
from burngen.tensor import Tensor, random
from burngen.tensor.quantized import QuantizedTensor

_VERSION = 1
_SKIPPED = object()
_SAME = "Build the module as it was when the checkpoint was saved."


def save_checkpoint(path: str | os.PathLike[str], /, **items: Any) -> Path:
    """Write named items and the random state to one file, atomically, and return its path.

    An item is a module, an optimizer, or a value: None, a number, a string, a tensor, a NumPy
    array, or lists, tuples and dicts of values. The path is used as it is.
    """
    target, packer = file_path(path), _Packer()
    packed = {name: packer.item(name, item) for name, item in items.items()}
    manifest = {"version": _VERSION, "random": random.get_state(), "items": packed}
    notes = {CHECKPOINT_KEY: json.dumps(manifest)}
    save_together(
        lambda file, tensors: write_tensors(file, BurnpackFileRecorder(), tensors, notes),
        target,
        packer.stored,
        packer.tensors,
    )
    return target


def load_checkpoint(path: str | os.PathLike[str], /, **receivers: Any) -> dict[str, Any]:
    """Restore the random state from a checkpoint, and return its items by name.

    Pass each module and optimizer that you want under the name that it was saved with. A module
    comes back as a new one, as from `load_file`, and an optimizer is restored in place. Values
    always come back; a tensor takes the dtype and place of one passed for it, if any.

    If anything does not fit, nothing has changed.
    """
    with open_record(file_path(path), exact=True) as contents:
        items, state = _manifest(contents)
        unpacker = _Unpacker(contents)
        results, problems = {}, []
        for name in receivers.keys() - items.keys():
            problems.append(f"{contents.name} has no item {name}, only {plain(list(items))}.")
        for name, item in items.items():
            try:
                results[name] = unpacker.item(name, item, receivers.get(name))
            except LoadingError as error:
                problems.append(str(error))
    if problems:
        raise LoadingError("\n".join(problems))

    results = {name: result for name, result in results.items() if result is not _SKIPPED}
    modules = {name: receivers[name] for name in results if is_module(receivers.get(name))}
    # One walk over them all keeps the parameters that two modules share.
    with Load(modules, {name: results[name] for name in modules}):
        results |= {name: module.load_record(results[name]) for name, module in modules.items()}
    for name, receiver in receivers.items():
        if isinstance(receiver, Optimizer):
            receiver.load_record(results[name])
            results[name] = receiver
    random.set_state(state)
    if modules:
        warn_if_unused("load_checkpoint", keep="items = bg.")
    return results


def _manifest(contents: Contents) -> tuple[dict[str, Any], tuple[int, int]]:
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
                return items, (seed, counter)
    raise Unreadable("it is corrupt: its list of items makes no sense")


class _Packer:
    """Turns items into JSON, setting their tensors aside. Every JSON object is a tagged value."""

    def __init__(self) -> None:
        self.stored: dict[str, Stored] = {}
        self.tensors: list[Tensor] = []

    def item(self, name: str, item: Any) -> Any:
        if not name.isidentifier():
            raise ArgumentError(f"save_checkpoint: an item's name is an identifier, not {name!r}.")
        if is_module(item):
            outline = Outline(item)
            self.tensors += [slot.tensor for slot in outline.slots.values()]
            self.stored |= Flat().add(outline.tree, name).tensors
            return {"module": outline.variants}
        if isinstance(item, Optimizer):
            record = item.into_record()
            self.tensors += tensors_of(record)
            flat = Flat().add(StateForm(item, generic=True).tree(record))
            self.stored |= {f"{name}.{path}": tensor for path, tensor in flat.tensors.items()}
            return {"optimizer": record.steps}
        return self._value(item, name, 0)

    def _value(self, value: Any, path: str, depth: int) -> Any:
        if depth > 32:
            raise ArgumentError(f"save_checkpoint: {path} contains itself, or nests too deeply.")
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Tensor):
            self.tensors.append(value)
            return {"tensor": self._set_aside(path, as_stored(value))}
        if isinstance(value, np.generic) or hasattr(value, "__array_namespace__"):
            tag = "scalar" if isinstance(value, np.generic) else "array"
            return {tag: self._set_aside(path, Stored.of(np.asarray(value)))}
        if isinstance(value, list | tuple):
            items = [self._value(item, f"{path}.{i}", depth + 1) for i, item in enumerate(value)]
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, Mapping):
            pairs = [
                [self._value(part, f"{path}.{key}", depth + 1) for part in (key, item)]
                for key, item in value.items()
            ]
            return {"dict": pairs}
        raise ArgumentError(
            f"save_checkpoint: {path} is of type {type(value).__name__}. An item is a module, an "
            "optimizer, or lists, tuples and dicts of None, numbers, strings, tensors and arrays."
        )

    def _set_aside(self, name: str, tensor: Stored) -> str:
        while name in self.stored:
            name += "'"
        self.stored[name] = tensor
        return name


class _Unpacker:
    """Reads items and checks them against their receivers, changing nothing."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents

    def item(self, name: str, item: Any, receiver: Any) -> Any:
        """A value, or the record for a module or an optimizer."""
        source = f"the item {plain(name)} of {self._contents.name}"
        match item:
            case {"module": dict()} | {"optimizer": int()} if receiver is None:
                return _SKIPPED
            case {"module": dict(variants)} if is_module(receiver):
                outline = Outline(receiver)
                chosen = {path: str(variant) for path, variant in variants.items()}
                offer = Offer(name=source, tensors=self._below(name), variants=chosen, repair=_SAME)
                fitting = Fitting(receiver, outline.slots, outline.variants, offer, Options())
                return outline.record_with(fitting.values())
            case {"optimizer": int(steps)} if isinstance(receiver, Optimizer) and steps >= 0:
                return StateForm(receiver, generic=True).record(source, self._below(name), steps)
            case {"module": _} | {"optimizer": _}:
                saved = "a module" if "module" in item else "an optimizer"
            case {"tensor": key} if isinstance(receiver, Tensor):
                return self._like(source, self._tensor(key), receiver)
            case _ if is_module(receiver) or isinstance(receiver, Optimizer):
                saved = "a plain value"
            case _:
                return self._value(item)
        raise LoadingError(f"{source} is {saved}, and {type(receiver).__name__} cannot take it.")

    def _below(self, name: str) -> dict[str, Stored]:
        prefix, tensors = f"{name}.", self._contents.tensors.items()
        return {path[len(prefix) :]: tensor for path, tensor in tensors if path.startswith(prefix)}

    def _tensor(self, key: object) -> Stored:
        if not isinstance(key, str) or key not in self._contents.tensors:
            raise Unreadable(f"it is corrupt: it lacks the tensor {plain(key)}")
        return self._contents.tensors[key]

    def _like(self, source: str, tensor: Stored, like: Tensor) -> Tensor:
        if tensor.shape != like.shape:
            raise LoadingError(f"{source} has shape {tensor.shape}, not {like.shape}.")
        try:
            return placed(tensor, like)
        except DTypeError as error:
            raise LoadingError(f"{source} does not fit: {error}.") from None

    def _value(self, packed: Any) -> Any:
        match packed:
            case list():
                return [self._value(item) for item in packed]
            case {"tuple": list(items)}:
                return tuple(self._value(items))
            case {"dict": list(pairs)}:
                try:
                    return dict(self._value(pairs))
                except (TypeError, ValueError):
                    pass
            case {"array": key}:
                return self._tensor(key).values()
            case {"scalar": key}:
                return self._tensor(key).values()[()]
            case {"tensor": key}:
                stored = self._tensor(key)
                tensor = Tensor(stored.load(), dtype=stored.dtype)
                if stored.scale is None:
                    return tensor
                scale = Tensor(stored.scale, dtype="float32")
                return QuantizedTensor.of(tensor._array, scale._array, scale.dtype)
            case None | bool() | int() | float() | str():
                return packed
        raise Unreadable("it is corrupt: one of its values makes no sense")
