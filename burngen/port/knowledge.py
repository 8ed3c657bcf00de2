"""What is known of an expression before the port runs, from the settings and from what was seen."""

from __future__ import annotations

import ast
import builtins
import contextlib
import copy
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from burngen import containers
from burngen.port.observe import has
from burngen.port.program import Program
from burngen.port.units import Unit, is_helper, target_of
from burngen.port.values import UNKNOWN, Sure, Untranslatable, Value, is_live

N = TypeVar("N", bound=ast.AST)

# A port runs wherever burngen puts it, and its branches go as on the CPU.
_PLACEMENT = {"is_cuda": Value.of([False]), "is_nested": Value.of([False])}
_PLACEMENT["device"] = Value.of([torch.device("cpu")], Sure.TYPED)
_TYPE_TESTS = (isinstance, hasattr, callable, inspect.isfunction, torch.is_tensor)
_PURE = functools.partial, torch.jit.is_scripting, torch.jit.is_tracing, torch.compiler.is_compiling
_ARRANGING = "dict enumerate getattr len list range reversed slice super tuple type zip"
_COMPUTING = "abs all any bool float int max min round sorted str sum"
_VIEWS = ("items", "keys", "values", "get", "children", "named_children")
_UNSTEADY = ("random", "time", "numpy.random", "datetime")
EITHER = Value.of([True, False])
_MOST_CASES = 4096
SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def rebuilt(node: N, change: Callable[[ast.expr], ast.expr]) -> N:
    """A copy with each operand changed."""

    def changed(child: Any) -> Any:
        if isinstance(child, ast.Starred | ast.keyword | ast.FormattedValue):
            return rebuilt(child, change)
        is_text = isinstance(node, ast.JoinedStr) or child is getattr(node, "format_spec", node)
        if is_text and isinstance(child, ast.expr):
            return rebuilt(child, change)
        return change(child) if isinstance(child, ast.expr) else child

    new = copy.copy(node)
    for name, child in ast.iter_fields(node):
        setattr(new, name, [*map(changed, child)] if isinstance(child, list) else changed(child))
    return new


