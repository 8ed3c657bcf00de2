"""Translates calls of layers and of the user's own code, and tells that code what it gets."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from burngen.port import attention, spellings
from burngen.port.expressions import Expressions
from burngen.port.names import local_name
from burngen.port.program import needing
from burngen.port.source import as_node, changed_in_place, parsed
from burngen.port.units import Target, Unit, class_of, gets_class, is_chain, is_helper, target_of
from burngen.port.values import UNKNOWN, Sure, Untranslatable, Value, is_data

Keywords = dict[str, ast.expr]

PASSED_ON = Value(Sure.TYPED)
"""The result of a layer, of which its taker has the samples."""


class Callees(Expressions):
    def reach(self, module: Any, value: Value) -> list[Unit]:
        """The methods that run when a layer is called on one value, as in a Sequential."""
        if is_chain(module):
            inputs = zip(module, [value, *[PASSED_ON] * len(module)], strict=False)
            return [unit for layer, x in inputs for unit in self.reach(layer, x)]
        if not gets_class(module):
            return []
        unit = self.program.units[target := self._target(module)]
        first = [one for one in ast.walk(unit.source.tree.args) if isinstance(one, ast.arg)][1:2]
        seen = [x for one in first for x in unit.seen.get(one, {}).values()]
        self.env["<input>"] = Value.of([*value.samples, *seen], max(value.sure, Sure.TYPED))
        units, *_ = self._bound([target], [ast.Name("<input>")], {})
        del self.env["<input>"]
        return units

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

    def _arguments(self, node: ast.Call) -> tuple[list[ast.expr], Keywords]:
        """With the function's own `**kwargs` written out. Another `**` has stars as its key."""
        empty = [x for x in node.args if isinstance(x, ast.Starred) and self.truth(x) is False]
        keywords: Keywords = {}
        for one in node.keywords:
            if one.arg is not None:
                keywords[one.arg] = one.value
            elif (names := self.extras.get(ast.unparse(one.value))) is not None:
                keywords |= {name: ast.Name(name, ast.Load()) for name in names}
            elif (value := self.know(one.value)).is_known and is_data(value.only):
                keywords |= {key: ast.Constant(item) for key, item in value.only.items()}
            else:
                keywords["*" * (len(keywords) + 1)] = one.value
        return [x for x in node.args if x not in empty], keywords

    def _passed(self, func: ast.expr, args: Sequence[ast.expr], keywords: Keywords) -> ast.Call:
        named = [ast.keyword(key.strip("*") or None, self.expr(x)) for key, x in keywords.items()]
        return ast.Call(func, [self.given(one).spell() for one in args], named)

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
            is_same = ast.unparse(plain) == ast.unparse(special)
            return plain if is_same else ast.IfExp(test, special, plain)
        targets = [self._target(one) for one in modules if gets_class(one)]
        first = self.know(args[0]) if args else UNKNOWN
        units = [unit for one in modules if is_chain(one) for unit in self.reach(one, first)]
        if len(targets) < len(modules):
            other = next(one for one in modules if not gets_class(one))
            bound = bind(inspect.signature(other.forward), args, keywords, type(other).__name__)
            args, keywords = [x for x in bound.arguments.values() if not self.know(x).is_none], {}
            if len(args) > 1 and not isinstance(other, torch.nn.RNNBase):
                raise Untranslatable(f"burngen's {type(other).__name__} takes one argument")
        own, args, keywords = self._bound(targets, args, keywords)
        return needing(self._passed(self.expr(func), args, keywords), *units, *own)

    def _attention(
        self, func: ast.expr, modules: list[Any], args: list[ast.expr], keywords: Keywords
    ) -> ast.expr:
        bound = bind(inspect.signature(modules[0].forward), args, keywords, "attention")
        bound.apply_defaults()
        nodes = {key: as_node(one) for key, one in bound.arguments.items()}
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
                name = self.program.function_name(units[0])
                func: ast.expr = ast.Attribute(self.expr(owner), name)
            case _ if is_helper(cls := self.know(node.func).present[0]):
                func = parsed(self.program.global_name(cls, cls.__name__))
            case _:
                func = self.expr(node.func)
        return needing(self._passed(func, args, keywords), *units)

    def _may_change_input(self, node: ast.Call) -> bool:
        """Whether a callee that did not run here works in place on what it is given."""
        if node in self.unit.seen:
            return False
        for callee in self.know(node.func).present:
            parts = callee.modules() if isinstance(callee, torch.nn.Module) else ()
            if getattr(next((one for one in parts if not one._modules), None), "inplace", False):
                return True
            if target := target_of(callee):
                unit = self.program.units[target]
                changed = [x for one in ast.walk(unit.source.tree) for x in changed_in_place(one)]
                if any(ast.unparse(one) in unit.signature.parameters for one in changed):
                    return True
        return False

    def _target(self, module: Any) -> Target:
        if class_of(module) not in self.program.structure.names:
            raise Untranslatable(f"this {type(module).__name__} is no part of the model")
        if (target := target_of(module)) is None:
            raise Untranslatable(f"{type(module).__name__} has no forward in Python")
        return target

    def _bound(
        self, targets: list[Target], args: list[ast.expr], keywords: Keywords
    ) -> tuple[list[Unit], list[ast.expr], Keywords]:
        """Tell the callees what they get. Gives them, and the arguments that they still take."""
        if any(isinstance(x, ast.Starred) for x in args) or any("*" in key for key in keywords):
            return list(dict.fromkeys(map(self.opened, targets))), args, keywords
        units = list(dict.fromkeys(self.program.units[target] for target in targets))
        takers: dict[ast.expr, list[tuple[Unit, str]]] = defaultdict(list)
        for unit in units:
            for name, value, nodes in self._taken_by(unit, args, keywords):
                self.program.give(unit, name, value)
                for node in nodes:
                    takers[node].append((unit, name))
            self.program.translate(unit)
        dropped = set()
        for node, each in takers.items():
            unread = [(unit, name) for unit, name in each if name not in unit.parameters]
            if unread == each:
                dropped.add(node)
                continue
            for unit, name in unread:  # One callee reads it, so all must take it.
                self.program.keep(unit, name)
        kept = {local_name(key): one for key, one in keywords.items() if one not in dropped}
        return units, [one for one in args if one not in dropped], kept

    def _taken_by(
        self, unit: Unit, args: list[ast.expr], keywords: Keywords
    ) -> Iterator[tuple[str, Value, Sequence[ast.expr]]]:
        """Each parameter of the ported function, with its value and the arguments that give it."""
        bound = bind(unit.signature, args, keywords, unit.function.__qualname__).arguments
        for name, one in unit.signature.parameters.items():
            if one.kind is one.VAR_POSITIONAL:
                nodes = bound.get(name, ())
                yield name, UNKNOWN if nodes else Value.of([()]), nodes
            elif one.kind is one.VAR_KEYWORD:
                given = bound.get(name, {})
                absent = [key for key in unit.extras() if key not in given]
                yield from ((key, Value.of([None]), []) for key in absent)
                yield from ((key, self.held(node), [node]) for key, node in given.items())
            elif name in bound:
                if one.default is not one.empty and self.given(bound[name]).loses(one.default):
                    raise Untranslatable(f"only some calls pass {name} on. Name it as a parameter")
                yield name, self.held(bound[name]), [bound[name]]
            else:
                yield name, Value.of([one.default]), []


def _fits(function: Any, args: list[ast.expr], keywords: Keywords) -> bool:
    with contextlib.suppress(TypeError):
        return bool(inspect.signature(function).bind(*args, **keywords))
    return False


def bind(
    signature: inspect.Signature, args: list[ast.expr], keywords: Keywords, name: str
) -> inspect.BoundArguments:
    try:
        return signature.bind(*args, **keywords)
    except TypeError as error:
        raise Untranslatable(f"these arguments do not fit {name}: {error}") from None
