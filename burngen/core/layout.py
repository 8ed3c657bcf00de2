"""What a module's tensors are called in a file, and how they lie there: Burn's way or PyTorch's."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from burngen.core.outline import Slot, as_stored
from burngen.core.schema import is_module, schema_of
from burngen.core.torch_names import TorchName
from burngen.core.tree import is_leaf, join, matches, suggest
from burngen.core.validation import entries
from burngen.errors import ArgumentError, DefinitionError
from burngen.record.layouts import Layout, LayoutName
from burngen.record.stored import Stored, concatenate

_Trie: TypeAlias = dict[Any, "_Trie"]


class Spelling(NamedTuple):
    """One way for a file to hold a tensor: as part `part` of the `parts` under one name.

    In `segments`, a position that a file may number differently is an int. In a list with absent
    members the positions carry meaning, so they are text like any other name.
    """

    segments: tuple[str | int, ...]
    transpose: bool = False
    part: int = 0
    parts: int = 1

    @property
    def name(self) -> str:
        return ".".join(map(str, self.segments))


def spellings(
    module: object, slots: Mapping[str, Slot], layout: Layout
) -> dict[str, list[Spelling]]:
    """The spellings of each slot. Saving uses the first, and loading takes any."""
    torch = {} if layout == "burn" else _torch_spellings(module)
    layouts = _layouts(layout, {path: torch.get(path, []) for path in slots})
    return {
        path: torch[path]
        if layouts[path] == "pytorch" and path in torch
        else [Spelling((name,)) for name in dict.fromkeys([slot.burn_name, path])]
        for path, slot in slots.items()
    }


def completed(layout: Layout, stated: Layout | None, usual: LayoutName) -> Layout:
    """`layout` with a rule for the paths that its globs miss.

    They are as the file `stated`. Else, globs that all name one layout are the exceptions.
    """
    if isinstance(layout, str) or "*" in layout:
        return layout
    if stated is not None:
        return {**({"*": stated} if isinstance(stated, str) else stated), **layout}
    if len(named := set(layout.values())) == 1:
        usual = "burn" if "pytorch" in named else "pytorch"
    return {"*": usual, **layout}


def _layouts(layout: Layout, torch: Mapping[str, list[Spelling]]) -> dict[str, LayoutName]:
    """The layout of each path. The glob with the most literal characters wins, then the first."""
    if isinstance(layout, str):
        return dict.fromkeys(torch, layout)
    found: dict[str, LayoutName] = {}
    for glob in sorted(layout, key=lambda glob: -len(re.sub(r"[*?]|\[.*?\]", "", glob))):
        matched = [
            path
            for path, options in torch.items()
            if matches(path, glob) or any(matches(option.name, glob) for option in options)
        ]
        if not matched and glob != "*":
            raise ArgumentError(
                f"No path matches {glob!r} in the layout {layout}. {suggest(glob, torch)} "
                "Pass a layout= whose globs match the module."
            )
        found = dict.fromkeys(matched, layout[glob]) | found
    return {path: found.get(path, "burn") for path in torch}


def _torch_spellings(value: Any) -> dict[str, list[Spelling]]:
    """For each tensor below `value`, its name by every rule, then with some rules left out.

    The latter serve files like BERT's, which keep apart what PyTorch's own layers fuse.
    """
    if is_leaf(value):
        return {"": [Spelling(())]}
    if is_module(value):
        inner = [(name, getattr(value, name)) for name in schema_of(value).holders]
    else:
        inner = entries(value) or []
    found = {}
    renumbers = isinstance(value, list | tuple) and all(item is not None for item in value)
    for key, child in inner:
        head = (key,) if renumbers else _segments(str(key))
        for path, options in _torch_spellings(child).items():
            found[join(str(key), path) if path else str(key)] = [
                option._replace(segments=head + option.segments) for option in options
            ]
    if not is_module(value) or not hasattr(value, "__pytorch__"):
        return found
    ruled = defaultdict(list)
    for rule in sorted(_rules(value), key=lambda rule: rule.paths[0] not in found):
        for path, option in _applied(rule, found):
            ruled[path].append(option)
    for path, options in ruled.items():
        taken = {option.segments for option in options}
        found[path] = options + [option for option in found[path] if option.segments not in taken]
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
    rule: TorchName, found: Mapping[str, list[Spelling]]
) -> Iterable[tuple[str, Spelling]]:
    name = _segments(rule.name)
    if all(path in found for path in rule.paths):
        for part, path in enumerate(rule.paths):
            yield path, Spelling(name, rule.transpose, part, len(rule.paths))
    elif len(rule.paths) == 1:
        prefix = _segments(rule.paths[0])
        for path, options in found.items():
            for option in options:
                if tuple(map(str, option.segments[: len(prefix)])) == prefix:
                    yield path, option._replace(segments=name + option.segments[len(prefix) :])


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


def laid_out(
    slots: Mapping[str, Slot], spelled: Mapping[str, list[Spelling]]
) -> tuple[dict[str, Stored], dict[str, list[int | None]]]:
    """The tensors to save by name, and the ids of the parts of each fused one."""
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
    return tensors, part_ids


def _can_fuse(pieces: list[Stored]) -> bool:
    alike = len({(piece.shape[1:], piece.dtype) for piece in pieces}) == 1
    return len(pieces) == 1 or (alike and all(p.shape and p.scale is None for p in pieces))


def without_gaps(names: Mapping[str, str], spelled: Mapping[str, list[Spelling]]) -> dict[str, str]:
    """`names`, whose keys are a file's, with the lists in those numbered as the module's are.

    PyTorch's Sequential counts layers that hold no tensors, so 0, 2, 4 may stand for 0, 1, 2.
    A list is renumbered only if both sides have equally many members that do hold tensors.
    """
    wanted: _Trie = {}
    for option in (option for options in spelled.values() for option in options):
        _insert(wanted, option.segments)
    given: _Trie = {}
    for name in names:
        _insert(given, name.split("."))
    pairings: dict[int, dict[str, int]] = {}

    def renumbered(name: str) -> str:
        file, module, keys = given, wanted, []
        for segment in name.split("."):
            if id(file) not in pairings:
                pairings[id(file)] = _pairing(file, module)
            keys.append(pairings[id(file)].get(segment, segment))
            file, module = file[segment], module.get(keys[-1], {})
        return ".".join(map(str, keys))

    return {renumbered(name): origin for name, origin in names.items()}


def _pairing(file: _Trie, module: _Trie) -> dict[str, int]:
    positions = sorted(key for key in module if isinstance(key, int))
    numbers = sorted((key for key in file if re.fullmatch(r"0|[1-9][0-9]{0,8}", key)), key=int)
    paired = numbers if len(numbers) == len(positions) else map(str, positions)
    return dict(zip(paired, positions, strict=True))


def _insert(trie: _Trie, segments: Iterable[str | int]) -> None:
    for segment in segments:
        trie = trie.setdefault(segment, {})