class Knowledge:
    """`env` has the value of each local name, at the statement that is being translated."""

    def __init__(self, program: Program, unit: Unit) -> None:
        self.program, self.unit = program, unit
        self.env: dict[str, Value] = {}

    def know(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value):
                return Value.of([value])
            case ast.Name(name) if name in self.env:
                own = self.env[name]
                return own if own.is_exact else self.seen(node, own.sure, own.samples)
            case ast.Name(name):
                is_global = name in self.unit.source.names and name not in self.unit.source.locals
                return Value.of([self.unit.source.names[name]]) if is_global else UNKNOWN
            case ast.NamedExpr(_, value) | ast.Starred(value):
                return self.know(value)
            case ast.Attribute():
                return self._attribute(node)
            case ast.IfExp(test, body, orelse):
                if (truth := self.truth(test)) is not None:
                    return self.know(body if truth else orelse)
                with self.assuming(test, True):
                    first = self.know(body)
                with self.assuming(test, False):
                    return first.joined(self.know(orelse))
            case ast.BoolOp():
                return functools.reduce(Value.joined, map(self.know, self.deciding(node)))
            case ast.UnaryOp(ast.Not(), operand) if (truth := self.truth(operand)) is not None:
                return Value.of([not truth])
        return self.seen(node, Sure.OPEN) if isinstance(node, SCOPES) else self._operation(node)

    def truth(self, node: ast.expr) -> bool | None:
        """What a test gives, if the settings decide it."""
        if not isinstance(node, ast.BoolOp):
            return self.know(node).truth()
        truths, decisive = [self.truth(one) for one in node.values], isinstance(node.op, ast.Or)
        return decisive if decisive in truths else None if None in truths else not decisive

    def deciding(self, node: ast.BoolOp) -> list[ast.expr]:
        """The operands of an `and` or an `or` that may be its result."""
        found, decisive = [], isinstance(node.op, ast.Or)
        for operand in node.values[:-1]:
            if (truth := self.truth(operand)) is not (not decisive):
                found.append(operand)
            if truth is decisive:
                return found
        return [*found, node.values[-1]]

    def assume(self, test: ast.expr, truth: bool) -> None:
        """Take into account what a test that has gone this way says of a name or the mode."""
        match test:
            case ast.Attribute(_, "training") if ast.unparse(test) in self.env:
                self.env[ast.unparse(test)] = Value.of([truth])
            case ast.UnaryOp(ast.Not(), operand):
                self.assume(operand, not truth)
            case ast.BoolOp(op, values):
                unsure = [one for one in values if self.truth(one) is None]
                if truth == isinstance(op, ast.And) or len(unsure) == 1:
                    for one in unsure:
                        self.assume(one, truth)
            case ast.Compare(ast.Name(name), [kind], [ast.Constant(None)]):
                if name in self.env and isinstance(kind, ast.IsNot if truth else ast.Is):
                    self.env[name] = Value.of(self.env[name].present, self.env[name].sure)

    @contextlib.contextmanager
    def assuming(self, test: ast.expr, truth: bool) -> Iterator[None]:
        env, self.env = self.env, dict(self.env)
        self.assume(test, truth)
        try:
            yield
        finally:
            self.env = env

    def seen(self, node: ast.AST, sure: Sure, others: tuple[Any, ...] = ()) -> Value:
        return Value.of([*self.unit.seen.get(node, {}).values(), *others], sure)

    def held(self, node: ast.expr) -> Value:
        """The value that a name gets from `node`. A list or a dict may get anything later."""
        value = self.know(node)
        is_setting = value.is_exact and isinstance(node, ast.Attribute | ast.Name | ast.Subscript)
        can_change = any(isinstance(one, list | dict | set) for one in value.samples)
        return value.loosened(Sure.OPEN) if can_change and not is_setting else value

    def _attribute(self, node: ast.Attribute) -> Value:
        base, name = self.know(node.value).having(node.attr), node.attr
        if name in _PLACEMENT and (base.holds(torch.Tensor) or not base.present):
            # That of `next(self.parameters())` is the default device, which needs no spelling.
            is_own = ast.unparse(node.value).startswith("next(")
            return Value.of(_PLACEMENT[name].samples) if is_own else _PLACEMENT[name]
        if base.holds(torch.nn.Module) and name == "training":
            return self.env.get(ast.unparse(node), EITHER)
        if has(self.program.written, base.present, name):
            return self.seen(node, Sure.OPEN)
        values = tuple(_results(lambda one: getattr(one, name), [base]))
        if base.holds(torch.Tensor) and (name not in ("shape", "ndim") or not base.is_exact):
            return self.seen(node, Sure.TYPED, () if node in self.unit.seen else values)
        is_exact = base.is_exact or base.holds(torch.device)
        return Value.of(values) if is_exact else self.seen(node, base.sure, values)

    def _operation(self, node: ast.expr) -> Value:
        operands: list[Value] = []

        def parameter(operand: ast.expr) -> ast.expr:
            operands.append(self.know(operand))
            index = ast.Constant(len(operands) - 1)
            return ast.Subscript(ast.Name("case", ast.Load()), index, ast.Load())

        body = rebuilt(node, parameter)
        vars(body)["ctx"] = ast.Load()  # The target of `+=` is read too.
        sure = max([Sure.EXACT, *(one.sure for one in operands)])
        callees = operands[0].samples if isinstance(node, ast.Call) else ()
        if self._can_compute(node, operands, sure):
            code = compile(ast.fix_missing_locations(ast.Expression(body)), "<port>", "eval")
            return Value.of(_results(lambda *case: eval(code, {"case": case}), operands))
        if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
            base = operands[0]
            if base.is_exact and not base.holds(torch.Tensor):
                each = [one.values() if hasattr(one, "values") else one for one in base.present]
                return Value.of(each).members()
            if node not in self.unit.seen and base.holds(list, tuple):
                return base.members()
        if isinstance(node, ast.Call) and _is_steady(operands) and node in self.unit.needed:
            result = self.seen(node, Sure.EXACT)
            if result.is_known and not is_live(result.samples):
                return result
        try:
            units = [self.program.units[target] for x in callees if (target := target_of(x))]
        except Untranslatable:
            return self.seen(node, Sure.OPEN)
        if units:
            return self._result(node, units, max(sure, Sure.TYPED))
        result = self.seen(node, Sure.TYPED)
        is_tensor = result.holds(torch.Tensor) and len(result.present) == len(result.samples)
        is_item = isinstance(node, ast.Subscript) and not operands[0].holds(torch.Tensor)
        if is_tensor and not is_item and not _is_python(callees):
            return result  # PyTorch's own operations give tensors, whatever they are given.
        # What a container gives may depend on an input in a way that no run has shown.
        is_chosen = _is_python(callees) or (is_item and not operands[1].is_exact)
        is_mixed = any(len(set(map(type, one.samples))) > 1 for one in operands)
        return self.seen(node, Sure.OPEN if is_chosen or is_mixed else max(sure, Sure.TYPED))

    def _result(self, node: ast.expr, units: list[Unit], sure: Sure) -> Value:
        returns = [value for unit in units for value in unit.returns] or [UNKNOWN]
        anywhere = functools.reduce(Value.joined, returns)
        if anywhere.is_known and not is_live(anywhere.samples):
            return anywhere
        # A function with one `return` gives each caller the type that was seen there.
        is_plain = len(returns) == len(units) and node in self.unit.seen
        return self.seen(node, max(sure, anywhere.sure), () if is_plain else anywhere.samples)

    def _can_compute(self, node: ast.expr, operands: list[Value], sure: Sure) -> bool:
        if sure is Sure.OPEN or math.prod(len(one.samples) for one in operands) > _MOST_CASES:
            return False
        match node:
            case ast.Compare(_, [ast.Is() | ast.IsNot()]) if operands[1].is_none:
                return True
            case ast.Call() if operands[0].is_known and is_among(operands[0].only, _TYPE_TESTS):
                # The user may pass a number or a list where the example has a tensor.
                is_input = operands[1].holds(torch.Tensor) and not self.unit.source.is_installed
                kinds = containers.leaves([one.samples for one in operands[2:]] or torch.Tensor)
                may_differ = any(kind in (torch.Tensor, int, float, list, tuple) for kind in kinds)
                if is_input and may_differ and not operands[1].is_exact:
                    return False
                return all(one.is_exact for one in operands[2:])
            case ast.Yield() | ast.YieldFrom() | ast.Await():
                return False
        samples = [one for operand in operands for one in operand.samples]
        if sure is not Sure.EXACT or any(isinstance(one, torch.Tensor) for one in samples):
            return False
        if not isinstance(node, ast.Call):
            return True
        names = _ARRANGING if is_live(samples) else f"{_ARRANGING} {_COMPUTING}"
        return all(_is_pure(callee, names.split()) for callee in operands[0].samples)


