"""`recorder.record` and `recorder.load`: saving and loading with a record in place of a module."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from burngen.backend import Device, DeviceLike
from burngen.core.ids import ParamId
from burngen.core.loading import loading
from burngen.core.records import ParamRecord, Record, active_load
from burngen.core.schema import Annotation, DictOf, Leaf, ListOf, TupleOf, schema_of
from burngen.core.tree import join, like
from burngen.core.validation import entries
from burngen.errors import ArgumentError, LoadingError
from burngen.record import recorders
from burngen.record.reading import Contents, Readable, Template, open_record, snapshot
from burngen.record.recorders import Recorder
from burngen.record.writing import Writable, destination, write_tree
from burngen.saving.files import Options, decoded
from burngen.saving.multihost import save_together
from burngen.saving.outline import Outline, as_tensor


def save_record(recorder: Recorder, record: object, path: Writable) -> Path | None:
    if not isinstance(record, Record):
        raise ArgumentError(
            f"record() takes what a module's into_record() gives, got {type(record).__name__}. A "
            "module or an optimizer also saves itself: call its save_file(path, recorder)."
        )
    target, recorder = destination(path, recorder)
    # From Burn 0.21, an array of constants is stored as one constant.
    needs_lengths = recorder.extension.startswith(".bin") and getattr(recorder, "burn", 0) != "0.21"
    outline = Outline(_stand_in(record, Leaf.UNKNOWN, "", needs_lengths), record)
    save_together(
        lambda file, tree: write_tree(file, recorder, tree),
        target,
        outline.tree,
        (slot.tensor for slot in outline.slots.values()),
    )
    return target if isinstance(target, Path) else None


def _stand_in(record: Any, annotation: Annotation, path: str, needs_lengths: bool) -> Any:
    """As much of the module as its record and its classes tell, which is what a file spells."""
    inner = partial(_stand_in, needs_lengths=needs_lengths)
    if (cls := getattr(type(record), "_bg_module", None)) is not None:
        module, schema = object.__new__(cls), schema_of(cls)
        for name, field in schema.by_name.items():
            declared = Leaf.CONSTANT if field.options.constant else schema.annotations[name]
            vars(module)[name] = inner(getattr(record, name, None), declared, join(path, name))
        return module
    if (found := entries(record)) is not None:
        return like(record, [inner(item, Leaf.UNKNOWN, join(path, key)) for key, item in found])
    match record, annotation:
        case None, TupleOf(items, False):
            return tuple(inner(None, item, path) for item in items)
        case None, TupleOf() if needs_lengths:
            raise ArgumentError(
                f"record(): a .bin file needs the length of {path}, which a record does not keep. "
                "Annotate it with its length, as in tuple[int, int], or use the module's save_file."
            )
        case None, TupleOf() | ListOf() | DictOf():
            return {TupleOf: (), ListOf: [], DictOf: {}}[type(annotation)]
    return record


class FileRecord:
    """What `recorder.load` read. It becomes a record once `load_record` shows it a module.

    An attribute or an index gives a part, so that `encoder.load_record(record.encoder)` works.
    """

    __iter__ = None  # A file does not know where a list ends.

    def __init__(self, file: Contents, recorder: Recorder, device: Device | None) -> None:
        self._bg_file, self._bg_recorder, self._bg_device = file, recorder, device

    def _bg_loading(self, module: Any) -> Any:
        """What `loading` gives for a record. During that walk, the attributes are that record's."""
        record, _ = decoded(module, self._bg_open, None, Options())
        entered = loading(module, record)
        (active_load.get() or entered)._made[id(self)] = self, record
        return entered

    def _bg_open(self, template: Template) -> AbstractContextManager[Contents]:
        file = self._bg_file
        if file.encoded is None:
            return nullcontext(file)
        return open_record(file.encoded, self._bg_recorder, template, name=file.name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_bg_")):
            raise AttributeError(name)
        if (walk := active_load.get()) is not None and id(self) in walk._made:
            return getattr(walk._made[id(self)][1], name)
        return self[name]

    def __getitem__(self, key: str | int) -> Any:
        file, prefix = self._bg_file, f"{key}."
        stored, layout = file.tensors.get(str(key)), file.layout
        if file.encoded is not None or (stored and (layout.usual != "burn" or layout.guessed)):
            raise LoadingError(
                f"{file.name} can be taken apart only by its module, because it has no names or "
                "may be in PyTorch's layout. Pass the record to load_record."
            )
        if stored is not None:
            tensor = as_tensor(stored, self._bg_device)
            is_bare = stored.id is None and file.format.startswith(("mpk", "json"))
            return tensor if is_bare else ParamRecord(ParamId(stored.id), tensor)

        def below(named: Any) -> dict[str, Any]:
            return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}

        part = replace(
            file,
            name=f"the part {key} of {file.name}",
            tensors=below(file.tensors),
            variants=below(file.variants),
            layout=layout.below(prefix),
        )
        return FileRecord(part, self._bg_recorder, self._bg_device)

    def __repr__(self) -> str:
        return f"<record of {self._bg_file.name}>"


def load_record(recorder: Recorder, path: Readable, device: DeviceLike | None) -> FileRecord:
    place = None if device is None else Device(device)
    return FileRecord(snapshot(path, recorder), recorder, place)


recorders.RECORD_FUNCTIONS.update(record=save_record, load=load_record)
