"""Field names for the keys that cannot be fields, and the `rename=` that leads to them."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Container, Iterable
from typing import TypeAlias

from burngen.base import Module

Keys: TypeAlias = tuple[str, ...]

# A field would hide these from the annotations in its class. Linters refuse the last three.
_TAKEN = {*dir(Module), "forward", "bg", "nn", "list", "tuple", "int", "bool", "str", "l", "I", "O"}
_LONGEST = 48


def is_field_name(key: str) -> bool:
    return (
        key.isidentifier()
        and key.isprintable()
        and unicodedata.normalize("NFKC", key) == key  # Python would read another name.
        and not keyword.iskeyword(key)
        and key not in _TAKEN
        and not key.startswith(("__", "_bg"))
        and len(key) <= _LONGEST
    )


def unused(name: str, taken: Container[str], separator: str = "_") -> str:
    """`name`, with a number if it is taken."""
    result, number = name, 1
    while result in taken:
        number += 1
        result = f"{name}{separator}{number}"
    return result


class Renames:
    """Collects the changes to a file's names. No new key equals any key of the file."""

    def __init__(self, names: Iterable[str]) -> None:
        self._keys = {key for name in names for key in name.split(".")}
        self._first: dict[str, str] = {}
        self._fields: dict[str, str] = {}
        self._parents: dict[str, list[Keys]] = defaultdict(list)

    def move_down(self, name: str) -> str:
        """A name for a tensor whose own is also the start of others."""
        new = f"{name}.{unused('value', self._keys)}"
        self._first[rf"^({_escaped(name)})\Z"] = r"\1" + new.removeprefix(name)
        return new

    def nest_all(self, key: str) -> None:
        self._first["^"] = f"{key}."

    def field(self, parent: Keys, key: str) -> str:
        """The field for `key`, which lies under `parent` in the file."""
        if is_field_name(key):
            return key
        if key not in self._fields:
            letters = unicodedata.normalize("NFKD", key).encode("ascii", "ignore").decode()
            name = "_".join(re.findall("[A-Za-z0-9]+", letters))[: _LONGEST - 16] or "unnamed"
            name = f"item_{name}" if name[0].isdigit() else name
            self._fields[key] = unused(name if is_field_name(name) else f"{name}_", self._keys)
            self._keys.add(self._fields[key])
        self._parents[key].append(parent)
        return self._fields[key]

    def rules(self, paths: Collection[Keys]) -> dict[str, str]:
        """The regular expressions in the order of their use, given each tensor's keys."""
        places: dict[str, set[Keys]] = defaultdict(set)
        for path in paths:
            for depth, key in enumerate(path):
                if key in self._fields:
                    places[key].add(path[:depth])
        partly_words = {w for key in self._keys if re.search(r"\W", key) for w in _words(key)}
        everywhere, somewhere = {}, []
        for key, parents in self._parents.items():
            if places[key] != set(parents):
                somewhere += [(parent, key) for parent in parents]
            elif _words(key) == [key] and key not in partly_words:
                everywhere[rf"\b{key}\b"] = self._fields[key]
            else:
                everywhere[rf"(?<![^.]){_escaped(key)}(?![^.])"] = self._fields[key]
        # The deepest go first, while their parents still have the file's names.
        anchored = {}
        for parent, key in sorted(somewhere, key=lambda place: -len(place[0])):
            start = _escaped(".".join([*parent, ""]))
            anchored[rf"^({start}){_escaped(key)}(?![^.])"] = rf"\1{self._fields[key]}"
        return self._first | anchored | everywhere


def _words(key: str) -> list[str]:
    return re.findall(r"\w+", key)


def _escaped(text: str) -> str:
    """Like `re.escape`, which also escapes spaces and hyphens for no gain here."""
    return re.sub(r"[\\.^$*+?{}\[\]|()]", r"\\\g<0>", text)
