"""Writing a model's adapters as the folder that PEFT loads."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from burngen.atomic import Batch
from burngen.containers import join
from burngen.core import Param, RunningState, map_modules, tree
from burngen.core.param import FROZEN
from burngen.errors import ArgumentError
from burngen.nn import peft_settings
from burngen.nn.attention import MultiHeadAttention
from burngen.nn.embedding import Embedding
from burngen.nn.lora import Adapted, without_adapter
from burngen.nn.peft_settings import CONFIG, EMBEDDING, LINEAR, PREFIX, WEIGHTS, folder_path
from burngen.record.choices import Choices
from burngen.record.formats import Kind, named_by
from burngen.record.layouts import Layout, Stated
from burngen.record.outline import Outline, Slot, as_stored
from burngen.record.overwriting import check_replaceable
from burngen.record.stored import Stored
from burngen.record.writing import blaming, save
from burngen.saving.files import layout_to_write
from burngen.saving.layout import laid_out, spellings
from burngen.saving.renaming import new_names
from burngen.tensor import Tensor


def save_lora(
    model: object,
    folder: str | os.PathLike[str],
    rename: Mapping[str, str] | None = None,
    *,
    layout: Layout = "pytorch",
) -> Path:
    """Write the adapters, and all else that is not frozen, as PEFT's folder. Return its path.

    A layer that trains whole, such as a new head, is listed in `modules_to_save`. The folder's two
    files are replaced together, and its other files stay.

    The folder does not name its base model. A tied weight that trains is written outside
    `modules_to_save`, so that PEFT keeps the tie; PEFT loads it, but leaves it out of its own next
    save. An adapter that PEFT would skip inside a `torch.nn.MultiheadAttention` is refused.

    Args:
        model: A module with adapters, in either mode.
        folder: It is made if it is missing.
        rename: The one for `save_file`, from the model's names to those in PyTorch's model. An
            adapter follows its layer's `weight`.
        layout: As in `save_file`, for the tensors beside the adapters.
    """
    tree.check_is_module(model, "save_lora")
    target, adapted = folder_path("save_lora", folder), _adapted(model)
    base = map_modules(model, lambda path, x: without_adapter(x) if path in adapted else x)
    slots = Outline(base).slots
    spelled = spellings(base, slots, layout_to_write(layout))
    trained = {path: slot for path, slot in slots.items() if _trains(slot.owner)}
    others, stated, names = laid_out(trained, spelled)
    # PyTorch may fuse a weight with others, but an adapter belongs to one layer.
    names = {path: next(x for x in spelled[path] if x.parts == 1).name for path in slots} | names
    every = dict.fromkeys(names.values())
    theirs = new_names("save_lora", every, every if rename else (), rename or {})
    names = {path: theirs[name] for path, name in names.items()}

    _check_attention(base, adapted, names)
    layers = {_layer_name(path, names[join(path, "weight")]): x for path, x in adapted.items()}

    def stored_name(name: str) -> str:
        layer, _, last = theirs[name].rpartition(".")
        return PREFIX + (f"{layer}.base_layer.{last}" if layer in layers else theirs[name])

    tensors = {stored_name(name): tensor for name, tensor in others.items()}
    for name, layer in layers.items():
        ends = EMBEDDING if isinstance(layer, Embedding) else LINEAR
        for end, param in zip(ends, (layer.lora.a, layer.lora.b), strict=True):
            tensors[f"{PREFIX}{name}.{end}"] = as_stored(param.val(), param.id).transposed()
    burn_names = (*others,) if stated.usual == "burn" else stated.burn_names
    stated = Stated("pytorch", burn_names, stated.part_ids, turns_adapters=True)

    whole = [name for name in _whole_layers(slots, names) if name not in layers]
    loose = [names[path] for path in trained if names[path].rpartition(".")[0] not in whole]
    settings = peft_settings.text(
        {name: (layer.lora.a.shape[1], layer.lora.scale) for name, layer in layers.items()},
        names.values(),
        modules_to_save=whole or None,
        bias="all" if any(name.endswith(".bias") for name in loose) else "none",
        fan_in_fan_out=any(spelled[join(path, "weight")][0].burn for path in adapted),
    )
    _write(target, tensors, stated.renamed(stored_name), settings, Outline(model).tensors())
    return target


def _adapted(model: object) -> dict[str, Any]:
    """The layers that have an adapter, by path."""
    found = {path: x for path, x in tree.named_modules(model) if isinstance(x, Adapted)}
    if not found:
        raise ArgumentError(
            f"save_lora: {type(model).__name__} has no adapter. Call nn.apply_lora first, or save "
            "a merged model with save_file."
        )
    if not any(_trains(x.lora.a) or _trains(x.lora.b) for x in found.values()):
        raise ArgumentError(
            "save_lora: the adapters are frozen, so it cannot tell which other layers were trained "
            'with them. Unfreeze what it should save, as in model.unfreeze(["*.lora", "head"]).'
        )
    return found


def _check_attention(model: object, adapted: Collection[str], names: Mapping[str, str]) -> None:
    """Refuse an adapter inside attention that still has the names of PyTorch's own layer."""
    for path, layer in tree.named_modules(model):
        if not isinstance(layer, MultiHeadAttention):
            continue
        query, output = (names.get(join(path, f"{x}.weight"), "") for x in ("query", "output"))
        parent = output.removesuffix("out_proj.weight")
        inside = [x for x in adapted if x.rpartition(".")[0] == path]
        if inside and query in (f"{parent}query.weight", f"{parent}in_proj_weight"):
            raise ArgumentError(
                f"save_lora: {inside[0]} would go into a torch.nn.MultiheadAttention, which calls "
                "no layer for its projections, so PEFT would pass over the adapter. Save "
                'nn.merge_lora(model), or for burngen alone use save_file(only="*.lora"). If '
                "PyTorch's model has a Linear for each projection, give their names in rename=."
            )


