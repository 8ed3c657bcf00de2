"""How a file spells the record of each field, for type checkers: `list[nn.Linear.Record]`.

A type that the file has no name for is `Any`, so that the generated lines are never wrong.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from burngen.core.schema import (
    Annotation,
    DictOf,
    Field,
    Kind,
    Leaf,
    ListOf,
    ModuleType,
    TupleOf,
    UnionOf,
    alternatives,
    parts,
    union,
)
from burngen.static.reader import Reader
from burngen.static.scopes import Class
from burngen.static.source import SourceError

_ANY = "_bg.Any"
_DOTTED = re.compile(r"[^\W\d]\w*(?:\.[^\W\d]\w*)*")


def record_types(reader: Reader, cls: Class) -> dict[str, str]:
    """The argument for each field's type in the record class, as in `_bg.Child[...]`."""
    types, postponed = {}, cls.place.scope.file.postpones_annotations
    fields = reader.schema(cls).by_name
    # In the body of the record class, a field hides any other thing of its name.
    hidden = frozenset([*fields, "Record"])
    for name, (annotation, written) in reader.checked_as(cls).items():
        # A file that only type checkers import is no reason to refuse this one.
        with suppress(SourceError):
            if text := _Speller(reader, cls, fields[name], annotation, written, hidden).argument():
                # The names in it may be defined later, or only for type checkers.
                is_safe = postponed or re.fullmatch(r"_bg\.\w+", text)
                types[name] = text if is_safe else f'"{text}"'
    return types


@dataclass(frozen=True)
class _Speller:
    _reader: Reader
    _cls: Class
    _field: Field
    _annotation: Annotation
    _written: str
    _hidden: frozenset[str]

    def argument(self) -> str | None:
        """The alias of an option or a list adds the `| None` or the `list`."""
        annotation = self._annotation
        if self._field.kind is Kind.OPTIONAL:
            annotation = union(one for one in alternatives(annotation) if one is not Leaf.NONE)
        elif self._field.kind is Kind.LIST and isinstance(annotation, ListOf):
            annotation = annotation.item
        text = self._spell(annotation)
        return None if text == _ANY else text

    def _spell(self, annotation: Annotation) -> str:
        if not any(map(self._has_record, parts(annotation))):
            return _ANY if annotation not in (Leaf.NONE, Leaf.CONSTANT, Leaf.TENSOR) else "None"
        match annotation:
            case Leaf.PARAM | Leaf.STATE:
                return "_bg.ParamRecord"
            case Leaf.TENSOR:
                return "_bg.Tensor"
            case ModuleType(cls=placeholder):
                name = self._name_of(getattr(placeholder, "__statement__", None))
                return f"{name}.Record" if name else _ANY
            case UnionOf(members):
                spelled = sorted(dict.fromkeys(map(self._spell, members)), key="None".__eq__)
                return _ANY if _ANY in spelled else " | ".join(spelled)
            case ListOf(item, exact=True):
                return self._generic("list", self._spell(item))
            case ListOf(item):
                return f"_bg.Sequence[{self._spell(item)}]"
            case DictOf(item):
                return self._generic("dict", _ANY, self._spell(item))
            case TupleOf(items, repeated):
                return self._generic("tuple", *map(self._spell, items), *["..."] * repeated)
        return _ANY

    def _has_record(self, part: Annotation) -> bool:
        is_saved = part is Leaf.TENSOR and self._field.options.persistent
        return is_saved or part in (Leaf.PARAM, Leaf.STATE) or isinstance(part, ModuleType)

    def _generic(self, name: str, *arguments: str) -> str:
        return _ANY if name in self._hidden else f"{name}[{', '.join(arguments)}]"

    def _name_of(self, target: Class | None) -> str | None:
        for name in self._candidates(target) if target else ():
            is_visible = name.partition(".")[0] not in self._hidden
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
