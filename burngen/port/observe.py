"""Runs the model through copies of its functions that report each value they compute.

Nothing of the user's is patched: a copy calls the copies of its callees. So decorators and hooks do
not run here, just as they will not in the port.
"""

from __future__ import annotations

import ast
import copy
import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import torch

from burngen.port import layers
from burngen.port.mutation import Mutations, tensors_of
from burngen.port.source import as_node, parsed
from burngen.port.units import Target, Unit, Units, is_chain, is_helper, target_of, unbound
from burngen.port.values import Untranslatable, identity, sample

Attribute = tuple[type, str]

_MOST_SAMPLES = 64
_METADATA = ("shape", "size", "dim", "ndim", "dtype", "device", "numel")
_PARTS = (ast.Starred, ast.Slice, ast.JoinedStr, ast.FormattedValue, ast.Yield, ast.YieldFrom)


class Observer:
    """Fills `units` with what it sees.

    Attributes:
        read: The modules' attributes that were read.
        written: Those that were given a new value in inference.
        read_early: Those in which a call found a value that it had not assigned.
    """

    def __init__(self, model: Any) -> None:
        self.model, self.units = model, Units()
        self.read: set[Attribute] = set()
        self.written: set[Attribute] = set()
        self.read_early: set[Attribute] = set()
        self._copies: dict[Unit, Callable[..., Any]] = {}

    def run(self, method: str, arguments: dict[str, Any], *, is_needed: bool) -> None:
        self._mutations = Mutations(tensors_of([vars(one) for one in self.model.modules()]))
        self._is_needed, self._assigned = is_needed, set[tuple[int, str]]()
        self._call(lambda reason: None, getattr(self.model, method), **arguments)

    def _call(self, refuse: Callable[[str], None], callee: Any, /, *args: Any, **named: Any) -> Any:
        callee = unbound(callee)
        if isinstance(callee, torch.nn.Module) and args and isinstance(args[0], torch.Tensor):
            vars(callee)[layers.RANK] = args[0].ndim
        if is_chain(callee):
            (x,) = (*args, *named.values())
            for layer in callee:
                x = self._call(refuse, layer, x)
            return x
        if callee is getattr or callee is hasattr:
            self._note_read(*args[:2])
        if callee is map:
            args = (functools.partial(self._call, refuse, args[0]), *args[1:])
        if (target := target_of(callee)) and (function := self._copy(target)):
            bound = [] if target.owner is None else [target.owner]
            result = function(*bound, *target.args, *args, **(target.keywords | named))
            return target.owner if is_helper(callee) else result
        tensors = tensors_of([getattr(callee, "__self__", None), args, named])
        versions = [tensor._version for tensor in tensors]
        result = callee(*args, **named)
        for tensor, version in zip(tensors, versions, strict=True):
            if tensor._version != version:
                self._mutations.changed(tensor, refuse)
                result = result.clone() if result is tensor else result
        return result

    def _copy(self, target: Target) -> Callable[..., Any] | None:
        """None without source, which the translator reports."""
        try:
            unit = self.units[target]
        except Untranslatable:
            return None
        if unit not in self._copies:
            self._copies[unit] = self._compiled(unit)
        return self._copies[unit]

    def _compiled(self, unit: Unit) -> Callable[..., Any]:
        nodes = list(ast.walk(unit.source.tree))
        tree = copy.deepcopy(unit.source.tree)
        keys = {node: key for key, node in enumerate(ast.walk(tree))}

        def see(key: int, value: Any, reads: bool = False) -> Any:
            samples = unit.seen[nodes[key]]
            if len(samples) < _MOST_SAMPLES or type(value) not in map(type, samples.values()):
                samples.setdefault(identity(seen := sample(value)), seen)
            if self._is_needed:
                unit.needed.add(nodes[key])
            if reads:
                self._mutations.read(value)
            return value

        def refuser(key: int) -> Callable[[str], None]:
            return functools.partial(unit.refused.__setitem__, nodes[key])

        def rebound(key: int, value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            self._mutations.read(value)
            self._mutations.changed(value, refuser(key))
            return value.clone()

        def call(key: int, callee: Any) -> Callable[..., Any]:
            return functools.partial(self._call, refuser(key), callee)

        tree.decorator_list, tree.returns, tree.name = [], None, "__copy__"
        tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
        module = ast.Module([_Probes(keys, unit.source.locals).visit(tree)], [])
        names = unit.source.names | {"__see__": see, "__call__": call, "__rebound__": rebound}
        names |= {"__observer__": self, "__tensor__": torch.Tensor}
        exec(compile(ast.fix_missing_locations(module), unit.source.file, "exec"), names)
        function = cast(FunctionType, names["__copy__"])
        function.__defaults__ = unit.function.__defaults__
        function.__kwdefaults__ = unit.function.__kwdefaults__
        return function

    def __getitem__(self, key: tuple[Any, str]) -> Any:
        """The copies spell `holder.name` as `observer[holder, name]`."""
        holder, name = key
        if not isinstance(holder, torch.nn.Module) and not is_helper(type(holder)):
            return getattr(holder, name)
        self._note_read(holder, name)
        found = inspect.getattr_static(type(holder), name, None)
        if isinstance(found, property) and found.fget and tensors_of(getattr(holder, name)):
            return self._call(lambda reason: None, found.fget.__get__(holder))
        return getattr(holder, name)

    def _note_read(self, holder: Any, name: str) -> None:
        self.read.add((type(holder), name))
        if (id(holder), name) not in self._assigned and getattr(holder, name, None) is not None:
            self.read_early.add((type(holder), name))

    def __setitem__(self, key: tuple[Any, str], value: Any) -> None:
        holder, name = key
        is_new = not isinstance(value, torch.Tensor) or value is not getattr(holder, name, None)
        if is_new and self._is_needed and isinstance(holder, torch.nn.Module):
            self.written.add((type(holder), name))
        self._assigned.add((id(holder), name))
        setattr(holder, name, value)

    def __delitem__(self, key: tuple[Any, str]) -> None:
        delattr(*key)


def has(attributes: set[Attribute], modules: list[Any], name: str) -> bool:
    return any((type(module), name) in attributes for module in modules)


def _probe(name: str, *args: Any) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), [*map(as_node, args)], [])


