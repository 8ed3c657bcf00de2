"""The lines of a translated function, broken to the width that formatters allow."""

from __future__ import annotations

import ast
import copy
import itertools
import re
import textwrap
from typing import Any

from burngen.core.display import printable
from burngen.port.tidy import Left
from burngen.scaffold.expressions import WIDTH, Brackets, lines, quoted, spelled

_STEP = "    "
_WIDEST_PROSE = 100
_GROUPED = (ast.BinOp, ast.BoolOp, ast.IfExp, ast.Compare, ast.Lambda, ast.NamedExpr, ast.UnaryOp)


def function_lines(node: ast.FunctionDef, margin: str) -> list[str]:
    """A ported function is marked with its `parameters` as text. One inside it has no types."""
    result = f" -> {text(node.returns)}" if node.returns else ""
    parameters = vars(node).get("parameters", [text(node.args)])
    header = Brackets(f"def {node.name}(", parameters, f"){result}:")
    doc = docstring(vars(node).get("doc"), margin + _STEP)
    body = _block(node.body, margin + _STEP) if node.body or not doc else []
    return lines(header, len(margin)) + doc + body


def docstring(doc: str | None, margin: str) -> list[str]:
    if not doc or not doc.strip():
        return []
    rows = _filled([_prose(row.rstrip()) for row in doc.strip().split("\n")], margin)
    is_raw = "\\" in doc and '"""' not in doc and not rows[-1].endswith(("\\", '"'))
    if not is_raw:
        rows = [row.replace("\\", "\\\\").replace('"""', r"\"\"\"") for row in rows]
    rows[0] = ('r"""' if is_raw else '"""') + rows[0]
    if len(rows) > 1:
        rows.append('"""')
    else:
        rows[0] += ' """' if rows[0].endswith('"') else '"""'
    return [row and margin + row for row in rows]


def text(node: ast.AST) -> str:
    return ast.unparse(_Respelled().visit(copy.deepcopy(node, _unshared(node))))


def statement(start: str, node: ast.expr, margin: str, end: str = "") -> list[str]:
    if len(line := margin + start + _bare(node) + end) <= WIDTH:
        return [line]
    return _broken(start, node, end, margin, is_enclosed=False)


def _prose(line: str) -> str:
    """The user's text with plain spaces, and with control characters spelled out."""
    return printable(re.sub(r"\s", " ", line.expandtabs(4)))


def _unshared(node: ast.AST) -> dict[int, Any]:
    """A memo that keeps `deepcopy` out of what the nodes are marked with."""
    return {id(needs): needs for one in ast.walk(node) if (needs := vars(one).get("needs"))}


class _Respelled(ast.NodeTransformer):
    """Puts text that a formatter would write in place of some of `ast.unparse`'s."""

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Name(str(spelled(node.value))) if isinstance(node.value, str | float) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        if all(isinstance(one, ast.Constant) for one in node.values):
            return ast.Name(quoted("".join(vars(one)["value"] for one in node.values)))
        plain = ast.unparse(node)
        is_simple = plain.count("'") == 2 and '"' not in plain
        return ast.Name(plain.replace("'", '"') if is_simple else plain)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match self.generic_visit(node):
            case ast.Call(_, [ast.GeneratorExp() as only], []):
                node.args = [ast.Name(ast.unparse(only)[1:-1])]
        return node

    def visit_Slice(self, node: ast.Slice) -> ast.expr:
        self.generic_visit(node)
        parts = [node.lower, node.upper, node.step] if node.step else [node.lower, node.upper]
        is_plain = all(isinstance(x, ast.Name | ast.Constant | ast.UnaryOp | None) for x in parts)
        texts = [ast.unparse(one) if one else "" for one in parts]
        return node if is_plain else ast.Name(" : ".join(texts).strip().replace("  ", " "))


def _block(body: list[ast.stmt], margin: str) -> list[str]:
    found: list[str] = []
    for node in body:
        own, beside = _statement(node, margin), _prose(vars(node).get("beside", ""))
        above = list(vars(node).get("above", ()))
        if beside and len(own[0]) + len(beside) + 2 <= WIDTH:
            own[0] += f"  {beside}"
        elif beside:
            above.append(beside)
        if isinstance(node, ast.FunctionDef):
            above, own = ["", *above], [*own, ""]
        for line in _comments(above, margin) + own:
            found += [line] if line or (found and found[-1]) else []
    return found or [f"{margin}pass"]


