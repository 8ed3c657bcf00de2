"""What the user's source says about a node: its variable's name and its loops.

These are hints. Where the source is missing or misread, the Rust is plainer, and still right.
"""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType

from burngen.export.graph import Call, CodePlace
from burngen.export.source import index_of, lineage_of

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class Loop:
    """One run of a `for` statement or a comprehension."""

    start: tuple[int, ...]
    run: int
    members: Mapping[str, str] = field(compare=False)
    """The loop's variables, by the name of the list that each goes through."""
    counter: str = field(default="", compare=False)
    """The variable of its `range` or `enumerate`."""
    lists: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The lists that it appends to, by the variable that each receives."""
    is_comprehension: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Alias:
    """`name = original`, inside so many loops."""

    name: str
    original: str
    depth: int


def _names(target: ast.AST) -> list[str]:
    """The variables of a target, in order. It is `""` for any other part."""
    if isinstance(target, ast.Tuple | ast.List):
        return [name for part in target.elts for name in _names(part)]
    return [_name(target)]


def _name(target: ast.AST) -> str:
    return target.id if isinstance(target, ast.Name) and target.id != "_" else ""


def _assigned(lineage: Sequence[ast.AST]) -> list[str] | None:
    """The variables that receive the value of `lineage[0]`. None if it is returned."""
    match lineage:
        case [ast.AugAssign(target=target), *_] | [ast.Tuple(ctx=ast.Store()) as target, *_]:
            return _names(target)
        case [_, ast.Assign([target, *_]) | ast.AnnAssign(target) | ast.NamedExpr(target), *_]:
            return _names(target)
        case [_, ast.comprehension(), _, ast.Assign(targets=[ast.Tuple() as target]), *_]:
            return _names(target)  # Each part becomes what its variable takes.
        case [_, ast.IfExp(), *_]:
            return _assigned(lineage[1:])
        case [node, ast.Tuple(elts=values), ast.Assign(targets=[ast.Tuple(elts=targets)]), *_]:
            pairs = zip(values, targets, strict=False)
            return next((_names(target) for value, target in pairs if value is node), [])
        case [_, ast.Return() | ast.Lambda(), *_]:
            return None
    return []


def targets(places: Sequence[CodePlace]) -> list[str]:
    """The variables that receive a node's result, through the helpers that return it."""
    if places and not lineage_of(places[-1]):
        return [name] if (name := _stored(places[-1].code, places[-1].offset)) else []
    found = (_assigned(lineage_of(place)) for place in reversed(places))
    return next((names for names in found if names is not None), [])


def spread_targets(places: Sequence[CodePlace]) -> list[str]:
    """The variables of `a, b = (f(x) for x in xs)`, if the node is that `f(x)`."""
    match lineage_of(places[-1]) if places else []:
        case [node, ast.GeneratorExp(made) | ast.ListComp(made), ast.Assign([target]), *_]:
            return _names(target) if node is made and isinstance(target, ast.Tuple) else []
    return []


def size_names(place: CodePlace, rank: int) -> dict[int, str]:
    """By axis, the variables of `a, b = x.shape`, `a, b = x.shape[:2]` or `b = x.shape[1]`."""
    lineage, axes = lineage_of(place), list(range(rank))
    match lineage:
        case [_, ast.Subscript(slice=ast.Slice(lower=lower, upper=upper, step=None)), *_]:
            start, stop = (None if bound is None else _integer(bound) for bound in (lower, upper))
            axes, lineage = axes[start:stop], lineage[1:]
        case [_, ast.Subscript(slice=index), *_]:
            at = _integer(index)
            axes, lineage = [] if at is None else axes[at:][:1], lineage[1:]
        case [_, ast.Assign(targets=[ast.Name()]), *_]:
            return {}
    found = _assigned(lineage) or []
    return dict(zip(axes, found, strict=True)) if len(found) == len(axes) else {}


def size_name(places: Sequence[CodePlace], name: str) -> str:
    """Rust has both `H` and `h` in lower case, so the size gives way to the other variable."""
    others = {one for place in places for one in place.code.co_varnames if one != name}
    return f"{name}_size" if name.lower() in others else name


def unpacked(code: CodeType, name: str) -> list[str]:
    """The variables of the first statement such as `a, b = name`."""
    for node in _definition(code):
        match node:
            case ast.Assign(targets=[ast.Tuple(elts=parts)], value=ast.Name(id=found)):
                if found == name:
                    return list(map(_name, parts))
    return []


def _integer(node: ast.expr) -> int | None:
    text = ast.unparse(node)
    return int(text) if text.removeprefix("-").isdecimal() else None


