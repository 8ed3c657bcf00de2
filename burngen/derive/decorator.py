"""The `@module` decorator and `bg.source`."""

from __future__ import annotations

import dataclasses
import functools
import sys
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, dataclass_transform, overload

from burngen.base import Module
from burngen.core.calls import hook
from burngen.core.schema import Options, field, schema_of
from burngen.derive.ahead import check_block, has_block
from burngen.derive.constructor import make_constructor, needs_constructor
from burngen.derive.hints import defining_frame
from burngen.derive.inheritance import layout, templated_members
from burngen.derive.install import (
    install_base,
    install_defaults,
    install_members,
    install_shipped,
    link_record,
)
from burngen.derive.live import read_class
from burngen.derive.markers import between_markers
from burngen.derive.overrides import check_overrides
from burngen.derive.pickling import Membership
from burngen.derive.render import MEMBERS, config_members, module_members
from burngen.derive.user_templates import templates_at
from burngen.errors import ArgumentError, DefinitionError
from burngen.tensor.advice import MODULE_HABITS, advise_on_attributes

T = TypeVar("T")


@overload
def module(cls: type[T], /) -> type[T]: ...
@overload
def module(*, derive: Sequence[str] = ..., init: bool = ...) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(eq_default=False, field_specifiers=(field, dataclasses.field))
def module(cls: Any = None, /, *, derive: Sequence[str] | None = None, init: bool = True) -> Any:
    """Make a class a module: generate its traversal and record methods from its annotated fields.

    It generates `visit`, `map`, `collect_devices`, `into_record`, `load_record`, the record class
    `Record`, and `__init__` as for a dataclass. A member that the class defines itself is kept.
    `bg.source` shows the result.

    Args:
        derive: Jinja templates of your own, which render further members of this class and of
            each decorated subclass. Each path is a literal, relative to the class's file.
        init: False keeps the inherited `__init__`, although the class declares fields.

    Returns:
        The class that it was given.
    """
    decorate = functools.partial(_decorate, derive=() if derive is None else derive, init=init)
    return decorate if cls is None else decorate(cls)


def _decorate(cls: type[T], derive: Sequence[str], init: bool) -> type[T]:
    if not isinstance(cls, type):
        raise DefinitionError(f"@module decorates a class, got {cls!r}. Write it as plain @module.")
    if cls is Module or "__burngen_body__" in vars(cls):
        return cls
    for name, one in vars(cls).get("__dataclass_fields__", {}).items():
        if isinstance(one.default, Options):
            raise DefinitionError(
                f"{cls.__name__}.{name} is a bg.field, which @dataclass took for its default. "
                "Remove @dataclass: @module makes the constructor."
            )
    frame = defining_frame(cls)
    names = frame.f_globals if frame else getattr(sys.modules.get(cls.__module__), "__dict__", {})
    # A notebook has no file, so its templates are looked for in the working directory.
    templates = templates_at(derive, Path(names.get("__file__") or "notebook").parent)
    ahead = has_block(cls)
    live, body = read_class(cls, frame, templates)
    schema = check_block(cls, live, body, frame) if ahead else live
    if "__derived__" in vars(cls) and layout(schema.fields) != layout(live.fields):
        # `gen` could not tell the kind of some field. The built-in members behave the same for
        # either kind, but those of a user's template need not.
        for name in vars(cls).keys() & vars(cls)["__derived__"]:
            delattr(cls, name)
        install_members(cls, templated_members(cls, live, body), names)
    keeps_init = not (init and needs_constructor(cls))
    check_overrides(cls, schema)
    members: dict[str, Any] = {} if keeps_init else {"__init__": make_constructor(cls, body)}
    if "__match_args__" not in vars(cls):
        members["__match_args__"] = tuple(
            one.name for one in schema.fields if one.options.init and not one.options.kw_only
        )
    if cls.__mro__[1:] != Module.__mro__:
        install_base(cls)
    if cls.__setattr__ is not Module.__setattr__:
        schema = dataclasses.replace(schema, has_own_setattr=True)
    # A block lacks a member if the user has since deleted their own, which is then generated here.
    is_complete = (ahead and schema.custom.issuperset(MEMBERS)) or install_shipped(cls, schema)
    text = None
    if not is_complete:
        sources = module_members(schema) | templated_members(cls, schema, body)
        text = install_members(cls, sources, names)
    members |= {"__burngen__": schema, "__burngen_body__": body, "__burngen_source__": text}
    for name, member in members.items():
        setattr(cls, name, member)
    link_record(cls)
    install_defaults(cls, schema, own_init=keeps_init)
    habits = {name: advice for name, advice in MODULE_HABITS.items() if name not in schema.by_name}
    advise_on_attributes(cls, habits, on_class=False)
    hook(cls)
    cls.__burngen_membership__ = Membership(cls, Module)  # type: ignore[attr-defined]
    return cls


def source(target: object, /) -> str:
    """The source that was generated for a module or config class, or for an instance's class."""
    target = typing.get_origin(target) or target
    cls = target if isinstance(target, type) else type(target)
    owner = next((base for base in cls.__mro__ if "__burngen_source__" in vars(base)), None)
    if owner is None:
        raise ArgumentError(f"bg.source: {cls.__name__} is not decorated with @module or @config.")
    text: str | None = vars(owner)["__burngen_source__"]
    return text if text is not None else _spliced_source(owner)


def _spliced_source(cls: type) -> str:
    import inspect

    try:
        found = between_markers(inspect.getsource(cls), cls.__name__)
    except (OSError, TypeError):
        found = None
    if found is not None:
        return found
    if "__burngen_written__" in vars(cls):
        return "\n".join(config_members(cls, whole=True).values())
    absent = frozenset(MEMBERS).difference(vars(cls))
    return "\n".join(module_members(dataclasses.replace(schema_of(cls), custom=absent)).values())
