"""A checkpoint's plain values as JSON, in which every object is a tagged value."""

from __future__ import annotations

import collections
import copy
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from burngen.backend import backend_of
from burngen.backend.registry import is_jax_array
from burngen.configs.fields import config_to_dict, is_config_class
from burngen.configs.files import packed_config, unpacked_config
from burngen.containers import entries
from burngen.core import Param, ParamId
from burngen.core.param import FROZEN
from burngen.errors import ArgumentError, DTypeError, LoadingError
from burngen.record.faults import Unreadable, plain
from burngen.record.layouts import stated
from burngen.record.outline import as_stored, as_tensor
from burngen.record.state_dict import recalled, remembering
from burngen.record.stored import Stored
from burngen.saving.fitting import placed
from burngen.tensor import Tensor

_CORRUPT = "it is corrupt: one of its values makes no sense"


class ValuePacker:
    """Turns values into JSON, setting their tensors aside."""

    def __init__(self) -> None:
        self.stored: dict[str, Stored] = {}
        self.tensors: list[Tensor] = []

    def value(self, value: Any, path: str, depth: int = 0) -> Any:
        if depth > 32:
            raise ArgumentError(f"save_checkpoint: {path} contains itself, or nests too deeply.")
        if value is None or type(value) in (bool, int, float, str):
            return value
        if is_config_class(type(value)):
            return packed_config(value)
        if isinstance(value, Tensor):
            self.tensors.append(value)
            if isinstance(value, Param):
                key = self._set_aside(path, as_stored(value.val(), value.id))
                return {"param": key, "frozen": bool(value._off & FROZEN)}
            return {"tensor": self._set_aside(path, as_stored(value))}
        if isinstance(value, np.generic) or hasattr(value, "__array_namespace__"):
            tag = "scalar" if isinstance(value, np.generic) else "array"
            return {tag: self._set_aside(path, Stored.of(_on_host(value, path)))}
        if isinstance(value, list | tuple):
            items = [self.value(item, f"{path}.{i}", depth + 1) for i, item in enumerate(value)]
            if (fields := getattr(value, "_fields", None)) is not None:
                return {"tuple": items, "class": type(value).__name__, "fields": list(fields)}
            return {"tuple": items} if isinstance(value, tuple) else items
        if isinstance(value, Mapping):
            pairs = [
                [self.value(part, f"{path}.{key}", depth + 1) for part in (key, item)]
                for key, item in value.items()
            ]
            known, unknown = recalled(value)
            notes = {"notes": known.notes(), "unknown": unknown}
            return {"dict": pairs, **{key: note for key, note in notes.items() if note}}
        raise ArgumentError(
            f"save_checkpoint: {path} is of type {type(value).__name__}. An item is a module, an "
            "optimizer, or lists, tuples and dicts of None, numbers, strings, tensors, arrays and "
            "configs. For a dataclass, write @bg.config in place of @dataclass."
        )

    def _set_aside(self, name: str, tensor: Stored) -> str:
        while name in self.stored:
            name += "'"
        self.stored[name] = tensor
        return name


def _on_host(array: Any, path: str) -> np.ndarray:
    if hasattr(array, "mask"):
        raise ArgumentError(f"save_checkpoint: {path} would lose its mask. Save data and mask.")
    if not isinstance(array.dtype, np.dtype):
        raise ArgumentError(
            f"save_checkpoint: {path} has the dtype {array.dtype}. For a random key, save "
            "jax.random.key_data(key), and restore it with jax.random.wrap_key_data."
        )
    return np.asarray(array)


