"""The source of a function: its tree, with a few idioms spelled one way, and its comments."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import functools
import inspect
import linecache
import os
import re
import tokenize
from collections import Counter
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import torch

from burngen.port.values import Untranslatable

# These only call their first argument, with the arguments from the given position on.
_PASSING_ON = {
    "torch.utils.checkpoint.checkpoint": 1,
    "transformers.pytorch_utils.apply_chunking_to_forward": 3,
}
_OWN_KEYWORDS = ("use_reentrant", "preserve_rng_state")
_FOR_TOOLS = re.compile(r"#\s*(type:|noqa|pylint:|pyright:|fmt:|ruff:|ty:|trf-ignore).*")


@dataclass
class Remarks:
    """What stands around a statement. An empty line is an empty string."""

    above: list[str] = field(default_factory=list)
    beside: str = ""


class Source:
    """One function, read from its file.

    Attributes:
        names: What its free names stand for.
        cells: Those that it takes as keywords instead, since its closures may differ.
    """

    def __init__(self, function: FunctionType, *, is_method: bool) -> None:
        code = function.__code__
        self.file = code.co_filename
        self.is_installed = is_installed(self.file)
        linecache.checkcache(self.file)
        self.lines = linecache.getlines(self.file, function.__globals__)
        self.names = vars(builtins) | function.__globals__ | cells_of(function)
        self.names |= {x: _unwrapped(self.names[x]) for x in code.co_names if x in self.names}
        self.cells = [] if is_method else list(cells_of(function))
        self.tree = copy.deepcopy(_tree_of(function, "".join(self.lines)))
        self.locals = {*code.co_varnames, *code.co_cellvars, *self.cells}
        self.class_name = code.co_qualname.split(".")[-2:][0]
        self.tree = _Plainer(self).visit(self.tree)
        for decorator in self.tree.decorator_list:
            if re.search("no_grad|inference_mode", ast.unparse(decorator)):
                item = ast.withitem(ast.Call(getattr(decorator, "func", decorator), [], []))
                start = bool(ast.get_docstring(self.tree))
                block = ast.copy_location(ast.With([item], self.tree.body[start:]), decorator)
                self.tree.body[start:] = [block]
        self.tree.args.kwonlyargs += [ast.arg(name) for name in self.cells]
        self.tree.args.kw_defaults += [None] * len(self.cells)
        ast.fix_missing_locations(self.tree)

    @functools.cached_property
    def reassigned(self) -> set[str]:
        nodes = list(ast.walk(self.tree))
        stores = [x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)]
        counts = Counter(stores + [one.arg for one in nodes if isinstance(one, ast.arg)])
        return {name for name in stores if counts[name] > 1}

    def place(self, node: ast.stmt) -> str:
        return place(self.file, node.lineno)

    def text(self, node: ast.stmt) -> list[str]:
        """The user's own lines for a statement."""
        lines = "".join(self.lines[node.lineno - 1 : node.end_lineno]).splitlines()
        margin = len(lines[0]) - len(lines[0].lstrip())
        return [line[:margin].lstrip() + line[margin:].rstrip() for line in lines]

    def lookup(self, node: ast.expr) -> Any:
        """What a dotted global name stands for, or None."""
        if isinstance(node, ast.Attribute):
            return getattr(self.lookup(node.value), node.attr, None)
        if isinstance(node, ast.Name) and node.id not in self.locals:
            return self.names.get(node.id)
        return None

    @functools.cached_property
    def remarks(self) -> dict[ast.stmt, Remarks]:
        """Each comment goes to the statement in which it stands, or else to the next."""
        nodes = [one for one in ast.walk(self.tree) if isinstance(one, ast.stmt)][1:]
        nodes.sort(key=lambda one: (one.lineno, one.col_offset))
        found = {node: Remarks() for node in nodes}
        first, last = self.tree.lineno, self.tree.end_lineno or 0
        comments = _comments(self.lines[first - 1 : last]) if self.tree.name.strip("_") else {}
        for line in range(first + 1, last + 1):
            comment = _FOR_TOOLS.sub("", comments.get(line - first, "")).strip()
            around = [one for one in nodes if one.lineno <= line <= _last_own_line(one)]
            later = [one for one in nodes if one.lineno > line]
            if comment and around and around[-1].lineno == line == _last_own_line(around[-1]):
                found[around[-1]].beside = comment
            elif comment and (around or later):
                found[(around or later)[0]].above.append(comment)
            elif later and not around and not self.lines[line - 1].strip():
                found[later[0]].above.append("")
        return found


def parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def as_node(value: Any) -> ast.expr:
    return value if isinstance(value, ast.expr) else ast.Constant(value)


def changed_in_place(node: ast.AST) -> list[ast.expr]:
    """What a statement or a call changes in place, as far as its own text shows."""
    match node:
        case ast.AugAssign(ast.Subscript(base) | base) | ast.Assign([ast.Subscript(base)]):
            return [base]
        case ast.Call(ast.Attribute(base, name), args) if _is_in_place(name):
            return [base, *args[:1]] if ast.unparse(base) in ("F", "torch") else [base]
        case ast.Call(_, [first, *_], keywords) if "inplace" in [one.arg for one in keywords]:
            return [first]
    return []


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def place(file: str, line: int) -> str:
    """`file:line`, from the current folder if the file is below it, and else by its name alone."""
    is_below = file.startswith(os.getcwd() + os.sep) and not is_installed(file)
    return f"{os.path.relpath(file) if is_below else os.path.basename(file)}:{line}"


