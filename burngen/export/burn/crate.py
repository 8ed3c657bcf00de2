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
from burngen.export.burn import names, passing
from burngen.export.burn.following import config_of, following
from burngen.export.burn.library import library, render
from burngen.export.burn.parameters import arguments
from burngen.export.burn.parity import parity
from burngen.export.burn.parts import Part
from burngen.export.burn.request import Request
from burngen.export.burn.structure import Structure
from burngen.export.burn.translation import Plan, Translation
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
    package, config = _package(folder), config_of(model) if config is None else config
    if request is None:
        translation, graphs = Translation(Structure(model, config=config), [], Plan()), []
        details = library(translation, following(translation.structure, lambda other: True), ())
    else:
        variants = Variants(model, config, request)
        translation, graphs = variants.translation, variants.graphs
        _warn_of_modes(translation)
        translation.add_members()
        built = following(translation.structure, variants.suit)
        variants.finish()
        details = library(translation, built, variants.private)
    structure, name = translation.structure, package.replace("-", "_")
    tests, files = parity(graphs, translation, name)
    files |= {f"src/constant_{at}.bin": data for at, data in enumerate(translation.members.files)}
    weights = dict(structure.stored())
    details |= tests | {
        "package": package,
        "library": name,
        "methods": [_described(graph, translation) for graph in graphs],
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
    inputs = []
    for param, name in itertools.zip_longest(method.params, method.signature.params):
        shapes = (f"{x.dtype} `{list(x.shape or [1])}`" for x in values_in(given.get(name)))
        sign, held = passing.sign_of(param.type), ", ".join(dict.fromkeys(shapes))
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
