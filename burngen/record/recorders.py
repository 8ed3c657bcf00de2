"""The recorders: which format a file has, at what precision, and under which name."""

import os
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, TypeAlias

from burngen.errors import ArgumentError
from burngen.record.limits import Limits

Precision: TypeAlias = Literal["full", "half", "double"]
PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Recorder:
    """The base of the recorders, which choose the format that `save_file` writes.

    Args:
        precision: "half", "full" or "double" stores floats and integers in 16, 32 or 64 bits, and
            refuses a value that does not fit. Left out, each tensor keeps its dtype. It plays no
            part in loading.
        limits: The most that a file may ask for when it is loaded.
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


class NamedMpkFileRecorder(Recorder):
    """Burn's MessagePack with field names: `.mpk`."""

    extension = ".mpk"


class DefaultFileRecorder(NamedMpkFileRecorder):
    """The format of a path that names none: `.mpk`, as in Burn."""


class NamedMpkGzFileRecorder(Recorder):
    """Burn's MessagePack with field names, gzipped: `.mpk.gz`."""

    extension = ".mpk.gz"


class BinFileRecorder(Recorder):
    """Burn's bincode: `.bin`. It has no names, so only a module with the same fields reads it."""

    extension = ".bin"


class BinGzFileRecorder(Recorder):
    """Burn's bincode, gzipped: `.bin.gz`."""

    extension = ".bin.gz"


class PrettyJsonFileRecorder(Recorder):
    """Burn's indented JSON, with a line for each byte of each tensor: `.json`."""

    extension = ".json"


class JsonGzFileRecorder(Recorder):
    """Burn's compact JSON, gzipped: `.json.gz`."""

    extension = ".json.gz"


class BurnpackFileRecorder(Recorder):
    """Burnpack, the format of Burn 0.20 and later: `.bpk`."""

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
    **{kind.extension: kind for kind in Recorder.__subclasses__()},
    ".pth": PyTorchFileRecorder,
}


def recorder_for(path: PathLike, precision: Precision | None = None) -> Recorder:
    """The recorder that the extension of `path` names, or else the default one."""
    name = os.fspath(path).lower()
    kinds = (kind for extension, kind in _BY_EXTENSION.items() if name.endswith(extension))
    return next(kinds, DefaultFileRecorder)(precision)


def checked(recorder: object) -> Recorder:
    if not isinstance(recorder, Recorder) or not hasattr(recorder, "extension"):
        raise ArgumentError(
            f"Expected a recorder such as burngen.record.BinFileRecorder(), got {recorder!r}."
        )
    return recorder


def file_path(path: object) -> Path:
    """`path`, once it is known to be able to name a file."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or os.path.basename(text) in ("", ".", "..") or "\0" in text:
        raise ArgumentError(f"Expected the path of a file, such as 'runs/model', got {text!r}.")
    return Path(text)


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
