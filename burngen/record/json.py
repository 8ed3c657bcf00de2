"""Burn's JSON, in which every byte of a tensor is a number."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO

from burngen.record import burn_tensors, named
from burngen.record.faults import Unreadable
from burngen.record.limits import Limits, check
from burngen.record.source import Source
from burngen.record.stored import Stored
from burngen.record.tree import Tree, children

_NUMERALS = [str(byte) for byte in range(256)]
_BYTES_AT_ONCE = 1 << 16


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
            f"{error.msg.removesuffix(' at').lower()}"
        ) from None
    except ValueError:
        raise Unreadable("its JSON is corrupt: it is not text, or has an endless number") from None
    except RecursionError:
        check(limits, "depth", limits.depth + 1)
        raise
    level, depth = [root], 0
    while level := [node for node in level if isinstance(node, dict | list)]:
        check(limits, "depth", depth := depth + 1)
        level = [child for node in level for _, child in children(node)]
    return root


def read(source: Source) -> Tree:
    """The whole document, with Burn's tensors recognised wherever they are."""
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

    return parse(source.file.read(), source.limits, struct)


def write(file: BinaryIO, metadata: Mapping[str, str], item: Tree, *, pretty: bool) -> None:
    root = {"metadata": dict(metadata), "item": item, "_b": None}
    for piece in _pieces(root, "\n" if pretty else ""):
        file.write(piece.encode())


def _pieces(node: Tree, line: str) -> Iterator[str]:
    """The text of `node`. `line` starts a new line at its indentation, or is empty if compact."""
    node, inner = named.spelled(node), line and line + "  "
    if isinstance(node, named.Data):
        yield from _byte_pieces(node.tensor, line, inner)
    elif isinstance(node, dict | list | tuple) and node:
        opening, closing = "{}" if isinstance(node, dict) else "[]"
        for index, (name, member) in enumerate(children(node)):
            yield ("," if index else opening) + inner
            if isinstance(node, dict):
                yield json.dumps(name, ensure_ascii=False) + (": " if line else ":")
            yield from _pieces(member, inner)
        yield line + closing
    else:
        yield json.dumps(node, ensure_ascii=False)


def _byte_pieces(tensor: Stored, line: str, inner: str) -> Iterator[str]:
    before, between = "[" + inner, "," + inner
    for chunk in burn_tensors.chunks(tensor):
        for start in range(0, len(chunk), _BYTES_AT_ONCE):
            run = chunk[start : start + _BYTES_AT_ONCE]
            yield before + between.join([_NUMERALS[byte] for byte in run])
            before = between
    yield line + "]" if before == between else "[]"
