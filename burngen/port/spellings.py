"""Finds the row of `spellings.txt` that fits a call, and fills it in."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

import torch

import burngen.tensor
from burngen import xp
from burngen.nn import functional
from burngen.port import conditions
from burngen.port.knowledge import is_among, rebuilt
from burngen.port.source import parsed
from burngen.port.values import Sure, Untranslatable, Value

_ROW = re.compile(r"([^(]+)\((.*?)\)(?: if (.*))? -> (.*)")
_HOMES = {"torch": torch, "F": torch.nn.functional, "builtins": builtins}
_CREATING = re.compile(r"Tensor(\.\w+)?|xp\.(eye|linspace)")
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}
_CALLED = {"F": functional, "xp": xp, "bg": burngen.tensor, "Tensor": burngen.tensor.Tensor}


@dataclass(frozen=True)
class Given:
    """An argument. It is translated only if the spelling has it, since a device has no spelling."""

    value: Value
    spell: Callable[[], ast.expr]
    is_extra: bool = False
    """Whether it came through `**kwargs`. Where a call leaves it out, the port has None."""

    def loses(self, default: Any) -> bool:
        """Whether that None may stand where PyTorch's code has another default."""
        may_lack = self.is_extra and 0 < len(self.value.present) < len(self.value.samples)
        return may_lack and not is_among(default, (None, False))


@dataclass(frozen=True, eq=False)
class Row:
    text: str
    parameters: str
    condition: str
    spelling: str

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(eval(f"lambda {self.parameters}: None"))

    def spelling_of(self, name: str) -> str:
        return self.spelling.replace("NAME", name.rpartition(".")[2])


Share = Callable[[str, ast.expr], ast.expr]
"""Gives a name for an argument that a spelling has several times."""


@functools.cache
def table() -> dict[str, list[Row]]:
    text = resources.files("burngen.port").joinpath("spellings.txt").read_text("utf-8")
    rows = defaultdict(list)
    for line in text.replace("\n    ", " ").splitlines():
        if not line.startswith("#") and (match := _ROW.fullmatch(line)):
            row = Row(line, match[2], match[3] or "True", match[4])
            for name in match[1].split():
                rows[name].append(row)
    return dict(rows)


@functools.cache
def _functions() -> dict[int, list[str]]:
    found = defaultdict(list)
    for name in table():
        home, *path = name.split(".")
        homes = [_HOMES.get(home)] if path else [torch, torch.special, torch.nn.functional]
        for one in homes:
            function = functools.reduce(lambda x, key: getattr(x, key, None), path or [name], one)
            if callable(function):
                found[id(function)].append(name)
    return found


def names_of(function: Any) -> list[str]:
    """Those under which the table has a function. One that works in place counts as its twin."""
    name = getattr(function, "__name__", "")
    for home in (torch, torch.nn.functional):
        if name.endswith("_") and getattr(home, name, None) is function:
            function = getattr(home, name[:-1], function)
    return _functions().get(id(function), [])


def method_names(name: str) -> list[str]:
    plain = name if name.startswith("_") else name.removesuffix("_")
    return [one for one in (f"Tensor.{plain}", plain) if one in table()]


def spelled(
    names: Sequence[str], args: Sequence[Given], keywords: Mapping[str, Given], share: Share
) -> ast.expr:
    keywords = {_SYNONYMS.get(key, key): given for key, given in keywords.items()}
    for name in names:
        for row in table()[name]:
            if (bound := _bound(row, args, keywords)) is not None:
                return filled(row.spelling_of(name), bound, share)
    raise Untranslatable(f"{names[0].lstrip('.')} has no spelling for these arguments")


