"""The writer for live classes: compile generated source and put it on the class."""

from __future__ import annotations

import functools
import itertools
import linecache
import re
import types
from dataclasses import MISSING
from typing import Any

from burngen import runtime
from burngen.core.assignment import Unassigned
from burngen.core.module import Module
from burngen.core.schema import Schema
from burngen.derive.render import MEMBERS, between_markers, render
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


def install_members(cls: type, schema: Schema) -> str:
    """Generate the members of `cls`, and return their source."""
    text = _shipped(cls, schema) or render(schema)
    namespace: dict[str, Any] = {"_bg": runtime, "__name__": cls.__module__}
    exec(compile(text, _register(cls, text), "exec", dont_inherit=True), namespace)
    for name in MEMBERS.keys() & namespace.keys():
        member = namespace[name]
        member.__qualname__ = f"{cls.__qualname__}.{name}"
        if isinstance(member, types.FunctionType):
            member.__doc__ = getattr(Module, name).__doc__
            member.__code__ = member.__code__.replace(co_qualname=member.__qualname__)
        setattr(cls, name, member)
    return text


def _register(cls: type, text: str) -> str:
    """A file name under which tracebacks, `pdb` and `inspect` find `text`."""
    lines = text.splitlines(keepends=True)
    suffixes = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
    while True:
        name = f"<burngen {cls.__module__}.{cls.__qualname__}{next(suffixes)}>"
        entry = (len(text), None, lines, name)
        if linecache.cache.setdefault(name, entry) == entry:
            return name


def _shipped(cls: type, schema: Schema) -> str | None:
    """The checked-in source for a built-in layer, so that using one takes no Jinja."""
    package, _, stem = cls.__module__.rpartition(".")
    text = between_markers(_generated_file(stem), cls.__name__) if package == "burngen.nn" else None
    if text is None:
        return None
    kinds = re.findall(r"^    (\w+): _bg\.(\w+)$", text, re.MULTILINE)
    members = re.findall(r"^(?:def|class) (\w+)", text, re.MULTILINE)
    fits = kinds == [(field.name, field.kind.value) for field in schema.fields]
    return text if fits and set(members) == MEMBERS.keys() - schema.custom else None


@functools.lru_cache(maxsize=1)
def _generated_file(stem: str) -> str:
    path = folder("generated") / "nn" / f"{stem}.py"
    return path.read_text(encoding="utf-8") if path.is_file() else ""


def install_defaults(cls: type, schema: Schema, *, own_init: bool) -> None:
    """Put each default on the class, or else what explains that a field was never assigned."""
    # A descriptor slows every read of its field, so leave it out where a constructor is sure to
    # assign: the generated one, and those of the built-in layers.
    assigns = not own_init or cls.__module__.startswith("burngen.nn.")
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
    if not issubclass(cls, Module):
        Module.register(cls)


def _only_declares(base: type, name: str) -> bool:
    """Whether a Protocol has a method of this name with no body, which would return None."""
    code = getattr(vars(base)[name], "__code__", None)
    return getattr(base, "_is_protocol", False) and code is not None and not code.co_names
