"""One Python file: its text, its syntax tree, and where each node lies."""

from __future__ import annotations

import ast
import itertools
import re
import tokenize
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, WhitespaceInclusivePositionProvider

from burngen.derive.markers import END, PREFIX
from burngen.errors import BurngenError
from burngen.static.additions import NOTICE, Block, find_blocks, with_line_feeds, without_blocks

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class SourceError(BurngenError):
    """A fault in a file that the command line reads or writes, as `file:line: message`."""


def shown(path: Path) -> Path:
    """A path as messages give it: from the working directory, if it lies below that."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def fault(path: Path, message: str, line: int = 1) -> SourceError:
    return SourceError(f"{shown(path)}:{line}: {message}")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise fault(path, f"cannot read this file: {error.strerror}.") from None


def split_lines(text: str) -> list[str]:
    """Lines as the interpreter counts them, each with its own line end."""
    return _LINE.findall(text)


class Source:
    """A file as its author wrote it, which is to say without any members generated earlier.

    Attributes:
        lines: Its lines, each with its own line end.
        blocks: The generated members that were left out of `lines`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.data = read_bytes(path)
        self.encoding, text = _decode(path, self.data)
        self.lines = split_lines(text)
        self.blocks = find_blocks(self.lines) if PREFIX in text else []
        for block in self.blocks:
            if block.end is None:
                message = f"these generated members lack their closing `{END}`."
                raise fault(path, message, block.begin + 1)
        kept = without_blocks(self.lines, self.blocks)
        self._numbers = [index + 1 for index in kept] or [1]  # Of each line, in the file.
        self.lines = list(kept.values())
        self._ranges: dict[cst.CSTNode, Mapping[cst.CSTNode, CodeRange]] = {}

    @property
    def is_copy(self) -> bool:
        return any(line.rstrip() == NOTICE for line in self.lines[:3])

    @cached_property
    def tree(self) -> cst.Module:
        """The syntax tree, in which every line ends in a line feed."""
        native = self._native_error()
        if native and native.msg.startswith("too many"):  # So deep that libcst could crash.
            raise self.error(f"syntax error: {native.msg}", native.lineno or 1)
        try:
            return cst.parse_module(with_line_feeds(self.lines))
        except cst.ParserSyntaxError as error:
            line = None if error.message.startswith("tokenizer") else error.raw_line
        except cst.CSTValidationError:
            line = None
        if native is None:
            message = "libcst cannot parse this line, though Python can. Write it more plainly."
            raise self.error(message, line or 1)
        # Python words and places an error better, unless it stopped at syntax newer than itself.
        if line is None or "never closed" in native.msg or line - (native.lineno or 1) <= 2:
            raise self.error(f"syntax error: {native.msg}", native.lineno or 1)
        raise self.error("syntax error: invalid syntax", line)

    @cached_property
    def dotted_names(self) -> Mapping[str, Iterable[str]]:
        """The dotted names in the text, in order, by their last part."""
        found: dict[str, dict[str, None]] = {}
        for chain in re.findall(r"\b[^\W\d]\w*(?:\.\w+){1,16}", "".join(self.lines)):
            first, *rest = chain.split(".")
            for part in rest:
                found.setdefault(part, {})[first := f"{first}.{part}"] = None
        return found

    def may_have_decorated_classes(self) -> bool:
        """Whether the file is worth libcst's time. A file with a syntax error is."""
        decorates = any(line.lstrip().startswith("@") for line in self.lines)
        has_class = any(line.lstrip().startswith("class") for line in self.lines)
        return (decorates and has_class) or self._native_error() is not None

    def error(self, message: str, line: int = 1) -> SourceError:
        return fault(self.path, message, self._numbers[min(line, len(self.lines)) - 1])

    def edited_blocks(self, text: str) -> list[Block]:
        """The blocks with an edit by hand that `text`, a new text for this file, lacks."""
        changed = [block for block in self.blocks if not block.is_intact]
        # An edit that matches what is generated now, as after renaming a field, loses nothing.
        fresh = {block.actual for block in find_blocks(split_lines(text))} if changed else ()
        return [block for block in changed if block.actual not in fresh]

    def edited(self, block: Block) -> SourceError:
        message = (
            f"the generated members of {block.name} were edited by hand. To keep an edit, move "
            "that member above this line, without its decorator. Then delete the block, with both "
            "of its markers."
        )
        return fault(self.path, message, block.begin + 1)

    def encode(self, text: str) -> bytes:
        """The bytes of a new text for this file."""
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise self.error(
                f"the generated code needs {error.object[error.start]!r}, which {self.encoding} "
                "cannot spell. Save the file as UTF-8."
            ) from None

    def lines_before(self, index: int) -> int:
        """The number of lines above a top-level statement and the comments that lead it."""
        return self._offsets[index]

    def start(self, index: int, node: cst.CSTNode) -> tuple[int, int]:
        """The line and column of a node inside the top-level statement `index`."""
        position = self._range(index, node).start
        return self.lines_before(index) + position.line, position.column

    def last_line(self, index: int, statement: cst.CSTNode) -> int:
        """The last line of a statement, counting the comments at the end of its block."""
        if statement is self.tree.body[index]:
            return self.lines_before(index + 1)
        return self.lines_before(index) + self._range(index, statement).end.line - 1

    @cached_property
    def _offsets(self) -> list[int]:
        heights = (self.tree.code_for_node(node).count("\n") for node in self.tree.body)
        return list(itertools.accumulate(heights, initial=len(self.tree.header)))

    def _range(self, index: int, node: cst.CSTNode) -> CodeRange:
        # Positions are slow to compute and seldom needed, so one statement is measured at a time.
        statement = self.tree.body[index]
        if statement not in self._ranges:
            alone = cst.Module([statement], default_indent=self.tree.default_indent)
            wrapper = MetadataWrapper(alone, unsafe_skip_copy=True)
            self._ranges[statement] = wrapper.resolve(WhitespaceInclusivePositionProvider)
        return self._ranges[statement][node]

    def _native_error(self) -> SyntaxError | None:
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(with_line_feeds(self.lines))
        except SyntaxError as error:
            return error
        except MemoryError:  # How Python's parser says that its stack is full.
            raise RecursionError from None
        return None


def _decode(path: Path, data: bytes) -> tuple[str, str]:
    """The encoding and text of a file, by the rules of the interpreter."""
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise fault(path, "this file has null bytes, as UTF-16 does. Save it as UTF-8.", line)
    # Bytes that do not decode are left for the second step, which knows their line.
    top = (line.decode(errors="replace").encode() for line in data.splitlines(keepends=True)[:2])
    try:
        encoding, _ = tokenize.detect_encoding(lambda: next(top, b""))
        return encoding, data.decode(encoding)
    except UnicodeDecodeError as error:
        message = f"this line is not valid {error.encoding}. Save the file as UTF-8."
        raise fault(path, message, error.object.count(b"\n", 0, error.start) + 1) from None
    except (SyntaxError, LookupError) as error:
        raise fault(path, f"{error}. Save the file as UTF-8.") from None
