"""Which files a save may replace: none that holds another kind of content worth keeping."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from burngen.errors import RecorderError
from burngen.record.faults import Unwritable
from burngen.record.formats import JSON, Kind
from burngen.record.opening import CHECKPOINT_KEY, open_record, peek, read_json
from burngen.record.optimizer_names import for_recorders
from burngen.record.tree import is_optimizer_state

_RECORDS = {Kind.WEIGHTS, Kind.OPTIMIZER, Kind.CHECKPOINT, Kind.NOTHING}
# The other kinds that may replace each one. A run must be able to save over its own damaged file,
# and an optimizer has no tensors before its first step.
_GIVES_WAY_TO = {Kind.NOTHING: _RECORDS, Kind.DAMAGED: _RECORDS, Kind.OPTIMIZER: {Kind.NOTHING}}

# A record may have lost its start: it is zeroed, cut short, badly gzipped or has a few wrong bytes.
_REMAINS = re.compile(
    rb"\0{8}|.{0,24}\Z|.\x8b\x08|.{0,256}(burn_core::record|data_offsets|producer\W.{0,2}burngen)",
    re.DOTALL,
)
_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")  # A file that is named by its content.
_SHARD = re.compile(r".*\.(safetensors|bin|pth?|bpk|mpk|msgpack|h5)")


def kind_of_record(names: Iterable[str], metadata: Mapping[str, str]) -> Kind:
    """What a record with tensors of these names is."""
    if CHECKPOINT_KEY in metadata:
        return Kind.CHECKPOINT
    if (first := next(iter(names), None)) is None:
        return Kind.NOTHING
    return Kind.OPTIMIZER if is_optimizer_state(first) else Kind.WEIGHTS


def check_replaceable(path: Path, kind: Kind) -> None:
    """Refuse to put content of this `kind` at `path`, if that would lose another kind."""
    is_index = re.search(r"\.index\.json(\.\w+)?$", path.name, re.IGNORECASE)
    if is_index and kind not in (Kind.CONFIG, Kind.INDEX):
        raise Unwritable(
            "that is the name of an index of shards, and only safetensors has shards. Save to "
            "model.safetensors.index.json without another format's recorder, or save one file"
        )
    if path.is_symlink() and _HASH.fullmatch(path.resolve().name):
        raise Unwritable(
            "it is a link into a cache such as Hugging Face's, whose files other folders share. "
            "Choose another folder"
        )
    held = _held(path) if os.path.isfile(path) else None
    if held is not None and kind not in (held, *_GIVES_WAY_TO.get(held, ())):
        raise Unwritable(
            f"it holds {held}, which {kind} would replace. Choose another name, or delete the "
            "file first"
        )


def _are_shards(files: Iterable[object]) -> bool:
    return any(_SHARD.fullmatch(str(file)) for file in files)


def _held(path: Path) -> Kind | None:
    """What the file holds, going by its content. None if it is empty or some other text."""
    format, head = peek(path)
    if format is None:
        if not re.search(rb"[\x00-\x08]", head):
            return None
        return Kind.DAMAGED if _REMAINS.match(head) else Kind.BINARY
    if format.glance is not None:
        return format.glance(head)
    with suppress(RecorderError):
        # A record names its recorder at once, which spares a large one a second parse.
        if format is JSON and not re.match(rb'\{\s*"metadata":[^}]*"burn_core::record', head):
            match read_json(path, path.name):
                case {"weight_map": dict(files)} if _are_shards(files.values()):
                    return Kind.INDEX
                case dict() as document:
                    return Kind.CONFIG if document else None
    try:
        with open_record(path, exact=True, verify=False) as contents:
            return kind_of_record(for_recorders(contents.tensors), contents.metadata)
    except RecorderError:
        # JSON that does not parse is mostly a config with a typing error.
        return None if format is JSON and b'"metadata"' not in head else Kind.DAMAGED