class _Probes(ast.NodeTransformer):
    """Wraps each expression in `__see__`, and each callee in `__call__`."""

    def __init__(self, keys: dict[ast.AST, int], names: set[str]) -> None:
        self.keys, self.names = keys, names
        self.unread: set[ast.AST] = set()

    def visit(self, node: ast.AST) -> Any:
        key = self.keys.get(node)
        if isinstance(node, ast.arg):
            node.annotation = None
        if isinstance(node, ast.pattern | ast.Constant | ast.arg) or key is None:
            return node
        if isinstance(node, ast.Attribute) and node.attr in _METADATA:
            self.unread.add(node.value)
        rebinding = self._rebinding(node, key)
        self.generic_visit(node)
        if isinstance(node, ast.FunctionDef):
            parameters = [one for one in ast.walk(node.args) if isinstance(one, ast.arg)]
            probes = (_probe("__see__", self.keys[x], parsed(x.arg)) for x in parameters)
            node.body[:0], node.returns = map(ast.Expr, probes), None
        if isinstance(node, ast.stmt):
            is_outer = getattr(node, "name", None) == "__copy__"
            return node if is_outer else [ast.Expr(_probe("__see__", key, None)), node, *rebinding]
        if not isinstance(node, ast.expr) or isinstance(node, _PARTS):
            return node
        reads = node not in self.unread
        is_loaded = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        if isinstance(node, ast.Attribute):
            pair = ast.Tuple([node.value, ast.Constant(node.attr)], ast.Load())
            node = ast.Subscript(ast.Name("__observer__", ast.Load()), pair, node.ctx)
        elif isinstance(node, ast.Call):
            node.func = _probe("__call__", key, node.func)
        return _probe("__see__", key, node, reads) if is_loaded else node

    def _rebinding(self, node: ast.AST, key: int) -> list[ast.stmt]:
        """What follows `x += y` or `x[i] = y`, to give `x` a copy."""
        if not isinstance(node, ast.Assign | ast.AugAssign):
            return []

        def copied(name: str) -> str:
            call = f"__rebound__({key}, {name})"
            return f"{name} = {call}" if name in self.names else call

        lines = []
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            whole = ast.unparse(target)
            if isinstance(target, ast.Subscript):
                base = ast.unparse(target.value)
                lines.append(f"if isinstance({base}, __tensor__): {copied(base)}")
                if isinstance(node, ast.AugAssign):
                    lines.append(f"else: {whole} = __rebound__({key}, {whole})")
            elif isinstance(node, ast.AugAssign):
                lines.append(copied(whole))
        return ast.parse("\n".join(lines)).body
