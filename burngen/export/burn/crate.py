"""From a model to the files of its crate."""

from __future__ import annotations

import functools
import itertools
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from burngen.base import Module
from burngen.containers import join
from burngen.core import surgery, tree
from burngen.errors import BurngenError, BurngenWarning
from burngen.export.burn import names
from burngen.export.burn.body import NeedsStruct, type_of
from burngen.export.burn.following import config_of, following
from burngen.export.burn.library import library, render
from burngen.export.burn.methods import Contradiction, Translation
from burngen.export.burn.parity import parity
from burngen.export.burn.parts import Part, is_builtin
from burngen.export.burn.results import Results, parameters
from burngen.export.burn.structure import Structure
from burngen.export.graph import Graph, refusal

# Cargo refuses these for a package, or the crate would hide one that it uses.
_RESERVED = {"alloc", "build", "burn", "core", "deps", "examples", "parity", "std", "test"}
_MOST_CAPTURES = 15  # For each class: every combination of four switches.


@dataclass(frozen=True)
class Crate:
    files: dict[str, bytes]
    """By path, every file but the weights."""
    weights: dict[str, Part]
    """By their paths in Burn."""
    config: Any
    """The config that the weights file carries, or None."""


def crate(
    model: Module, folder: str, capture: Callable[[Module], Graph] | None, config: Any = None
) -> Crate:
    """The crate for a folder of this name. Without `capture`, its structs have no methods."""
    package = _package(folder)
    files: dict[str, bytes] = {}
    details: dict[str, Any]
    config = config_of(model) if config is None else config
    if capture is None:
        structure = Structure(model, config=config)
        details = library(
            structure, following(structure, lambda other: True), {}, Results("", set())
        )
        details |= {"samples": [], "method": None}
    else:
        graph = capture(model)
        translation = _translated(model, graph, capture, config)
        _warn_of_modes(translation)
        structure, method = translation.structure, translation.root
        test, files = parity(graph, method)
        files |= {f"src/constant_{at}.bin": data for at, data in enumerate(translation.files)}
        inputs = [
            {"name": one.text, "type": type_of(x), "dtype": x.dtype, "shape": list(x.shape or [1])}
            for one, x in zip(method.params, parameters(graph.root.args), strict=True)
        ]
        built = following(structure, functools.partial(_has_same_methods, translation, capture))
        details = library(structure, built, translation.methods, translation.results) | test
        details |= {"method": method.name, "inputs": inputs}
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


def _package(folder: str) -> str:
    name = re.sub(r"[^a-z0-9_]+", "-", folder.lower()).strip("-_")
    is_usable = re.match("[a-z]", name) and (name in ("", names.identifier(name)) or "-" in name)
    return name if is_usable and name not in _RESERVED else f"model-{name}".rstrip("-")


def _translated(
    model: Module, graph: Graph, capture: Callable[[Module], Graph], config: Any
) -> Translation:
    """Start with Burn's layers and shared methods everywhere, and give up each that fails."""
    local: set[str] = set()
    apart: set[type | None] = set()
    while True:
        try:
            translation = Translation(Structure(model, local, config), graph, apart)
        except NeedsStruct as error:
            assert error.path not in local
            local.add(error.path)
            continue
        if (contradicted := _learn_branches(translation, model, capture)) <= apart:
            return translation
        apart |= contradicted


def _has_same_methods(
    translation: Translation, capture: Callable[[Module], Graph], other: Structure
) -> bool | None:
    """Whether a model from another config has the same Rust. None if it does not run."""

    def written(one: Translation) -> Any:
        methods = ((struct.name, x) for struct, known in one.methods.items() for x in known)
        return one.files, {(owner, x.name): (x.params, x.result, x.body) for owner, x in methods}

    model = other.root.value
    try:
        found = _translated(model, capture(model), capture, other.config)
    except Exception:  # The user's code may fail in any way on a model that it was not meant for.
        return None
    return bool(written(found) == written(translation))


def _learn_branches(
    translation: Translation, model: Module, capture: Callable[[Module], Graph]
) -> set[type | None]:
    """Capture the model again with optional children set to None, and with flags flipped.

    So a `match` or an `if` has the arm that the example did not take. Where the model does not
    run that way, the Rust keeps to what it was seen to do. Gives the classes for which the new
    captures contradict a branch.
    """
    contradicted = set()
    for struct, methods in translation.methods.items():
        if is_builtin(struct.cls):
            continue
        mentioned = {name for method in methods for name in method.mentioned}
        columns = (
            struct.column(one.name) for key, one in struct.switches.items() if key in mentioned
        )
        switches = [parts for parts in columns if any(part.is_held for part in parts)]
        counts = range(1, len(switches) + 1)
        subsets = (chosen for count in counts for chosen in itertools.combinations(switches, count))
        for chosen in itertools.islice(subsets, _MOST_CAPTURES):
            try:
                if graph := _flipped(model, itertools.chain(*chosen), capture):
                    translation.learn(graph)
            except Contradiction as error:
                contradicted.add(error.cls)
            except (BurngenError, NeedsStruct):
                continue
    return contradicted


def _flipped(
    model: Module, switches: Iterable[Part], capture: Callable[[Module], Graph]
) -> Graph | None:
    """The graph of `model` with these options set to None and these flags flipped, if it runs."""
    other = tree.rebuild(model, surgery.copied)
    for part in switches:
        surgery.assign(other, part.path, None if part.optional else not part.value)
    try:
        return capture(other)
    except Exception:  # The user's code may fail in any way on a model that it was not meant for.
        return None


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
