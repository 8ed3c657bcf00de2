"""The writer for live classes: compile generated source and put it on the class."""

from __future__ import annotations
import __future__

import abc
import ast
import functools
import inspect
import itertools
import linecache
import types
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import MISSING
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

from burngen import runtime
from burngen.base import Module
from burngen.configs.base import Config
from burngen.core.assignment import Unassigned
from burngen.core.schema import Schema, is_built_in
from burngen.derive.ahead import record_kinds
from burngen.derive.inheritance import layout
from burngen.derive.render import CONFIG_MEMBERS, MEMBERS
from burngen.derive.resources import folder

_NOT_COPIED = {
    "__abstractmethods__",
    "__annotate__",
    "__annotate_func__",
    "__annotations__",
    "__annotations_cache__",
    "__dict__",
    "__doc__",
    "__firstlineno__",
    "__init_subclass__",
    "__module__",
    "__static_attributes__",
    "__weakref__",
    "_abc_impl",
}
_OF_THE_STATEMENT = {"__classcell__", "__classdictcell__", "__qualname__"}
_NAMESAKES: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


def install_members(cls: type, members: dict[str, str], names: dict[str, Any]) -> str:
    """Give `cls` the members with these sources, and return the whole. `names` are its globals."""
    base, own = (Config, CONFIG_MEMBERS) if "__keys__" in members else (Module, MEMBERS)
    text = "\n".join(members.values())
    built_in = "\n".join(source for name, source in members.items() if name in own)
    file = _file_name(f"{cls.__module__}.{cls.__qualname__}", text)
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    namespace: dict[str, Any] = {"_bg": runtime, "__name__": cls.__module__}
    exec(compile(built_in, file, "exec", dont_inherit=True), namespace)
    for name in namespace.keys() & own:
        _put(cls, name, _named(cls, name, namespace[name]), base)
    if text != built_in:
        # The blank lines keep the numbers that the lines have in `text`.
        _install_templated(cls, "\n" * built_in.count("\n") + text[len(built_in) :], file, names)
    return text


def install_shipped(cls: type, schema: Schema) -> bool:
    """Give a built-in class its members from `generated/`, so that using it takes no Jinja.

    Returns False if it has none there, or if its fields have changed since.
    """
    members = vars(_shipped(cls.__module__).get(cls.__name__, object)) if is_built_in(cls) else {}
    wanted = set(MEMBERS) - schema.custom
    if "Record" not in members or members.keys() & MEMBERS != wanted:
        return False
    if list(record_kinds(members["Record"]).items()) != layout(schema.fields):
        return False
    for name in filter(wanted.__contains__, MEMBERS):
        _put(cls, name, members[name], Module)
    return True


@functools.lru_cache(maxsize=1)
def _shipped(name: str) -> dict[str, Any]:
    """What the generated file for the module `name` defines.

    It runs under that same name, so that pickles find each record class in its layer.
    """
    spec = PathFinder.find_spec(name, [str(folder("generated") / name.split(".")[1])])
    if spec is None or spec.loader is None:
        return {}
    spec.loader.exec_module(file := module_from_spec(spec))
    return vars(file)


def _put(cls: type, name: str, member: Any, base: type) -> None:
    if isinstance(function := getattr(member, "__func__", member), types.FunctionType):
        function.__doc__ = getattr(base, name).__doc__
    setattr(cls, name, member)


def _install_templated(cls: type, text: str, file: str, names: dict[str, Any]) -> None:
    """Run what users' templates rendered as a class body, as it would be after `burngen gen`.

    So it sees the names of the class's file, and `super()` and private names work.
    """
    outer: Any = ast.parse("def make(_bg, _keep):\n class C(metaclass=_keep): pass")
    statement = outer.body[0].body[0]
    statement.name, statement.body = cls.__name__, ast.parse(text).body
    local: dict[str, Any] = {}
    flags = __future__.annotations.compiler_flag
    exec(compile(outer, file, "exec", flags, dont_inherit=True), names, local)
    local["make"](runtime, lambda name, bases, members: _adopt(cls, members))