def _trains(leaf: object) -> bool:
    if isinstance(leaf, RunningState):
        return not leaf._frozen
    return isinstance(leaf, Param) and not leaf._off & FROZEN


def _layer_name(path: str, weight: str) -> str:
    if not weight.endswith(".weight"):
        raise ArgumentError(
            f"save_lora: PEFT finds an adapter by its layer's name, but the weight of "
            f"{path or 'the root'} is named {weight}. Give it a name such as head.weight with "
            "rename=."
        )
    return weight.removesuffix(".weight")


def _whole_layers(slots: Mapping[str, Slot], names: Mapping[str, str]) -> list[str]:
    """The layers that PEFT can copy and train whole. It loads other tensors where they are.

    A copy would leave its tie, and a norm's would need a count of batches. PEFT also takes a name
    for every layer whose own name contains it.
    """
    uses = Counter(id(slot.owner) for slot in slots.values())
    is_sound: dict[str, bool] = {}
    for path, slot in slots.items():
        layer, leaf = names[path].rpartition(".")[0], slot.owner
        is_own = isinstance(leaf, Param) and _trains(leaf) and uses[id(leaf)] == 1
        is_sound[layer] = is_sound.get(layer, True) and is_own
    weights, every = {*names.values()}, "\n".join(f".{layer}." for layer in is_sound)
    return [
        layer
        for layer in is_sound
        if is_sound[layer] and f"{layer}.weight" in weights and every.count(f".{layer}.") == 1
    ]


def _write(
    folder: Path, tensors: dict[str, Stored], stated: Stated, settings: bytes, sources: list[Tensor]
) -> None:
    for name, kind in ((WEIGHTS, Kind.WEIGHTS), (CONFIG, Kind.CONFIG)):
        with blaming(folder / name):
            check_replaceable(folder / name, kind)
    with blaming(folder), Batch() as batch:
        with batch.open(folder / WEIGHTS) as file:
            save(file, Choices(named_by(WEIGHTS)), tensors, stated.notes(), sources, by_name=True)
        with batch.open(folder / CONFIG) as file:
            file.write(settings)
