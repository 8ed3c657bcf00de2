"""Burn's JSON, in which every byte of a tensor is a number."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

from burngen.containers import entries
from burngen.record import named
from burngen.record.burn_tensors import Encoded
from burngen.record.faults import Unreadable
from burngen.record.limits import Limits, check, check_count
from burngen.record.source import Source
from burngen.record.tree import BURN_0_18, Tree, Version

_NUMERALS = [str(byte) for byte in range(256)]
_BYTES_AT_ONCE = 1 << 16


class ShardIndex(NamedTuple):
    """Hugging Face's list of the file that holds each tensor, not yet checked."""

    weight_map: object


def sniff(head: bytes) -> bool:
    """Whether a file starts as an object, in any encoding that JSON allows."""
    text = head.decode(json.detect_encoding(head), errors="replace")
    return not text.strip() or text.lstrip().startswith("{")


def parse(
    data: bytes | str, limits: Limits, struct: Callable[[list[tuple[str, Any]]], Any] = dict
) -> Any:
    """Any JSON document, with each object made by `struct`."""
    try:
        root = json.loads(data, object_pairs_hook=struct)
    except json.JSONDecodeError as error:
        raise Unreadable(
            f"its JSON is truncated or corrupt at line {error.lineno}, column {error.colno}: "
            f"{_cause(error)}"
        ) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(
            f"its JSON is corrupt or in another encoding at line {line}. Save it as UTF-8"
        ) from None
    except ValueError:
        raise Unreadable("its JSON is corrupt: it has an endless number") from None
    except RecursionError:
        check(limits, "depth", limits.depth + 1)
        raise
    level, depth = [root], 0
    while level := [node for node in level if isinstance(node, dict | list)]:
        check(limits, "depth", depth := depth + 1)
        level = [child for node in level for _, child in entries(node) or ()]
    return root


def _cause(error: json.JSONDecodeError) -> str:
    """Names the two habits from other languages that the parser's own words leave obscure."""
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if before.endswith(",") and after.startswith(("}", "]")):
        return "JSON allows no trailing comma"
    return error.msg.removesuffix(" at").lower()


def read(source: Source) -> tuple[dict[str, str], Tree]:
    """The metadata and the item. An index of shards is an item of its own kind."""
    tensors = 0

    def struct(pairs: list[tuple[str, Any]]) -> Tree:
        nonlocal tensors
        fields = dict(pairs)
        if isinstance(fields.get("bytes"), list) and isinstance(fields.get("dtype"), str | dict):
            check(source.limits, "tensors", tensors := tensors + 1)
            try:
                data = Source(io.BytesIO(bytes(fields["bytes"])), source.limits)
            except (TypeError, ValueError):
                raise Unreadable("it is corrupt: a tensor's bytes are not all 0 to 255") from None
            pairs = [(k, data.span(0, data.size) if k == "bytes" else v) for k, v in pairs]
        return named.struct(pairs)

    data = source.file.read()
    check_count(source.limits, data, rb'"bytes"\s*:\s*\[')
    root = parse(data, source.limits, struct)
    if isinstance(root, dict) and "weight_map" in root:
        return {}, ShardIndex(root["weight_map"])
    return named.open_envelope(root)


def write(file: BinaryIO, metadata: Mapping[str, str], item: Tree, *, pretty: bool = False) -> None:
    root = {"metadata": dict(metadata), "item": item, "_b": None}
    for piece in _pieces(root, "\n" if pretty else "", named.version_in(metadata) or BURN_0_18):
        file.write(piece.encode())


def _pieces(node: Tree, line: str, version: Version) -> Iterator[str]:
    """The text of `node`. `line` starts a new line at its indentation, or is empty if compact."""
    node, inner = named.spelled(node, version), line and line + "  "
    if isinstance(node, Encoded):
        yield from _byte_pieces(node, line, inner)
    elif members := entries(node):
        opening, closing = "{}" if isinstance(node, dict) else "[]"
        for index, (name, member) in enumerate(members):
            yield ("," if index else opening) + inner
            if isinstance(node, dict):
                yield json.dumps(name, ensure_ascii=False) + (": " if line else ":")
            yield from _pieces(member, inner, version)
        yield line + closing
    else:
        yield json.dumps(node, ensure_ascii=False)


def _byte_pieces(data: Encoded, line: str, inner: str) -> Iterator[str]:
    before, between = "[" + inner, "," + inner
    for chunk in data.chunks():
        for start in range(0, len(chunk), _BYTES_AT_ONCE):
            run = chunk[start : start + _BYTES_AT_ONCE]
            yield before + between.join([_NUMERALS[byte] for byte in run])
            before = between
    yield line + "]" if before == between else "[]"
