"""`burngen export`: export a model to ONNX, or to Rust for Burn (runs your code).

Import MODULE, call its FACTORY for a model, and export that. Unlike the other commands, this one
runs your code.
"""

import argparse
import functools
import importlib
import inspect
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np

from burngen import export
from burngen.cli.paths import user_path
from burngen.cli.text import show
from burngen.configs.fields import is_config_class
from burngen.core import tree
from burngen.core.lazy import pending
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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Example: burngen export models:Net -o net.onnx --weights net.bpk "
        "--input 'tokens=int32[batch, length=16]'"
    )
    parser.add_argument(
        "factory",
        metavar="MODULE:FACTORY",
        help="a module's name or file, and a class or function in it that takes no arguments. "
        "It gives the model, or a config with `init`",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="PATH", help="an .onnx file, or a crate's folder"
    )
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="NAME=DTYPE[SHAPE]",
        help="a parameter of forward, once for each. An axis is a fixed size, or a label for one "
        f"that may vary: `length` is tried at size {_EXAMPLE_SIZE}, and `length=16` at 16. "
        "It may also be a sum of labels, as in `past + length`",
    )
    parser.add_argument("--weights", metavar="FILE", help="load this file into the model first")
    parser.add_argument(
        "--method",
        action="append",
        help="the method to export, if not forward. A crate may have several",
    )
    parser.add_argument(
        "--opset",
        type=int,
        metavar="N",
        help="ONNX's operator set. The default is the lowest that holds the model",
    )


def run(args: argparse.Namespace) -> int:
    inputs, dynamic = _examples(args.input)
    suffix = Path(args.output).suffix.lower()
    if suffix not in ("", ".onnx") and not user_path(args.output).is_dir():
        raise ArgumentError(
            f"cannot write {plain(args.output)}: name an .onnx file, or a folder for a Burn crate."
        )
    if suffix == ".onnx" and not inputs:
        raise ArgumentError("ONNX needs the model's inputs, as in --input 'x=float32[batch, 784]'.")
    if suffix != ".onnx" and args.opset is not None:
        raise ArgumentError("--opset is for ONNX. Leave it out, or name an .onnx file with -o.")
    first, *others = args.method or ["forward"]
    if suffix == ".onnx" and others:
        raise ArgumentError("An ONNX file holds one method. Export each to a file of its own.")
    model, config = _model(args.factory)
    if args.weights is not None:
        model = model.load_file(args.weights)
    untrained = [path for path, leaf in tree.leaves(model) if pending(tree.tensor_of(leaf))]
    if suffix == ".onnx":
        write = functools.partial(export.to_onnx, method=first, opset=args.opset)
    else:
        method = args.method if others else first
        write = functools.partial(export.to_burn, method=method, config=config)
    path = write(model, args.output, inputs or None, dynamic=dynamic or None)
    if untrained:
        print(
            f"warning: {len(untrained)} of the model's tensors, such as {plain(untrained[0])}, "
            "have their initial values. For trained ones, pass --weights FILE.",
            file=sys.stderr,
        )
    show(f"wrote {plain(path, 1000)}")
    return 0


def _examples(texts: list[str]) -> tuple[dict[str, Tensor], dict[str, dict[int, str]]]:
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


def _model(text: str) -> tuple[Any, Any]:
    """The model, and its config if the factory gave that."""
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
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # The module is there, and its own import failed: the traceback says where.
        raise missing from None
    if where.endswith(".py") and not user_path(where).samefile(found.__file__):
        raise ArgumentError(f"{plain(where)} has the name of the module {module}. Rename the file.")
    for part in name.split("."):
        if not hasattr(found, part):
            raise ArgumentError(f"{plain(where)} has no {plain(name)}.")
        found = getattr(found, part)
    if callable(found) and (isinstance(found, type) or not is_module(found)):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise ArgumentError(
                f"{plain(text)} takes arguments ({error}). Write a function that takes none and "
                "returns the model, and name that."
            ) from None
        found = found()
    config = found if is_config_class(type(found)) and hasattr(found, "init") else None
    found = found if config is None else config.init()
    if not is_module(found):
        raise ArgumentError(f"{plain(text)} gives {type(found).__name__}, not a module.")
    return found, config
