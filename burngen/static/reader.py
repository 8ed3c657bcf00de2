"""The reader of source files: from a class statement to its schema.

Each statement becomes a stand-in: a real class with the same bases, annotations and member names,
and none of the code. The live reader takes it from there, so the two cannot disagree on the rules.
"""

from __future__ import annotations

import dataclasses
import re
import typing
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import libcst as cst

from burngen.base import Module
from burngen.core.classes import OF_THE_CLASS, marker
from burngen.core.schema import Annotation, Field, Options, Schema, schema_of
from burngen.derive.config_class import config, read_config
from burngen.derive.constructor import make_constructor, needs_constructor
from burngen.derive.decorator import module
from burngen.derive.hints import Namespace
from burngen.derive.inheritance import decorated_bases, templated_members, templates_of
from burngen.derive.live import CONTAINERS, read_class
from burngen.derive.render import CONFIG_MEMBERS, MEMBERS, config_members, module_members
from burngen.derive.user_templates import RunawayError, TemplateError, UserTemplate, templates_at
from burngen.errors import DefinitionError
from burngen.static.evaluate import SOME_FIELD, Evaluator, default_like
from burngen.static.scopes import Binding, Class, Point, name_of
from burngen.static.source import Source, SourceError, fault
from burngen.static.values import Opaque, alternatives

_SPECIAL = ("__init__", "__post_init__")


class _Module:
    """Stands in for `Module`, whose subclasses would be registered with JAX."""

    __burngen__ = Module.__burngen__


def _method(self: object) -> None:
    """Stands in for any method."""


