"""Giving a model the adapters in PEFT's folder."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from glob import escape
from typing import Any, TypeVar

from burngen.core import Param, ParamId, surgery, tree
from burngen.core.must_use import warn_if_unused
from burngen.core.records import same_values
from burngen.errors import LoadingError
from burngen.nn import peft_settings
from burngen.nn.embedding import Embedding
from burngen.nn.lora import adaptable, with_adapters
from burngen.nn.peft_settings import (
    CONFIG,
    EMBEDDING,
    LINEAR,
    NUMBER,
    PREFIX,
    WEIGHTS,
    AdapterSettings,
)
from burngen.record.faults import plain
from burngen.record.layouts import Layout
from burngen.record.opening import Contents, open_record
from burngen.record.outline import Outline, Slot
from burngen.saving.files import offer_of
from burngen.saving.fitting import Fitting, Offer, Options
from burngen.saving.layout import spellings
from burngen.saving.renaming import renamer

M = TypeVar("M")
_MATRIX = re.compile(rf"(.+)\.({'|'.join(map(re.escape, LINEAR + EMBEDDING))})")
# With bias="all", PEFT writes the bias of a whole layer under two inner names as well.
_SURPLUS = re.compile(r"\.(num_batches_tracked$|original_module\.|modules_to_save\.)")
_REPAIR = (
    "Load the adapter into the model that it was trained on. If that has other names here, pass "
    "the rename= and ignore= that its weights were loaded with."
)


def load_lora(
    model: M,
    folder: str | os.PathLike[str],
    rename: Mapping[str, str] | None = None,
    *,
    layout: Layout | None = None,
    ignore: str | Iterable[str] = (),
) -> M:
    """The model with the adapters that PEFT's folder describes, and the other weights in it.

    Each adapter has the rank and scale that PEFT gives it, by `rank_pattern`, `alpha_pattern` and
    `use_rslora`. `lora_dropout` is not applied. The adapters train, as do the layers in
    `modules_to_save` and any other tensor that the folder changes. The rest is frozen. As in PEFT,
    a layer in `modules_to_save` leaves its tie and is no longer quantized, unless the folder sets
    `ensure_weight_tying`.

    Args:
        model: The base model, with its weights. The result is in its mode.
        folder: What `save_lora` or PEFT's `save_pretrained` wrote.
        rename: The one for `load_file`, from the names in PyTorch's model to this one's. An
            adapter follows its layer's `weight`. Positions in lists are never renumbered.
        layout: As in `load_file`, for the tensors beside the adapters.
        ignore: Globs for layers and tensors in the folder that the model has no place for.

    Raises:
        LoadingError: The adapter is another model's, or needs a setting that burngen lacks.
        RecorderError: A file is missing or cannot be read.
    """
    tree.check_is_module(model, "load_lora")
    source = peft_settings.folder_path("load_lora", folder)
    settings, file = peft_settings.read(source / CONFIG), source / WEIGHTS
    if not file.exists() and (older := file.with_suffix(".bin")).exists():
        file = older
    with open_record(file, exact=True) as contents:
        adapter = _Adapter(model, contents, settings, rename, tree.globs_of(ignore, "ignore"))
        base, trained = adapter.with_others(model, layout)
        tuned = adapter.with_matrices(base)
    tuned = tuned if tuned.training else tuned.valid()
    warn_if_unused("load_lora", keep="model = nn.")
    return tuned.unfreeze(map(escape, trained)) if trained else tuned  # type: ignore[no-any-return]


class _Adapter:
    """A file's tensors, sorted by their places in a model. Data is read only once all have one."""

    def __init__(
        self,
        model: object,
        contents: Contents,
        settings: AdapterSettings,
        rename: Mapping[str, str] | None,
        ignore: list[str],
    ) -> None:
        self._contents, self._settings, self._rename = contents, settings, renamer(rename)
        self._slots, self._layers, self._ignore = Outline(model).slots, adaptable(model), ignore
        self._paths = _paths_by_name(model, self._slots)
        self._adapted: dict[str, str] = {}
        """PyTorch's name for each layer that gets an adapter, by the path of its weight."""
        self._matrices: dict[str, str] = {}
        """The file's name for each of their matrices, by its path."""
        self._others: dict[str, str] = {}
        """The file's name for each other tensor, by what `rename` makes of it."""
        problems = [problem for name in contents.tensors if (problem := self._place(name))]
        if problems := problems or self._gaps():
            more = [f"and {len(problems) - 20} more"] if len(problems) > 20 else []
            title = f"{contents.name} does not fit {type(model).__name__}."
            raise LoadingError("\n  ".join([title, *problems[:20], *more]) + f"\n{_REPAIR}")

    def _place(self, stored: str) -> str | None:
        """Note where the file's tensor belongs, or else give the reason why it has no place."""
        name = stored.removeprefix(PREFIX).replace(".base_layer.", ".")
        matrix = _MATRIX.fullmatch(name)
        ours = self._rename(f"{matrix[1]}.weight" if matrix else name)
        if ours not in self._paths:
            if _SURPLUS.search(name) or any(tree.matches(x, self._ignore) for x in (name, ours)):
                return None
            return f"{plain(name)}: the module has no {plain(ours)}"
        if not matrix:
            first = self._others.setdefault(ours, stored)
        else:
            path, *fused = self._paths[ours]
            ends = EMBEDDING if isinstance(self._layers.get(path), Embedding) else LINEAR
            if fused or path not in self._layers or matrix[2] not in ends:
                kind = "an Embedding" if matrix[2] in EMBEDDING else "one Linear or TiedLinear"
                return (
                    f"{plain(name)}: {plain(ours)} is not the weight of {kind}, and only such a "
                    "layer takes this adapter. Make it one, even where PyTorch has a Conv1D"
                )
            # A layer that is used twice has two paths and one adapter.
            path = next(x for x, layer in self._layers.items() if layer is self._layers[path])
            self._adapted[path] = matrix[1]
            first = self._matrices.setdefault(f"{path}.lora.{'ab'[ends.index(matrix[2])]}", stored)
        return None if first == stored else f"{plain(name)}: has the same place as {plain(first)}"

    def _gaps(self) -> list[str]:
        """The layers that the settings name and the file lacks, as a shallower model's does."""
        if not self._adapted:
            return ["it holds no adapter"]
        is_general = self._settings.is_in_every_block
        kinds = {NUMBER.sub("#", path) for path, name in self._adapted.items() if is_general(name)}
        covered = {id(self._layers.get(path)) for path in (*self._adapted, *self._other_paths())}
        whole = (self._rename(f"{name}.weight") for name in self._settings.modules_to_save or ())
        return [
            f"{plain(name)}: missing from the file, although modules_to_save names it"
            for name in whole
            if name in self._paths and name not in self._others
        ] + [
            f"{path}: has no adapter in the file, although target_modules names it"
            for path, layer in self._layers.items()
            if NUMBER.sub("#", path) in kinds and id(layer) not in covered
        ]

    def _other_paths(self) -> dict[str, str]:
        return {path: stored for name, stored in self._others.items() for path in self._paths[name]}

    def with_others(self, model: Any, layout: Layout | None) -> tuple[Any, list[str]]:
        """The model with the tensors that are no adapter's, and the paths of those that train."""
        if not (given := self._other_paths()):
            return model, []
        copied = [x for x in given if self._settings.is_copied(given[x].removeprefix(PREFIX))]
        model = self._with_copies(model, copied)
        # A layer's weight comes with all its tensors, or a new head would keep a random bias.
        whole = {path.removesuffix("weight") for path in given if path.endswith("weight")}
        wanted = [x for x in self._slots if x in given or x[: x.rfind(".") + 1] in whole]

        names = {stored: name for name, stored in self._others.items()}
        stated = replace(self._contents.layout.renamed(names.get), guessed=False)
        tensors = {name: self._contents.tensors[stored] for stored, name in names.items()}
        offer = offer_of(replace(self._contents, tensors=tensors, layout=stated), layout)
        if self._settings.fan_in_fan_out and layout is None and stated.usual is None:
            offer = replace(offer, unknown=tensors, unknown_are="whole layers, by fan_in_fan_out")
        outline = Outline(model)
        loaded = _filled(model, outline, outline.slots, offer, Options(only=[*map(escape, wanted)]))
        # PEFT also saves the unchanged table of an Embedding that has an adapter.
        new = {path: slot.tensor for path, slot in Outline(loaded).slots.items()}
        return loaded, [
            path
            for path in given
            if self._slots[path].id is not None
            if path in copied or not same_values(self._slots[path].tensor, new[path])
        ]

    def _with_copies(self, model: Any, paths: list[str]) -> Any:
        """The model with parameters at `paths` that can train alone: in floats, and untied."""
        owners = {path: x for path in paths if isinstance(x := self._slots[path].owner, Param)}
        uses = Counter(id(slot.owner) for slot in self._slots.values())
        for path, param in () if self._settings.ensure_weight_tying else owners.items():
            if uses[id(param)] > 1 or param._quantized is not None:
                (own := param._with(param.val().dequantize())).id = ParamId()
                model = surgery.replace(model, path, own)
        return model

    def with_matrices(self, model: Any) -> Any:
        """The model with the adapters."""
        layers, plan = adaptable(model), self._settings.plan
        plans = {id(layers[path]): plan(name) for path, name in self._adapted.items()}
        outline = Outline(model := with_adapters(model, plans, "load_lora"))
        new = {id(outline.slots[f"{path}.lora.{x}"].owner) for path in self._adapted for x in "ab"}
        slots = {path: slot for path, slot in outline.slots.items() if id(slot.owner) in new}
        stored = self._contents.tensors
        tensors = {path: stored[name].transposed() for path, name in self._matrices.items()}
        offer = Offer(name=self._contents.name, tensors=tensors)
        return _filled(model, outline, slots, offer, Options())


def _paths_by_name(model: object, slots: Mapping[str, Slot]) -> dict[str, list[str]]:
    """The paths that each of PyTorch's names stands for. A fused tensor has several."""
    preferred, others = defaultdict(list), defaultdict(list)
    for path, (first, *rest) in spellings(model, slots, "pytorch").items():
        preferred[first.name].append(path)
        for option in rest:
            others[option.name].append(path)
    return {**others, **preferred}


def _filled(
    model: Any, outline: Outline, slots: Mapping[str, Slot], offer: Offer, options: Options
) -> Any:
    fitting = Fitting(model, slots, {}, replace(offer, repair=_REPAIR), options)
    return model.load_record(outline.record_with(fitting.values()))
