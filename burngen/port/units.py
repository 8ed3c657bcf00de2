"""Which functions are ported, and what was seen of each while it ran."""

from __future__ import annotations

import ast
import functools
import inspect
import sysconfig
from collections import defaultdict
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, cast

import torch

from burngen.port import layers
from burngen.port.source import Source, cells_of, is_installed, qualified
from burngen.port.stand_ins import STAND_INS
from burngen.port.values import Value, is_record

LISTS = (torch.nn.ModuleList, torch.nn.ParameterList)
DICTS = (torch.nn.ModuleDict, torch.nn.ParameterDict)

_STANDARD = sysconfig.get_path("stdlib")
_LIBRARIES = ("torch", "numpy", "einops", "scipy")
_BASES = ("torch.nn.modules.module", "torch.nn.modules.container")


@dataclass(frozen=True)
class Target:
    """A function to port, and what a callee passes it before and after the call's own arguments."""

    function: FunctionType
    owner: Any = None
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)


class Context:
    """Stands for the `ctx` of a `torch.autograd.Function`."""

    def save_for_backward(self, *tensors: Any) -> None:
        pass


_CONTEXT = Context()


def is_chain(module: Any) -> bool:
    """Whether it becomes an `nn.Sequential`.

    It needs a class if its members have names, or if its code must turn a sequence round for them.
    """
    if type(module) is not torch.nn.Sequential or not is_numbered(module) or is_root(module):
        return False
    attentions = [layers.attention_in(one) for one in module if layers.twin(one)]
    return all(one is None or one.batch_first for one in attentions)


def is_numbered(module: Any) -> bool:
    names = list(module._modules)
    return isinstance(module, (torch.nn.Sequential, *LISTS)) and all(map(str.isdigit, names))


def is_root(module: Any) -> bool:
    return "_port_is_root" in getattr(module, "__dict__", ())


def gets_class(value: Any) -> bool:
    """Whether this is a module that becomes a class, and not a built-in layer or a container."""
    if not isinstance(value, torch.nn.Module) or type(value) in LISTS + DICTS:
        return False
    return not is_chain(value) and layers.twin(value) is None


def unbound(callee: Any) -> Any:
    """A built-in layer in place of its `forward`."""
    owner = getattr(callee, "__self__", None)
    is_forward = isinstance(owner, torch.nn.Module) and callee.__name__ == "forward"
    return owner if is_forward and not gets_class(owner) else callee


def is_helper(cls: Any) -> bool:
    """Whether it is a plain class in Python, such as one that holds a tensor and its mask."""
    is_plain = isinstance(cls, type) and cls.__bases__ == (object,) and not is_record(cls)
    return is_plain and inspect.isfunction(vars(cls).get("__init__")) and cls is not Context


def class_of(module: Any) -> Any:
    """What the modules of one ported class share: also the names or the pattern in its code."""
    if type(module).__module__.startswith("einops"):
        return type(module), repr(module)
    has_names = isinstance(module, torch.nn.Sequential) and not is_numbered(module)
    # The root has a class of its own, since its constructor takes no arguments.
    return type(module), (is_root(module), *(module._modules if has_names else ()))


def target_of(callee: Any) -> Target | None:
    """None for what is not ported from its source."""
    if isinstance(callee, functools.partial):
        if (inner := target_of(callee.func)) is None:
            return None
        args, keywords = inner.args + callee.args, inner.keywords | callee.keywords
        return replace(inner, args=args, keywords=keywords)
    if isinstance(callee, torch.nn.Module):
        has_forward = type(callee).forward is not torch.nn.Module.forward
        callee = callee.forward if has_forward else callee.__call__
    if is_helper(type(callee)) and callable(callee):
        callee = callee.__call__
    if is_helper(callee):
        callee = callee.__new__(callee).__init__
    owner = getattr(callee, "__self__", None) if inspect.ismethod(callee) else None
    function = callee if owner is None else callee.__func__
    function = inspect.unwrap(getattr(function, "_torchdynamo_inline", function))
    is_stood_in = qualified(function) in STAND_INS
    function = STAND_INS.get(qualified(function), function)
    if not inspect.isfunction(function) or "__see__" in function.__globals__:
        return None
    file, home = function.__code__.co_filename, function.__module__ or ""
    if file.startswith((_STANDARD, "<frozen")) and not is_installed(file) and not is_stood_in:
        return None
    if gets_class(owner):
        is_inherited = home in _BASES and function.__name__ != "forward"
        return None if is_inherited else Target(function, owner)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        # Its own `backward` is left out, so the comparison of gradients judges it.
        context = () if "setup_context" in vars(owner) else (_CONTEXT,)
        return Target(inspect.unwrap(cast(Any, owner).forward), None, context)
    if home.partition(".")[0] in _LIBRARIES:
        return None
    if owner is None or isinstance(owner, type):
        return Target(function, None, () if owner is None else (owner,), cells_of(function))
    return Target(function, owner) if is_helper(type(owner)) else None


class Unit:
    """A function, or a method as one class has it.

    Attributes:
        seen: For each expression and parameter that ran, samples of its values.
        needed: The statements that ran in inference.
        refused: Why a statement or a call that ran cannot be ported.
        given: For each parameter, what the ported calls pass.
        kept: Parameters that stay even where they are constant or unused.
        parameters: Those of the ported function.
        returns: The value of each `return` that is ported.
    """

    def __init__(self, target: Target) -> None:
        self.function = target.function
        self.owner = None if target.owner is None else class_of(target.owner)
        self.source = Source(self.function, is_method=self.owner is not None)
        own = inspect.signature(self.function).parameters.values()
        cells = [inspect.Parameter(x, inspect.Parameter.KEYWORD_ONLY) for x in self.source.cells]
        declared = sorted([*own, *cells], key=lambda one: one.kind)
        self.signature = inspect.Signature(declared[self.owner is not None :])
        self.seen: dict[ast.AST, dict[object, Any]] = defaultdict(dict)
        self.needed: set[ast.AST] = set()
        self.refused: dict[ast.AST, str] = {}
        self.given: dict[str, Value] = {}
        self.kept: set[str] = set()
        self.parameters: list[str] = []
        self.returns: list[Value] = []
        self.is_property = False

    def extras(self) -> list[str]:
        """The keywords that calls pass to its `**kwargs`."""
        return [name for name in self.given if name not in self.signature.parameters]


class Units:
    def __init__(self) -> None:
        self.all: dict[object, Unit] = {}

    def __getitem__(self, target: Target) -> Unit:
        key = target.function.__code__, target.owner is not None and class_of(target.owner)
        if key not in self.all:
            self.all[key] = Unit(target)
        return self.all[key]
