"""Mistakes in the statements that use a module."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import libcst as cst

from burngen.core.surgery import map_modules, replace
from burngen.optim.loss_scaler import LossScaler
from burngen.optim.optimizer import Optimizer
from burngen.static.check.declarations import type_name
from burngen.static.check.inference import Function, Inference, Instance
from burngen.static.check.statements import Finding, Statements
from burngen.static.scopes import Class, Point, name_of
from burngen.static.values import alternatives


def undeclared_attributes(
    reader: Inference, file: Statements, heirs: Mapping[Class, Sequence[Class]]
) -> Iterator[Finding]:
    """`heirs` has the subclasses of each class that is known to be a module."""
    for target, value, place in file.stores:
        owner, name = reader.evaluate(target.value, place), name_of(target.attr)
        if not isinstance(owner, Instance) or not isinstance(cls := owner.cls, Class):
            continue
        if not reader.lineage(cls) or not reader.is_module(cls) or name.startswith("__"):
            continue
        if any(_takes(reader, one, name) for one in (cls, *heirs.get(cls, ()))):
            continue
        held = reader.value(value, place) if isinstance(value, cst.BaseExpression) else None
        if name == "training":
            problem = "cannot be set. Write model = model.valid(), and model.train() to go back"
        else:
            problem = (
                "is not a declared field, so it would never be visited, copied or saved. Declare "
                f"it in the body of a @module class, as in `{name}: {type_name(held)}`"
            )
        yield Finding(place, target.attr, f"{cls.name}.{name} {problem}.")


def discarded_results(reader: Inference, file: Statements) -> Iterator[Finding]:
    for call, place in file.discarded:
        name, keep = name_of(call.func).rpartition(".")[2], ""
        called = alternatives(reader.evaluate(call.func, place))
        if all(isinstance(one, Function) and one.must_use for one in called):
            receiver = name_of(call.func).rpartition(".")[0]
            is_plain = receiver.isidentifier() and receiver != "self"
            keep = f"{receiver} = {receiver}" if is_plain else "model = model"
        elif called in ((replace,), (map_modules,)):
            keep = "model = bg"
        elif all(map(_is_lora, called)):
            keep = "model = nn"
        elif name == "step" and isinstance(call.func, cst.Attribute):
            match reader.evaluate(call.func.value, place):
                case Instance(type() as cls) if issubclass(cls, Optimizer):
                    keep = "model = optimizer"
                case Instance(type() as cls) if issubclass(cls, LossScaler):
                    keep = "model = scaler"
        if keep:
            yield Finding(
                place,
                call.func.attr if isinstance(call.func, cst.Attribute) else call.func,
                f"{name}() returns a new module and leaves the old one as it was, so this "
                f"statement loses it. Keep the result: {keep}.{name}(...).",
            )


def _is_lora(called: object) -> bool:
    """`burngen.nn` is read as source, so its functions are known by their file."""
    match called:
        case Function(cst.FunctionDef(name=cst.Name(name)), Point() as at):
            is_ours = at.scope.file.source.path.match("burngen/nn/*.py")
            return is_ours and name in ("apply_lora", "merge_lora", "load_lora")
    return False


def _takes(reader: Inference, cls: Class, name: str) -> bool:
    """Whether assigning to `name` may work: it is a field, or a property or the like."""
    if name in reader.fields(cls) or reader.bindings_of(cls, "__setattr__"):
        return True
    for binding in reader.bindings_of(cls, name):
        match binding.meaning:
            case cst.FunctionDef(decorators=[_, *_]):
                return True
            case cst.Call() as call if not reader.holds_params(reader.value(call, binding.place)):
                return True
    return False
