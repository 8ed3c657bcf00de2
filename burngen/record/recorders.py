"""The recorders: which format a file has, at what precision, and under which name."""

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal, TypeAlias, get_args

from burngen.backend import DeviceLike
from burngen.errors import ArgumentError
from burngen.record.limits import Limits

Precision: TypeAlias = Literal["full", "half", "double"]
BurnVersion: TypeAlias = Literal["0.18", "0.19", "0.20", "0.21"]
PathLike: TypeAlias = str | os.PathLike[str]

# Records are made of modules' parts, which this package lies below. `saving.records` fills this in.
RECORD_FUNCTIONS: dict[str, Callable[..., Any]] = {}


@dataclass(frozen=True)
class Recorder:
    """The base of the recorders, which choose the format that `save_file` writes.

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
        """Write what a module's `into_record` gave, as `save_file` would, and return the path."""
        written: Path | None = RECORD_FUNCTIONS["record"](self, record, path)
        return written

    def load(self, path: PathLike | BinaryIO | bytes, device: DeviceLike | None = None) -> Any:
        """Read a file into memory, as a record for a module's `load_record`.

        `model.load_record(recorder.load(path))` equals `model.load_file(path, recorder)`.

        Args:
            path: Found as `load_file` finds it.
            device: Where a tensor goes that you take from the record, as in `record.bias.val()`.
                As in Burn, `load_record` puts each tensor where the module's is.
        """
        return RECORD_FUNCTIONS["load"](self, path, device)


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
    """Burn's MessagePack with field names: `.mpk`.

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


_BY_EXTENSION: dict[str, type[Recorder]] = {
    **{kind.extension: kind for kind in TreeRecorder.__subclasses__()},
    ".bpk": BurnpackFileRecorder,
    ".safetensors": SafetensorsFileRecorder,
    ".pt": PyTorchFileRecorder,
    ".pth": PyTorchFileRecorder,
}


def recorder_for(path: PathLike, precision: Precision | None = None) -> Recorder:
    """The recorder that the extension of `path` names, or else the default one."""
    name = os.fspath(path).lower()
    kinds = (kind for extension, kind in _BY_EXTENSION.items() if name.endswith(extension))
    return next(kinds, DefaultFileRecorder)(precision)


def names_binary_weights(path: Path) -> bool:
    """Whether `path` ends as a weights file or a checkpoint does, other than in `.json`."""
    name = path.name.lower()
    return name.endswith((*_BY_EXTENSION, ".ckpt")) and not name.endswith(".json")


def checked(recorder: object) -> Recorder:
    if not isinstance(recorder, Recorder) or not hasattr(recorder, "extension"):
        raise ArgumentError(
            f"Expected a recorder such as burngen.record.BinFileRecorder(), got {recorder!r}."
        )
    return recorder


def file_path(path: object) -> Path:
    """`path`, once it is known to be able to name a file. A leading `~` is the home folder."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or os.path.basename(text) in ("", ".", "..") or "\0" in text:
        raise ArgumentError(f"Expected the path of a file, such as 'runs/model', got {text!r}.")
    return Path(os.path.expanduser(text))


def full_path(path: PathLike, recorder: Recorder) -> Path:
    """`path`, with the recorder's extension appended unless it is there."""
    given = file_path(path)
    own = (suffix for suffix, kind in _BY_EXTENSION.items() if isinstance(recorder, kind))
    if given.name.lower().endswith(tuple(own)):
        return given
    return given.with_name(given.name + recorder.extension)


def siblings(path: PathLike) -> list[Path]:
    """The files whose names are `path` and then one of the known extensions."""
    found = (Path(os.fspath(path) + extension) for extension in _BY_EXTENSION)
    return [candidate for candidate in found if os.path.isfile(candidate)]
