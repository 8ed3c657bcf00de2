"""The public names and signatures, against the list in public_api.txt.

After a deliberate change, rewrite the list: `python -m tests.test_public_api`.
"""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import burngen as bg
from burngen.tensor.advice import Absent

LIST = Path(__file__).with_name("public_api.txt")
PACKAGES = [
    "burngen",
    "burngen.export",
    "burngen.nn",
    "burngen.nn.functional",
    "burngen.nn.init",
    "burngen.optim",
    "burngen.port",
    "burngen.record",
    "burngen.runtime",
    "burngen.xp",
]
# Python adds these by itself, and differently in each version.
AUTOMATIC = {"__annotate__", "__annotate_func__", "__replace__", "__subclasshook__"}


def signature(function):
    """Names, kinds and defaults. Annotations print differently in each version."""
    found = inspect.signature(function)
    bare = [one.replace(annotation=one.empty) for one in found.parameters.values()]
    # Before Python 3.15, MISSING shows as an object at some address.
    text = re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))
    return text.replace("<dataclasses._MISSING_TYPE object>", "MISSING")


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("burngen")


def members(cls, public):
    """What `cls` adds to its public bases."""
    bases = [base for base in cls.__mro__[1:] if base in public]
    fields = getattr(cls, "__burngen__", None)
    names = {name for owner in cls.__mro__ if is_ours(owner) for name in vars(owner)}
    for name in sorted(names - AUTOMATIC - set(fields.by_name if fields else ())):
        member = inspect.getattr_static(cls, name)
        if name == "__dir__" or isinstance(member, Absent):  # Advice, in an AttributeError.
            continue
        function = getattr(member, "__func__", member)
        text = signature(function) if inspect.isfunction(function) else ""
        is_special = name.startswith("__") and text and is_ours(function)
        is_new = not any(hasattr(base, name) for base in bases)
        if (is_special or not name.startswith("_")) and (is_new or name == "__init__"):
            yield name + text


def exported(module):
    """Its `__all__`, or else what it imports as itself or defines, as type checkers have it."""
    if hasattr(module, "__all__"):
        return module.__all__
    names = []
    for node in ast.parse(inspect.getsource(module)).body:
        match node:
            case ast.ImportFrom(names=[ast.alias(name, renamed)]) if name == renamed:
                names.append(name)
            case ast.AnnAssign(ast.Name(name)) | ast.ClassDef(name) | ast.FunctionDef(name):
                names += [] if name.startswith("_") else [name]
    return names


def listing():
    values = {
        f"{package}.{name}": getattr(module, name)
        for package in PACKAGES
        for module in [importlib.import_module(package)]
        for name in sorted(exported(module))
    }
    public = [value for value in values.values() if isinstance(value, type) and is_ours(value)]
    seen = {}
    for name, value in values.items():
        if inspect.isfunction(value):
            yield name + signature(value)
        elif value not in public:
            yield name
        elif seen.setdefault(value, name) != name:
            yield f"{name} = {seen[value]}"
        else:
            bases = [base.__name__ for base in value.__mro__[1:] if base in public]
            yield f"class {name}({', '.join(bases)})"
            if hasattr(value, "__burngen__"):
                yield f"{name} has the fields [{', '.join(value.__burngen__.by_name)}]"
            yield from (f"{name}.{member}" for member in members(value, public))


def test_names_and_signatures_are_as_listed():
    assert list(listing()) == LIST.read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("package", PACKAGES)
def test_all_names_each_thing_once(package):
    names = exported(importlib.import_module(package))
    assert len(names) == len(set(names))
    assert [name for name in names if re.match("_[^_]", name)] == []


def test_the_methods_of_a_module_are_a_closed_list():
    """Each new one would break somebody's field of that name."""
    assert {name for name in dir(bg.Module) if not name.startswith("_")} == {
        *("Record", "visit", "map", "visit_mut", "collect_devices", "devices", "to_device", "fork"),
        *("into_record", "load_record", "state_dict", "load_state_dict", "save_file", "load_file"),
        *("valid", "train", "training", "no_grad", "detach", "freeze", "unfreeze", "num_params"),
        *("named_params", "update_params", "quantize_weights", "clone"),
    }


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in listing()), encoding="utf-8", newline="\n")
