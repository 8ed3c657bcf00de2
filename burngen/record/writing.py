"""Writing a record in the format and precision of a recorder."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from burngen._version import __version__
from burngen.errors import DTypeError, RecorderError
from burngen.record import bincode, burnpack, json, layouts, mpk, safetensors
from burngen.record.arrays import NDArray, cast, kind_of
from burngen.record.atomic import replacing
from burngen.record.faults import Unwritable, plain
from burngen.record.recorders import (
    DefaultFileRecorder,
    PathLike,
    Precision,
    Recorder,
    checked,
    full_path,
    recorder_for,
)
from burngen.record.stored import Stored
from burngen.record.streams import binary_file, buffered
from burngen.record.tree import Flat, Tree, is_counter, map_tensors, nest

Writable: TypeAlias = PathLike | BinaryIO

_BURN_VERSION = "0.18.0"
_BURN_RECORDERS = {
    ".mpk": "NamedMpkFileRecorder",
    ".mpk.gz": "NamedMpkGzFileRecorder",
    ".bin": "BinFileRecorder",
    ".bin.gz": "BinGzFileRecorder",
    ".json": "PrettyJsonFileRecorder",
    ".json.gz": "JsonGzFileRecorder",
}
_NO_NOTES: Mapping[str, str] = {}
_BITS = {"half": 16, "full": 32, "double": 64}


def destination(target: Writable, recorder: Recorder | None) -> tuple[Path | BinaryIO, Recorder]:
    """Where a save goes, and in which format."""
    if isinstance(target, str | os.PathLike):
        recorder = recorder_for(target) if recorder is None else checked(recorder)
        return full_path(target, recorder), recorder
    file = binary_file(target, "wb")
    return file, DefaultFileRecorder() if recorder is None else checked(recorder)


def write_tree(
    target: Path | BinaryIO, recorder: Recorder, tree: Tree, notes: Mapping[str, str] = _NO_NOTES
) -> None:
    """Save a whole record. The flat formats keep only its tensors. `notes` joins the metadata."""
    if recorder.extension not in _BURN_RECORDERS:
        write_tensors(target, recorder, Flat().add(tree).tensors, notes)
        return
    metadata = {**_burn_metadata(recorder), **notes}
    tree = map_tensors(tree, lambda path, tensor: _rounded(path, tensor, recorder.precision))
    with _output(target) as file, _compressing(file, recorder) as stream:
        if recorder.extension.startswith(".mpk"):
            mpk.write(stream, metadata, tree)
        elif recorder.extension.startswith(".bin"):
            bincode.write(stream, metadata, tree)
        else:
            json.write(stream, metadata, tree, pretty=recorder.extension == ".json")


def write_tensors(
    target: Path | BinaryIO,
    recorder: Recorder,
    tensors: Mapping[str, Stored],
    notes: Mapping[str, str] = _NO_NOTES,
) -> None:
    """Save tensors by name. The formats that store a tree get the one that the names imply."""
    with _blaming(target):
        if recorder.extension == ".pt":
            raise Unwritable(
                "burngen only reads PyTorch's own format. Save as .safetensors with "
                'layout="pytorch", which PyTorch loads'
            )
        if recorder.extension.startswith(".bin"):
            raise Unwritable(
                "bincode stores no names, so it holds only a whole module in Burn's layout. "
                "Use .mpk, .bpk or .safetensors"
            )
        if recorder.extension in _BURN_RECORDERS:
            write_tree(target, recorder, nest(tensors), notes)
            return
    tensors = {path: _rounded(path, t, recorder.precision) for path, t in tensors.items()}
    metadata = {"producer": "burngen", "version": __version__, **notes}
    with _output(target) as file:
        if recorder.extension == ".bpk":
            burnpack.write(file, {"format": "burnpack", **metadata}, tensors)
        else:
            # Hugging Face's loaders insist on the name of a framework here.
            format = "pt" if layouts.LAYOUT_KEY in notes else "safetensors"
            safetensors.write(file, {"format": format, **metadata}, tensors)


def _burn_metadata(recorder: Recorder) -> dict[str, str]:
    """Burn loads any dtype under any settings, so a lossless record calls itself full."""
    precision = recorder.precision or "full"
    settings, bits = f"{precision.title()}PrecisionSettings", _BITS[precision]
    return {
        "float": "half::binary16::f16" if bits == 16 else f"f{bits}",
        "int": f"i{bits}",
        "format": f"burn_core::record::file::{_BURN_RECORDERS[recorder.extension]}"
        f"<burn_core::record::settings::{settings}>",
        "version": _BURN_VERSION,
        "settings": settings,
    }


def _rounded(path: str, tensor: Stored, precision: Precision | None) -> Stored:
    if precision is None or (kind := kind_of(tensor.dtype)) not in ("float", "int"):
        return tensor
    if tensor.scale is not None or is_counter(path, tensor):
        return tensor
    dtype = np.dtype(f"{kind}{_BITS[precision]}")

    def fetch(start: int, stop: int) -> NDArray:
        try:
            return cast(tensor.fetch(start, stop), dtype)
        except DTypeError as error:
            raise Unwritable(
                f'in {plain(path)}, {error}. Leave precision="{precision}" out, or use a wider one'
            ) from None

    return replace(tensor, dtype=dtype, fetch=fetch, fresh=False)


@contextmanager
def _blaming(target: Path | BinaryIO) -> Iterator[None]:
    name = plain(target, 1000) if isinstance(target, Path) else "to the given file"
    try:
        yield
    except Unwritable as error:
        raise RecorderError(f"cannot write {name}: {error}.") from None
    except UnicodeEncodeError as error:
        raise RecorderError(f"cannot write {name}: {plain(error.object)} is not Unicode.") from None
    except OSError as error:
        raise RecorderError(f"cannot write {name}: {error.strerror or error}.") from error


@contextmanager
def _output(target: Path | BinaryIO) -> Iterator[BinaryIO]:
    opened = replacing(target) if isinstance(target, Path) else buffered(target)
    with _blaming(target), opened as file:
        yield file


def _compressing(file: BinaryIO, recorder: Recorder) -> Any:
    if not recorder.extension.endswith(".gz"):
        return nullcontext(file)
    import gzip

    # With no name and no time in the header, equal records give equal files.
    return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
