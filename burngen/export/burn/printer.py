"""Lays code out as rustfmt does with its default settings, and collects the imports."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Container, Sequence

from burngen.backend.formulas import RELATIONS
from burngen.export.burn.syntax import UNIT, Expr, block, bound

# rustfmt's limits: a line, arguments or a chain of calls, an `if`, and a struct's fields.
LINE, SHORT, BRANCH, FIELDS = 100, 60, 50, 18
_PATH = re.compile(r"\b(burn(?:::[a-z_]\w*)+)::(\w+)")
_LINKS = ("method", "field", "unwrap")
_CLOSING = {"[": "]", "(": ")"}
_BINDING = {";": -1, "..": 0, "||": 0, "&&": 0, "+": 2, "-": 2, "*": 3, "/": 3, "%": 3, "as": 4}
_BINDING |= dict.fromkeys(RELATIONS, 1)


class Printer:
    """`taken` holds the names that an import would collide with."""

    def __init__(self, taken: Container[str]) -> None:
        self.taken = taken
        self.paths: dict[str, str] = {}

    def short(self, text: str) -> str:
        """`text`, with each of Burn's paths cut down to the name that is imported for it."""

        def imported(path: re.Match[str]) -> str:
            module, name = path.groups()
            is_free = name not in self.taken and self.paths.setdefault(name, module) == module
            return name if is_free else path[0]

        return _PATH.sub(imported, text)

    def imports(self) -> list[str]:
        modules: dict[str, list[str]] = {"burn::prelude": ["*"]}
        for name, module in self.paths.items():
            modules.setdefault(module, []).append(name)
        lines = []
        for module, names in modules.items():
            listed = ", ".join(sorted(names, key=_import_order))
            line = f"use {module}::{listed};" if len(names) == 1 else f"use {module}::{{{listed}}};"
            if len(line) > LINE - 2:
                filled = textwrap.indent(textwrap.fill(listed + ",", LINE - 5), "    ")
                line = f"use {module}::{{\n{filled}\n}};"
            # rustfmt puts a path before the list in braces that starts at the same module.
            lines.append(([*module.split("::"), names[0] if len(names) == 1 else "{"], line))
        return [line for _, line in sorted(lines)]

    def type(self, type: str) -> str:
        """The type of a field or of a result."""
        return _long_tuple(self.short(type))

    def signature(self, head: str, params: Sequence[str], result: str) -> str:
        params = [self.short(param) for param in params]
        tail = f") -> {self.type(result)} {{"
        line = f"{head}({', '.join(params)}{tail}"
        if 4 + len(line) <= LINE and "\n" not in line:
            return line
        return f"{head}(\n" + "".join(f"    {param},\n" for param in params) + tail

    def body(self, statements: Sequence[Expr], indent: int) -> str:
        """Statements, each on lines of its own."""
        lines = []
        for at, statement in enumerate(statements):
            if statement.kind == "let":
                statement = _with_mut(statement, statements[at + 1 :])
            lines += [f"{' ' * indent}// {note.text}" for note in statement.notes]
            lines.append(" " * indent + self.code(statement, indent, indent))
        return "\n".join(lines)

    def code(self, expr: Expr, indent: int, column: int, after: int = 0) -> str:
        """`expr`, which starts at `column` and has `after` characters behind it."""
        line = None if expr.kind == "block" else self.line(expr)
        if line is not None and (column + len(line) + after <= LINE or not expr.parts):
            return line
        pad, inner, parts = " " * indent, indent + 4, expr.parts
        text = self.short(expr.text)
        match expr.kind:
            case "assign" if text:
                return f"{self.code(parts[1], indent, column, 1)};"
            case "let" if parts[0] == UNIT:
                end = ";" * (parts[1].kind not in ("if", "match"))
                return self.code(parts[1], indent, column, len(end)) + end
            case "let" | "assign":
                head = "let " * (expr.kind == "let") + f"{self.flat(parts[0])} ="
                value = self.line(parts[1])
                if value is not None and inner + len(value) < LINE:
                    return f"{head}\n{pad}    {value};"
                return f"{head} {self.code(parts[1], indent, column + len(head) + 1, 1)};"
            case "block":
                return f"{{\n{self.body(parts, inner)}\n{pad}}}"
            case "for":
                head = f"for {self.flat(parts[0])} in {self.flat(parts[1])}"
                return f"{head} {self.code(parts[2], indent, 0)}"
            case "if":
                return self._if(expr, indent)
            case "match":
                subject = "&" * (parts[0].kind == "field") + self.flat(parts[0])
                if not parts[2].parts:
                    return f"if let Some({text}) = {subject} {self.code(parts[1], indent, 0)}"
                arms = self._arm(f"Some({text})", parts[1], inner)
                arms += self._arm("None", parts[2], inner)
                return f"match {subject} {{\n{arms}{pad}}}"
            case "struct":
                return f"{text} {{{self._column(parts, indent)}}}"
            case "call":
                return self._arguments(f"{text}(", parts, indent, column, after)
            case "list":
                return self._arguments(text, parts, indent, column, after)
            case "prefix":
                value = self.line(parts[0])
                if text.endswith(": ") and value is not None and parts[0].kind == "atom":
                    return f"{text.rstrip()}\n{pad}    {value}"
                if text.startswith("|") and parts[0].kind != "struct":  # A closure gets braces.
                    return text + self.code(block(parts), indent, 0)
                return text + self._operand(expr, 0, indent, column + len(text), after)
            case "binary":
                return self._binary(expr, indent, column, after)
            case "method" | "field" | "unwrap":
                return self._chain(expr, indent, column, after)
        return self.flat(expr)

    def line(self, expr: Expr) -> str | None:
        """`expr` on one line, or None if rustfmt would break it however much room there is."""
        return None if any(map(self._breaks, expr.walk())) else self.flat(expr)

    def flat(self, expr: Expr) -> str:
        if expr.kind == "string":
            return expr.text
        text = self.short(expr.text)
        parts = [
            f"({self.flat(part)})" if _bracketed(expr, at) else self.flat(part)
            for at, part in enumerate(expr.parts)
        ]
        match expr.kind:
            case "call":
                return f"{text}({', '.join(parts)})"
            case "method":
                return f"{parts[0]}.{text}({', '.join(parts[1:])})"
            case "field":
                return f"{parts[0]}.{text}"
            case "index":
                return f"{parts[0]}[{parts[1]}]"
            case "unwrap":
                return f"{parts[0]}.as_ref().unwrap()"
            case "binary":
                return (text if text in ("..", ";") else f" {text} ").join(parts)
            case "prefix":
                return parts[0] if text == f"{parts[0]}: " else text + parts[0]
            case "list":
                lone = "," * (text == "(" and len(parts) == 1)
                return text + ", ".join(parts) + lone + _CLOSING[text[-1]]
            case "struct":
                return f"{text} {{ {', '.join(parts)} }}" if parts else f"{text} {{}}"
            case "assign" if text:
                return f"{parts[1]};"
            case "let" if expr.parts[0] == UNIT:
                return f"{parts[1]};"
            case "let" | "assign":
                return "let " * (expr.kind == "let") + f"{parts[0]} = {parts[1]};"
            case "if":
                return f"if {parts[0]} {{ {parts[1]} }} else {{ {parts[2]} }}"
        return text + " ".join(parts)

    def _breaks(self, expr: Expr) -> bool:
        if expr.kind in ("for", "match"):
            return True
        if expr.kind == "if":
            is_simple = all(map(_is_value, expr.parts[1:])) and not _lone_if(expr.parts[2])
            return not is_simple or len(self.flat(expr)) > BRANCH
        if expr.kind in _LINKS and len(_links(expr)[1]) > 1 and len(self.flat(expr)) > SHORT:
            return True
        if expr.kind not in ("call", "method", "list", "struct"):
            return False
        args = expr.parts[expr.kind == "method" :]
        width = len(", ".join(map(self.flat, args)))
        if expr.kind == "struct":
            return width > FIELDS
        return width > SHORT and (len(args) > 1 or args[0].kind == "call")

    def _operand(self, expr: Expr, at: int, indent: int, column: int, after: int) -> str:
        if _bracketed(expr, at):
            return f"({self.code(expr.parts[at], indent, column + 1, after + 1)})"
        return self.code(expr.parts[at], indent, column, after)

    def _binary(self, expr: Expr, indent: int, column: int, after: int) -> str:
        """A line for each operand of a run of one operator."""
        text, inner = expr.text, indent + 4
        if expr.parts[0].head == expr.head and text != "as":
            left = self._binary(expr.parts[0], indent, column, 0)
        else:
            left = self._operand(expr, 0, indent, column, 0)
        right = self._operand(expr, 1, inner, inner + len(text) + 1, after)
        end = len(left.rpartition("\n")[2])
        is_cast = text == "as" and column + end + len(f" as {right}") + after <= LINE
        if "\n" in left and (is_cast or end <= inner):
            return f"{left} {text} {right}"
        return f"{left}\n{' ' * inner}{text} {right}"

    def _if(self, expr: Expr, indent: int) -> str:
        """An `if` on several lines."""
        test, yes, no = expr.parts
        text = f"if {self.flat(test)} {self.code(yes, indent, 0)}"
        if inner := _lone_if(no):
            return f"{text} else {self._if(inner, indent)}"
        return f"{text} else {self.code(no, indent, 0)}" if no.parts else text

    def _arm(self, pattern: str, arm: Expr, indent: int) -> str:
        head = f"{' ' * indent}{pattern} => "
        if inner := _lone_if(arm):
            pad = " " * indent
            return f"{head}{{\n{pad}    {self._if(inner, indent + 4)}\n{pad}}}\n"
        if _is_value(arm):
            return f"{head}{self.code(arm.parts[0], indent, len(head), 1)},\n"
        return f"{head}{self.code(arm, indent, 0)}\n"

    def _column(self, parts: Sequence[Expr], indent: int) -> str:
        inner = indent + 4
        words = [self.flat(part) for part in parts]
        if all(part.kind in ("atom", "var") for part in parts) and max(map(len, words)) <= 10:
            rows = textwrap.wrap(", ".join(words) + ",", LINE - 1 - inner, break_on_hyphens=False)
        else:
            # No comma may follow the `..Default::default()` of a struct.
            commas = ["," * ((part.kind, part.text) != ("prefix", "..")) for part in parts]
            rows = [
                self.code(x, inner, inner, 1) + end for x, end in zip(parts, commas, strict=True)
            ]
        return "".join(f"\n{' ' * inner}{row}" for row in rows) + "\n" + " " * indent

    def _arguments(
        self, opening: str, args: Sequence[Expr], indent: int, column: int, after: int
    ) -> str:
        closing = _CLOSING[opening[-1]]
        if not args:
            return opening + closing
        if len(args) == 1 and opening == "(":
            return f"({self._column(args, indent)})"
        # A lone argument may start on the line of its call.
        if len(args) == 1 and args[0].kind in ("call", "list", "struct", "prefix"):
            text = self.code(args[0], indent, max(column + len(opening), LINE - SHORT), after + 1)
            if column + len(opening) + len(text.partition("\n")[0]) <= LINE:
                return opening + text + closing
        column_text = self._column(args, indent)
        if opening.endswith("!("):  # rustfmt adds no comma to a macro's arguments.
            column_text = re.sub(r",(\s*)$", r"\1", column_text)
        return opening + column_text + closing

    def _chain(self, expr: Expr, indent: int, column: int, after: int) -> str:
        first, links = _links(expr)
        text = self._operand(first, 0, indent, column, 0)
        stays = len(links) == 1 or (column == indent and len(text) <= 4)
        is_closed = "\n" in text and not text.rpartition("\n")[2].strip(" )]}")
        inner = indent if is_closed else indent + 4
        if len(links) > 1 and "\n" not in text:
            # The last call stays on the line if its arguments go below either way.
            front = text + "".join(map(self.flat, links[:-1]))
            beside = self.code(links[-1], indent, column + len(front), after)
            below = self.code(links[-1], inner, inner, after)
            fits = len(front + beside.partition("\n")[0]) <= min(SHORT, LINE - column)
            breaks = beside.count("\n")
            if fits and breaks and (breaks <= below.count("\n") or breaks >= 4):
                return front + beside
        for at, link in enumerate(links):
            joined = stays and at == 0 and "\n" not in text
            start = column + len(text) if joined else inner
            piece = self.code(link, indent if joined else inner, start, after)
            if joined and "\n" in piece and (column > indent or len(text) > 4):
                # A lone call that would be broken up goes on a line of its own, if it fits there.
                below = self.code(link, inner, inner, after)
                joined = "\n" in below or piece.count("\n") >= 4
                piece = piece if joined else below
            text += piece if joined else f"\n{' ' * inner}{piece}"
        return text


