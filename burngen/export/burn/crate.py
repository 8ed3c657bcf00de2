"""From a model to the files of its crate."""

from __future__ import annotations

import itertools
import re
import warnings
from dataclasses import dataclass
from typing import Any

from burngen.base import Module
from burngen.containers import join
from burngen.core import tree
from burngen.errors import BurngenWarning
from burngen.export.burn import names
from burngen.export.burn.following import config_of, following
from burngen.export.burn.library import library, render
from burngen.export.burn.parameters import arguments
from burngen.export.burn.parity import parity
from burngen.export.burn.parts import Part
from burngen.export.burn.request import Request
from burngen.export.burn.results import Results
from burngen.export.burn.structure import Structure
from burngen.export.burn.translation import Translation
from burngen.export.burn.variants import Variants
from burngen.export.graph import Graph, refusal, values_in

# Cargo refuses these for a package, or the crate would hide one that it uses.
_RESERVED = {"alloc", "build", "burn", "core", "deps", "examples", "parity", "std", "test"}


@dataclass(frozen=True)
class Crate:
    files: dict[str, bytes]
    """By path, every file but the weights."""
    weights: dict[str, Part]
    """By their paths in Burn."""
    config: Any
    """The config that the weights file carries, or None."""


def crate(model: Module, folder: str, request: Request | None, config: Any = None) -> Crate:
    """The crate for a folder of this name. Without a `request`, its structs have no methods."""
    package = _package(folder)
    files: dict[str, bytes] = {}
    details: dict[str, Any]
    config = config_of(model) if config is None else config
    if request is None:
        structure = Structure(model, config=config)
        built = following(structure, lambda other: True)
        details = library(structure, built, {}, Results("", set()), set())
        details |= {"samples": [], "methods": []}
    else:
        variants = Variants(model, config, request)
        translation, structure = variants.translation, variants.translation.structure
        _warn_of_modes(translation)
        translation.add_members()
        details, files = parity(variants.graphs, translation, package.replace("-", "_"))
        constants = enumerate(translation.members.files)
        files |= {f"src/constant_{at}.bin": data for at, data in constants}
        built = following(structure, variants.suit)
        variants.finish()
        methods, results = translation.methods, translation.results
        details |= library(
            structure, built, methods, results, variants.private, may_leak=translation.may_leak
        )
        details["methods"] = [_described(graph, translation) for graph in variants.graphs]
    weights = dict(structure.stored())
    details |= {
        "package": package,
        "library": package.replace("-", "_"),
        "root": structure.root.struct.name,
        "config": structure.config and structure.configs[config].name,
        "load": _loading(model, weights),
    }
    for path in ("Cargo.toml", "README.md", "src/lib.rs", "tests/parity.rs"):
        files[path] = render(path.rpartition("/")[2], **details).encode()
    return Crate(files, weights, config)


def _described(graph: Graph, translation: Translation) -> dict[str, Any]:
    """An exported method, for the README."""
    method, given = translation.exported[graph], arguments(graph.root.args)
    names = method.signature.params(translation.plan.dropped)
    inputs = []
    for param, name in itertools.zip_longest(method.params, names):
        shapes = (f"{x.dtype} `{list(x.shape or [1])}`" for x in values_in(given.get(name)))
        sign = "&mut " if param.type.startswith("&mut") else "&" * param.type.startswith("&")
        held = ", ".join(dict.fromkeys(shapes))
        inputs.append({"name": param.text, "sign": sign, "type": param.type, "tensors": held})
    return {"name": method.name, "inputs": inputs}


def _package(folder: str) -> str:
    name = re.sub(r"[^a-z0-9_]+", "-", folder.lower()).strip("-_")
    is_usable = re.match("[a-z]", name) and (name in ("", names.identifier(name)) or "-" in name)
    return name if is_usable and name not in _RESERVED else f"model-{name}".rstrip("-")


def _warn_of_modes(translation: Translation) -> None:
    for name, places in translation.modal.items():
        message = (
            f"{name} reads self.training, and its Rust always does what it does in inference. "
            "To train it the same way in Burn, leave that to a plain nn.Dropout or nn.BatchNorm."
        )
        warnings.warn(str(refusal(message, places)), BurngenWarning, stacklevel=4)


def _loading(model: Module, weights: dict[str, Part]) -> str:
    """The call by which Python reads a file that Burn wrote."""
    renames = {}
    for part in (one for weight in weights.values() for one in weight.lineage()):
        if part.parent and (there := join(part.parent.path, part.name)) != part.path:
            renames[f"^{re.escape(there)}(?=[.]|$)"] = part.path.replace("\\", r"\\")
    saved = tree.stored(model)
    unsaved = [part.path for part in weights.values() if part.path not in saved]
    options = {"rename": renames, "ignore": unsaved}
    given = "".join(f", {name}={value!r}" for name, value in options.items() if value)
    return f'model.load_file("trained.bpk"{given})'
