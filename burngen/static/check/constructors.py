"""Fields that a constructor leaves without a value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import libcst as cst

from burngen.core.classes import marker
from burngen.core.schema import Options
from burngen.static.check.inference import Inference
from burngen.static.check.statements import Finding, decorators_of, self_in, walk
from burngen.static.scopes import Binding, Class, name_of


def unset_fields(reader: Inference, cls: Class, heirs: Sequence[Class]) -> Iterator[Finding]:
    """`heirs` are the subclasses of `cls`, to which it may leave a field."""
    if not reader.is_decorated(cls) or _is_abstract(cls):
        return
    is_written = "__init__" in cls.body.bindings
    if not is_written and not cls.body.annotated:
        return  # Its base's constructor is checked there.
    start = "__init__" if is_written else "__post_init__"
    found = [_assigned(reader, cls, start), *(_assigned(reader, x, "__init__") for x in heirs)]
    if None in found:
        return
    assigned = {name for names in found for name in names or ()}
    for owner in reader.lineage(cls) or ():
        if not reader.is_decorated(owner):
            continue
        for target, hint, place in reader.annotations(owner):
            name = name_of(target)
            options = _options(reader, cls, name)
            if marker(hint) or name in assigned or options.has_default:
                continue
            if is_written or (not options.init and owner is cls):
                assigned.add(name)
                init = cls.body.bindings["__init__"][-1] if owner is not cls else None
                if init and isinstance(init.meaning, cst.FunctionDef):
                    target, place = init.meaning.name, init.place
                problem = f"{cls.name}.{name} is declared, but {start} never sets it"
                yield Finding(place, target, f"{problem}. Assign it there, or give it a default.")


def _is_abstract(cls: Class) -> bool:
    members = (binding.meaning for found in cls.body.bindings.values() for binding in found)
    methods = (one for one in members if isinstance(one, cst.FunctionDef))
    return any("abstractmethod" in decorators_of(method) for method in methods)


def _options(reader: Inference, cls: Class, name: str) -> Options:
    match reader.bindings_of(cls, name):
        case []:
            return Options()
        case [Binding(cst.Call() as call, place), *_]:
            if isinstance(value := reader.evaluate(call, place), Options):
                return value
    return Options(default=...)


def _assigned(reader: Inference, cls: Class, start: str) -> set[str] | None:
    """The attributes that the method `start` may set, through other methods too.

    None if it may set any, because it hands `self` to other code.
    """
    lineage = reader.lineage(cls) or [cls]
    files = {reader.file(one.source) for one in lineage}
    # A method is known by its name alone, so all that share a name count as called.
    pending = [one.meaning for one in cls.body.bindings.get(start, ())]
    pending = pending or [one.meaning for one in reader.bindings_of(cls, start)]
    assigned: set[str] = set()
    mentioned: set[str] = set()
    for method in pending:
        if not isinstance(method, cst.FunctionDef) or (self := self_in(method)) is None:
            continue
        nodes = list(walk(method.body))
        attributes = [node for node in nodes if isinstance(node, cst.Attribute)]
        names = {node.attr.value for node in attributes}
        if names & {"__dict__", "__setattr__"} or _escapes(self.value, nodes):
            return None
        own = (node for node in attributes if name_of(node.value) == self.value)
        assigned |= {name_of(node.attr) for node in own if any(node in x.stored for x in files)}
        if "__init__" in names:
            names.add("__post_init__")
            for base in lineage[1:]:  # A generated constructor sets every field.
                if reader.is_decorated(base) and "__init__" not in base.body.bindings:
                    assigned |= reader.fields(base).keys()
        for name in names - mentioned:
            pending += [one.meaning for one in reader.bindings_of(cls, name)]
        mentioned |= names
    return assigned


def _escapes(self: str, nodes: list[cst.CSTNode]) -> bool:
    """Whether `self` is used otherwise than before a dot, or to call a base's constructor."""
    harmless: set[cst.CSTNode] = set()
    for node in nodes:
        match node:
            case cst.Attribute(value=value, attr=attr):
                harmless |= {value, attr}
            case cst.Call(cst.Attribute(attr=cst.Name("__init__")) | cst.Name("super" | "type")):
                harmless |= {argument.value for argument in node.args}
    return any(isinstance(x, cst.Name) and x.value == self and x not in harmless for x in nodes)
