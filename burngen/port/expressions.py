"""Translates names, attributes, constants and the expressions that combine them."""

from __future__ import annotations

import abc
import ast
import builtins
import contextlib
import copy
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch

from burngen.port import layers, spellings
from burngen.port.knowledge import SCOPES, Knowledge, rebuilt
from burngen.port.mutation import UNSEEN
from burngen.port.names import EINOPS, MODULES, field_name, local_name
from burngen.port.observe import has
from burngen.port.program import Constant, Program, needing
from burngen.port.source import changed_in_place, parsed
from burngen.port.spellings import Given
from burngen.port.structure import reached
from burngen.port.tidy import effects
from burngen.port.units import DICTS, Unit, class_of, gets_class, is_helper, is_numbered, target_of
from burngen.port.values import Sure, Untranslatable, Value, is_data, is_live, is_record, plain_data
from burngen.scaffold.expressions import spelled
from burngen.scaffold.renames import unused

_HOMES = {**{name: name for name in MODULES}, "_functools": "functools", "_operator": "operator"}
_HOMES |= {"numpy": "np"}
_DTYPES = {torch.int64: "int", torch.int32: "int", torch.bool: "bool"}
_LARGEST_ARRAY = 1024
_PYTHONS = (list, tuple, dict, set, str, int, float, slice, torch.finfo, torch.iinfo, np.ndarray)
_CONTAINERS = (torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ModuleDict)


