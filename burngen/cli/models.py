"""What `export` and `port` share: the user's factory, and example inputs from their shapes."""

import argparse
import importlib
import inspect
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from burngen import port
from burngen.cli.paths import user_path
from burngen.core.schema import is_module
from burngen.errors import ArgumentError
from burngen.record.faults import plain
from burngen.tensor import Tensor
from burngen.tensor.dtypes import as_dtype, is_float

_INPUT = re.compile(r"\s*(\w+)\s*=\s*(\w+)\s*\[(.*)\]\s*")
_LABEL = r"[^\W\d]\w*"
_AXIS = re.compile(
    rf"\s*(?:(\d+)|({_LABEL}(?:\s*\+\s*{_LABEL})+)|({_LABEL})(?:\s*=\s*(\d+))?)\s*", re.ASCII
)
_EXAMPLE_SIZE = 2
_MOST_ELEMENTS = 1 << 28


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=DTYPE[SHAPE]",
        help="a parameter of forward, once for each. An axis is a fixed size, or a label for one "
        f"that may vary: `length` is tried at size {_EXAMPLE_SIZE}, and `length=16` at 16. "
        "It may also be a sum of labels, as in `past + length`",
    )


def examples(texts: list[str]) -> tuple[dict[str, Tensor], dict[str, dict[int, str]]]:
    parsed = {}
    for text in texts:
        match = _INPUT.fullmatch(text)
        parts = match[3].split(",") if match and match[3].strip() else []
        axes = [axis.groups() for part in parts if (axis := _AXIS.fullmatch(part))]
        if match is None or len(axes) != len(parts):
            raise ArgumentError(
                f"--input {plain(text)}: expected NAME=DTYPE[SHAPE], "
                "as in 'x=float32[batch, 3, height=224, width=224]'."
            )
        if match[1] in parsed:
            raise ArgumentError(f"--input {match[1]} is given twice.")
        parsed[match[1]] = match[2], axes
    sizes = {label: int(size) for _, axes in parsed.values() for *_, label, size in axes if size}

    def size_of(labels: str) -> int:
        return sum(sizes.get(label.strip(), _EXAMPLE_SIZE) for label in labels.split("+"))

    inputs, dynamic = {}, {}
    for name, (dtype, axes) in parsed.items():
        shape = [int(fixed or own or size_of(total or label)) for fixed, total, label, own in axes]
        inputs[name] = _values(name, dtype, shape)
        dynamic[name] = {
            at: total or label for at, (fixed, total, label, _) in enumerate(axes) if not fixed
        }
    return inputs, dynamic


def _values(name: str, dtype: str, shape: list[int]) -> Tensor:
    """Values that most models accept: 0 and 1 are in every vocabulary, and make a mask too."""
    if np.prod(shape, dtype=object) > _MOST_ELEMENTS:
        raise ArgumentError(
            f"--input {name}: an example of shape {shape} has over {_MOST_ELEMENTS} elements."
        )
    if is_float(as_dtype(dtype)):
        return Tensor(np.random.default_rng(0).standard_normal(shape, np.float32), dtype, "numpy")
    return Tensor(sum(np.indices(shape, sparse=True)) % 2, dtype, "numpy")


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.nn.Module)


def made(text: str) -> Any:
    """What the factory gives."""
    where, _, name = text.rpartition(":")
    if not where or not name:
        raise ArgumentError(f"{plain(text)}: expected MODULE:FACTORY, as in models.py:Net.")
    folder, module = Path(), where
    if where.endswith(".py"):
        folder, module = user_path(where).parent, Path(where).stem
    missing = ArgumentError(f"{plain(where)}: no such module or file, from this folder.")
    if where.endswith(".py") and not user_path(where).is_file():
        raise missing
    sys.path.insert(0, str(folder.absolute()))
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name == "torch":
            port.require_torch()
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The module is there, and its own import failed: the traceback says where.
        raise missing from None
    if where.endswith(".py") and not user_path(where).samefile(found.__file__):
        raise ArgumentError(f"{plain(where)} has the name of the module {module}. Rename the file.")
    for part in name.split("."):
        if not hasattr(found, part):
            raise ArgumentError(f"{plain(where)} has no {plain(name)}.")
        found = getattr(found, part)
    if callable(found) and (isinstance(found, type) or not (is_module(found) or is_torch(found))):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise ArgumentError(
                f"{plain(text)} takes arguments ({error}). Write a function that takes none and "
                "returns the model, and name that."
            ) from None
        found = found()
    return found