def _comments(comments: list[str], margin: str) -> list[str]:
    """Each keeps its line if that fits. An empty string is an empty line."""
    found = []
    for is_text, run in itertools.groupby(comments, bool):
        rows = [_prose(one).removeprefix("#").removeprefix(" ") for one in run]
        found += [f"{margin}# {row}".rstrip() for row in _filled(rows, margin)] if is_text else [""]
    return found


def _filled(rows: list[str], margin: str) -> list[str]:
    """What a long row cannot hold goes to the start of the next, if that continues its sentence."""
    found: list[str] = []
    rest = ""
    for row in rows:
        if rest and not row[:1].islower():
            found, rest = [*found, rest], ""
        row, rest, room = f"{rest} {row}" if rest else row, "", _WIDEST_PROSE - len(margin) - 3
        if len(row) > room:
            indent = " " * (len(row) - len(row.lstrip()))
            *whole, rest = textwrap.wrap(
                row, room, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
            )
            found += whole
        else:
            found.append(row)
    return [*found, rest] if rest else found


def _statement(node: Any, margin: str, keyword: str = "if") -> list[str]:
    inner = margin + _STEP
    match node:
        case Left():
            error = ast.Call(ast.Name("NotImplementedError"), [ast.Constant(str(node))], [])
            original = [f"{margin}# {_prose(one)}".rstrip() for one in node.text]
            return original + statement("raise ", error, margin)
        case ast.FunctionDef():
            return function_lines(node, margin)
        case ast.If(test, body, [ast.If() as other]) if not vars(other).get("above"):
            rest = _statement(other, margin, "elif")
            return [*statement(f"{keyword} ", test, margin, ":"), *_block(body, inner), *rest]
        case ast.If(test) | ast.While(test):
            start = f"{keyword if isinstance(node, ast.If) else 'while'} "
            found = statement(start, test, margin, ":")
        case ast.For(target, source):
            found = statement(f"for {_bare(target)} in ", source, margin, ":")
        case ast.With([item]):
            found = statement("with ", item.context_expr, margin, ":")
        case ast.Assign(targets, value):
            return statement("".join(f"{_bare(one)} = " for one in targets), value, margin)
        case ast.AugAssign(target, op, value):
            return statement(f"{text(target)} {_sign(op)}= ", value, margin)
        case ast.Return(ast.expr() as value):
            return statement("return ", value, margin)
        case ast.Raise(ast.expr() as value):
            return statement("raise ", value, margin)
        case ast.Expr(value):
            return statement("", value, margin)
        case ast.Assert(test, ast.expr() as message):
            if len(line := f"{margin}assert {text(test)}, {text(message)}") <= WIDTH:
                return [line]
            inside = _broken("", message, "", inner, is_enclosed=True)
            return [*statement("assert ", test, margin, ", ("), *inside, f"{margin})"]
        case ast.Assert(test):
            return statement("assert ", test, margin)
        case _:
            return [margin + text(node)]
    others = [f"{margin}else:", *_block(node.orelse, inner)] if vars(node).get("orelse") else []
    return found + _block(node.body, inner) + others


def _bare(node: ast.expr) -> str:
    return text(node)[1:-1] if isinstance(node, ast.Tuple) and node.elts[1:] else text(node)


def _sign(op: ast.operator) -> str:
    return ast.unparse(ast.BinOp(ast.Name("a"), op, ast.Name("a"))).split()[1]


