"""Writing a record in the format and precision of a recorder."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from burngen._version import __version__
from burngen.atomic import replacing
from burngen.errors import DTypeError, RecorderError
from burngen.record import bincode, burnpack, json, layouts, mpk, named, safetensors
from burngen.record.arrays import MAX_RANK, NDArray, cast, kind_of
from burngen.record.burn_tensors import byte_count
from burngen.record.faults import PastLimit, Unwritable, plain
from burngen.record.limits import Limits, check
from burngen.record.optimizer_names import in_half
from burngen.record.overwriting import CONFIG, WEIGHTS, check_replaceable, kind_of_record
from burngen.record.recorders import (
    DefaultFileRecorder,
    PathLike,
    Precision,
    Recorder,
    TreeRecorder,
    checked,
    full_path,
    recorder_for,
)
from burngen.record.stored import Stored
from burngen.record.streams import Counted, binary_file, buffered, gzipped
from burngen.record.tree import (
    Flat,
    Tree,
    Version,
    children,
    is_counter,
    is_optimizer_state,
    leaves,
    map_tensors,
    nest,
    unmarked,
)

Writable: TypeAlias = PathLike | BinaryIO

CONFIG_KEY = "burngen.config"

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
    with _blaming(target):
        if not isinstance(recorder, TreeRecorder):
            write_tensors(target, recorder, Flat().add(tree).tensors, notes)
            return
        tree = map_tensors(tree, lambda path, tensor: _rounded(path, tensor, recorder.precision))
        version, format = version_of(recorder), recorder.extension.removesuffix(".gz")
        tensors = {path: x for path, x in leaves(tree, version) if isinstance(x, Stored)}
        _check_tensors(tensors, recorder.limits)
        if format != ".bin":
            # The envelope is a level too, and MessagePack's reader counts those inside a tensor.
            check(recorder.limits, "depth", 1 + _depth(tree, version, format == ".mpk"))
        elif CONFIG_KEY in notes:
            raise Unwritable(
                "bincode has no place for a config. Use .bpk, .mpk or .safetensors, or write the "
                "config to a file of its own with config.save(path)"
            )
        metadata = {**_burn_metadata(recorder, tensors), **notes}
        if format == ".bin":  # Its header is five fixed strings, and no table of metadata.
            metadata.pop(layouts.SETTINGS_KEY, None)
        kind = kind_of_record(tensors, notes)
        if format == ".bin" and not tensors and isinstance(tree, dict) and tree:
            kind = WEIGHTS  # Without names, a file does not show that its module has no tensors.
        with _output(target, kind) as file, _stream(file, recorder) as counted:
            if format == ".json":
                json.write(counted, metadata, tree, pretty=recorder.extension == ".json")
                return
            (mpk if format == ".mpk" else bincode).write(counted, metadata, tree)
            data = sum(byte_count(tensor, version) for tensor in tensors.values())
            check(recorder.limits, "header_bytes", counted.size - data)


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
        if isinstance(recorder, TreeRecorder):
            write_tree(target, recorder, nest(tensors), notes)
            return
        _check_tensors(tensors, recorder.limits)
        tensors = {path: _rounded(path, t, recorder.precision) for path, t in tensors.items()}
        metadata = {"producer": "burngen", "version": __version__, **notes}
        with _output(target, kind_of_record(tensors, notes)) as file:
            if recorder.extension == ".bpk":
                burnpack.write(file, {"format": "burnpack", **metadata}, tensors, recorder.limits)
            else:
                # Hugging Face's loaders insist on the name of a framework here.
                format = "pt" if layouts.LAYOUT_KEY in notes else "safetensors"
                safetensors.write(file, {"format": format, **metadata}, tensors, recorder.limits)


def write_config(target: Path, text: str) -> None:
    """Save a config's text, as atomically as a record and with the same errors."""
    with _blaming(target), _output(target, CONFIG) as file:
        file.write(text.encode())


def version_of(recorder: TreeRecorder) -> Version:
    return 0, int(recorder.burn.removeprefix("0."))


def _check_tensors(tensors: Mapping[str, Stored], limits: Limits) -> None:
    """Refuse what no reader would take."""
    check(limits, "tensors", len(tensors))
    for path, tensor in tensors.items():
        if len(tensor.shape) > MAX_RANK:
            raise Unwritable(f"{plain(path)} has more than {MAX_RANK} axes. Reshape it")
        if tensor.scale is not None and (wrong := tensor.scale.impossible()) is not None:
            raise Unwritable(f"{plain(path)} is quantized with the scale {wrong}")


def _depth(node: Tree, version: Version, into_tensors: bool) -> int:
    node = named.spelled(node, version) if into_tensors else unmarked(node, version)
    if not isinstance(node, dict | list | tuple):
        return 0
    return 1 + max((_depth(sub, version, into_tensors) for _, sub in children(node)), default=0)


def _burn_metadata(recorder: TreeRecorder, tensors: Mapping[str, Stored]) -> dict[str, str]:
    precision = recorder.precision or _precision_of(tensors)
    settings, bits = f"{precision.title()}PrecisionSettings", _BITS[precision]
    kind = type(recorder_for(recorder.extension)).__name__
    return {
        "float": "half::binary16::f16" if bits == 16 else f"f{bits}",
        "int": f"i{bits}",
        "format": f"burn_core::record::file::{kind}<burn_core::record::settings::{settings}>",
        "version": f"{recorder.burn}.0",
        "settings": settings,
    }


def _precision_of(tensors: Mapping[str, Stored]) -> str:
    """The precision that every float has, or else "full". Burn loads any dtype under any label."""
    floats = {t.dtype for t in tensors.values() if kind_of(t.dtype) == "float"}
    return next((name for name, n in _BITS.items() if floats == {np.dtype(f"float{n}")}), "full")


def _rounded(path: str, tensor: Stored, precision: Precision | None) -> Stored:
    if precision is None or (kind := kind_of(tensor.dtype)) not in ("float", "int"):
        return tensor
    if tensor.scale is not None or is_counter(path, tensor):
        return tensor
    if precision == "half" and is_optimizer_state(path):
        return in_half(path, tensor)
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
    except PastLimit as error:
        raise RecorderError(f"cannot write {name}, which a load would refuse: {error}.") from None
    except RecursionError:
        raise RecorderError(f"cannot write {name}: it nests deeper than Python can.") from None
    except UnicodeEncodeError as error:
        raise RecorderError(f"cannot write {name}: {plain(error.object)} is not Unicode.") from None
    except OSError as error:
        raise RecorderError(f"cannot write {name}: {error.strerror or error}.") from error


def _output(target: Path | BinaryIO, kind: str) -> AbstractContextManager[BinaryIO]:
    if not isinstance(target, Path):
        return buffered(target)
    check_replaceable(target, kind)
    return replacing(target)


def _stream(file: BinaryIO, recorder: Recorder) -> AbstractContextManager[Any]:
    if recorder.extension.endswith(".gz"):
        return gzipped(file, recorder.limits)
    return nullcontext(Counted(file))