def loops(places: Sequence[CodePlace]) -> tuple[Loop, ...]:
    """The loops around a node, from the outside in."""
    found = []
    for place in places:
        lineage = lineage_of(place)
        own = []
        for inner, node in itertools.pairwise(lineage):
            if isinstance(node, ast.For) and inner in node.body:
                own.append(_loop(node, node, place.run))
            elif isinstance(node, ast.ListComp | ast.GeneratorExp) and inner is node.elt:
                own.append(_loop(node, node.generators[0], place.run))
            # The loops further out belong to another frame.
            has_frame = isinstance(node, _COMPREHENSIONS) and place.code.co_name.startswith("<")
            if has_frame or isinstance(node, ast.FunctionDef | ast.Lambda):
                break
        found += own[::-1]
        if not lineage and not place.code.co_name.startswith("<"):
            found += [
                Loop((one.offset,), place.run, {"": _stored(place.code, one.offset) or "item"})
                for one in dis.get_instructions(place.code)
                if one.opname == "FOR_ITER" and one.offset < place.offset < one.argval
            ]
    return tuple(found)


@functools.lru_cache(maxsize=256)
def _loop(node: ast.stmt | ast.expr, head: ast.For | ast.comprehension, run: int) -> Loop:
    members: dict[str, str] = {}
    counters = [""]

    def pair(target: ast.expr, source: ast.expr) -> None:
        """Finds `{"a": "x", "b": "y"}` in `for x, y in zip(self.a, self.b)`, and the like."""
        match source, target:
            case ast.Call(func=ast.Name(id="enumerate"), args=[inner, *_]), ast.Tuple(elts=[i, x]):
                counters.extend(_names(i))
                pair(x, inner)
            case ast.Call(func=ast.Name(id="zip"), args=sources), ast.Tuple(elts=targets):
                for one in zip(targets, sources, strict=False):
                    pair(*one)
            case ast.Call(func=ast.Name(id="range"), args=bounds), _:
                counters.append(_name(target))
                members.update({getattr(bound, "attr", ""): "" for bound in bounds})
            case ast.Call(args=[inner, *_]) | ast.Subscript(value=inner), _:
                pair(target, inner)
            case ast.Attribute(attr=sequence) | ast.Name(id=sequence), _:
                members[sequence] = _name(target)

    pair(head.target, head.iter)
    lists = {}
    for inner in ast.walk(node):
        match inner:
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="append"), args=[item]):
                lists[ast.unparse(item)] = name
    start = node.lineno, node.col_offset
    return Loop(start, run, members, counters[-1], lists, is_comprehension=node is not head)


def _stored(code: CodeType, offset: int) -> str | None:
    """The variable that takes an instruction's result, for code that has no source file."""
    following = next((one for one in dis.get_instructions(code) if one.offset > offset), None)
    if following is None or not following.opname.startswith("STORE_FAST"):
        return None
    return str(following.argval[0] if isinstance(following.argval, tuple) else following.argval)


def keeps_mode(place: CodePlace) -> bool:
    """Whether the call at `place` is given `self.training`."""
    return any(isinstance(node, ast.Call) and _modes_given(node) for node in lineage_of(place)[:1])


def _modes_given(call: ast.Call) -> int:
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    return sum(ast.unparse(argument) == "self.training" for argument in arguments)


def _definition(code: CodeType) -> list[ast.AST]:
    """Every node of a function's source, or none."""
    for node, *_ in index_of(code).values():
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = min([node.lineno, *(one.lineno for one in node.decorator_list)])
            if first == code.co_firstlineno:
                return list(ast.walk(node))
    return []


def aliases(code: CodeType) -> list[Alias]:
    """Each statement such as `residual = x`, which no capture sees."""
    nodes = _definition(code)
    loops = [list(ast.walk(one)) for one in nodes if isinstance(one, ast.For)]
    return [
        Alias(one.targets[0].id, one.value.id, sum(one in inside for inside in loops))
        for one in nodes
        if isinstance(one, ast.Assign)
        and isinstance(one.value, ast.Name)
        and isinstance(one.targets[0], ast.Name)
    ]


def codes_of(node: Call) -> list[CodeType]:
    """The code of a call's method, and of the user's helper functions that it ran."""
    function = inspect.unwrap(getattr(type(node.module), node.method, None) or (lambda: None))
    own = [function.__code__] if inspect.isfunction(function) else []
    return list(dict.fromkeys(own + [one.code for inner in node.body for one in inner.places]))


@functools.lru_cache(maxsize=256)
def _mentions(code: CodeType) -> set[str]:
    attributes = (one for one in _definition(code) if isinstance(one, ast.Attribute))
    own = (one.attr for one in attributes if getattr(one.value, "id", "") == "self")
    return {*own, *code.co_names}


def mentions(node: Call) -> set[str]:
    """The attributes and globals that the source of a call names."""
    return {name for code in codes_of(node) for name in _mentions(code)}


def reads_mode(code: CodeType) -> bool:
    """Whether a function reads `.training`, other than as an argument of `dropout`."""
    if "training" not in code.co_names:
        return False
    nodes = _definition(code)
    reads = sum(isinstance(one, ast.Attribute) and one.attr == "training" for one in nodes)
    calls = (one for one in nodes if isinstance(one, ast.Call))
    dropouts = (one for one in calls if ast.unparse(one.func).endswith("dropout"))
    return not nodes or reads != sum(map(_modes_given, dropouts))