def unpacked(packed: Any, like: Any, tensors: Mapping[str, Stored], source: str) -> Any:
    """The value that `packed` stands for, in the dtypes, places and classes that `like` has."""

    members = dict(entries(like) or ())

    def inner(item: Any, key: Any) -> Any:
        place = f"{source.removesuffix(',')}, at {plain(key)}," if key in members else source
        return unpacked(item, members.get(key), tensors, place)

    receiver = like if isinstance(like, type) else type(like)
    if is_config_class(receiver):
        # Settings that were saved as a dict, before they had a class, fit too.
        if not isinstance(fields := unpacked(packed, None, tensors, source), dict):
            raise LoadingError(f"{source} is no config, so {receiver.__name__} cannot take it.")
        config = unpacked_config(receiver, fields, source)
        if like is not receiver:
            _check_equal(like, config, source)
        return config

    match packed:
        case {"config": dict(fields)}:
            return fields  # A file names no code, so only a receiver can give the class.
        case list():
            return [inner(item, position) for position, item in enumerate(packed)]
        case {"tuple": list(items)}:
            values = unpacked(items, like, tensors, source)
            return _named(values, packed, like, source) if "fields" in packed else tuple(values)
        case {"dict": list(pairs)}:
            result: dict[Any, Any] = {}
            if isinstance(like, dict):
                (result := copy.copy(like)).clear()
            try:
                for key, item in pairs:
                    name = unpacked(key, None, tensors, source)
                    result[name] = inner(item, name)
            except (TypeError, ValueError):
                raise Unreadable(_CORRUPT) from None
            return _with_notes(result, packed) if "notes" in packed else result
        case {"array": key}:
            array = _stored(key, tensors).values()
            return backend_of(like).put_like(array, like) if is_jax_array(like) else array
        case {"scalar": key}:
            return _stored(key, tensors).values()[()]
        case {"tensor": key}:
            return _tensor(_stored(key, tensors), like, source)
        case {"param": key, "frozen": bool(frozen)}:
            stored = _stored(key, tensors)
            param: Param = Param(_tensor(stored, like, source), id=ParamId(stored.id))
            off = like._off if isinstance(like, Param) else FROZEN * frozen
            return param._with(param.val(), off)
        case None | bool() | int() | float() | str():
            return packed
    raise Unreadable(_CORRUPT)


def _check_equal(given: Any, stored: Any, source: str) -> None:
    """Refuse a config that was passed as a value, unless it is the one that was saved."""
    # As text, a nan equals itself.
    ours, theirs = (
        {key: json.dumps(value, sort_keys=True) for key, value in config_to_dict(config).items()}
        for config in (given, stored)
    )
    if differing := [key for key in ours if ours[key] != theirs.get(key)]:
        name = type(given).__name__
        lines = (
            f"\n  {key}: you passed {plain(ours[key])}, the file has {plain(theirs.get(key))}"
            for key in differing
        )
        raise LoadingError(
            f"{source} differs from the {name} that was passed for it.{''.join(lines)}\n"
            f"Build the run from {name}.load(path). To get the stored config without comparing "
            f"it, pass the class {name}."
        )


def _with_notes(arrays: dict[str, Any], packed: dict[str, Any]) -> dict[str, Any]:
    """A state dict that remembers its layout and settings again."""
    notes, unknown = packed["notes"], packed.get("unknown", [])
    if not isinstance(notes, dict) or not isinstance(unknown, list):
        raise Unreadable(_CORRUPT)
    if not all(isinstance(text, str) for text in [*notes.values(), *unknown]):
        raise Unreadable(_CORRUPT)
    return remembering(arrays, stated(notes), set(unknown))


def _named(values: list[Any], packed: dict[str, Any], like: Any, source: str) -> Any:
    """A named tuple of the class of `like`. A file names no code, so else it gets a lookalike."""
    fields = getattr(like, "_fields", None)
    if fields is not None and list(fields) != packed["fields"]:
        raise LoadingError(f"{source} has the fields {plain(packed['fields'])}, not {fields}.")
    try:
        if fields is not None:
            return like._make(values)
        make: Any = collections.namedtuple
        return make(packed["class"], packed["fields"], rename=True)._make(values)
    except (KeyError, TypeError, ValueError):
        raise Unreadable(_CORRUPT) from None


def _stored(key: object, tensors: Mapping[str, Stored]) -> Stored:
    if not isinstance(key, str) or key not in tensors:
        raise Unreadable(f"it is corrupt: it lacks the tensor {plain(key)}")
    return tensors[key]


def _tensor(stored: Stored, like: Any, source: str) -> Tensor:
    if not isinstance(like, Tensor):
        return as_tensor(stored)
    if stored.shape != like.shape:
        raise LoadingError(f"{source} has shape {stored.shape}, not {like.shape}.")
    try:
        return placed(stored, like.val() if isinstance(like, Param) else like)
    except DTypeError as error:
        raise LoadingError(f"{source} does not fit: {error}.") from None
