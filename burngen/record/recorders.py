"""The recorders: which format a file has, at what precision, and under which name."""

import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal, TypeAlias, get_args

from burngen.backend import Device, DeviceLike
from burngen.core.records import Record
from burngen.errors import ArgumentError, RecorderError
from burngen.record.choices import Choices, PathLike, Precision, full_path
from burngen.record.faults import plain
from burngen.record.file_record import snapshot
from burngen.record.folders import candidates
from burngen.record.formats import named_by
from burngen.record.limits import Limits
from burngen.record.outline import Outline
from burngen.record.stand_in import stand_in
from burngen.record.streams import binary_file
from burngen.record.writing import Writable, save

BurnVersion: TypeAlias = Literal["0.18", "0.19", "0.20", "0.21"]


@dataclass(frozen=True)
class Recorder:
    """The base of the recorders, which choose the format that `save_file` writes.

    Used as it is, it leaves the format to the path's extension.

    Args:
        precision: "half", "full" or "double" stores floats and integers in 16, 32 or 64 bits, and
            refuses a value that does not fit. Left out, each tensor keeps its dtype. It plays no
            part in loading.
        limits: The most that a file may ask for. A save refuses what a load would.
    """

    extension: ClassVar[str]

    precision: Precision | None = None
    _: KW_ONLY
    limits: Limits = field(default_factory=Limits, repr=False)

    def __post_init__(self) -> None:
        if self.precision not in (None, "full", "half", "double"):
            raise ArgumentError(
                f'{type(self).__name__}: precision must be "full", "half" or "double", or be left '
                f"out to keep each dtype; got {self.precision!r}."
            )
        if not isinstance(self.limits, Limits):
            raise ArgumentError(
                f"{type(self).__name__}: limits must be a record.Limits(...), got {self.limits!r}."
            )

    def record(self, record: Any, path: PathLike | BinaryIO) -> Path | None:
        """Write what a module's `into_record` gave, as `save_file` would, and return the path.

        A record has no constants, so the file states no settings. For the same reason a constant
        such as `list[int]`, which Burn stored before 0.21, is written empty, and those Burns cannot
        load it. `.bin` refuses a `tuple[int, ...]`. `save_file` has none of these limits.
        """
        if not isinstance(record, Record):
            raise ArgumentError(
                f"record() takes what a module's into_record() gives, got {type(record).__name__}. "
                "A module or an optimizer also saves itself: call its save_file(path, recorder)."
            )
        target, choices = destination(path, self)
        # From Burn 0.21, an array of constants is stored as one constant.
        needs_lengths = not choices.format.has_names and choices.burn < (0, 21)
        outline = Outline(stand_in(record, needs_lengths), record, choices.burn)
        return save(target, choices, outline.tree, sources=outline.tensors())

    def load(self, path: PathLike | BinaryIO | bytes, device: DeviceLike | None = None) -> Any:
        """Read a file into memory, as a record for a module's `load_record`.

        `model.load_record(recorder.load(path))` equals `model.load_file(path, recorder)`. A part
        of the record loads into that sub-module, unless the file is `.bin`.

        Args:
            path: Found as `load_file` finds it.
            device: Where a tensor goes that you take from the record, as in `record.bias.val()`.
                As in Burn, `load_record` puts each tensor where the module's is.
        """
        place = None if device is None else Device(device)
        return snapshot(path, choices_of(self, path), place)


@dataclass(frozen=True)
class TreeRecorder(Recorder):
    """The base of the recorders that Burn had up to 0.21, which store a record as a tree."""

    _: KW_ONLY
    burn: BurnVersion = "0.18"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.burn not in get_args(BurnVersion):
            raise ArgumentError(
                f'{type(self).__name__}: burn must be "0.18", "0.19", "0.20" or "0.21", got '
                f"{self.burn!r}. Burn 0.22 has no such recorder: for it, save a .bpk file."
            )


class NamedMpkFileRecorder(TreeRecorder):
    """Burn's MessagePack with field names: `.mpk`. A tensor may have up to 4 GiB.

    Args:
        burn: The version of Burn whose records to write, "0.18" to "0.21". The `.bin`, `.json`
            and gzipped recorders take it too. It plays no part in loading.
    """

    extension = ".mpk"


class DefaultFileRecorder(NamedMpkFileRecorder):
    """The format of a path that names none: `.mpk`, as in Burn up to 0.21."""


class NamedMpkGzFileRecorder(TreeRecorder):
    """Burn's MessagePack with field names, gzipped: `.mpk.gz`."""

    extension = ".mpk.gz"


class BinFileRecorder(TreeRecorder):
    """Burn's bincode: `.bin`. It has no names, so only a module with the same fields reads it."""

    extension = ".bin"


class BinGzFileRecorder(TreeRecorder):
    """Burn's bincode, gzipped: `.bin.gz`."""

    extension = ".bin.gz"


class PrettyJsonFileRecorder(TreeRecorder):
    """Burn's indented JSON, with a line for each byte of each tensor: `.json`."""

    extension = ".json"


class JsonGzFileRecorder(TreeRecorder):
    """Burn's compact JSON, gzipped: `.json.gz`."""

    extension = ".json.gz"


class BurnpackFileRecorder(Recorder):
    """Burnpack, the format that Burn 0.21 and 0.22 read: `.bpk`."""

    extension = ".bpk"


class SafetensorsFileRecorder(Recorder):
    """Safetensors: `.safetensors`. It also reads the shards that an index lists."""

    extension = ".safetensors"


@dataclass(frozen=True)
class PyTorchFileRecorder(Recorder):
    """Reads what `torch.save` wrote, without PyTorch and running no code from the file.

    Args:
        key: Where the weights are, if the file nests them: "state_dict", or a dotted path.
    """

    extension = ".pt"

    _: KW_ONLY
    key: str | None = None


def choices_of(recorder: Recorder | None, path: object) -> Choices:
    """What `recorder` chooses. Unless it has a format, the extension of `path` names one."""
    if recorder is None:
        return Choices(named_by(path))
    if not isinstance(recorder, Recorder):
        raise ArgumentError(
            f"Expected a recorder such as burngen.record.BinFileRecorder(), got {recorder!r}."
        )
    format = named_by(getattr(recorder, "extension", path))
    key = recorder.key if isinstance(recorder, PyTorchFileRecorder) else None
    burn = recorder.burn if isinstance(recorder, TreeRecorder) else "0.18"
    return Choices(format, recorder.precision, recorder.limits, (0, int(burn[2:])), key)


def destination(target: Writable, recorder: Recorder | None) -> tuple[Path | BinaryIO, Choices]:
    """Where a save goes, and how it is written."""
    choices = choices_of(recorder, target)
    if isinstance(target, str | os.PathLike):
        folder = os.path.expanduser(target)
        if os.path.isdir(folder) and (held := candidates(Path(folder))):
            raise RecorderError(
                f"cannot write {plain(folder, 1000)}: it is a model's folder, and a save takes the "
                f"path of a file, such as {plain(os.path.join(folder, held[0]), 1000)}."
            )
        return full_path(target, choices.format), choices
    return binary_file(target, "wb"), choices
