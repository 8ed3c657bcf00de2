"""Translates calls: of PyTorch's functions, of layers, of the user's own code, and of Python's."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from burngen.port import attention, conditions, layers, patterns, spellings
from burngen.port.expressions import Expressions, parsed
from burngen.port.mutation import STATE
from burngen.port.names import local_name
from burngen.port.program import Passed, needing, parameters_of
from burngen.port.source import qualified
from burngen.port.spellings import Given
from burngen.port.units import (
    DICTS,
    LISTS,
    Target,
    Unit,
    class_of,
    gets_class,
    is_chain,
    is_helper,
    target_of,
)
from burngen.port.values import UNKNOWN, Sure, Untranslatable, Value, is_data, is_record
from burngen.scaffold.expressions import spelled

Keywords = dict[str, ast.expr]

CHANGING = ("add", "append", "clear", "extend", "insert", "pop", "popleft", "remove", "update")
_CONTAINERS = (list, tuple, dict, set, str)
_OWN_METHODS = (*_CONTAINERS, int, float, np.ndarray, np.number, *LISTS, *DICTS)
_ITERATING = (enumerate, iter, len, list, reversed, tuple, zip)
_PASSED_ON = Value(Sure.TYPED)
"""The result of a layer, of which its taker has the samples."""


class Calls(Expressions):
    def call(self, node: ast.Call) -> ast.expr:
        if node in self.unit.refused:
            raise Untranslatable(self.unit.refused[node])
        args, keywords = self._arguments(node)
        if isinstance(node.func, ast.Attribute) and (found := self._method(node, args, keywords)):
            return found
        value = self.know(node.func)
        callees = [_unbound(one) for one in value.present]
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
            x = Given(_PASSED_ON, lambda: parsed("x"))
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
        call = self._passed(
            parsed("functools.partial"), [*map(ast.Constant, target.args)], keywords
        )
        call.args.insert(0, name)
        return call

    def reach(self, module: Any, value: Value) -> list[Unit]:
        """The methods that run when a layer is called on one value, as in a Sequential."""
        if is_chain(module):
            inputs = [value, *[_PASSED_ON] * len(module)]
            return [
                unit for one, x in zip(module, inputs, strict=False) for unit in self.reach(one, x)
            ]
        if not gets_class(module):
            return []
        unit = self.program.units[target := self._target(module)]
        first = [one for one in ast.walk(unit.source.tree.args) if isinstance(one, ast.arg)][1:2]
        seen = [x for one in first for x in unit.seen.get(one, {}).values()]
        self.env["<input>"] = Value.of([*value.samples, *seen], max(value.sure, Sure.TYPED))
        units, *_ = self._bound([target], [ast.Name("<input>")], {})
        del self.env["<input>"]
        return units

    def _arguments(self, node: ast.Call) -> tuple[list[ast.expr], Keywords]:
        """With the function's own `**kwargs` written out. Another `**` has stars as its key."""
        args = [x for x in node.args if not (isinstance(x, ast.Starred) and self._is_empty(x))]
        keywords: Keywords = {}
        for one in node.keywords:
            if one.arg is None and (names := self.extras.get(ast.unparse(one.value))) is not None:
                keywords |= {name: ast.Name(name, ast.Load()) for name in names}
            elif (
                one.arg is None
                and (value := self.know(one.value)).is_known
                and is_data(value.samples)
            ):
                keywords |= {key: ast.Constant(item) for key, item in value.samples[0].items()}
            else:
                keywords[one.arg or "*" * (len(keywords) + 1)] = one.value
        return args, keywords

    def _is_empty(self, node: ast.expr) -> bool:
        value = self.know(node)
        return value.holds(tuple, dict) and value.truth() is False

    def _passed(self, func: ast.expr, args: Sequence[ast.expr], keywords: Keywords) -> ast.Call:
        named = [ast.keyword(key.strip("*") or None, self.expr(x)) for key, x in keywords.items()]
        return ast.Call(func, [self.given(one).spell() for one in args], named)

    def _spelled(self, names: list[str], args: Sequence[ast.expr], keywords: Keywords) -> ast.expr:
        named = {key: self.given(one) for key, one in keywords.items()}
        return spellings.spelled(names, self._singly(names, args), named, self.shared)

    def _singly(self, names: list[str], args: Sequence[ast.expr]) -> list[Given]:
        """`*pair` becomes `pair[0], pair[1]`, unless the function takes any number of arguments."""
        takes_any = any(
            re.search(r"\*\w", row.parameters) for x in names for row in spellings.table()[x]
        )
        found: list[ast.expr] = []
        for one in args:
            is_nested = conditions.sequence(self.given(one).value)
            if (takes_any and not is_nested) or not isinstance(one, ast.Starred):
                found.append(one)
            elif (
                len(lengths := {len(x) for x in self.know(one).present if hasattr(x, "__len__")})
                == 1
            ):
                found += [
                    ast.Subscript(one.value, ast.Constant(at), ast.Load())
                    for at in range(lengths.pop())
                ]
            else:
                raise Untranslatable(f"the length of {ast.unparse(one.value)} is not known")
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
        value, names = self.know(receiver), spellings.method_names(name)
        if (extras := self.extras.get(ast.unparse(receiver))) is not None and name in (
            "get",
            "pop",
        ):
            key, default = [*args, ast.Constant(None)][:2]
            if (found := self.know(key)).is_known and not self.know(default).present:
                return self.expr(
                    ast.Name(found.samples[0]) if found.samples[0] in extras else default
                )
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
            return self.expr(
                ast.List([ast.Attribute(receiver, x) for x in value.present[0]._modules])
            )
        if name == "to_tuple" and self._is_record(receiver):
            return ast.Call(parsed("tuple"), [self.expr(receiver)], [])
        is_own = value.holds(*_OWN_METHODS) and not value.holds(torch.nn.Module)
        if is_own and name in CHANGING and isinstance(receiver, ast.Attribute):
            raise Untranslatable(STATE)
        is_view = value.holds(*DICTS) and name in ("items", "keys", "values")
        is_unseen = not value.present and any(hasattr(kind, name) for kind in _CONTAINERS)
        if not (is_own or is_view or is_unseen):
            return None
        if name in CHANGING and isinstance(receiver, ast.Name) and receiver.id in self.env:
            sure = max([Sure.TYPED, *(self.know(one).sure for one in args)])
            self.env[receiver.id] = self.env[receiver.id].loosened(sure)
        return self._passed(ast.Attribute(self.iterable(receiver), name), args, keywords)

    def _function(
        self, node: ast.Call, callee: Any, args: list[ast.expr], keywords: Keywords
    ) -> ast.expr:
        if (callee is getattr or callee is hasattr) and self.know(args[1]).is_known:
            member = ast.Attribute(args[0], self.know(args[1]).samples[0], ast.Load())
            if callee is hasattr:
                return ast.Compare(self._attribute_of(member), [ast.IsNot()], [ast.Constant(None)])
            return self.expr(member if self.know(member).samples else args[-1])
        if callee is getattr and self.know(node).holds(torch.nn.Module, torch.Tensor):
            return self._passed(parsed("getattr"), args, keywords)
        if callee is getattr or callee is hasattr:
            raise Untranslatable("the attribute's name is not fixed")
        is_literal = (
            all(isinstance(one, ast.Constant | ast.UnaryOp) for one in args) and not keywords
        )
        if callee in (dict, float, list) and is_literal and (made := self.know(node)).is_known:
            return self.literal(made.samples[0])
        if any(callee is one for one in _ITERATING) and not self._is_size(callee, args):
            call = self._passed(self.literal(callee), [], keywords)
            call.args = [self.iterable(one) for one in args]
            if callee is zip and not keywords and len(args) > 1:
                call.keywords.append(ast.keyword("strict", ast.Constant(False)))
            return call
        if callee is map and self.know(args[0]).holds(torch.nn.Module):
            units = [x for one in self.know(args[0]).present for x in self.reach(one, _PASSED_ON)]
            return needing(self._passed(parsed("map"), args, keywords), *units)
        inner = callee.func if isinstance(callee, functools.partial) else callee
        if not spellings.names_of(inner) and (target := target_of(callee)):
            constants: Keywords = {key: ast.Constant(one) for key, one in target.keywords.items()}
            args = [*map(ast.Constant, target.args), *args]
            units, args, keywords = self._bound(
                [Target(target.function)], args, constants | keywords
            )
            hint = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            name = parsed(self.program.function_name(units[0], hint))
            return needing(self._passed(name, args, keywords), *units)
        if qualified(callee).startswith("einops") and (
            found := self._einops(callee.__name__, args, keywords)
        ):
            return found
        if (made := self.know(node)).holds(torch.nn.Module):
            return self._new_layer(made, [*args, *keywords.values()])
        if is_record(callee):
            return self._record(callee, args, keywords)
        if spellings.names_of(inner) or qualified(inner).startswith("torch"):
            named = {key: self.given(one) for key, one in keywords.items()}
            if not spellings.names_of(inner):
                raise Untranslatable(f"{ast.unparse(node.func)} has no spelling in burngen")
            if callee is torch.nn.functional.scaled_dot_product_attention and "is_causal" in named:
                named["is_causal"] = self.given(self._causal(keywords["is_causal"], args[:1]))
            return self._row(callee, self._singly(spellings.names_of(inner), args), named)
        return self._passed(self.literal(callee), args, keywords)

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
            equation = ast.Constant(patterns.equation(values[-1].samples[0]))
            return self._passed(parsed("bg.einsum"), [equation, *args[:-1]], {})
        values += [self.know(keywords[key]) for key in ("pattern", "reduction") if key in keywords]
        texts = [one.samples[0] for one in values[1:] if one.is_known and one.holds(str)]
        if name not in ("rearrange", "repeat", "reduce") or len(texts) != len(values) - 1:
            return None
        ranks = conditions.ranks(values[0]) if conditions.tensor(values[0]) else set()
        if (
            ("..." in texts[0] and len(ranks) != 1)
            or values[0].holds(list, tuple)
            or "*" in "".join(keywords)
        ):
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

    def _is_size(self, callee: Any, args: list[ast.expr]) -> bool:
        return callee is len and self.know(args[0]).holds(torch.Tensor)

    def _record(self, cls: type, args: list[ast.expr], keywords: Keywords) -> ast.expr:
        record = self.program.record(cls)
        try:
            bound = parameters_of(cls).bind(*args, **keywords).arguments
        except TypeError as error:
            raise Untranslatable(f"{cls.__name__} cannot be made this way: {error}") from None
        for name, node in bound.items():
            self.program.give(record, name, self.know(node))
        if record.skips_none:
            args, keywords = [], {k: x for k, x in bound.items() if not self.know(x).is_none}
        return needing(self._passed(parsed(record.name), args, keywords), record)

    def _layer(self, func: ast.expr, modules: list[Any], node: ast.Call) -> ast.expr:
        args, keywords = self._arguments(node)
        # `self.layers[1]` may be of several kinds, of which a call reaches those that it fits.
        modules = [one for one in modules if _fits(one.forward, args, keywords)] or modules
        if attending := [one for one in modules if attention.convention(one)]:
            special = self._attention(func, attending, args, keywords)
            if not (others := [one for one in modules if one not in attending]):
                return special
            plain = self._layer(func, others, node)
            kinds = " | ".join(dict.fromkeys(map(self.program.structure.type_name, attending)))
            test = ast.Call(parsed("isinstance"), [self.expr(func), parsed(kinds)], [])
            return (
                plain
                if ast.unparse(plain) == ast.unparse(special)
                else ast.IfExp(test, special, plain)
            )
        targets = [self._target(one) for one in modules if gets_class(one)]
        first = self.know(args[0]) if args else UNKNOWN
        units = [unit for one in modules if is_chain(one) for unit in self.reach(one, first)]
        if len(targets) < len(modules):
            other = next(one for one in modules if not gets_class(one))
            bound = _bind(inspect.signature(other.forward), args, keywords, type(other).__name__)
            args, keywords = [x for x in bound.arguments.values() if not self.know(x).is_none], {}
            if len(args) > 1 and not isinstance(other, torch.nn.RNNBase):
                raise Untranslatable(f"burngen's {type(other).__name__} takes one argument")
        own, args, keywords = self._bound(targets, args, keywords)
        return needing(self._passed(self.expr(func), args, keywords), *units, *own)

    def _attention(
        self, func: ast.expr, modules: list[Any], args: list[ast.expr], keywords: Keywords
    ) -> ast.expr:
        bound = _bind(inspect.signature(modules[0].forward), args, keywords, "attention")
        bound.apply_defaults()
        nodes = {
            k: x if isinstance(x, ast.expr) else ast.Constant(x) for k, x in bound.arguments.items()
        }
        given = {"self": self.given(func)} | {key: self.given(one) for key, one in nodes.items()}
        query, key, value = (ast.dump(one) for one in list(nodes.values())[:3])
        repeated = (key == value) + (query == key == value)
        texts = {attention.spelling(one, given, repeated) for one in modules}
        if len(texts) > 1:
            raise Untranslatable("the layers here take their arguments in different ways")
        return spellings.filled(texts.pop(), given, self.shared)

    def _own_method(self, node: ast.Call, targets: list[Target]) -> ast.expr:
        units, args, keywords = self._bound(targets, *self._arguments(node))
        match node.func:
            case ast.Attribute(ast.Call(ast.Name("super"), [_, owner])) | ast.Attribute(owner):
                func: ast.expr = ast.Attribute(
                    self.expr(owner), self.program.function_name(units[0])
                )
            case _ if is_helper(cls := self.know(node.func).present[0]):
                func = parsed(self.program.global_name(cls, cls.__name__))
            case _:
                func = self.expr(node.func)
        return needing(self._passed(func, args, keywords), *units)

    def _target(self, module: Any) -> Target:
        if class_of(module) not in self.program.structure.names:
            raise Untranslatable(f"this {type(module).__name__} is no part of the model")
        if (target := target_of(module)) is None:
            raise Untranslatable(f"{type(module).__name__} has no forward in Python")
        return target

    def opened(self, target: Target) -> Unit:
        unit = self.program.units[target]
        for name in unit.signature.parameters:
            if name in target.keywords:
                self.program.give(unit, name, Value.of([target.keywords[name]]))
            else:
                self.program.give(unit, name, UNKNOWN)
                self.program.keep(unit, name)
        self.program.translate(unit)
        return unit

    def _bound(
        self, targets: list[Target], args: list[ast.expr], keywords: Keywords
    ) -> tuple[list[Unit], list[ast.expr], Keywords]:
        """Tell the callees what they get. Gives them, and the arguments that they still take."""
        if any(isinstance(x, ast.Starred) for x in args) or any("*" in key for key in keywords):
            return list(dict.fromkeys(map(self.opened, targets))), args, keywords
        units = list(dict.fromkeys(self.program.units[target] for target in targets))
        takers: dict[ast.expr, list[tuple[Unit, str]]] = {
            x: [] for x in (*args, *keywords.values())
        }
        for unit in units:
            bound = _bind(unit.signature, args, keywords, unit.function.__qualname__).arguments
            for name, one in unit.signature.parameters.items():
                if one.kind is one.VAR_POSITIONAL:
                    nodes = {name: list(bound.get(name, ()))}
                    value = {name: self.know(ast.Tuple(nodes[name], ast.Load()))}
                    value[name] = value[name] if value[name].truth() is False else UNKNOWN
                elif one.kind is one.VAR_KEYWORD:
                    nodes = {key: [node] for key, node in bound.get(name, {}).items()}
                    value = {key: Value.of([None]) for key in unit.extras()}
                    value |= {key: self.held(node) for key, (node,) in nodes.items()}
                else:
                    nodes = {name: [bound[name]]} if name in bound else {}
                    value = {name: self.held(bound[name]) if nodes else Value.of([one.default])}
                for key, given in value.items():
                    self.program.give(unit, key, given)
                    for node in nodes.get(key, ()):
                        takers[node].append((unit, key))
            self.program.translate(unit)
        dropped = {node for node, each in takers.items() if each}
        for node, each in takers.items():
            if any(name in unit.parameters for unit, name in each):
                dropped.remove(node)
                for unit, name in each:
                    if name not in unit.parameters:
                        self.program.keep(unit, name)
        kept = {local_name(key): one for key, one in keywords.items() if one not in dropped}
        return units, [one for one in args if one not in dropped], kept


def _unbound(callee: Any) -> Any:
    """A built-in layer in place of its `forward`."""
    owner = getattr(callee, "__self__", None)
    is_forward = isinstance(owner, torch.nn.Module) and callee.__name__ == "forward"
    return owner if is_forward and not gets_class(owner) else callee


def _fits(function: Any, args: list[ast.expr], keywords: Keywords) -> bool:
    with contextlib.suppress(TypeError):
        return bool(inspect.signature(function).bind(*args, **keywords))
    return False


def _bind(
    signature: inspect.Signature, args: list[ast.expr], keywords: Keywords, name: str
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **keywords)
    except TypeError as error:
        raise Untranslatable(f"these arguments do not fit {name}: {error}") from None