def _broken(start: str, node: Any, end: str, margin: str, *, is_enclosed: bool) -> list[str]:
    """Outside brackets, a line that is broken at an operator needs parentheses."""
    whole, inner = text(node), margin + _STEP
    if len(margin + start + whole + end) <= WIDTH:
        return [margin + start + whole + end]
    if parts := _operands(node, WIDTH - len(margin + start)):
        if not is_enclosed:
            inside = _broken("", node, "", inner, is_enclosed=True)
            return [f"{margin}{start}(", *inside, f"{margin}){end}"]
        ends = [""] * (len(parts) - 1) + [end]
        starts = [start + parts[0][0], *(word for word, _ in parts[1:])]
        each = zip(starts, parts, ends, strict=True)
        return [x for a, (_, one), b in each for x in _broken(a, one, b, margin, is_enclosed=False)]
    match node:
        case ast.Call(ast.Attribute(base)) if len(margin + start + text(node.func)) >= WIDTH:
            if _operand(base) == text(base):
                rest = whole[len(text(base)) :] + end
                return _broken(start, base, rest, margin, is_enclosed=False)
            inside = _broken("", base, "", inner, is_enclosed=True)
            return [f"{margin}{start}(", *inside, margin + whole[len(text(base)) + 1 :] + end]
        case ast.Call(func, [ast.GeneratorExp() as only], []):
            return _broken(start + _operand(func), only, end, margin, is_enclosed=True)
        case ast.Call(func, args, keywords) if args or keywords:
            opening, closing = f"{_operand(func)}(", ")"
            items = [("", one) for one in args]
            items += [(f"{one.arg}=" if one.arg else "**", one.value) for one in keywords]
        case ast.Tuple(elements) | ast.List(elements) if elements:
            opening, closing, items = whole[0], whole[-1], [("", one) for one in elements]
        case ast.Dict(keys, values) if keys:
            opening, closing = "{", "}"
            items = [(f"{text(k)}: " if k else "**", x) for k, x in zip(keys, values, strict=True)]
        case ast.ListComp(element, generators) | ast.GeneratorExp(element, generators):
            clauses = [inner + text(one).strip() for one in generators]
            body = _broken("", element, "", inner, is_enclosed=True)
            return [margin + start + whole[0], *body, *clauses, margin + whole[-1] + end]
        case ast.Constant(str()) | ast.JoinedStr() if is_enclosed and not start:
            return [margin + piece for piece in _pieces(whole, WIDTH - len(margin) - 4, end)]
        case ast.Subscript(base, index):
            key = text(ast.Subscript(ast.Name("_"), index))[2:-1]
            return [f"{margin}{start}{_operand(base)}[", inner + key, f"{margin}]{end}"]
        case _:
            return [margin + start + whole + end]
    body = [inner + ", ".join(word + text(one) for word, one in items)]
    if len(body[0]) > WIDTH or not isinstance(node, ast.Call):
        comma = "" if len(items) == 1 and isinstance(node, ast.Call) else ","
        body = [
            x for word, one in items for x in _broken(word, one, comma, inner, is_enclosed=True)
        ]
    return [margin + start + opening, *body, margin + closing + end]


def _pieces(literal: str, room: int, end: str) -> list[str]:
    """A string as several, cut after spaces that are outside braces."""
    prefix, quote = literal[: literal.index(literal[-1])], literal[-1]
    pieces = [""]
    for word in re.findall(r"(?:\{[^{}]*\}|[^ ])+ *| +", literal[len(prefix) + 1 : -1]):
        if pieces[-1] and len(pieces[-1] + word) > room:
            pieces.append("")
        pieces[-1] += word
    found = [f"{prefix}{quote}{piece}{quote}" for piece in pieces]
    return [literal + end] if literal.endswith(quote * 3) else [*found[:-1], found[-1] + end]


def _operand(node: ast.expr) -> str:
    """Its text, in parentheses if a call or an index needs them."""
    return text(ast.Call(node, [], []))[:-2]


def _operands(node: ast.expr, room: int) -> list[tuple[str, Any]]:
    """The pieces of a chain of operators or methods, each with the word before it."""

    def piece(one: ast.expr) -> ast.expr:
        grouped = f"({text(one)})"
        return ast.Name(grouped) if isinstance(one, _GROUPED) and grouped in text(node) else one

    match node:
        case ast.IfExp(test, body, orelse):
            return [("", piece(body)), ("if ", piece(test)), ("else ", piece(orelse))]
        case ast.BoolOp(op, [left, *others]):
            word = "or " if isinstance(op, ast.Or) else "and "
            return [("", piece(left)), *((word, piece(one)) for one in others)]
        case ast.BinOp(left, op, right):
            is_chain = type(getattr(left, "op", None)) is type(op) and piece(left) is left
            first = _operands(left, room) if is_chain else [("", piece(left))]
            return [*first, (f"{_sign(op)} ", piece(right))]
        case ast.Call(ast.Attribute(ast.Call() as base, name)) if len(text(node.func)) >= room:
            last = copy.copy(node)
            last.func = ast.Name(f".{name}")
            return [*(_operands(base, 0) or [("", base)]), ("", last)]
    return []