def _is_value(arm: Expr) -> bool:
    """Whether a block is one expression, with no comment."""
    return len(arm.parts) == 1 and arm.parts[0].kind != "let" and not arm.parts[0].notes


def _lone_if(arm: Expr) -> Expr | None:
    return arm.parts[0] if _is_value(arm) and arm.parts[0].kind == "if" else None


def _long_tuple(type: str) -> str:
    """A type, with a line for each member if it is a tuple that is too long for one."""
    if not type.startswith("(") or len(type) - 2 <= SHORT:
        return type
    members, depth = [""], 0
    for letter in type[1:-1]:
        depth += (letter in "(<") - (letter in ")>")
        if letter == "," and depth == 0:
            members.append("")
        else:
            members[-1] += letter
    lines = "".join(f"{_long_tuple(member.strip())},\n" for member in members)
    return f"(\n{textwrap.indent(lines, '    ')})"


def changes(name: str, statements: Sequence[Expr]) -> bool:
    """Whether `statements` assign to the variable `name`, before a `let` hides it."""
    for statement in statements:
        if statement.kind == "assign" and name in bound(statement):
            return True
        if statement.text == "as_deref_mut" and statement.parts[0].text == name:
            return True
        inside = [statement.parts] if statement.kind == "block" else [[p] for p in statement.parts]
        if any(changes(name, parts) for parts in inside):
            return True
        if statement.kind == "let" and name in bound(statement):
            break
    return False


