"""How a file spells the record of each field, for type checkers: `list[nn.Linear.Record]`.

A type that the file has no name for is `Any`, so that the generated lines are never wrong.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from burngen.core import schema
from burngen.core.schema import Annotation, Field, Kind, Leaf
from burngen.static.reader import Reader
from burngen.static.scopes import Class
from burngen.static.source import SourceError

_ANY = "_bg.Any"
_DOTTED = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")


def record_types(reader: Reader, cls: Class) -> dict[str, str]:
    """The argument for each field's type in the record class, as in `_bg.Child[...]`."""
    types, postponed = {}, cls.place.scope.file.postpones_annotations
    for field, annotation, written in reader.checked_as(cls):
        # A file that only type checkers import is no reason to refuse this one.
        with suppress(SourceError):
            if text := _Speller(reader, cls, field, written).argument(annotation):
                # The names in it may be defined later, or only for type checkers.
                is_safe = postponed or re.fullmatch(r"_bg\.\w+", text)
                types[field.name] = text if is_safe else f'"{text}"'
    return types


class _Speller:
    """Spells the types of one field, whose annotation has the text `written`."""

    def __init__(self, reader: Reader, cls: Class, field: Field, written: str) -> None:
        self._reader, self._cls, self._field, self._written = reader, cls, field, written

    def argument(self, annotation: Annotation) -> str | None:
        """The alias of an option or a list adds the `| None` or the `list`."""
        if self._field.kind is Kind.OPTIONAL:
            members = schema.alternatives(annotation)
            annotation = schema.union(one for one in members if one is not Leaf.NONE)
        elif self._field.kind is Kind.LIST and isinstance(annotation, schema.ListOf):
            annotation = annotation.item
        text = self._spell(annotation)
        return None if text == _ANY else text

    def _spell(self, annotation: Annotation) -> str:
        if not any(map(self._has_record, schema.parts(annotation))):
            return _ANY if annotation not in (Leaf.NONE, Leaf.CONSTANT, Leaf.TENSOR) else "None"
        match annotation:
            case Leaf.PARAM | Leaf.STATE:
                return "_bg.ParamRecord"
            case Leaf.TENSOR:
                return "_bg.Tensor"
            case schema.ModuleType(cls=placeholder):
                target = getattr(placeholder, "__statement__", None)
                return f"{name}.Record" if target and (name := self._name_of(target)) else _ANY
            case schema.UnionOf(members):
                spelled = sorted(dict.fromkeys(map(self._spell, members)), key="None".__eq__)
                return _ANY if _ANY in spelled else " | ".join(spelled)
            case schema.ListOf(item, exact=True):
                return self._generic("list", self._spell(item))
            case schema.ListOf(item):
                return f"_bg.Sequence[{self._spell(item)}]"
            case schema.DictOf(item):
                return self._generic("dict", _ANY, self._spell(item))
            case schema.TupleOf(items, repeated):
                return self._generic("tuple", *map(self._spell, items), *["..."] * repeated)
        return _ANY

    def _has_record(self, part: Annotation) -> bool:
        is_saved = part is Leaf.TENSOR and self._field.options.persistent
        return is_saved or part in (Leaf.PARAM, Leaf.STATE) or isinstance(part, schema.ModuleType)

    def _is_hidden(self, name: str) -> bool:
        """In the body of the record class, a field hides any other thing of its name."""
        return name == "Record" or name in self._reader.schema(self._cls).by_name

    def _generic(self, name: str, *arguments: str) -> str:
        return _ANY if self._is_hidden(name) else f"{name}[{', '.join(arguments)}]"

    def _name_of(self, target: Class) -> str | None:
        for name in self._candidates(target):
            is_visible = not self._is_hidden(name.partition(".")[0])
            if is_visible and self._reader.checked_name(name, self._cls) is target:
                return name
        return None

    def _candidates(self, target: Class) -> Iterator[str]:
        """The names that may mean `target`, the annotation's own words first."""
        yield from _DOTTED.findall(self._written)
        # The class's own name, with more and more of the classes and functions around it.
        path = target.qualname.split(".")
        yield from (".".join(path[start:]) for start in reversed(range(len(path))))
        yield from (f"{prefix}.{target.name}" for prefix in ("nn", "bg.nn", "burngen.nn"))
        yield from self._cls.source.dotted_names.get(target.name, ())