def cells_of(function: FunctionType) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # A cell may be empty.
            found[name] = cell.cell_contents
    return found


def _unwrapped(value: Any) -> Any:
    """transformers puts some functions into a module, so that a kernel can replace them."""
    if "_create_func_module" not in type(value).__qualname__:
        return value
    return next(filter(inspect.isfunction, cells_of(type(value).forward).values()), value)


def qualified(value: Any) -> str:
    return f"{getattr(value, '__module__', '')}.{getattr(value, '__qualname__', '')}"


def definition(name: str, body: list[ast.stmt], args: Any = None) -> ast.FunctionDef:
    node = ast.parse("def _(): pass").body[0]  # Its fields differ from one Python to the next.
    assert isinstance(node, ast.FunctionDef)
    node.name, node.body, node.args = name, body, args or node.args
    return node


def _from_lambda(node: ast.Lambda, name: str) -> ast.FunctionDef:
    result = ast.copy_location(ast.Return(node.body), node)
    return ast.copy_location(definition(name, [result], node.args), node)


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    return [x for x in ast.walk(ast.parse(text)) if isinstance(x, ast.FunctionDef | ast.Lambda)]


def _tree_of(function: FunctionType, text: str) -> ast.FunctionDef:
    code = function.__code__
    spans = [(line, column) for line, _, column, end in code.co_positions() if line and end]
    start = code.co_firstlineno if code.co_name == "<lambda>" else None
    with contextlib.suppress(SyntaxError):
        for node in _definitions(text):
            if isinstance(node, ast.FunctionDef):
                first = min([node.lineno, *(one.lineno for one in node.decorator_list)])
                if (node.name, first) == (code.co_name, code.co_firstlineno):
                    return node
            elif (node.body.lineno, node.body.col_offset) in spans and node.lineno == start:
                return _from_lambda(node, "_")  # A line may have several.
    raise Untranslatable(
        f"{function.__qualname__} has no source. Define it in a file or a notebook, and if you "
        "have changed that file, start Python again"
    )


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and hasattr(torch.Tensor, name)


def _is_checkpoint(callee: Any) -> bool:
    """The one that diffusion models copy from each other."""
    names = inspect.isfunction(callee) and callee.__code__.co_varnames[:4]
    return names == ("func", "inputs", "params", "flag")


def _last_own_line(node: ast.stmt) -> int:
    """That of its header, for a statement with a body."""
    if not hasattr(node, "body"):
        return node.end_lineno or node.lineno
    header = getattr(node, "test", None) or getattr(node, "iter", None)
    return getattr(header, "end_lineno", node.lineno)


def _comments(lines: list[str]) -> dict[int, str]:
    """By the index of their line."""
    tokens = tokenize.generate_tokens(iter(lines).__next__)
    return {one.start[0] - 1: one.string for one in tokens if one.type == tokenize.COMMENT}


class _Plainer(ast.NodeTransformer):
    """Rewrites idioms to the one form that the observer and the translator both know."""

    def __init__(self, source: Source) -> None:
        self.source = source

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        plain = ast.Pass() if node.value is None else ast.Assign([node.target], node.value)
        return self.visit(ast.copy_location(plain, node))

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Assign([ast.Name(name)], ast.Lambda() as function):
                return ast.copy_location(_from_lambda(function, name), node)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        """`x.mul_(2)` becomes `x = x.mul_(2)`."""
        self.generic_visit(node)
        base = node.value
        while isinstance(base, ast.Call) and isinstance(base.func, ast.Attribute):
            if not _is_in_place(base.func.attr):
                break
            base = base.func.value
        if base is node.value or not isinstance(base, ast.Name):
            return node
        assignment = ast.Assign([ast.Name(base.id, ast.Store())], node.value)
        return ast.copy_location(assignment, node) if base.id in self.source.locals else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr.startswith("__") and not node.attr.endswith("__"):
            node.attr = f"_{self.source.class_name.lstrip('_')}{node.attr}"  # As Python mangles it.
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match self.generic_visit(node):
            case ast.Compare(_, [ast.Eq() | ast.NotEq() as kind], [ast.Constant(None)]):
                node.ops = [ast.Is() if isinstance(kind, ast.Eq) else ast.IsNot()]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        callee = self.source.lookup(node.func)
        if callee is super and not node.args:
            names = "__class__", self.source.tree.args.args[0].arg
            node.args = [ast.Name(name, ast.Load()) for name in names]
        elif (start := _PASSING_ON.get(qualified(callee))) and node.args:
            node.func, node.args = node.args[0], node.args[start:]
            node.keywords = [one for one in node.keywords if one.arg not in _OWN_KEYWORDS]
        elif _is_checkpoint(callee) and len(node.args) == 4:
            inputs = getattr(node.args[1], "elts", [ast.Starred(node.args[1], ast.Load())])
            node.func, node.args = node.args[0], inputs
        elif isinstance(node.func, ast.Attribute) and node.func.attr == "__getattr__":
            node.args, node.func = [node.func.value, *node.args], ast.Name("getattr", ast.Load())
        elif inspect.isfunction(callee) and len(node.args) == 1 and not node.keywords:
            return self._inlined(callee, node)
        return node

    def _inlined(self, callee: FunctionType, node: ast.Call) -> ast.expr:
        """`exists(x)` becomes `x is not None`, which the port and the export can decide."""
        if callee.__code__.co_code != (lambda x: x is not None).__code__.co_code:
            return node
        test = ast.Compare(node.args[0], [ast.IsNot()], [ast.Constant(None)])
        return ast.copy_location(test, node) if callee(0) and not callee(None) else node