def _adopt(cls: type, members: dict[str, Any]) -> type:
    """Act as a metaclass that adds a class body to `cls`, in the place of making a class."""
    if "__classcell__" in members:
        members["__classcell__"].cell_contents = cls
    if "__eq__" in members and "__hash__" not in vars(cls):
        members.setdefault("__hash__", None)  # As a class statement does.
    for name, member in members.items():
        if name not in _NOT_COPIED and name not in _OF_THE_STATEMENT:
            setattr(cls, name, _named(cls, name, member, f"make.<locals>.{cls.__name__}."))
            if hasattr(type(member), "__set_name__"):
                member.__set_name__(cls, name)
    return abc.update_abstractmethods(cls)


def _named(cls: type, name: str, member: Any, prefix: str = "") -> Any:
    """`member`, with the qualified name that it would have got in the body of `cls`."""
    inner = member.__func__ if isinstance(member, classmethod | staticmethod) else member
    # A template may also give a name to something that was defined elsewhere.
    if getattr(inner, "__qualname__", None) == prefix + name:
        inner.__qualname__ = f"{cls.__qualname__}.{name}"
        if isinstance(body := inspect.unwrap(inner), types.FunctionType):
            body.__code__ = body.__code__.replace(co_qualname=inner.__qualname__)
    return member


@functools.cache
def _file_name(owner: str, text: str) -> str:
    """A file name under which tracebacks, `pdb` and `inspect` find `text`.

    Classes of one name with different texts, as a notebook or a factory makes, are numbered.
    """
    earlier = next(_NAMESAKES[owner])
    return f"<burngen {owner}-{earlier + 1}>" if earlier else f"<burngen {owner}>"


def install_defaults(cls: type, schema: Schema, *, own_init: bool) -> None:
    """Put each default on the class, or else what explains that a field was never assigned."""
    # A descriptor slows every read of its field, so leave it out where a constructor is sure to
    # assign: the generated one, and those of the built-in classes.
    assigns = not own_init or is_built_in(cls)
    for field in schema.fields:
        options = field.options
        if options.default is not MISSING and not hasattr(options.default, "__get__"):
            setattr(cls, field.name, options.default)
            continue
        if field.name in vars(cls):
            delattr(cls, field.name)
        sure = assigns and options.init and not options.has_default
        if not sure or any(field.name in vars(base) for base in cls.__mro__):
            setattr(cls, field.name, Unassigned(field))


def link_record(cls: type) -> None:
    """Let the record class of `cls` lead back to it, unless it is that of another module."""
    record: Any = vars(cls).get("Record")
    if not isinstance(record, type) or vars(record).keys() & {"_bg_owner", "_bg_module"}:
        return
    if issubclass(record, runtime.TypedRecord):
        record._bg_owner = (cls,)  # type: ignore[attr-defined]
    else:
        record._bg_module = cls  # type: ignore[attr-defined]


def install_base(cls: type) -> None:
    """Give `cls` the members of `Module` that it lacks, as if they were inherited."""
    bases = cls.__mro__[:-1]
    before_module = list(itertools.takewhile(lambda base: base is not Module, bases))
    for name, member in vars(Module).items():
        if name in _NOT_COPIED:
            continue
        holders = [base for base in bases if name in vars(base)]
        real = [base for base in holders if not _only_declares(base, name)]
        if not real:
            setattr(cls, name, member)
        elif real[0] is not holders[0]:
            setattr(cls, name, vars(real[0])[name])
        elif name not in MEMBERS:
            # One base's copy must not hide what the user wrote in the next. Nor must __setstate__,
            # which is only a default.
            reach = bases if name == "__setstate__" else before_module
            found = [vars(base)[name] for base in reach if name in vars(base)]
            written = [one for one in found if one is not member]
            if written and found[0] is member:
                setattr(cls, name, written[0])


def _only_declares(base: type, name: str) -> bool:
    """Whether a Protocol has a method of this name with no body, which would return None."""
    code = getattr(vars(base)[name], "__code__", None)
    return getattr(base, "_is_protocol", False) and code is not None and not code.co_names
