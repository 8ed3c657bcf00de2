"""What a module's tensors are called in a file, and how they lie there: Burn's way or PyTorch's."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from burngen.containers import entries, join
from burngen.core.schema import is_module, schema_of
from burngen.core.torch_names import TorchName
from burngen.core.tree import holders, is_leaf, matches, suggest
from burngen.errors import ArgumentError, DefinitionError
from burngen.record.layouts import Layout, LayoutName, Stated
from burngen.record.outline import Slot, as_stored
from burngen.record.stored import Stored, concatenate

Segments: TypeAlias = tuple[str | int, ...]

_ANY = "\0"


@dataclass(slots=True)
class Spelling:
    """One way for a file to hold a tensor: as part `part` of the `parts` under one name.

    In `segments`, a position that a file may number differently is an int. In a list with absent
    members the positions carry meaning, so they are text like any other name.
    """

    segments: Segments
    transpose: bool = False
    part: int = 0
    parts: int = 1
    burn: bool = False
    refusal: str = ""
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = ".".join(map(str, self.segments))


def spellings(
    module: object, slots: Mapping[str, Slot], layout: Layout, burn_names: Set[str] = frozenset()
) -> dict[str, list[Spelling]]:
    """The spellings of each slot. Saving uses the first, and loading takes any.

    `burn_names` are exceptions to the layout's "*", which its other globs overrule.
    """
    if layout == "burn":
        return {path: _burn_spellings(slot) for path, slot in slots.items()}
    torch = _torch_spellings(module)
    exceptions = [
        path
        for path, slot in (slots.items() if burn_names else ())
        if burn_names & {path, slot.burn_name, *(option.name for option in torch.get(path, ()))}
    ]
    layouts = _layouts(layout, {path: torch.get(path, []) for path in slots}, exceptions)
    spelled = {
        path: torch[path] if layouts[path] == "pytorch" and path in torch else _burn_spellings(slot)
        for path, slot in slots.items()
    }
    for path in slots.keys() & torch.keys():  # A mix of layouts is meant for PyTorch too.
        spelled[path][0].refusal = torch[path][0].refusal
    return spelled


def _burn_spellings(slot: Slot) -> list[Spelling]:
    """With the name of each enum's variant, and without."""
    plain = Spelling((slot.path,), burn=True)
    return (
        [plain] if slot.burn_name == slot.path else [Spelling((slot.burn_name,), burn=True), plain]
    )


def completed(layout: Layout, usual: LayoutName, *, known: bool = False) -> Layout:
    """`layout`, with the `usual` one for the paths that its globs miss.

    Globs that only repeat the usual one may be meant as exceptions to the other. Unless the usual
    one is `known` to be right, they are left to cover every path.
    """
    if isinstance(layout, str) or (set(layout.values()) == {usual} and not known):
        return layout
    return {"*": usual, **layout}


def _layouts(
    layout: Layout, torch: Mapping[str, list[Spelling]], exceptions: list[str]
) -> dict[str, LayoutName]:
    """The layout of each path. The glob with the most literal characters wins, then the first."""
    globs = {"*": layout} if isinstance(layout, str) else layout
    found: dict[str, LayoutName] = {}
    for glob in sorted(globs, key=lambda glob: -len(re.sub(r"[*?]|\[.*?\]", "", glob))):
        if glob == "*":
            stated: dict[str, LayoutName] = dict.fromkeys(exceptions, "burn")
            return dict.fromkeys(torch, globs[glob]) | stated | found
        matched = [
            path
            for path, options in torch.items()
            if matches(path, glob) or any(matches(option.name, glob) for option in options)
        ]
        if not matched:
            raise ArgumentError(
                f"No path matches {glob!r} in the layout {layout}. {suggest(glob, torch)} "
                "Pass a layout= whose globs match the module."
            )
        found = dict.fromkeys(matched, globs[glob]) | found
    if missed := [path for path in torch if path not in found]:
        raise ArgumentError(
            f"The layout {layout} does not say how {missed[0]} lies. Add "
            '"*": "burn" or "*": "pytorch" for the paths that its globs miss.'
        )
    return found


def path_finder(
    module: object, variants: Mapping[str, str], layout: Layout
) -> Callable[[str], list[str]]:
    """Gives the paths that a file's name may stand for, even if the module has no such tensor."""
    places = defaultdict(list)
    if layout != "burn":
        for path, options in _torch_spellings(module, marked=True).items():
            if path.endswith(_ANY):
                for option in options:
                    places[option.name.removesuffix(_ANY)].append(path.removesuffix(_ANY))

    def paths(name: str) -> list[str]:
        parts = name.split(".")
        heads = [".".join([*parts[:end], ""]) for end in range(len(parts))]
        plain = [p for h, p in zip(heads, parts, strict=True) if variants.get(h[:-1]) != p]
        head = next((head for head in reversed(heads) if head in places), "")
        return [".".join(plain), *(path + name[len(head) :] for path in places.get(head, ()))]

    return paths


