"""A module made from its record, for `recorder.record`, which is given nothing else."""

from __future__ import annotations

from typing import Any

from burngen.containers import entries, join, like
from burngen.core.schema import Annotation, DictOf, Leaf, ListOf, TupleOf, schema_of
from burngen.errors import ArgumentError


def stand_in(
    record: Any, needs_lengths: bool, annotation: Annotation = Leaf.UNKNOWN, path: str = ""
) -> Any:
    """As much of the module as its record and its classes tell, which is what a file spells."""
    if (cls := getattr(type(record), "_bg_module", None)) is not None:
        module, schema = object.__new__(cls), schema_of(cls)
        for name, field in schema.by_name.items():
            declared = Leaf.CONSTANT if field.options.constant else schema.annotations[name]
            held = getattr(record, name, None)
            vars(module)[name] = stand_in(held, needs_lengths, declared, join(path, name))
        return module
    if (found := entries(record)) is not None:
        return like(record, [stand_in(x, needs_lengths, path=join(path, k)) for k, x in found])
    match record, annotation:
        case None, TupleOf(items, False):
            return tuple(stand_in(None, needs_lengths, item, path) for item in items)
        case None, TupleOf() if needs_lengths:
            raise ArgumentError(
                f"record(): a .bin file needs the length of {path}, which a record does not keep. "
                "Annotate it with its length, as in tuple[int, int], or use the module's save_file."
            )
        case None, TupleOf() | ListOf() | DictOf():
            return {TupleOf: (), ListOf: [], DictOf: {}}[type(annotation)]
    return record
