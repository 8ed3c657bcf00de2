"""Writing a record in the format and precision of a recorder."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from burngen._version import __version__
from burngen.atomic import replacing
from burngen.containers import entries
from burngen.errors import DTypeError, RecorderError
from burngen.record import layouts, named, shards
from burngen.record.arrays import MAX_RANK, NDArray, cast, kind_of
from burngen.record.burn_tensors import encode
from burngen.record.choices import Choices, PathLike, Precision
from burngen.record.faults import PastLimit, Unwritable, plain
from burngen.record.formats import INDEX, Kind
from burngen.record.limits import Limits, check
from burngen.record.multihost import save_together
from burngen.record.opening import CONFIG_KEY
from burngen.record.optimizer_names import in_half
from burngen.record.overwriting import check_replaceable, kind_of_record
from burngen.record.stored import Stored
from burngen.record.streams import Counted, buffered, gzipped
from burngen.record.tree import (
    Flat,
    Tree,
    Version,
    is_counter,
    is_optimizer_state,
    leaves,
    map_tensors,
    nest,
    unmarked,
)
from burngen.tensor import Tensor

Writable: TypeAlias = PathLike | BinaryIO

_NO_NOTES: Mapping[str, str] = {}
_BITS = {"half": 16, "full": 32, "double": 64}


def save(
    target: Path | BinaryIO,
    choices: Choices,
    record: Tree,
    notes: Mapping[str, str] = _NO_NOTES,
    sources: Iterable[Tensor] = (),
    *,
    by_name: bool = False,
) -> Path | None:
    """Write a record, and give its path if it has one.

    Args:
        record: A whole record, of which the flat formats keep only the tensors. If it is `by_name`,
            it is a dict of tensors, and the other formats get the tree that the names imply.
        notes: Joins the metadata.
        sources: The tensors that the record reads, which several processes may hold between them.
    """
    in_shards = shards.is_index(target) and INDEX in choices.format.extensions

    def write(file: Path | BinaryIO, record: Tree) -> None:
        with blaming(file):
            if by_name and not choices.format.has_names:
                raise Unwritable(
                    "bincode stores no names, so it holds only a whole module in Burn's layout. "
                    "Use .mpk, .bpk or .safetensors"
                )
            if choices.format.is_tree:
                _write_tree(file, choices, nest(record) if by_name else record, notes)
            else:
                tensors = record if by_name else Flat().add(record).tensors
                _write_tensors(file, choices, tensors, notes, in_shards)

    save_together(write, target, record, sources)
    return target if isinstance(target, Path) else None


def _write_tree(
    target: Path | BinaryIO, choices: Choices, tree: Tree, notes: Mapping[str, str]
) -> None:
    format, limits, version = choices.format, choices.limits, choices.burn
    assert format.write_tree is not None
    tree = map_tensors(tree, lambda path, tensor: _rounded(path, tensor, choices.precision))
    tensors = {path: x for path, x in leaves(tree) if isinstance(x, Stored)}
    _check_tensors(tensors, limits)
    metadata, kind = {**_burn_metadata(choices, tensors), **notes}, kind_of_record(tensors, notes)
    if format.has_names:
        # The envelope is a level too, and MessagePack's reader counts those inside a tensor.
        check(limits, "depth", 1 + _depth(tree, version, not format.is_text))
    elif CONFIG_KEY in notes:
        raise Unwritable(
            "bincode has no place for a config. Use .bpk, .mpk or .safetensors, or write the "
            "config to a file of its own with config.save(path)"
        )
    else:
        metadata.pop(layouts.SETTINGS_KEY, None)  # Its header is five strings, and no table.
        if not tensors and isinstance(tree, dict) and tree:
            kind = Kind.WEIGHTS  # A later save will take this file for weights too.
    with _output(target, kind) as file, _stream(file, choices) as counted:
        format.write_tree(counted, metadata, tree)
        if not format.is_text:
            data = sum(encode(tensor, version).size for tensor in tensors.values())
            check(limits, "header_bytes", counted.size - data)


def _write_tensors(
    target: Path | BinaryIO,
    choices: Choices,
    tensors: Mapping[str, Stored],
    notes: Mapping[str, str],
    in_shards: bool,
) -> None:
    format = choices.format
    if format.write_tensors is None:
        raise Unwritable(format.refusal)
    _check_tensors(tensors, choices.limits)
    tensors = {path: _rounded(path, x, choices.precision) for path, x in tensors.items()}
    metadata = {"format": format.label, "producer": "burngen", "version": __version__, **notes}
    kind, codec = kind_of_record(tensors, notes), format.write_tensors
    parts = shards.split(tensors, choices.shard_bytes) if in_shards else [{**tensors}]

    def write(file: BinaryIO, part: Mapping[str, Stored]) -> None:
        codec(file, metadata, part, choices.limits)

    if in_shards and isinstance(target, Path):
        shards.write(target, parts, kind, write)
        return
    with _output(target, kind) as file:
        for part in parts:  # A process that only helps to gather shards takes the writer's order.
            write(file, part)


def write_config(target: Path, text: str) -> None:
    """Save a config's text, as atomically as a record and with the same errors."""
    with blaming(target), _output(target, Kind.CONFIG) as file:
        file.write(text.encode())


def _check_tensors(tensors: Mapping[str, Stored], limits: Limits) -> None:
    """Refuse what no reader would take."""
    check(limits, "tensors", len(tensors))
    for path, tensor in tensors.items():
        if len(tensor.shape) > MAX_RANK:
            raise Unwritable(f"{plain(path)} has more than {MAX_RANK} axes. Reshape it")
        if tensor.scale is not None and (wrong := tensor.scale.impossible()) is not None:
            raise Unwritable(f"{plain(path)} is quantized with the scale {wrong}")


def _depth(node: Tree, version: Version, into_tensors: bool) -> int:
    node = named.spelled(node, version) if into_tensors else unmarked(node)
    if (members := entries(node)) is None:
        return 0
    return 1 + max((_depth(sub, version, into_tensors) for _, sub in members), default=0)


def _burn_metadata(choices: Choices, tensors: Mapping[str, Stored]) -> dict[str, str]:
    precision = choices.precision or _precision_of(tensors)
    settings, bits = f"{precision.title()}PrecisionSettings", _BITS[precision]
    kind = choices.format.label
    return {
        "float": "half::binary16::f16" if bits == 16 else f"f{bits}",
        "int": f"i{bits}",
        "format": f"burn_core::record::file::{kind}<burn_core::record::settings::{settings}>",
        "version": "{}.{}.0".format(*choices.burn),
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
def blaming(target: Path | BinaryIO) -> Iterator[None]:
    """Put the name of what is being written before the cause of a fault."""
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


def _output(target: Path | BinaryIO, kind: Kind) -> AbstractContextManager[BinaryIO]:
    if not isinstance(target, Path):
        return buffered(target)
    check_replaceable(target, kind)
    return replacing(target)


def _stream(file: BinaryIO, choices: Choices) -> AbstractContextManager[Any]:
    if choices.format.name.endswith(".gz"):
        return gzipped(file, choices.limits)
    return nullcontext(Counted(file))
