"""Configs in files: as JSON of their own, or in the metadata of weights and checkpoints."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from burngen.configs.fields import is_config_class, reported
from burngen.configs.forms import Misfit
from burngen.containers import entries
from burngen.errors import ArgumentError, LoadingError, RecorderError
from burngen.record import json as burn_json
from burngen.record.choices import PathLike, file_path
from burngen.record.faults import Unreadable, plain
from burngen.record.formats import JSON, extensions
from burngen.record.limits import Limits
from burngen.record.opening import CHECKPOINT_KEY, CONFIG_KEY, Readable, open_record, read_json
from burngen.record.streams import binary_file
from burngen.record.writing import write_config


def save_config(config: Any, path: PathLike) -> Path:
    target, data = file_path(path), config.to_dict()
    # `load` reads such a file, so `save` may be tried on it.
    if target.name.lower().endswith((*extensions(lambda one: one is not JSON), ".ckpt")):
        raise ArgumentError(
            f"{type(config).__name__}.save writes JSON, which would replace the weights in a file "
            f"named {plain(target.name)}. Use a .json path, or model.save_file(path, config=...)."
        )
    for key, value in data.items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise RecorderError(
                f"cannot write {plain(target, 1000)}: {type(config).__name__}.{key} holds an "
                "infinity or nan, which JSON lacks. Use None to mean that there is no limit."
            ) from None
    write_config(target, json.dumps(data, indent=2, ensure_ascii=False) + "\n")
    return target


def packed_config(config: Any) -> dict[str, Any]:
    """A config as the metadata of a weights file or a checkpoint has it."""
    return {"config": config.to_dict(), "class": type(config).__name__}


def config_notes(config: object) -> dict[str, str]:
    """The metadata by which a weights file carries `config`."""
    if config is None:
        return {}
    if not is_config_class(type(config)):
        got = f"the class {config.__name__}" if isinstance(config, type) else type(config).__name__
        raise ArgumentError(f"config= takes an instance of a @bg.config class, got {got}.")
    return {CONFIG_KEY: json.dumps(packed_config(config))}


def unpacked_config(cls: Any, data: Any, source: str, strict: bool = True) -> Any:
    """`cls.from_dict`, with errors that name where `data` came from."""
    try:
        return cls.from_dict(data, strict)
    except Misfit as error:
        raise reported(error, source, cls) from None
    except RecursionError:
        raise LoadingError(f"{source} nests its configs too deeply for Python.") from None


def load_config(cls: type, given: Readable, strict: bool) -> Any:
    origin: Path | bytes
    if isinstance(given, str | os.PathLike):
        origin = Path(os.path.expanduser(given))
        origin = inside if os.path.isfile(inside := origin / "config.json") else origin
    else:
        origin = given if isinstance(given, bytes) else binary_file(given, "rb").read()
    name = plain(origin, 1000) if isinstance(origin, Path) else "the given bytes"
    # A path that is no file may still be a weights file's without its extension.
    exists = isinstance(origin, bytes) or os.path.isfile(origin)
    data = read_json(origin, name) if exists else None
    if data is None:
        with open_record(origin, exact=exists, template=_bincode) as contents:
            name, held = contents.name, list(_held(contents.metadata))
        data = _chosen(cls, held, name, strict)
    return unpacked_config(cls, data, name, strict)


def _bincode(version: object) -> None:
    raise Unreadable("it is bincode, which holds no config")


def _held(metadata: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    """The class name and the values of each config in a file's metadata."""
    keys = (CONFIG_KEY, CHECKPOINT_KEY)
    nodes = [burn_json.parse(metadata[key], Limits()) for key in keys if key in metadata]
    for node in nodes:  # The list grows with the containers that are found.
        match node:
            case {"config": dict(values), "class": str(name)}:
                yield name, values
            case _:
                nodes += (child for _, child in entries(node) or ())


def _chosen(cls: type, held: list[tuple[str, Any]], source: str, strict: bool) -> Any:
    if not held:
        raise LoadingError(
            f"{source} holds no config. Save one in it with save_file(path, config=...), or load "
            "the config from its JSON file."
        )
    fitting = [values for name, values in held if name == cls.__name__]
    if not fitting and not strict and len(held) == 1:
        return held[0][1]
    if not fitting:
        names = ", ".join(dict.fromkeys(plain(name) for name, _ in held))
        renamed = " If the class was renamed, pass strict=False." if len(held) == 1 else ""
        raise LoadingError(f"{source} holds no {cls.__name__}, only: {names}.{renamed}")
    if any(values != fitting[0] for values in fitting[1:]):
        raise LoadingError(
            f"{source} holds several different {cls.__name__}s. Name the one that you mean: "
            f"bg.load_checkpoint(path, name={cls.__name__})."
        )
    return fitting[0]
