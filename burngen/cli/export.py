"""`burngen export`: export a model to ONNX, or to Rust for Burn (runs your code).

Import MODULE, call its FACTORY for a model, and export that. A PyTorch module is ported first.
Like `port`, this command runs your code.
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

from burngen import export
from burngen.cli import models
from burngen.cli.paths import user_path
from burngen.cli.text import show
from burngen.configs.fields import is_config_class
from burngen.core import tree
from burngen.core.lazy import pending
from burngen.core.schema import is_module
from burngen.errors import ArgumentError, ExportError
from burngen.record.faults import plain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Example: burngen export models:Net -o net.onnx --weights net.bpk "
        "--input 'tokens=int32[batch, length=16]'"
    )
    parser.add_argument(
        "factory",
        metavar="MODULE:FACTORY",
        help="a module's name or file, and a class or function in it that takes no arguments. "
        "It gives the model, a config with `init`, or a PyTorch module",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="PATH", help="an .onnx file, or a crate's folder"
    )
    models.add_input(parser)
    parser.add_argument("--weights", metavar="FILE", help="load this file or folder first")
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
    inputs, dynamic = models.examples(args.input)
    suffix = Path(args.output).suffix.lower()
    if suffix not in ("", ".onnx") and not user_path(args.output).is_dir():
        raise ArgumentError(
            f"cannot write {plain(args.output)}: name an .onnx file, or a folder for a Burn crate."
        )
    if suffix == ".onnx" and not inputs:
        raise ArgumentError("ONNX needs the model's inputs, as in --input 'x=float32[batch, 784]'.")
    if suffix != ".onnx" and args.opset is not None:
        raise ArgumentError("--opset is for ONNX. Leave it out, or name an .onnx file with -o.")
    if suffix == ".onnx" and len(args.method or ()) > 1:
        raise ArgumentError("An ONNX file holds one method. Export each to a file of its own.")
    found = models.made(args.factory)
    if not models.is_torch(found):
        return _export(args, *_model(args.factory, found), inputs, dynamic)
    if args.weights is not None:
        raise ArgumentError("--weights is for a burngen model. Load PyTorch's in your function.")
    from burngen.port import draft, files, names

    # The port's source must exist while the export reads its names and comments.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.py")
        outcome = draft.write(found, path, inputs, dynamic, args.method or "forward")
        if outcome.faults:
            advice = "Write it with `burngen port`, finish it by hand, and export that."
            print(outcome.report("The port", advice), file=sys.stderr)
            return 1
        inputs = {names.local_name(name): x for name, x in inputs.items()}
        dynamic = {names.local_name(name): axes for name, axes in dynamic.items()}
        try:
            return _export(args, files.imported(path).load(), None, inputs, dynamic)
        except ExportError as error:
            if str(path) not in str(error):
                raise
            advice = (
                "That line is the port's. Write it with `burngen port`, mend it, and export that."
            )
            raise ExportError(f"{str(error).replace(str(path), path.name)}\n{advice}") from None


def _export(args: argparse.Namespace, model: Any, config: Any, inputs: Any, dynamic: Any) -> int:
    first, *others = args.method or ["forward"]
    if args.weights is not None:
        model = model.load_file(args.weights)
    untrained = [path for path, leaf in tree.leaves(model) if pending(tree.tensor_of(leaf))]
    if Path(args.output).suffix.lower() == ".onnx":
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


def _model(text: str, found: Any) -> tuple[Any, Any]:
    """The model, and its config if the factory gave that."""
    config = found if is_config_class(type(found)) and hasattr(found, "init") else None
    found = found if config is None else config.init()
    if not is_module(found):
        raise ArgumentError(f"{plain(text)} gives {type(found).__name__}, not a module.")
    return found, config
