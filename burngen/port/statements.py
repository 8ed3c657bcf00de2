"""Translates a function's statements, and leaves out the branches that its settings turn off."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
from typing import Any

import torch

from burngen.port import conditions, printer, tidy
from burngen.port.calls import Calls
from burngen.port.knowledge import EITHER
from burngen.port.mutation import STATE, UNSEEN
from burngen.port.names import local_name
from burngen.port.observe import has
from burngen.port.program import Passed, gist, is_constant, is_foreign, needs_of
from burngen.port.source import definition, parsed
from burngen.port.tidy import Left
from burngen.port.units import Context, is_helper
from burngen.port.values import UNKNOWN, Sure, Untranslatable, Value, is_live

Env = dict[str, Value]

_STARS = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}

# These change speed, precision or the log, and the proof shows that the results stay.
_IDLE_CONTEXTS = re.compile(r"autocast|sdpa?_kernel|record_function|nullcontext")
_NO_GRAD = ("no_grad()", "inference_mode()", "set_grad_enabled(False)")
_IDLE_CALLS = re.compile(
    r"(warnings|logging|logger|torch\.cuda)\..*|.*\.(flatten_parameters|save_for_backward|warn\w*)|print"
)


class Statements(Calls):
    def function(self) -> ast.FunctionDef:
        unit, tree = self.unit, self.unit.source.tree
        self._jumps, unit.returns = list[Env](), []
        if unit.owner is not None and is_helper(unit.owner[0]):
            self.env[tree.args.args[0].arg] = self.seen(tree.args.args[0], Sure.OPEN)
        elif unit.owner is not None:
            self.env[tree.args.args[0].arg] = Value.of(self.program.structure.instances[unit.owner])
            self.env[f"{tree.args.args[0].arg}.training"] = EITHER
        self._enter()
        constants = [x for x in unit.given if is_constant(unit.given[x]) and x not in unit.kept]
        entry, body = dict(self.env), []
        for name in constants:
            start = ast.Assign([ast.Name(name, ast.Store())], ast.Constant(entry[name].only))
            body += self.block([ast.copy_location(start, tree)])
        body, live = tidy.tidied(body + self.block(tree.body[bool(ast.get_docstring(tree)) :]))
        for need in needs_of(ast.Module(body, [])):
            if isinstance(need, Passed):
                self.opened(need.target)
        unread = {name for name in unit.given if local_name(name) not in live} - unit.kept
        unit.parameters = [name for name in unit.given if name not in {*constants, *unread}]
        new = definition("_", body)
        vars(new)["parameters"], new.returns = self._signature(entry), parsed(self._result_type())
        is_torchs = unit.function.__module__.startswith("torch.")
        vars(new)["doc"] = None if is_torchs else ast.get_docstring(tree)
        return new

    def block(self, nodes: list[ast.stmt]) -> list[ast.stmt]:
        found: list[ast.stmt] = []
        outer = self.current, self.before
        for node in nodes:
            self.current, self.before = node, []
            try:
                self.check_mutation(node)
                before, new = self.before, self._statement(node)
                new = before + new
            except Untranslatable as error:
                new = [self._left_whole(node, str(error))]
            if new and (remarks := self.unit.source.remarks.get(node)):
                vars(new[0])["above"] = remarks.above + vars(new[0]).get("above", [])
                vars(new[-1]).setdefault("beside", remarks.beside)
                vars(new[-1]).setdefault("text", self.unit.source.text(node))
            found += new
            if tidy.ends(new):
                if isinstance(last := new[-1], Left):
                    for later in nodes[nodes.index(node) + 1 :]:
                        last.text += self.unit.source.text(later)
                break
        self.current, self.before = outer
        return found

    def left(self, reason: str) -> Left:
        line, source = Left(), self.unit.source
        line.place, line.reason = source.place(self.current), reason
        line.text = [] if self.current.lineno == source.tree.lineno else source.text(self.current)
        return line

    def bind(self, target: ast.expr, value: Value) -> Any:
        match target:
            case ast.Name(name):
                self.env[name] = value
                return ast.Name(local_name(name), ast.Store())
            case ast.Starred(inner):
                return ast.Starred(self.bind(inner, Value(max(value.sure, Sure.TYPED))))
            case ast.Tuple(items) | ast.List(items):
                parts = [_part(value, at, items) for at in range(len(items))]
                return ast.Tuple([*map(self.bind, items, parts)], ast.Store())
            case ast.Attribute(base) | ast.Subscript(base):
                holder = self.know(base)
                if has(self.program.scratch, holder.present, getattr(target, "attr", "")):
                    return self._translated(target)
                if holder.holds(torch.Tensor) and isinstance(target, ast.Subscript):
                    reason = "it assigns to a tensor among others. Give it its own line"
                    raise Untranslatable(reason)
                is_setting = holder.is_exact and holder.present
                if is_setting or holder.holds(torch.nn.Module, torch.Tensor):
                    raise Untranslatable(STATE)
                if isinstance(base, ast.Name) and base.id in self.env:
                    self.env[base.id] = self.env[base.id].loosened(max(value.sure, Sure.TYPED))
        return self._translated(target)

    def _enter(self) -> None:
        """Give each parameter its value. One that stays may get another from the user."""
        unit, tree = self.unit, self.unit.source.tree
        nodes = {one.arg: one for one in ast.walk(tree.args) if isinstance(one, ast.arg)}
        for name, value in unit.given.items():
            if name in unit.kept and value.is_known and not is_live(value.samples):
                value = value.loosened(Sure.OPEN if value.is_none else Sure.TYPED)
            elif not (is_constant(value) or is_foreign(value) or value.holds(torch.nn.Module)):
                value = value.loosened()
            seen = self.seen(nodes.get(name, tree), value.sure, value.samples)
            self.env[name] = value if value.is_exact else seen
        if (kwarg := tree.args.kwarg) and kwarg.arg not in unit.given:
            extras = self.extras[kwarg.arg] = unit.extras()
            known = {name: self.env[name].only for name in extras if self.env[name].is_known}
            self.env[kwarg.arg] = Value.of([known]) if len(known) == len(extras) else UNKNOWN

    def _signature(self, entry: Env) -> list[str]:
        unit, parts = self.unit, []
        if unit.owner is not None:
            parts.append(local_name(unit.source.tree.args.args[0].arg))
        kind = inspect.Parameter
        extras = [kind(name, kind.KEYWORD_ONLY, default=None) for name in unit.extras()]
        for one in sorted([*unit.signature.parameters.values(), *extras], key=lambda one: one.kind):
            if one.name not in unit.parameters:
                continue
            stars = _STARS.get(one.kind.name, "")
            if one.kind is kind.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
                parts.append("*")
            value, default = entry[one.name], ""
            may_default = one.default is not None or len(value.present) < len(value.samples)
            if one.default is not kind.empty and (may_default or " = " in "".join(parts)):
                with contextlib.suppress(Untranslatable):
                    default = f" = {printer.text(self.literal(one.default))}"
                value = Value(value.sure, (*value.samples, one.default))
            annotation = "Any" if stars else self.program.annotation(value)
            parts.append(f"{stars}{local_name(one.name)}: {annotation}{default}")
        return parts

    def _result_type(self) -> str:
        samples = [one for value in self.unit.returns for one in value.samples]
        if not self.unit.returns:
            return "None"
        return self.program.annotation(Value(Sure.TYPED, tuple(samples)))

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.Assign([ast.Subscript(base) as place], value) if self._is_tensor(base):
                return self._update(place, value)
            case ast.AugAssign(ast.Subscript(base) as place, op, value) if self._is_tensor(base):
                return self._update(place, ast.BinOp(place, op, value))
            case ast.Assign([ast.Attribute(base, name)]) if self._is_idle(node, base, name):
                return []
            case ast.Assign(targets, value):
                new = self.expr(value)
                known = self.held(value)
                return [ast.Assign([self.bind(one, known) for one in targets], new)]
            case ast.AugAssign(target, op, value):
                new, old = self.expr(value), self.know(target)
                known = self.know(ast.BinOp(target, op, value))
                if not known.is_exact or old.holds(list):
                    other = self.know(value)
                    wider = other if other.holds(torch.Tensor) and not old.holds(list) else old
                    known = wider.loosened(max(old.sure, other.sure, Sure.TYPED))
                return [ast.AugAssign(self.bind(target, known), op, new)]
            case ast.Expr(ast.Call(func)) if _IDLE_CALLS.fullmatch(ast.unparse(func)):
                return []
            case ast.Expr(ast.Call(func, [test, message])) if ast.unparse(func).endswith("_assert"):
                return self._statement(ast.Assert(test, message))
            case ast.Expr(ast.Constant()) | ast.Pass():
                return []
            case ast.Delete(targets) if all(isinstance(one, ast.Name) for one in targets):
                return []
            case ast.Expr(value):
                return self._effect(value)
            case ast.Return(value):
                result = value and self.expr(value)
                self.unit.returns.append(self._returned(value or ast.Constant(None)))
                return [ast.Return(result)]
            case ast.If():
                return self._branch(node)
            case ast.For() | ast.While():
                return [self._loop(node)]
            case ast.Break() | ast.Continue():
                self._jumps.append(dict(self.env))
                return [type(node)()]
            case ast.With(items, body):
                contexts = [ast.unparse(item.context_expr) for item in items]
                others = [one for one in contexts if not _IDLE_CONTEXTS.search(one)]
                if not others:
                    return self.block(body)
                if all(one.endswith(_NO_GRAD) for one in others):
                    return [ast.With([ast.withitem(parsed("bg.no_grad()"))], self.block(body))]
            case ast.Try(body, handlers, orelse, final):
                # What raised nothing in PyTorch may raise in the port, but cannot go wrong.
                if not any(one.body[0] in self.unit.seen for one in handlers):
                    return self.block(body + orelse + final)
            case ast.Assert(test, message):
                with contextlib.suppress(Untranslatable), self.perhaps():
                    if self.truth(test) is None:
                        return [ast.Assert(self.test(test), *self._messages([message]))]
                return [ast.Raise(parsed("AssertionError"))] if self.truth(test) is False else []
            case ast.Raise(ast.expr() as error):
                return [self._raise(error)]
            case ast.Import() | ast.ImportFrom() if (
                node in self.unit.seen or " torch" in ast.unparse(node)
            ):
                found: dict[str, Any] = {}
                exec(ast.unparse(node), self.unit.source.names, found)
                self.env |= {name: Value.of([value]) for name, value in found.items()}
                return []
            case ast.FunctionDef(decorator_list=[]):
                return [self._inner(node)]
        raise Untranslatable("the port does not translate this kind of statement")

    def _is_tensor(self, node: ast.expr) -> bool:
        return self.know(node).holds(torch.Tensor)

    def _is_idle(self, node: ast.stmt, base: ast.expr, name: str) -> bool:
        """Whether an assignment to an attribute puts back what it had, or is never read."""
        value = self.know(base)
        if not value.holds(torch.nn.Module):
            return value.holds(Context)
        if node in self.unit.needed and not has(self.program.written, value.present, name):
            return True
        is_buffer = any(name in module._buffers for module in value.present)
        return not is_buffer and not has(self.program.read, value.present, name)

    def _update(self, place: ast.Subscript, value: ast.expr) -> list[ast.stmt]:
        base, index, new = self.expr(place.value), self.expr(place.slice), self.expr(value)
        key, tensor = self.know(place.slice), self.know(place.value)
        is_whole = conditions.bools(key) and conditions.ranks(key) == conditions.ranks(tensor)
        if is_whole and conditions.floats(tensor) and self.know(value).holds(int, float):
            changed = ast.Call(ast.Attribute(base, "mask_fill"), [index, new], [])
        else:
            selection = ast.Subscript(ast.Attribute(base, "at"), index)
            changed = ast.Call(ast.Attribute(selection, "set"), [new], [])
        if not isinstance(place.value, ast.Name):
            reason = "it changes a tensor in place that has no name to give a new value"
            raise Untranslatable(reason)
        return [ast.Assign([self.bind(place.value, tensor.loosened())], changed)]

    def _effect(self, node: ast.expr) -> list[ast.stmt]:
        try:
            return [ast.Expr(self._translated(node))]
        except Untranslatable:
            parts = [node.func, *node.args] if isinstance(node, ast.Call) else [node]
            is_fixed = all(x.is_exact and not is_live(x.samples) for x in map(self.know, parts))
            # A library's check of its own settings has passed, and always will.
            if is_fixed and node in self.unit.needed:
                return []
            raise

    def _returned(self, node: ast.expr) -> Value:
        """A tuple's annotation also covers what its members may be in code that did not run."""
        value = self.held(node)
        if not isinstance(node, ast.Tuple) or any(isinstance(x, ast.Starred) for x in node.elts):
            return value
        parts, some = [self.know(one) for one in node.elts], torch.empty((), device="meta")
        other = tuple((one.present or [None if one.is_none else some])[0] for one in parts)
        return Value(value.sure, (*value.samples, other))

    def _branch(self, node: ast.If) -> list[ast.stmt]:
        if (truth := self.truth(node.test)) is not None:
            return self.block(node.body if truth else node.orelse)
        test, start, arms, envs = self.test(node.test), self.env, [], []
        for body in (node.body, node.orelse):
            self.env = dict(start)
            self.assume(node.test, body is node.body)
            arms.append(self.block(body))
            envs += [] if tidy.ends(arms[-1]) else [self.env]
        self.env = _merged(envs or [start])
        return [ast.If(test, *arms)]

    def _loop(self, node: ast.For | ast.While) -> ast.stmt:
        """Translate the body until what it assigns at its end is known at its start."""
        source = self.iterable(node.iter) if isinstance(node, ast.For) else node.test
        members = self.know(node.iter).members() if isinstance(node, ast.For) else UNKNOWN
        outer, count = self._jumps, len(self.unit.returns)
        while True:
            start, self._jumps = dict(self.env), []
            del self.unit.returns[count:]
            if isinstance(node, ast.For):
                new: Any = ast.For(self.bind(node.target, members), source, [], [])
            else:
                with self.perhaps():
                    new = ast.While(self.expr(node.test), [], [])
            new.body = self.block(node.body)
            end = _merged([start, self.env, *self._jumps])
            changed = [name for name in start if gist(start[name]) != gist(end[name])]
            self.env = end | {name: _widened(end[name]) for name in changed}
            if not changed:
                break
        self._jumps, new.orelse = outer, self.block(node.orelse)
        loop: ast.stmt = new
        return loop

    def _raise(self, error: ast.expr) -> ast.stmt:
        kind, messages = (error.func, error.args) if isinstance(error, ast.Call) else (error, [])
        bases: Any = getattr(self.unit.source.lookup(kind), "__mro__", ())
        known = (base.__name__ for base in bases if base.__module__ == "builtins")
        with self.perhaps():
            call = ast.Call(parsed(next(known, "RuntimeError")), self._messages(messages), [])
        return ast.Raise(call if call.args else call.func)

    def _messages(self, nodes: list[Any]) -> list[ast.expr]:
        try:
            return [self.expr(one) for one in nodes if one is not None]
        except Untranslatable:
            return []

    def _inner(self, node: ast.FunctionDef) -> ast.stmt:
        self.env[node.name] = UNKNOWN
        env, returns = dict(self.env), self.unit.returns
        self.unit.returns = []
        with self.perhaps():
            parameters = self.parameters(node.args)
        new = definition(local_name(node.name), self.block(node.body), parameters)
        self.env, self.unit.returns = env, returns
        return new

    def _left_whole(self, node: ast.stmt, reason: str) -> Left:
        line, written = self.left(reason), tidy.names([node], stored=True)
        line.is_needed = node in self.unit.needed
        line.reads = frozenset(map(local_name, tidy.names([node])))
        line.writes = frozenset(map(local_name, written))
        if isinstance(node, ast.Assign) and all(isinstance(x, ast.Name) for x in node.targets):
            line.is_idle = reason not in (UNSEEN, *self.unit.refused.values())
            self.env |= dict.fromkeys(written, self.held(node.value))
        else:
            self.env |= dict.fromkeys(written, UNKNOWN)
        if isinstance(node, ast.Return):
            self.unit.returns.append(UNKNOWN)
        return line


def _part(value: Value, at: int, targets: list[ast.expr]) -> Value:
    """What one of several targets gets."""
    stars = [position for position, one in enumerate(targets) if isinstance(one, ast.Starred)]
    if not value.holds(list, tuple, torch.nn.ModuleList, torch.nn.Sequential) or at in stars:
        return value.members() if value.holds(torch.Tensor) else UNKNOWN
    index = at - len(targets) if stars and at > stars[0] else at
    return Value.of((one[index] for one in value.present if len(one) > at), value.sure)


def _merged(envs: list[Env]) -> Env:
    merged: Env = {}
    for env in envs:
        for name, value in env.items():
            merged[name] = value if merged.get(name, value) is value else merged[name].joined(value)
    return merged


def _widened(value: Value) -> Value:
    """A counter would have ever more values. Modules are few."""
    return value if value.holds(torch.nn.Module) else value.loosened()
