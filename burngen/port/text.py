"""The text of a port. This file gathers what the entry methods need, and a template lays it out."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
from collections import defaultdict
from typing import Any

import torch

from burngen.derive.resources import template_environment
from burngen.port import printer
from burngen.port.names import imports
from burngen.port.observe import Observer
from burngen.port.program import Constant, Program, Record, needs_of
from burngen.port.source import parsed
from burngen.port.statements import Statements
from burngen.port.tidy import Left, names
from burngen.port.trials import Trial
from burngen.port.units import Unit, target_of
from burngen.port.values import Sure, Untranslatable, Value, is_data, sample
from burngen.scaffold.expressions import spelled
from burngen.scaffold.writer import views_of

_MARGIN = "    "


def translated(
    observer: Observer, examples: list[Trial], problems: list[ast.stmt]
) -> tuple[Program, list[Unit]]:
    """The program and its entry methods, which start with the `problems` of the whole model."""
    program, roots = Program(observer, Statements), []
    for example in examples:
        if (target := target_of(getattr(observer.model, example.method))) is None:
            raise Untranslatable(f"{example.method} is not written in Python")
        roots.append(unit := program.units[target])
        _give_inputs(program, unit, example.arguments)
    program.settle(roots)
    for unit in roots:
        program.functions[unit].body[:0] = problems
    return program, roots


def _give_inputs(program: Program, unit: Unit, arguments: dict[str, Any]) -> None:
    """An installed library's method has many options, so it keeps only those of the example."""
    is_library = unit.source.is_installed
    for name, one in unit.signature.parameters.items():
        if one.kind is one.VAR_KEYWORD or name in arguments:
            continue
        default = Value.of([() if one.kind is one.VAR_POSITIONAL else one.default])
        is_open = not is_library and one.default is not one.empty and is_data(one.default)
        program.give(unit, name, default.loosened(Sure.OPEN) if is_open else default)
        if is_open:
            program.keep(unit, name)
    for name, value in arguments.items():
        declared = unit.signature.parameters.get(name)
        may_lack = not is_library and declared is not None and declared.default is None
        sure = Sure.TYPED if torch.is_tensor(value) and not may_lack else Sure.OPEN
        samples = (sample(value), None) if may_lack else (sample(value),)
        program.give(unit, name, Value(sure, samples))
        program.keep(unit, name)


def needed(program: Program, roots: list[Unit]) -> list[Any]:
    """The roots, and all that their lines need in turn."""
    found: list[Any] = list(dict.fromkeys(roots))
    for one in found:  # The list grows on the way.
        if isinstance(one, Unit):
            found += [x for x in dict.fromkeys(needs_of(program.functions[one])) if x not in found]
    return found


def left_lines(program: Program, needs: list[Any]) -> list[Left]:
    functions = [program.functions[one] for one in needs if isinstance(one, Unit)]
    lines = [node for one in functions for node in ast.walk(one) if isinstance(node, Left)]
    return list({(line.place, line.reason): line for line in lines}.values())


def rendered(program: Program, needs: list[Any], original: Any, frozen: list[str]) -> str:
    """`original` is the user's own module, which still has its mode and its dtypes."""
    structure = program.structure
    units = sorted((x for x in needs if isinstance(x, Unit)), key=lambda x: x.source.tree.lineno)
    classes = structure.classes(set(needs), lambda value: program.spelled[id(value)])
    keys = {name: key for key, name in structure.names.items()}
    views = views_of(classes, lambda cls: _doc(keys[cls.name][0]))
    functions: dict[Any, list[list[str]]] = defaultdict(list)
    for unit in units:
        program.functions[unit].name = program.function_name(unit)
        lines = printer.function_lines(program.functions[unit], _MARGIN * bool(unit.owner))
        functions[unit.owner].append([f"{_MARGIN}@property", *lines] if unit.is_property else lines)
    for view in views:
        view.methods.extend(functions.pop(keys[view.name], ()))
    if ties := list(structure.ties()):
        views[-1].body.extend(_MARGIN * 2 + x for x in ["# Each of these is one object.", *ties])

    definitions = [_record(program, one) for one in needs if isinstance(one, Record)]
    definitions += functions.pop(None, ())
    for (cls, _), methods in functions.items():
        parts = [line for lines in [_doc(cls), *methods] if lines for line in ("", *lines)]
        definitions.append([f"class {program.global_name(cls, cls.__name__)}:", *parts[1:]])
    constants = [
        printer.statement(f"{one.name} = ", parsed(one.text), "")
        for one in needs
        if isinstance(one, Constant)
    ]
    narrow = {str(x.dtype).removeprefix("torch.") for x in original.parameters() if x.itemsize == 2}
    render = functools.partial(
        template_environment().get_template("port/model.py.jinja").render,
        root=views[-1].name,
        constants=[line for lines in constants for line in lines],
        definitions=definitions,
        classes=views,
        training=original.training,
        narrow=" and ".join(sorted(narrow)),
        load=_load(views[-1].name, frozen, original.training),
    )
    return render(imports=imports(names([ast.parse(render(imports=""))])))


def _load(root: str, frozen: list[str], training: bool) -> list[str]:
    load = f'{root}().load_file(Path(__file__).with_suffix(".bpk"))'
    steps = (f".freeze({spelled(frozen)})" if frozen else "") + ("" if training else ".valid()")
    if not steps:
        return [f"{_MARGIN}return {load}"]
    result = printer.statement("return ", parsed(f"model{steps}"), _MARGIN)
    return [f"{_MARGIN}model = {load}", *result]


def _doc(original: type) -> list[str]:
    is_torchs = original.__module__.startswith("torch.")
    doc = f"PyTorch's {original.__name__}." if is_torchs else vars(original).get("__doc__")
    return printer.docstring(doc and inspect.cleandoc(doc), _MARGIN)


def _record(program: Program, record: Record) -> list[str]:
    lines, has_default = ["@dataclass", f"class {record.name}:"], False
    if record.skips_none or not dataclasses.is_dataclass(record.cls):
        lines = [f"class {record.name}(NamedTuple):"]
    for one in record.fields():
        value = record.given.get(one.name, Value.of([None]))
        is_optional = len(value.present) < len(value.samples) or not record.skips_none
        has_default |= one.default is not one.empty and is_optional
        end = ""
        if has_default:
            default = one.default if is_data(one.default) else None
            value, end = Value(value.sure, (*value.samples, default)), f" = {spelled(default)}"
        lines.append(f"{_MARGIN}{one.name}: {program.annotation(value)}{end}")
    return lines
