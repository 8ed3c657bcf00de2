"""Writing tensors as shards with an index, so that the index always leads to one whole model."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from burngen.atomic import Batch, duplicate, replacing
from burngen.errors import RecorderError
from burngen.record.faults import Unwritable, plain
from burngen.record.folders import SHARD_NUMBER
from burngen.record.formats import INDEX, Kind
from burngen.record.opening import is_below, read_json
from burngen.record.overwriting import check_replaceable
from burngen.record.stored import Stored

Shard: TypeAlias = Mapping[str, Stored]


def is_index(target: object) -> bool:
    """Whether a save to `target` writes shards."""
    return isinstance(target, Path) and target.name.lower().endswith(INDEX)


def split(tensors: Shard, shard_bytes: int) -> list[dict[str, Stored]]:
    """The tensors in order, in shards of at most `shard_bytes`. A larger tensor gets its own."""
    shards: list[dict[str, Stored]] = []
    room = -1
    for name, tensor in tensors.items():
        if tensor.nbytes > room:
            shards.append({})
            room = shard_bytes
        shards[-1][name] = tensor
        room -= tensor.nbytes
    return shards


def write(
    index: Path, shards: Sequence[Shard], kind: Kind, write_one: Callable[[BinaryIO, Shard], None]
) -> None:
    """Replace `index` and the shards that it had."""
    if not shards:
        raise Unwritable("there are no tensors to put in shards")
    folder, stem = index.parent, index.name[: -len(INDEX)]
    if os.path.lexists(single := folder / f"{stem}.safetensors"):
        raise Unwritable(
            f"{plain(single.name)} lies beside it, and transformers would load that in place of "
            "the shards. Delete it first, or choose another folder"
        )
    check_replaceable(index, Kind.INDEX)
    named = {
        f"{stem}-{at:05}-of-{len(shards):05}.safetensors": shard
        for at, shard in enumerate(shards, 1)
    }
    listed = _listed(index)
    old = {*listed.values(), *_numbered(folder, stem)}
    if links := [name for name in (index.name, *old) if (folder / name).is_symlink()]:
        raise Unwritable(
            f"{plain(links[0])} is a link, so the save would change files that another folder may "
            "share. Choose another folder"
        )
    for name in old:
        try:
            check_replaceable(folder / name, kind)
        except Unwritable as error:
            raise Unwritable(f"{plain(name)} is named as its shard, but {error}") from None

    with ExitStack() as committing, Batch() as batch:
        for name, shard in named.items():
            with batch.open(folder / name) as file:
                write_one(file, shard)
        with batch.open(index) as file:
            size = sum(tensor.nbytes for shard in shards for tensor in shard.values())
            file.write(_text({key: name for name in named for key in named[name]}, size))
        committing.enter_context(_pinned(index, listed, named.keys() & old))
    for name in old - named.keys():
        (folder / name).unlink(missing_ok=True)


def _listed(index: Path) -> dict[str, str]:
    """The shard of each tensor in the index that is there now, if one is and it can be read."""
    with suppress(RecorderError):
        match read_json(index, index.name):
            case {"weight_map": dict(files)}:
                return {
                    key: os.path.normpath(name)
                    for key, name in files.items()
                    if is_below(name) and name.endswith(".safetensors")
                }
    return {}


def _numbered(folder: Path, stem: str) -> list[str]:
    """The files that are named as shards, which a killed save may have left out of the index."""
    pattern = re.compile(rf"(\.[0-9a-f]{{12}}\.)?{re.escape(stem)}{SHARD_NUMBER}safetensors")
    return list(filter(pattern.fullmatch, os.listdir(folder))) if folder.is_dir() else []


def _text(weight_map: Mapping[str, str], size: int) -> bytes:
    document = {"metadata": {"total_size": size}, "weight_map": weight_map}
    return json.dumps(document, indent=2).encode() + b"\n"


@contextmanager
def _pinned(index: Path, listed: Mapping[str, str], replaced: set[str]) -> Iterator[None]:
    """While shards are replaced one by one, have the old index list second names of the old ones.

    Otherwise a kill would leave a mix of two models, which loads without complaint.
    """
    folder, token = index.parent, os.urandom(6).hex()
    pins = {x: f".{token}.{x}" for x in replaced & {*listed.values()} if (folder / x).exists()}
    if not pins:
        yield
        return
    original = index.read_bytes()
    interim = _text({key: pins.get(name, name) for key, name in listed.items()}, 0)
    try:
        for name, pin in pins.items():
            duplicate(folder / name, folder / pin)
        with replacing(index) as file:
            file.write(interim)
        yield
    finally:
        if index.read_bytes() == interim:  # The save failed, and the old shards are back.
            with replacing(index) as file:
                file.write(original)
        for pin in pins.values():
            (folder / pin).unlink(missing_ok=True)