def is_among(value: Any, options: tuple[Any, ...]) -> bool:
    """By identity, since the user's objects may compare in any way."""
    return any(value is option for option in options)


def _is_python(callees: tuple[Any, ...]) -> bool:
    """Whether it may be a builtin or a container's method, which passes on what it holds."""
    owners = [getattr(callee, "__self__", None) for callee in callees]
    return any(owner is builtins or isinstance(owner, list | dict) for owner in owners)


def _is_pure(callee: Any, names: list[str]) -> bool:
    owner = getattr(callee, "__self__", None)
    if owner is math or isinstance(owner, str) or is_among(callee, _PURE):
        return True
    if isinstance(owner, dict | torch.nn.Module):
        return callee.__name__ in _VIEWS and target_of(callee) is None
    return any(callee is getattr(builtins, name) for name in names)


def _is_steady(operands: list[Value]) -> bool:
    """Whether a call has the same arguments each time, and so the result that was seen."""
    if not all(one.is_known and not is_live(one.samples) for one in operands):
        return False
    if is_helper(callee := operands[0].only) and target_of(callee):
        return False
    owner = getattr(callee, "__self__", None)
    homes = filter(None, map(inspect.getmodule, (callee, type(owner), owner)))
    return not any(home.__name__.startswith(_UNSTEADY) for home in homes)


def _results(function: Callable[..., Any], operands: list[Value]) -> Iterator[Any]:
    """Its result for each combination of samples. One that raises here would raise in a run too."""
    for case in itertools.product(*(one.samples for one in operands)):
        try:
            result = function(*case)
            yield list(result) if isinstance(result, Iterator) else result
        except Exception:
            continue
