"""What `recorder.load` gives: a file in memory, which stands for a record."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from burngen.backend import Device
from burngen.core.ids import ParamId
from burngen.core.records import ParamRecord
from burngen.errors import LoadingError
from burngen.record.choices import Choices
from burngen.record.opening import Contents, Readable, open_record
from burngen.record.outline import as_tensor
from burngen.record.tree import Template


class FileRecord:
    """What `recorder.load` read. It becomes a record once `load_record` shows it a module.

    An attribute or an index gives a part, so that `encoder.load_record(record.encoder)` works.
    """

    __iter__ = None  # A file does not know where a list ends.

    def __init__(self, file: Contents, choices: Choices, device: Device | None) -> None:
        self._bg_file, self._bg_choices, self._bg_device = file, choices, device

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_bg_")):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key: str | int) -> Any:
        file = self._bg_file
        stored, layout = file.tensors.get(str(key)), file.layout
        if file.encoded is not None or (stored and (layout.usual != "burn" or layout.guessed)):
            raise LoadingError(
                f"{file.name} can be taken apart only by its module, because it has no names or "
                "may be in PyTorch's layout. Pass the record to load_record."
            )
        if stored is not None:
            tensor = as_tensor(stored, self._bg_device)
            is_bare = stored.id is None and file.format.is_tree
            return tensor if is_bare else ParamRecord(ParamId(stored.id), tensor)
        part = replace(file.below(key), name=f"the part {key} of {file.name}")
        return FileRecord(part, self._bg_choices, self._bg_device)

    def __repr__(self) -> str:
        return f"<record of {self._bg_file.name}>"


def snapshot(origin: Readable, choices: Choices, device: Device | None) -> FileRecord:
    """A file's contents in memory, where they stay whatever becomes of the file."""
    with open_record(origin, choices, template=None) as contents:
        tensors = {name: tensor.in_memory() for name, tensor in contents.tensors.items()}
    return FileRecord(replace(contents, tensors=tensors, tree=None, sealed=None), choices, device)


def opened(record: FileRecord, template: Template) -> AbstractContextManager[Contents]:
    """`open_record` for a snapshot. A file that has no names is decoded only here."""
    file = record._bg_file
    if file.encoded is None:
        return nullcontext(file)
    return open_record(file.encoded, record._bg_choices, template, name=file.name)
