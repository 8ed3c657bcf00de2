"""The templates that users name in `@module(derive=[...])`, rendered in Jinja's sandbox."""

from __future__ import annotations

import ast
import textwrap
import traceback
import zlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from burngen.base import Module
from burngen.core.classes import marker
from burngen.core.schema import Schema
from burngen.derive.markers import PREFIX
from burngen.derive.render import STAMP_MEMBERS
from burngen.errors import DefinitionError
from burngen.record.faults import plain

# Beside the members of `Module`: what the decorator makes, or has read before a template is.
_BUILT_IN = {"__init__", "__post_init__", "__match_args__", "__slots__", "_bg", *STAMP_MEMBERS}


class TemplateError(DefinitionError):
    """A mistake in a user's template. The arguments are its path, the line, and the cause."""

    def __str__(self) -> str:
        return "{}:{}: {}".format(*self.args)


class RunawayError(TemplateError):
    """A template that was stopped, because it did too much work."""


class _OutputError(Exception):
    """A mistake in what a template rendered. The arguments are the output's line and the cause."""


@dataclass(frozen=True)
class _Field:
    name: str
    kind: str


@dataclass(frozen=True)
class UserTemplate:
    """A template file. `spelled` is its path as the decorator gives it."""

    path: Path
    spelled: str = field(compare=False)

    def stamp(self) -> str:
        """The name and a checksum, by which a generated block shows what it was made from."""
        return f"{self.spelled}@{zlib.crc32(self._text().encode()):08x}"

    def render(self, schema: Schema, earlier: Container[str]) -> dict[str, str]:
        """The source of each member that it gives a class, beside those of `earlier` templates."""
        from burngen.derive.sandbox import Runaway, Sandbox

        text, context = self._text(), _view(schema)
        try:
            output = Sandbox().render(text, context)
        except Exception as error:  # A template can raise whatever its expressions do.
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == "<template>"]
            line = getattr(error, "lineno", None) or (lines[-1] if lines else 1)
            cause = getattr(error, "message", None) or f"{type(error).__name__}: {error}"
            kind = RunawayError if isinstance(error, Runaway) else TemplateError
            raise kind(self.path, line, _in_class(plain(cause).rstrip("."), context)) from None
        try:
            return _members(textwrap.dedent(output), schema, earlier)
        except _OutputError as error:
            line, cause = error.args
            line = Sandbox().line_of(text, context, line)
            raise TemplateError(self.path, line, _in_class(cause, context)) from None

    def check_exists(self) -> None:
        if not self.path.is_file():
            raise DefinitionError(
                f"there is no template at {self.path}. A path in derive= is relative to the file "
                "that names it."
            )

    def _text(self) -> str:
        self.check_exists()
        try:
            return self.path.read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise TemplateError(self.path, line, "save this template as UTF-8.") from None


def templates_at(paths: object, folder: Path) -> tuple[UserTemplate, ...]:
    """The templates that the argument `derive=` names, in a file that lies in `folder`."""
    if not isinstance(paths, list | tuple) or not all(isinstance(x, str | Path) for x in paths):
        raise DefinitionError(
            'derive= takes a list of paths, written out as in derive=["penalty.py.jinja"].'
        )
    return tuple(UserTemplate((folder / path).resolve(), str(path)) for path in paths)


def _view(schema: Schema) -> Mapping[str, object]:
    fields = tuple(
        _Field(one.name, "constant" if one.kind.is_constant else one.kind.name.lower())
        for one in schema.fields
    )
    return {"name": schema.name, "fields": fields}


def _in_class(cause: str, context: Mapping[str, object]) -> str:
    return f"{cause} (in rendering {context['name']})."


def _members(output: str, schema: Schema, earlier: Container[str]) -> dict[str, str]:
    """Split a template's output into members, each with the comments above it."""
    lines = output.split("\n")
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith(PREFIX):
            raise _OutputError(number, "comments that start with `# burngen:` are burngen's own")
    members: dict[str, str] = {}
    done = 0
    for statement in _parsed(output, lines).body:
        name = _name(statement)
        if name is None or statement.lineno <= done:
            raise _OutputError(
                statement.lineno,
                "this statement is no member of a class. A template gives methods, classes and "
                "`name = value`, each on lines of its own",
            )
        if what := _taken_by(name, schema, earlier):
            raise _OutputError(statement.lineno, f"{name} is {what}. Choose another name")
        source = "\n".join(lines[done : statement.end_lineno]).strip("\n") + "\n"
        # A property's setter has the name of its getter.
        members[name] = f"{members[name]}\n{source}" if name in members else source
        done = statement.end_lineno or statement.lineno
    return members


def _taken_by(name: str, schema: Schema, earlier: Container[str]) -> str | None:
    if name in _BUILT_IN or name in vars(Module) or name.startswith("__burngen"):
        return "a built-in member"
    if name in schema.by_name:
        return f"a field of {schema.name}"
    return "a member that an earlier template gives" if name in earlier else None


def _parsed(output: str, lines: list[str]) -> ast.Module:
    try:
        tree = ast.parse(output)
        compile(tree, "<template>", "exec", dont_inherit=True)  # Finds more mistakes; runs nothing.
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = min(getattr(error, "lineno", None) or 1, len(lines))
        cause = getattr(error, "msg", None) or "it cannot be parsed"
        shown = plain(lines[line - 1].strip(), 80)
        raise _OutputError(
            line, f"this renders as `{shown}`, which is no Python: {cause}"
        ) from None
    # `gen` indents every line, which would change the value of a string that spans several.
    indented = ast.parse("if 1:\n" + textwrap.indent(output, " ") + "\n pass")
    for before, after in zip(_strings(tree), _strings(indented), strict=True):
        if before.value != after.value:
            raise _OutputError(before.lineno, "only a docstring may span lines. Write \\n instead")
    return tree


def _strings(tree: ast.AST) -> Iterator[ast.Constant]:
    """The string literals whose value is used, which leaves out docstrings."""
    for node in ast.iter_child_nodes(tree):
        if not isinstance(node, ast.Constant):
            yield from _strings(node)
        elif isinstance(node.value, str | bytes) and not isinstance(tree, ast.Expr):
            yield node


def _name(statement: ast.stmt) -> str | None:
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return statement.name
        case ast.Assign(targets=[ast.Name(name)]):
            return name
        case ast.AnnAssign(target=ast.Name(name), annotation=hint, value=ast.expr()):
            # With any other annotation it would be a field, once `gen` had put it in the class.
            return name if marker(ast.unparse(hint)) == "ClassVar" else None
    return None
