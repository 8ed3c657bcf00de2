"""`rename=`: regular expressions that lead from one side's names to the other's."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping

from burngen.errors import ArgumentError
from burngen.record.layouts import Stated
from burngen.record.stored import Stored
from burngen.record.tree import Tree


def renamer(rename: Mapping[str, str] | None) -> Callable[[str], str]:
    """The function that applies each rule in turn to a name."""
    try:
        rules = [(re.compile(old), new) for old, new in (rename or {}).items()]
        for pattern, replacement in rules:
            pattern.sub(replacement, "")  # A bad replacement shows even if nothing matches.
    except (re.error, AttributeError, IndexError, TypeError) as error:
        raise ArgumentError(
            f"rename takes a dict from regular expressions to replacements, such as "
            f"{{r'^model\\.': ''}}; got {rename!r} ({error})."
        ) from None

    def renamed(name: str) -> str:
        for pattern, replacement in rules:
            name = pattern.sub(replacement, name)
        return name

    return renamed


def new_names(
    place: str, names: Iterable[str], tensors: Collection[str], rename: Mapping[str, str]
) -> dict[str, str]:
    """The file's name for each of a module's `names`. Some of those of `tensors` must change."""
    new_name = renamer(rename)
    origins: dict[str, str] = {}
    for name in names:
        if origins.setdefault(new := new_name(name), name) != name or not new:
            clash = f"{origins[new]} and {name} both become {new}" if new else f"{name} becomes ''"
            raise ArgumentError(f"{place}: with this rename=, {clash}. Give each its own name.")
    if tensors and all(origins.get(name) == name for name in tensors):
        raise ArgumentError(
            f"{place}: rename= changes no name. It maps the module's names, such as "
            f"{next(iter(tensors))!r}, to the file's, which is the opposite way to load_file's. "
            "Turn it round, or leave it out."
        )
    return {name: new for new, name in origins.items()}


def renamed_for_saving(
    leaves: Mapping[str, Tree], stated: Stated, rename: Mapping[str, str]
) -> tuple[dict[str, Tree], Stated]:
    """The tensors and constants under the file's names, and the notes that go by those."""
    tensors = [name for name, leaf in leaves.items() if isinstance(leaf, Stored)]
    names = new_names("save_file", leaves, tensors, rename)
    return {new: leaves[name] for name, new in names.items()}, stated.renamed(renamer(rename))