def filled(text: str, bound: Mapping[str, Any], share: Share) -> ast.expr:
    """A spelling with its arguments. A tuple of them stands for those of a starred parameter."""
    tree = _decided(parsed(text), bound)
    _place(tree, bound)
    uses = Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    nodes: dict[str, Any] = {}
    for name, given in bound.items():
        if uses[name] and isinstance(given, tuple):
            nodes[name] = [one.spell() for one in given]
        elif uses[name]:
            nodes[name] = share(name, given.spell()) if uses[name] > 1 else given.spell()
    written = [one for one in nodes.values() if not hasattr(one, "is_default")]

    def fill(node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if isinstance(nodes.get(name), list):
                return _as_one(nodes[name])
            case ast.Name(name):
                return nodes.get(name, node)
            case ast.Call(ast.Name("listed"), [ast.Name(name)]):
                is_number = len(bound[name]) == 1 and conditions.integer(bound[name][0].value)
                return ast.Tuple(nodes[name], ast.Load()) if is_number else _as_one(nodes[name])
            case ast.Call(ast.Name("items"), [ast.Name(name)]):
                is_list = len(bound[name]) == 1 and conditions.sequence(bound[name][0].value)
                return _as_one(nodes[name]) if is_list else ast.Tuple(nodes[name], ast.Load())
            case ast.Call(ast.Name("triple"), [ast.Name(name)]):
                is_number = conditions.integer(bound[name].value)
                return ast.Tuple([nodes[name]] * 3, ast.Load()) if is_number else nodes[name]
        new = rebuilt(node, fill)
        for generator in getattr(new, "generators", ()):
            generator.iter = fill(generator.iter)
        if isinstance(node, ast.Call) and isinstance(new, ast.Call):
            pairs = zip(node.args, new.args, strict=True)
            new.args = [one for old, arg in pairs for one in _spread(old, arg, nodes)]
            _drop_defaults(new, node.func)
        return new if getattr(new, "right", None) in written else _simplified(new)

    result: ast.expr = fill(tree)
    return result


def _bound(row: Row, args: Sequence[Given], keywords: Mapping[str, Given]) -> dict[str, Any] | None:
    parameters = row.signature.parameters
    many = next((name for name, one in parameters.items() if one.kind is one.VAR_POSITIONAL), "")
    others = {key: given for key, given in keywords.items() if key != many}
    if many in keywords:  # PyTorch also takes the sizes as one keyword.
        args = [*args, keywords[many]]
    try:
        bound = row.signature.bind(*args, **others)
    except TypeError:
        return None
    if any(given.loses(parameters[key].default) for key, given in others.items()):
        return None
    bound.apply_defaults()
    found = {
        name: one if isinstance(one, Given) or name == many else _default(one)
        for name, one in bound.arguments.items()
    }
    firsts = {many: (*bound.arguments[many], _default(None))[0]} if many else {}
    values = {name: one.value for name, one in (found | firsts).items()}
    try:
        return found if eval(row.condition, vars(conditions) | values) else None
    except conditions.Unknown:
        return None


def _default(value: Any) -> Given:
    node = parsed(repr(value))
    vars(node)["is_default"] = True
    return Given(Value.of([value]), lambda: node)


def _decided(node: ast.expr, bound: Mapping[str, Any]) -> ast.expr:
    if isinstance(node, ast.IfExp):
        names = sorted({one.id for one in ast.walk(node.test) if isinstance(one, ast.Name)})
        is_type_test = ast.unparse(node.test).endswith(" is None")
        least = Sure.TYPED if is_type_test else Sure.EXACT
        if all(name in bound and bound[name].value.sure <= least for name in names):
            cases = itertools.product(*(bound[name].value.samples for name in names))
            test = ast.unparse(node.test)
            answers = {bool(eval(test, dict(zip(names, case, strict=True)))) for case in cases}
            if len(answers) == 1:
                return _decided(node.body if answers.pop() else node.orelse, bound)
    return rebuilt(node, lambda operand: _decided(operand, bound))


def _place(tree: ast.expr, bound: Mapping[str, Any]) -> None:
    """A new tensor goes to the device that the call takes from another, or else to its input's."""
    is_passed = "device" in bound and not bound["device"].value.is_exact
    if not is_passed and "input" not in bound:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _CREATING.fullmatch(ast.unparse(node.func)):
            device = parsed("device" if is_passed else "input.device")
            node.keywords.append(ast.keyword("device", device))


def _as_one(items: list[ast.expr]) -> ast.expr:
    """PyTorch takes sizes singly or as one sequence."""
    match items:
        case [ast.Starred(one)] | [one]:
            return one
    return ast.Tuple(items, ast.Load())


def _spread(old: ast.expr, new: ast.expr, nodes: Mapping[str, Any]) -> list[ast.expr]:
    match old, new:
        case ast.Starred(ast.Name(name)), _ if isinstance(nodes.get(name), list):
            return list(nodes[name])
        case _, ast.Starred(ast.Tuple(items) | ast.List(items)):
            return items
    return [new]


def _drop_defaults(call: ast.Call, func: ast.expr) -> None:
    home = ast.unparse(func.value) if isinstance(func, ast.Attribute) else ""
    holder = _CALLED.get(home, burngen.tensor.Tensor)
    function = getattr(holder, func.attr, None) if isinstance(func, ast.Attribute) else None
    function = holder if ast.unparse(func) == "Tensor" else function
    if not callable(function) or home == "math":
        return
    own = list(inspect.signature(function).parameters.values())
    own = own[home not in _CALLED and function is not holder :]
    defaults = {one.name: one.default for one in own}
    call.keywords = [x for x in call.keywords if not _equals(x.value, defaults[x.arg or ""])]
    while 0 < len(call.args) <= len(own):
        last, default = call.args[-1], own[len(call.args) - 1].default
        # An axis that the user wrote stays, since `x.unsqueeze()` says too little.
        if not _equals(last, default) or (default is not None and not hasattr(last, "is_default")):
            break
        call.args.pop()


def _equals(node: ast.expr, default: Any) -> bool:
    try:
        return bool(ast.literal_eval(node) == default)
    except (ValueError, TypeError):
        return False


def _simplified(new: ast.expr) -> ast.expr:
    """Without the steps that a default makes idle."""
    match new:
        case ast.BinOp(left, op, ast.Constant(n)) if type(n) is int:
            return left if (type(op), n) in ((ast.Mult, 1), (ast.Add, 0)) else new
        case ast.Attribute(ast.Attribute(inner, "T"), "T"):
            return inner
    return new