def _torch_spellings(
    value: Any, path: str = "", head: Segments = (), *, marked: bool = False
) -> dict[str, list[Spelling]]:
    """For each tensor below `value`, its name by every rule, then with some rules left out.

    The latter serve files like BERT's, which keep apart what PyTorch's own layers fuse. `value`
    is at `path`, which `head` spells. `marked` adds a member `_ANY` to each module and container.
    """
    if is_leaf(value):
        return {path: [Spelling(head)]}
    has_fields = is_module(value)
    inner = holders(value).items() if has_fields else entries(value) or []
    found = {join(path, _ANY): [Spelling((*head, _ANY))]} if marked else {}
    renumbers = isinstance(value, list | tuple) and all(item is not None for item in value)
    for key, child in inner:
        segments = head + ((key,) if renumbers else _segments(str(key)))
        found |= _torch_spellings(child, join(path, key), segments, marked=marked)
    if not has_fields or not hasattr(value, "__pytorch__"):
        return found
    ruled = defaultdict(list)
    for rule in sorted(_rules(value), key=lambda rule: join(path, rule.paths[0]) not in found):
        for place, option in _applied(rule, found, path, head):
            ruled[place].append(option)
    for place, options in ruled.items():
        taken = {option.segments for option in options}
        found[place] = options + [option for option in found[place] if option.segments not in taken]
    return found


def _rules(module: Any) -> list[TorchName]:
    rules = list(module.__pytorch__())
    for rule in rules:
        fields = {path.partition(".")[0] for path in getattr(rule, "paths", ())}
        if not fields or not fields <= schema_of(module).by_name.keys():
            raise DefinitionError(
                f"{type(module).__name__}.__pytorch__ gave {rule!r}. Each rule must be a "
                "TorchName whose paths start with one of the module's fields."
            )
    return rules


def _applied(
    rule: TorchName, found: Mapping[str, list[Spelling]], path: str, head: Segments
) -> Iterable[tuple[str, Spelling]]:
    """The spellings that a rule of the module at `path` gives, each with its tensor's path."""
    name, places = head + _segments(rule.name), [join(path, one) for one in rule.paths]
    if all(place in found for place in places):
        for part, place in enumerate(places):
            refusal = rule.refusal or found[place][0].refusal
            yield place, Spelling(name, rule.transpose, part, len(places), refusal=refusal)
    elif len(places) == 1:
        prefix = _segments(rule.paths[0])
        end = len(head) + len(prefix)
        for place, options in found.items():
            for option in options:
                if tuple(map(str, option.segments[len(head) : end])) == prefix:
                    yield place, replace(option, segments=name + option.segments[end:])


def _segments(path: str) -> tuple[str, ...]:
    return tuple(path.split(".")) if path else ()


def grouped(spelled: Mapping[str, list[Spelling]]) -> dict[str, dict[int, str]]:
    """For each name that several tensors are fused under, their paths by part."""
    groups: dict[str, dict[int, str]] = defaultdict(dict)
    for path, options in spelled.items():
        for option in options:
            if option.parts > 1:
                groups[option.name][option.part] = path
    return groups


def check_exportable(paths: Iterable[str], spelled: Mapping[str, list[Spelling]], how: str) -> None:
    """Refuse a tensor that another library would misread."""
    for path in paths:
        if refusal := spelled[path][0].refusal:
            raise ArgumentError(f"{path} cannot be written {how}: {refusal}")


def laid_out(
    slots: Mapping[str, Slot], spelled: Mapping[str, list[Spelling]]
) -> tuple[dict[str, Stored], Stated, dict[str, str]]:
    """The tensors to save by name, what the file must say of their layout, and each path's name."""
    check_exportable(slots, spelled, "in PyTorch's layout")
    names: dict[str, str] = {}
    groups = grouped({path: spelled[path] for path in slots})
    tensors: dict[str, Stored] = {}
    part_ids: dict[str, list[int | None]] = {}

    def pieces(path: str, option: Spelling) -> list[Stored]:
        paths = [p for _, p in sorted(groups[option.name].items())] if option.parts > 1 else [path]
        found = [as_stored(slots[path].tensor, slots[path].id) for path in paths]
        return [piece.transposed() for piece in found] if option.transpose else found

    for path in slots:
        option, found = next(
            (option, found)
            for option in spelled[path]
            if len(found := pieces(path, option)) == option.parts and _can_fuse(found)
        )
        names[path] = option.name
        if option.part > 0:
            continue
        if option.name in tensors:
            raise DefinitionError(
                f"In this layout, {path} and another tensor are both named {option.name}. "
                "Rename a field, or change the rules of __pytorch__."
            )
        tensors[option.name] = found[0] if option.parts == 1 else concatenate(found)
        if option.parts > 1:
            part_ids[option.name] = [piece.id for piece in found]
    burn_names = tuple(spelled[path][0].name for path in slots if spelled[path][0].burn)
    if len(burn_names) == len(slots):
        return tensors, Stated("burn"), names
    turns = any(is_adapter_matrix(path) and spelled[path][0].transpose for path in slots)
    return tensors, Stated("pytorch", burn_names, part_ids, turns_adapters=turns), names


def is_adapter_matrix(path: str) -> bool:
    """Whether `path` is that of a LoRA adapter's matrix."""
    return path.endswith(("weight.lora.a", "weight.lora.b"))


def _can_fuse(pieces: list[Stored]) -> bool:
    alike = len({(piece.shape[1:], piece.dtype) for piece in pieces}) == 1
    return len(pieces) == 1 or (alike and all(p.shape and p.scale is None for p in pieces))