def _with_mut(statement: Expr, later: Sequence[Expr]) -> Expr:
    def mutable(part: Expr) -> Expr | None:
        is_changed = part.kind == "var" and changes(part.text, later)
        return Expr("atom", f"mut {part.text}") if is_changed else None

    return statement.having([statement.parts[0].rewrite(mutable), statement.parts[1]])


def _links(expr: Expr) -> tuple[Expr, list[Expr]]:
    """The first link of a chain of fields and methods, and every link without its receiver."""
    links: list[Expr] = []
    while True:
        if expr.kind == "unwrap":
            links[:0] = [Expr("call", ".as_ref"), Expr("call", ".unwrap")]
        else:
            kind = Expr("call" if expr.kind == "method" else "atom", f".{expr.text}")
            links.insert(0, kind.having(expr.parts[1:]))
        if expr.parts[0].kind not in _LINKS:
            return expr, links
        expr = expr.parts[0]


def _bracketed(parent: Expr, at: int) -> bool:
    """Whether a part needs parentheses."""
    part = parent.parts[at]
    if parent.kind in (*_LINKS, "index"):
        return at == 0 and part.kind in ("binary", "prefix")
    if parent.kind == "prefix" and not parent.text.endswith(" "):
        return part.kind in ("binary", "prefix")
    if parent.kind != "binary" or part.kind != "binary":
        return False
    outer, inner = _BINDING[parent.text], _BINDING[part.text]
    is_generic = parent.text == "<" and at == 0 and _ends_in_type(part)
    return is_generic or inner < outer or (inner == outer and at == 1)


def _ends_in_type(expr: Expr) -> bool:
    """Rust would read a `<` after it as the start of that type's arguments."""
    return expr.kind == "binary" and (expr.text == "as" or _ends_in_type(expr.parts[1]))


def _import_order(name: str) -> list[str]:
    """As rustfmt sorts: an underscore comes before a digit, and numbers go by their value."""
    parts = re.findall(r"_|\d+|[^\d_]+", name)
    return [" " if part == "_" else part.zfill(9) if part.isdigit() else part for part in parts]