class Reader(Evaluator):
    """Reads module classes from source. One reader parses each file once."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        super().__init__(inputs)
        self._stand_ins: dict[Class, type] = {}
        self._building: set[Class] = set()
        self._statements: dict[type, Class] = {}
        self._runaways: dict[Path, RunawayError] = {}

    def derived_in(self, source: Source) -> list[Class]:
        """The classes of a file that are decorated with `@module` or `@config`, in order."""
        classes = self.file(source).classes if source.may_have_decorated_classes() else []
        return [cls for cls in classes if self.is_decorated(cls) or self.is_config(cls)]

    def schema(self, cls: Class) -> Schema:
        return schema_of(self._stand_in(cls))

    def members(self, cls: Class, record_types: Mapping[str, str] | None = None) -> dict[str, str]:
        """The source of each generated member. With `record_types`, it is for type checkers too."""
        stand_in: Any = self._stand_in(cls)
        if not self.is_decorated(cls):
            return config_members(stand_in)
        schema, body = schema_of(stand_in), stand_in.__burngen_body__
        narrows_base = record_types is not None and bool(decorated_bases(stand_in))
        built_in = module_members(schema, record_types, narrows_base)
        with _locating(cls):
            # Every class that uses a runaway template would take as long again to be refused.
            for template in templates_of(stand_in, body):
                if template.path in self._runaways:
                    raise self._runaways[template.path]
            try:
                return built_in | templated_members(stand_in, schema, body)
            except RunawayError as error:
                self._runaways[error.args[0]] = error
                raise

    def annotations(self, cls: Class) -> Iterator[tuple[cst.Name, Any, Point]]:
        """The annotated names of one class body that concern instances, with their types."""
        for target, node, place in cls.body.annotated:
            if not target.lpar and marker(cls.source.tree.code_for_node(node)) not in OF_THE_CLASS:
                hint = self._annotation(cls, node, place)
                if marker(hint) not in OF_THE_CLASS:
                    yield target, hint, place

    def checked_as(self, cls: Class) -> list[tuple[Field, Annotation, str]]:
        """The fields but for constants, with each annotation as a checker reads it and as text."""
        stand_in, fields = self._stand_in(cls), self.schema(cls).by_name
        written = {
            _mangled(owner, name_of(target)): (owner, node, place)
            for base in reversed(stand_in.__mro__)
            if (owner := self._statements.get(base))
            for target, node, place in owner.body.annotated
            if _mangled(owner, name_of(target)) in base.__annotations__
        }
        namespace, found = Namespace(stand_in, {}, None), []
        for name, (owner, node, place) in written.items():
            # A file that only type checkers import is no reason to refuse this one.
            with self.as_type_checker(), suppress(SourceError, DefinitionError):
                if name in fields and not fields[name].kind.is_constant:
                    hint = namespace.read(name, self._annotation(owner, node, place))
                    found.append((fields[name], hint, owner.source.tree.code_for_node(node)))
        return found

    def _stand_in(self, cls: Class) -> type:
        if cls in self._building:
            raise cls.error(f"{cls.name} is among its own base classes.")
        if cls not in self._stand_ins:
            self._building.add(cls)
            try:
                self._stand_ins[cls] = self._build(cls)
            finally:
                self._building.remove(cls)
        return self._stand_ins[cls]

    def _build(self, cls: Class) -> type:
        is_module = self.is_decorated(cls)
        found = (self._base(cls, base) for base in cls.node.bases)
        bases = tuple(dict.fromkeys(base for base in found if base is not None))
        is_derived = is_module or self.is_config(cls)
        annotations = {}
        for target, hint, place in self.annotations(cls):
            annotations[name := _mangled(cls, name_of(target))] = hint
            if is_derived and place.arms != cls.place.arms:
                raise place.error(target, _conditional(cls, name))
        members = self._members(cls, annotations) if is_derived else {}
        members |= {"__annotations__": annotations, "__module__": __name__}
        try:
            stand_in = type(cls.name, bases, members)
        except TypeError:
            raise cls.error(
                f"the bases of {cls.name} have no consistent order. Name each subclass before "
                "its own bases."
            ) from None
        self._statements[stand_in] = cls
        with _locating(cls):
            if is_module:
                self._decorate(cls, stand_in)
            elif is_derived:
                self._decorate_config(cls, stand_in)
        return stand_in

    def _decorate_config(self, cls: Class, stand_in: type) -> None:
        for node, value in zip(cls.node.decorators, self.decorators(cls), strict=True):
            if value is config and isinstance(node.decorator, cst.Call):
                message = "@config takes no arguments. Write it as plain @config."
                raise cls.place.error(node.decorator, message)
        _check_unconditional(cls, CONFIG_MEMBERS)
        read_config(stand_in)

    def _decorate(self, cls: Class, stand_in: Any) -> None:
        """Do to a stand-in as much of what the decorators do as the schema depends on."""
        _check_unconditional(cls, MEMBERS)
        decorators = self.decorators(cls)
        position = max(i for i, one in enumerate(decorators) if module in alternatives(one))
        if dataclasses.dataclass in decorators[position:]:
            try:
                dataclasses.dataclass(stand_in, kw_only=True, repr=False, eq=False)
            except (TypeError, ValueError) as error:
                raise DefinitionError(f"{cls.name}: {error}.") from None
        given = _arguments(cls, position)
        schema, body = read_class(stand_in, None, self._templates(cls, given.get("derive")))
        # A stand-in has no special methods, but a template may give one that the user wrote.
        special = {name for name in cls.body.bindings if name.endswith("__")}
        body = dataclasses.replace(body, written=body.written | special)
        stand_in.__burngen__, stand_in.__burngen_body__ = schema, body
        init = "init" not in given or self.evaluate(given["init"], cls.place) is True
        if init and needs_constructor(stand_in):
            stand_in.__init__ = make_constructor(stand_in, body)

    def _templates(self, cls: Class, paths: cst.BaseExpression | None) -> tuple[UserTemplate, ...]:
        """The templates that `derive=paths` names."""
        if paths is None:
            return ()
        try:
            found = templates_at(self.evaluate(paths, cls.place), cls.source.path.parent)
            for template in found:
                template.check_exists()
        except DefinitionError as error:
            raise cls.place.error(paths, str(error)) from None
        return found

    def _base(self, cls: Class, base: cst.Arg) -> type | None:
        """The stand-in for a base, or None for one that has no bearing on fields."""
        value = Opaque.UNKNOWN if base.star else self.evaluate(base.value, cls.header)
        unknown = (Opaque.UNKNOWN, Opaque.UNBOUND, None)
        known = [one for one in alternatives(value) if one not in unknown]
        if len(known) == 1 and isinstance(known[0], Class):
            return self._stand_in(known[0])
        if known == [Module]:
            return _Module
        origins = [typing.get_origin(one) or one for one in known]
        # Of a library's classes, only a container matters.
        if origins and all(one is Opaque.FOREIGN or callable(one) for one in origins):
            return next((one for one in CONTAINERS if one in origins), None)
        source = cls.source
        if "site-packages" in source.path.parts and b"burngen" not in source.data:
            return None
        raise cls.place.error(
            base.value,
            f"cannot resolve {source.tree.code_for_node(base.value)}, a base class of {cls.name}, "
            "so the fields that it adds are unknown. Define it with one class statement, in a file "
            "of this project or of an installed package.",
        )

    def _annotation(self, cls: Class, node: cst.BaseExpression, place: Point) -> Any:
        postponed = cls.place.scope.file.postpones_annotations
        value = self.evaluate(node, None if postponed else place, cls)
        hint = self.as_type(value, cls)
        if not (postponed or isinstance(value, str)):
            return hint
        # In a string, the live reader knows ClassVar and its like by their spelling alone.
        text = cls.source.tree.code_for_node(node)
        return marker(text) or (Any if marker(hint) else hint)

    def _members(self, cls: Class, fields: Container[str]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for name in cls.body.bindings:
            bindings, _ = cls.body.reaching(name, cls.end)
            is_dunder = name.startswith("__") and name.endswith("__") and name not in _SPECIAL
            if bindings and not is_dunder and not isinstance(bindings[0].meaning, cst.Del):
                attribute = _mangled(cls, name)
                members[attribute] = self._member(bindings[0], attribute in fields)
        return members

    def _member(self, binding: Binding, is_field: bool) -> object:
        match binding.meaning:
            case cst.FunctionDef(decorators=decorators):
                names = {name_of(one.decorator).rpartition(".")[2] for one in decorators}
                return property() if names & {"property", "setter", "deleter"} else _method
            case cst.BaseExpression() as node if is_field or isinstance(node, cst.Call):
                value = self.evaluate(node, binding.place)
                if isinstance(value, Options):
                    return value
                if is_field and isinstance(node, cst.Call):
                    return SOME_FIELD
        return default_like(binding.meaning)


def _arguments(cls: Class, position: int) -> dict[str, cst.BaseExpression]:
    """The arguments of the `@module` at `position` among the decorators."""
    node = cls.node.decorators[position].decorator
    arguments = node.args if isinstance(node, cst.Call) else ()
    given = {one.keyword.value if one.keyword else "": one.value for one in arguments}
    if given.keys() - {"derive", "init"}:
        raise cls.place.error(node, "@module takes only derive=[...] and init=False.")
    return given


def _mangled(cls: Class, name: str) -> str:
    owner, is_private = cls.name.lstrip("_"), name.startswith("__") and not name.endswith("__")
    return f"_{owner}{name}" if owner and is_private else name


def _check_unconditional(cls: Class, members: Iterable[str]) -> None:
    for name in members:
        bindings, certain = cls.body.reaching(name, cls.end)
        if bindings and not certain:
            raise cls.error(_conditional(cls, name))


def _conditional(cls: Class, name: str) -> str:
    return (
        f"{cls.name}.{name} is declared under a condition, so only running the code would tell "
        "whether it exists. Declare it at the top level of the class body."
    )


@contextmanager
def _locating(cls: Class) -> Iterator[None]:
    """Give the errors of the live reader and of templates their file and line."""
    try:
        yield
    except TemplateError as error:
        path, line, cause = error.args
        raise fault(path, cause, line) from None
    except DefinitionError as error:
        # At the line of the field that it names, or else of the class.
        for target, _, place in cls.body.annotated:
            if re.match(rf"{cls.name}\.{_mangled(cls, name_of(target))}\b", str(error)):
                raise place.error(target, str(error)) from None
        raise cls.error(str(error)) from None