class Expressions(Knowledge, abc.ABC):
    """The base of the translator, to which `Callees`, `Calls` and `Statements` add in turn.

    Attributes:
        before: Statements to put before the current one. None where an expression may not run.
        extras: The keywords that the function's `**kwargs` gets, which become parameters.
    """

    def __init__(self, program: Program, unit: Unit) -> None:
        super().__init__(program, unit)
        self.current: ast.stmt = unit.source.tree
        self.before: list[ast.stmt] | None = None
        self.extras: dict[str, list[str]] = {}

    @abc.abstractmethod
    def call(self, node: ast.Call) -> ast.expr: ...

    @abc.abstractmethod
    def function_value(self, function: Any, hint: str = "") -> ast.expr: ...

    @abc.abstractmethod
    def bind(self, target: ast.expr, value: Value) -> Any: ...

    @abc.abstractmethod
    def left(self, reason: str) -> ast.stmt: ...

    def expr(self, node: ast.expr) -> ast.expr:
        value = self.know(node)
        if value.is_known and _is_spelled_out(value.only, node):
            return self.literal(value.only)
        try:
            return self._translated(node)
        except Untranslatable:
            if not value.is_known or not is_data(value.only):
                raise
            return self.literal(value.only)

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth counts."""
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                return ast.UnaryOp(ast.Not(), self.test(operand))
            case ast.BoolOp(op, values):
                return self._chain(op, [x for x in values if self.truth(x) is None], self.test)
        value = self.know(node)
        if value.holds(torch.nn.Module) and all(value.present):
            node = ast.Compare(node, [ast.IsNot()], [ast.Constant(None)])
        return self.expr(node)

    def _chain(
        self, op: ast.boolop, operands: list[ast.expr], translate: Callable[[ast.expr], ast.expr]
    ) -> ast.expr:
        """An `and` or an `or`, of which only the first operand surely runs."""
        values = [translate(operands[0])]
        with self.perhaps():
            values += map(translate, operands[1:])
        return ast.BoolOp(op, values) if values[1:] else values[0]

    def iterable(self, node: ast.expr) -> ast.expr:
        """A class that was one of PyTorch's containers has its members in fields."""
        value = self.know(node)
        if not value.holds(*_CONTAINERS) or not all(map(gets_class, value.present)):
            return self.expr(node)
        first, base = value.present[0], self.expr(node)
        if is_numbered(first) or isinstance(first, DICTS):
            return ast.Attribute(base, "layers")
        return ast.List([ast.Attribute(base, field_name(name)) for name in first._modules])

    def literal(self, value: Any) -> ast.expr:
        if is_data(value):
            return parsed(str(spelled(plain_data(value))))
        if isinstance(value, np.ndarray) and value.size <= _LARGEST_ARRAY:
            return parsed(f"np.array({spelled(value.tolist())}, {value.dtype.name!r})")
        if isinstance(value, torch.device):
            return ast.Constant(None)  # The default device.
        if isinstance(value, torch.dtype):
            return parsed(_DTYPES.get(value) or repr(str(value).removeprefix("torch.")))
        if isinstance(value, list | tuple):
            return (ast.List if isinstance(value, list) else ast.Tuple)([*map(self.literal, value)])
        if isinstance(value, type) and issubclass(value, torch.nn.Module):
            places = self.program.structure.places.values()
            modules = [one for one, _ in places if isinstance(one, value)]
            kinds = dict.fromkeys(self.program.structure.type_name(one) for one in modules)
            return parsed(" | ".join(kind.partition("[")[0] for kind in kinds) or "()")
        if value is torch.Tensor or value is torch.nn.Parameter:
            return parsed("Tensor | Param" if value is torch.Tensor else "Param")
        name = str(getattr(value, "__name__", type(value).__name__))
        if isinstance(value, ModuleType) and name in _HOMES:
            return parsed(_HOMES[name])
        home = "numpy" if isinstance(value, np.ufunc) else getattr(value, "__module__", None) or ""
        if getattr(builtins, name, None) is value or (home.startswith("einops") and name in EINOPS):
            return parsed(name)
        if home == "collections" and name in ("OrderedDict", "defaultdict"):
            return parsed(name.replace("OrderedDict", "dict"))
        if home in _HOMES and not isinstance(value, functools.partial):
            return parsed(f"{_HOMES[home]}.{name}")
        if callable(value) and not isinstance(value, type):
            return self.function_value(value)
        raise Untranslatable(f"{name} has no counterpart in burngen")

    def check_mutation(self, node: ast.AST, others: Sequence[ast.expr] = ()) -> None:
        """Refuse a change in place that another name has seen, or may see where nothing ran."""
        if node in self.unit.refused:
            raise Untranslatable(self.unit.refused[node])
        if node in self.unit.seen:
            return
        for one in [*changed_in_place(node), *others]:
            value, is_named = self.know(one), not isinstance(one, ast.Call | ast.BinOp)
            if is_named and (value.holds(torch.Tensor) or not value.present):
                raise Untranslatable(UNSEEN)

    def given(self, node: ast.expr) -> Given:
        if isinstance(node, ast.Starred):
            return Given(self.know(node).members(), lambda: ast.Starred(self.expr(node.value)))
        is_extra = isinstance(node, ast.Name) and node.id in self.unit.extras()
        return Given(self.know(node), lambda: self.expr(node), is_extra)

    def shared(self, hint: str, node: ast.expr) -> ast.expr:
        """A name for what would else be computed twice."""
        if effects(node) and (self.before is None or effects(self.current) > 1):
            raise Untranslatable("its spelling needs a value twice. Give that value a name first")
        if self.before is None or not any(isinstance(x, ast.Call) for x in ast.walk(node)):
            return node
        taken = {*self.unit.source.locals, *self.env}
        name = unused(local_name("value" if hint in ("input", "self", "_x") else hint), taken)
        self.env[name] = Value(Sure.OPEN)
        self.before.append(ast.Assign([ast.Name(name, ast.Store())], node))
        return ast.Name(name, ast.Load())

    @contextlib.contextmanager
    def perhaps(self) -> Iterator[None]:
        """For code that runs only sometimes or later, from which nothing can be moved up."""
        before, self.before = self.before, None
        try:
            yield
        finally:
            self.before = before

    def _translated(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Constant(value):
                return ast.Constant(value) if value is ... else self.literal(value)
            case ast.Name(name):
                return self._name(node, name)
            case ast.Attribute():
                return self._attribute_of(node)
            case ast.Call():
                return self.call(node)
            case ast.IfExp():
                return self._choice(node)
            case ast.BoolOp(op):
                return self._chain(op, self.deciding(node), self.expr)
            case ast.NamedExpr(target, value):
                new = self.expr(value)
                return ast.NamedExpr(self.bind(target, self.held(value)), new)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as kind], [x]) if self._is_long(x):
                # A port has int32 wherever PyTorch has made a tensor of its usual integers.
                among = ast.In() if isinstance(kind, ast.Eq) else ast.NotIn()
                return ast.Compare(self.expr(left), [among], [parsed('("int32", "int64")')])
            case ast.Subscript(base, ast.Constant(str() as key)) if self._is_record(base):
                return self._attribute_of(ast.Attribute(base, key))
            case ast.Subscript(base, index):
                return taken(self.iterable(base), self.expr(index))
        return self._scope(node) if isinstance(node, SCOPES) else rebuilt(node, self.expr)

    def _name(self, node: ast.expr, name: str) -> ast.expr:
        if name in self.extras:
            if any(x is None for key in self.extras[name] for x in self.env[key].samples):
                reason = f"its calls give {name} different keys. Name them as parameters"
                raise Untranslatable(reason)
            keys: list[Any] = [ast.Constant(key) for key in self.extras[name]]
            return ast.Dict(keys, [self.expr(ast.Name(key)) for key in self.extras[name]])
        value = self.know(node)
        if name in self.env:
            return ast.Name(local_name(name), ast.Load())
        if not value.is_known:
            raise Untranslatable(f"{name} is not defined here")
        if is_live(value.samples):
            raise Untranslatable(f"{name} is no field of the model. Make it a buffer or a child")
        if not is_data(value.only):
            return self.literal(value.only)
        text = ast.unparse(self.literal(value.only))
        constant = Constant(self.program.global_name((name, text), name), text)
        return needing(ast.Name(constant.name, ast.Load()), constant)

    def _attribute_of(self, node: ast.Attribute) -> ast.expr:
        name, value = node.attr, self.know(node)
        base = self.know(node.value).having(name)
        if base.present and not base.is_exact and is_helper(type(base.present[0])):
            unit = self._property(base.present[0], name)
            name = self.program.function_name(unit) if unit else name
            return needing(ast.Attribute(self.expr(node.value), name), unit)
        if base.holds(torch.nn.Module):
            return self._member(node, base.present)
        if base.holds(torch.Tensor) or (not base.present and f".{name}" in spellings.table()):
            if f".{name}" not in spellings.table():
                raise Untranslatable(f"a tensor's {name} has no spelling")
            try:
                return spellings.spelled([f".{name}"], [self.given(node.value)], {}, self.shared)
            except Untranslatable:
                if name != "dtype" or len(value.samples) != 1:
                    raise
                return self.literal(value.only)  # That of `next(self.parameters())`.
        if base.holds(tuple) and type(base.present[0]).__module__ == "torch.return_types":
            position = type(base.present[0]).__match_args__.index(name)
            return taken(self.expr(node.value), ast.Constant(position))
        if self._is_record(node.value):
            fields = self.program.record(type(base.present[0])).fields()
            if name not in [one.name for one in fields] and value.present == []:
                return ast.Constant(None)
        elif base.holds(ModuleType) and value.is_known and is_data(value.only):
            is_pi = value.only == math.pi
            return parsed("math.pi") if is_pi else self.literal(value.only)
        elif not base.holds(*_PYTHONS, ModuleType) or is_record(type(base.present[0])):
            return self._setting(node)
        return ast.Attribute(self.expr(node.value), name)

    def _member(self, node: ast.Attribute, modules: list[Any]) -> ast.expr:
        name, value = node.attr, self.know(node)
        if has(self.program.scratch, modules, name) and all(map(gets_class, modules)):
            keys = set(map(class_of, modules))
            field = ast.Attribute(self.expr(node.value), field_name(name))
            return needing(field, *(self.program.structure.scratch(key, name) for key in keys))
        if has(self.program.written, modules, name):
            raise Untranslatable(f"{name} is state that a call changes. Pass it in and return it")
        if name == "training":
            return ast.Attribute(self.expr(node.value), name)
        if not is_live(value.samples) or not value.samples:
            return self._setting(node)
        if any(map(inspect.ismethod, value.present)):
            return self.function_value(node)
        found = {self._held_as(one, name) for one in modules if hasattr(one, name)}
        if len(paths := {path for path, _ in found}) != 1:
            raise Untranslatable(f"the modules here have {name} in different forms")
        base = Given(Value(Sure.OPEN), lambda: self.expr(node.value))
        result = spellings.filled(f"self{paths.pop()}", {"self": base}, self.shared)
        return needing(result, *(unit for _, unit in found))

    def _held_as(self, module: Any, name: str) -> tuple[str, Unit | None]:
        """What follows a module to give its tensor or child, and the property that computes it."""
        members, twin = self.program.structure.members(module), layers.twin(module)
        if isinstance(module, DICTS) and name in module:
            return f"{'.layers' * gets_class(module)}[{name!r}]", None
        if is_numbered(module) and name.isdigit():
            return f"{'.layers' * gets_class(module)}[{name}]", None
        if field_name(name) in members or (gets_class(module) and getattr(module, name) is None):
            return f".{field_name(name)}", None
        if twin and (path := layers.tensor_path(twin, name)):
            return f".{path}", None
        if unit := self._property(module, name):
            return f".{self.program.function_name(unit)}", unit
        raise Untranslatable(f"the port's {self.program.structure.type_name(module)} has no {name}")

    def _property(self, holder: Any, name: str) -> Unit | None:
        getter = getattr(inspect.getattr_static(holder, name, None), "fget", None)
        if not getter or not (target := target_of(getter.__get__(holder))):
            return None
        unit = self.program.units[target]
        unit.is_property = True
        self.program.translate(unit)
        return unit

    def _setting(self, node: ast.Attribute) -> ast.expr:
        """A setting such as `self.config.size` becomes a field of the nearest class."""
        chain: tuple[str, ...] = ()
        base: Any = node
        while isinstance(base, ast.Attribute):
            base, chain = base.value, (base.attr, *chain)
            if (modules := self.know(base).present) and all(map(gets_class, modules)):
                break
        else:
            if isinstance(base, ast.Call):
                self.expr(base)  # Its own reason says more.
            raise Untranslatable(f"{ast.unparse(node)} has no counterpart in burngen")
        structure, keys = self.program.structure, dict.fromkeys(map(class_of, modules))
        values = [reached(one, chain) for key in keys for one in structure.instances[key]]
        if not self.know(node).samples:
            raise Untranslatable(f"{ast.unparse(node)} does not exist")
        needs = [self.field_value(value, chain[-1]) for value in values if not is_data(value)]
        (name, *others) = {structure.setting(key, chain) for key in keys}
        if others:
            raise Untranslatable(f"the modules here have {chain[-1]} in different forms")
        result = ast.Attribute(self.expr(base), name)
        return needing(result, *((key, chain) for key in keys), *needs)

    def field_value(self, value: Any, hint: str) -> ast.expr:
        if is_live([value]):
            raise Untranslatable(f"{hint} holds a part of the model in a way that no field can")
        is_function = callable(value) and target_of(value) is not None
        node = self.function_value(value, hint) if is_function else self.literal(value)
        self.program.spelled[id(value)] = ast.unparse(node)
        return node

    def _is_long(self, node: ast.expr) -> bool:
        return self.unit.source.lookup(node) is torch.int64

    def _is_record(self, node: ast.expr) -> bool:
        present = self.know(node).present
        return bool(present) and all(is_record(type(one)) for one in present) and is_live(present)

    def _choice(self, node: ast.IfExp) -> ast.expr:
        if (truth := self.truth(node.test)) is not None:
            return self.expr(node.body if truth else node.orelse)
        test, arms = self.test(node.test), []
        for arm in (node.body, node.orelse):
            try:
                with self.perhaps(), self.assuming(node.test, arm is node.body):
                    arms.append(self.expr(arm))
            except Untranslatable as error:
                both_fail = arm is node.orelse and not arms
                if self.before is None or arm in self.unit.needed or both_fail:
                    raise
                when = test if arm is node.body else ast.UnaryOp(ast.Not(), test)
                self.before.append(ast.If(when, [self.left(str(error))], []))
        return ast.IfExp(test, *arms) if len(arms) == 2 else arms[0]

    def _scope(self, node: Any) -> ast.expr:
        env, new = dict(self.env), copy.copy(node)
        try:
            with self.perhaps():
                if isinstance(node, ast.Lambda):
                    new.args = self.parameters(node.args)
                new.generators = []
                for one in getattr(node, "generators", ()):
                    source = self.iterable(one.iter)
                    target = self.bind(one.target, self.know(one.iter).members())
                    tests = [self.expr(test) for test in one.ifs]
                    new.generators.append(ast.comprehension(target, source, tests, 0))
                result: ast.expr = rebuilt(new, self.expr)
                return result
        finally:
            self.env = env

    def parameters(self, node: ast.arguments) -> ast.arguments:
        """Those of a function inside the current one, which may be given anything."""
        new = copy.deepcopy(rebuilt(node, self.expr))
        # It reads the outer names when it is called, by which time they may have other values.
        for name in self.unit.source.reassigned & self.env.keys():
            self.env[name] = self.env[name].loosened(Sure.OPEN)
        for one in ast.walk(new):
            if isinstance(one, ast.arg):
                self.env[one.arg] = Value(Sure.OPEN)
                one.arg, one.annotation = local_name(one.arg), None
        return new


def taken(base: ast.expr, index: ast.expr) -> ast.expr:
    """`base[index]`, without the other half of a pair that a spelling made."""
    match base, index:
        case ast.Tuple([_, _] as pair), ast.Constant(0 | 1 as at):
            if not any(isinstance(one, ast.Starred) for one in pair):
                return pair[bool(at)]
    return ast.Subscript(base, index)


def _is_spelled_out(value: Any, node: ast.expr) -> bool:
    """Whether a value stands in place of the expression that gives it."""
    if isinstance(value, bool | None) or (isinstance(value, str) and isinstance(node, ast.Name)):
        return True
    is_foreign = isinstance(value, torch.dtype | torch.device) or callable(value)
    return is_foreign and not is_live([value])
