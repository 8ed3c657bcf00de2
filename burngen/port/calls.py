"""Translates a call by what it calls: PyTorch's functions and methods, einops', and Python's."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from burngen.port import conditions, layers, patterns, spellings
from burngen.port.callees import PASSED_ON, Callees, Keywords, bind
from burngen.port.knowledge import is_among
from burngen.port.mutation import STATE
from burngen.port.program import Passed, needing, parameters_of
from burngen.port.source import parsed, qualified
from burngen.port.spellings import Given
from burngen.port.units import DICTS, LISTS, Target, target_of, unbound
from burngen.port.values import Sure, Untranslatable, Value, is_record
from burngen.scaffold.expressions import spelled

_CHANGING = ("add", "append", "clear", "extend", "insert", "pop", "popleft", "remove", "update")
_CONTAINERS = (list, tuple, dict, set, str)
_OWN_METHODS = (*_CONTAINERS, int, float, np.ndarray, np.number, *LISTS, *DICTS)
_ATTENTION = torch.nn.functional.scaled_dot_product_attention
_ITERATING = (enumerate, iter, len, list, reversed, tuple, zip)


class Calls(Callees):
    def call(self, node: ast.Call) -> ast.expr:
        self.check_mutation(node, node.args if self._may_change_input(node) else ())
        args, keywords = self._arguments(node)
        if isinstance(node.func, ast.Attribute) and (found := self._method(node, args, keywords)):
            return found
        value = self.know(node.func)
        callees = [unbound(one) for one in value.present]
        if callees and all(isinstance(one, torch.nn.Module) for one in callees):
            is_named = isinstance(node.func, ast.Attribute) and callees != value.present
            return self._layer(vars(node.func)["value"] if is_named else node.func, callees, node)
        targets = [target for one in callees if (target := target_of(one))]
        if targets and all(target.owner is not None for target in targets):
            return self._own_method(node, targets)
        if value.is_known:
            return self._function(node, callees[0], args, keywords)
        if not callees and not isinstance(node.func, ast.Name):
            raise Untranslatable(f"nothing is known of {ast.unparse(node.func)}")
        return self._passed(self.expr(node.func), args, keywords)

    def function_value(self, function: Any, hint: str = "") -> ast.expr:
        if isinstance(function, ast.Attribute):
            targets = [target_of(one) for one in self.know(function).present]
            if None in targets:
                raise Untranslatable(f"{function.attr} has no counterpart in burngen")
            passed = [Passed(target) for target in targets if target]
            units = [self.program.units[one.target] for one in passed]
            method = ast.Attribute(self.expr(function.value), self.program.function_name(units[0]))
            return needing(method, *units, *passed)
        if (target := target_of(function)) is None:
            x = Given(PASSED_ON, lambda: parsed("x"))
            with self.perhaps():
                match body := self._row(function, [x], {}):
                    case ast.Call(ast.Attribute(ast.Name("F" | "xp")) as plain, [ast.Name()], []):
                        return plain
            return parsed(f"lambda x: {ast.unparse(body)}")
        unit = self.program.units[target]
        name = needing(parsed(self.program.function_name(unit, hint)), unit, Passed(target))
        constants = {key: ast.Constant(one) for key, one in target.keywords.items()}
        keywords: Keywords = {key: one for key, one in constants.items() if key in unit.parameters}
        if not keywords and not target.args:
            return name
        args = [*map(ast.Constant, target.args)]
        call = self._passed(parsed("functools.partial"), args, keywords)
        call.args.insert(0, name)
        return call

    def _spelled(self, names: list[str], args: Sequence[ast.expr], keywords: Keywords) -> ast.expr:
        named = {key: self.given(one) for key, one in keywords.items()}
        return spellings.spelled(names, self._singly(names, args), named, self.shared)

    def _singly(self, names: list[str], args: Sequence[ast.expr]) -> list[Given]:
        """`*pair` becomes `pair[0], pair[1]`, unless the function takes any number of arguments."""
        rows = [row for name in names for row in spellings.table()[name]]
        takes_any = any(re.search(r"\*\w", row.parameters) for row in rows)
        found: list[ast.expr] = []
        for one in args:
            is_nested = conditions.sequence(self.given(one).value)
            if (takes_any and not is_nested) or not isinstance(one, ast.Starred):
                found.append(one)
                continue
            lengths = {len(x) for x in self.know(one).present if hasattr(x, "__len__")}
            if len(lengths) != 1:
                raise Untranslatable(f"the length of {ast.unparse(one.value)} is not known")
            found += [ast.Subscript(one.value, ast.Constant(at)) for at in range(lengths.pop())]
        return [*map(self.given, found)]

    def _row(self, function: Any, args: list[Given], keywords: dict[str, Given]) -> ast.expr:
        if isinstance(function, functools.partial):
            first = [self.given(ast.Constant(one)) for one in function.args]
            named = {key: self.given(ast.Constant(x)) for key, x in function.keywords.items()}
            return self._row(function.func, first + args, named | keywords)
        if not (names := spellings.names_of(function)):
            name = getattr(function, "__name__", type(function).__name__)
            raise Untranslatable(f"{name} has no spelling in burngen")
        return spellings.spelled(names, args, keywords, self.shared)

    def _method(self, node: Any, args: list[ast.expr], keywords: Keywords) -> ast.expr | None:
        """None unless it is a method of a tensor or of one of Python's own values."""
        receiver, name = node.func.value, node.func.attr
        value, names = self.know(receiver).having(name), spellings.method_names(name)
        extras = self.extras.get(ast.unparse(receiver))
        if extras is not None and name in ("get", "pop"):
            key, default = [*args, ast.Constant(None)][:2]
            if (found := self.know(key)).is_known and not self.know(default).present:
                return self.expr(ast.Name(found.only) if found.only in extras else default)
        if value.holds(torch.Tensor) or (not value.present and names):
            if not names:
                raise Untranslatable(f"Tensor.{name} has no spelling in burngen")
            return self._spelled(names, [receiver, *args], keywords)
        kinds = {f"{type(one).__name__}.{name}" for one in value.present}
        if len(kinds) == 1 and kinds <= spellings.table().keys():
            return self._spelled(list(kinds), [receiver, *args], keywords)
        if name == "children" and value.holds(torch.nn.Sequential, *LISTS):
            return self.iterable(receiver)
        if name == "children" and len({tuple(one._modules) for one in value.present}) == 1:
            children = value.present[0]._modules
            return self.expr(ast.List([ast.Attribute(receiver, child) for child in children]))
        if name == "to_tuple" and self._is_record(receiver):
            return ast.Call(parsed("tuple"), [self.expr(receiver)], [])
        is_own = value.holds(*_OWN_METHODS) and not value.holds(torch.nn.Module)
        if is_own and name in _CHANGING and isinstance(receiver, ast.Attribute) and value.is_exact:
            raise Untranslatable(STATE)
        is_view = value.holds(*DICTS) and name in ("items", "keys", "values")
        is_unseen = not value.present and any(hasattr(kind, name) for kind in _CONTAINERS)
        if not (is_own or is_view or is_unseen):
            return None
        if name in _CHANGING and isinstance(receiver, ast.Name) and receiver.id in self.env:
            sure = max([Sure.TYPED, *(self.know(one).sure for one in args)])
            self.env[receiver.id] = self.env[receiver.id].loosened(sure)
        return self._passed(ast.Attribute(self.iterable(receiver), name), args, keywords)

    def _function(
        self, node: ast.Call, callee: Any, args: list[ast.expr], keywords: Keywords
    ) -> ast.expr:
        if callee is getattr or callee is hasattr:
            if not self.know(args[1]).is_known:
                if not self.know(node).holds(torch.nn.Module, torch.Tensor):
                    raise Untranslatable("the attribute's name is not fixed")
                return self._passed(parsed("getattr"), args, keywords)
            member = ast.Attribute(args[0], self.know(args[1]).only, ast.Load())
            if callee is hasattr:
                return ast.Compare(self._attribute_of(member), [ast.IsNot()], [ast.Constant(None)])
            return self.expr(member if self.know(member).samples else args[-1])
        is_literal = not keywords and all(isinstance(x, ast.Constant | ast.UnaryOp) for x in args)
        if callee is int and {type(x) for one in args for x in self.know(one).samples} == {int}:
            return self.expr(args[0])  # An export's size is no `int`.
        if callee in (dict, float, list) and is_literal and (made := self.know(node)).is_known:
            return self.literal(made.only)
        is_size = callee is len and self.know(args[0]).holds(torch.Tensor)
        if is_among(callee, _ITERATING) and not is_size:
            call = self._passed(self.literal(callee), [], keywords)
            call.args = [self.iterable(one) for one in args]
            if callee is zip and not keywords and len(args) > 1:
                call.keywords.append(ast.keyword("strict", ast.Constant(False)))
            return call
        if callee is map and self.know(args[0]).holds(torch.nn.Module):
            units = [x for one in self.know(args[0]).present for x in self.reach(one, PASSED_ON)]
            return needing(self._passed(parsed("map"), args, keywords), *units)
        inner = callee.func if isinstance(callee, functools.partial) else callee
        names = spellings.names_of(inner)
        if not names and (target := target_of(callee)):
            args = [*map(ast.Constant, target.args), *args]
            keywords = {key: ast.Constant(one) for key, one in target.keywords.items()} | keywords
            units, args, keywords = self._bound([Target(target.function)], args, keywords)
            hint = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            name = parsed(self.program.function_name(units[0], hint))
            return needing(self._passed(name, args, keywords), *units)
        is_einops = qualified(callee).startswith("einops")
        if is_einops and (found := self._einops(callee.__name__, args, keywords)):
            return found
        if isinstance(callee, type) and (made := self.know(node)).holds(torch.nn.Module):
            return self._new_layer(made, [*args, *keywords.values()])
        if is_record(callee):
            return self._record(callee, args, keywords)
        if names:
            named = {key: self.given(one) for key, one in keywords.items()}
            if inner is _ATTENTION and "is_causal" in named:
                named["is_causal"] = self.given(self._causal(keywords["is_causal"], args[:1]))
            return self._row(callee, self._singly(names, args), named)
        if qualified(inner).startswith("torch"):
            raise Untranslatable(f"{ast.unparse(node.func)} has no spelling in burngen")
        match call := self._passed(self.literal(callee), args, keywords):
            case ast.Call(ast.Name("map"), [ast.Lambda(ast.arguments(args=[x]), body), source]):
                loop = ast.comprehension(ast.Name(x.arg, ast.Store()), source, [], 0)
                return ast.GeneratorExp(body, [loop])
        return call

    def _new_layer(self, made: Value, settings: list[ast.expr]) -> ast.expr:
        """As in `nn.Softmax(dim=-1)(x)`."""
        layer, is_fixed = made.present[0], all(self.know(one).is_known for one in settings)
        if not is_fixed or not (twin := layers.twin(layer)) or layer.state_dict():
            raise Untranslatable(f"it makes a {type(layer).__name__}. Make that in __init__")
        return parsed(str(spelled(twin)))

    def _einops(self, name: str, args: list[ast.expr], keywords: Keywords) -> ast.expr | None:
        """None where einops' own function must serve, as for a pattern that is not fixed."""
        values = [self.know(one) for one in args]
        if name == "einsum" and values[-1].is_known:
            equation = ast.Constant(patterns.equation(values[-1].only))
            return self._passed(parsed("bg.einsum"), [equation, *args[:-1]], {})
        values += [self.know(keywords[key]) for key in ("pattern", "reduction") if key in keywords]
        texts = [one.only for one in values[1:] if one.is_known and one.holds(str)]
        if name not in ("rearrange", "repeat", "reduce") or len(texts) != len(values) - 1:
            return None
        ranks = conditions.ranks(values[0]) if conditions.tensor(values[0]) else set()
        lacks_rank = "..." in texts[0] and len(ranks) != 1
        if lacks_rank or values[0].holds(list, tuple) or "*" in "".join(keywords):
            return None
        text = patterns.spelling(texts[0], max(ranks, default=0), keywords, texts[-1])
        given = {key: self.given(one) for key, one in {**keywords, "_x": args[0]}.items()}
        return spellings.filled(text, given, self.shared)

    def _causal(self, node: ast.expr, query: list[ast.expr]) -> ast.expr:
        """Without `length > 1`, which changes nothing for one query and stops an export."""
        lengths = {one.shape[-2] for x in query for one in self.know(x).present}
        match node:
            case ast.BoolOp(ast.And(), [other, ast.Compare(size, [ast.Gt()], [ast.Constant(1)])]):
                return other if lengths and set(self.know(size).samples) == lengths else node
        return node

    def _record(self, cls: type, args: list[ast.expr], keywords: Keywords) -> ast.expr:
        record = self.program.record(cls)
        if hasattr(cls, "__post_init__") and not record.skips_none:
            raise Untranslatable(f"{cls.__name__} has a __post_init__. Put that in the method")
        bound = bind(parameters_of(cls), args, keywords, cls.__name__).arguments
        for name, node in bound.items():
            self.program.give(record, name, self.know(node))
        if record.skips_none:
            args, keywords = [], {k: x for k, x in bound.items() if not self.know(x).is_none}
        return needing(self._passed(parsed(record.name), args, keywords), record)
