"""What goes into `src/lib.rs`: each struct with its fields and functions, as text."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from burngen.derive.resources import template_environment
from burngen.export.burn import comments, finishing, lints, names, no_std
from burngen.export.burn.configs import Definition
from burngen.export.burn.constructors import Constructor
from burngen.export.burn.following import Following
from burngen.export.burn.parameters import Method
from burngen.export.burn.parts import Struct, is_builtin
from burngen.export.burn.passing import CACHE
from burngen.export.burn.printer import Printer, changes
from burngen.export.burn.root import config_functions
from burngen.export.burn.structure import Structure
from burngen.export.burn.syntax import DEVICE, NONE, SELF, Expr, block, free, local_names, prefix
from burngen.export.burn.translation import Translation

HELPERS = (
    "attend",
    "attend_dropping",
    "attention_inputs",
    "check_indices",
    "check_range",
    "constant",
    "from_start",
    "interpolate_linear",
    "interpolate_nearest",
    "masked_log_softmax",
    "masked_softmax",
    "safe_sqrt",
    "set_aside",
    "stable_argsort",
)
"""Functions with a template of their own, which a crate has if it calls them."""


@dataclass(frozen=True)
class Function:
    doc: list[str]
    signature: str
    body: str


def library(
    translation: Translation, built: Following, private: Container[tuple[type | None, str]]
) -> dict[str, Any]:
    """The variables of the template. The fields in `private` are given by class and name."""
    structure, methods, results = translation.structure, translation.methods, translation.results
    made, every = built.constructors, translation.every_method
    code = [one for method in every for one in (*method.params, *method.body)]
    printer = Printer({*local_names(*code), *HELPERS, *results.structs.values(), *structure.names})
    init, loaders = _root(structure, built, printer)
    structs = [
        {
            "name": one.name,
            "doc": _struct_doc(one),
            "fields": [_field(one, name, private, printer) for name in one.fields],
            "functions": [
                *(loaders if one is structure.root.struct else _new(made.get(one), printer)),
                *(_method(one, method, methods[one], printer) for method in methods[one]),
                *_accessors(one, structure, methods[one], printer),
            ],
        }
        for one in structure.structs
    ]
    everything = block([*code, *(new.body for new in made.values())])
    called = {one.text for one in everything.walk() if one.kind == "call"}
    if called & {"attend", "attend_dropping"}:
        called |= (
            {"attention_inputs", "set_aside"} if translation.may_leak else {"attention_inputs"}
        )
    has_cache = any(CACHE in one.type for method in every for one in method.params)
    variables = {
        "configs": [_config(*one, printer) for one in structure.configs.definitions.items()],
        "init": init,
        "structs": structs,
        "outputs": {
            name: [f"{key}: {printer.short(kind)}" for key, kind in fields]
            for (_, fields), name in results.structs.items()
        },
        "helpers": ["attention_cache"] * has_cache + [name for name in HELPERS if name in called],
    }
    items = render("items.rs", **variables).removesuffix("\n")
    return {
        "items": items,
        "alloc": no_std.alloc_imports(items),
        "imports": printer.imports(),
        "needs_libm": no_std.needs_libm(everything) or "attend_dropping" in called,
        "needs_pack": "burn_pack::" in items,
        "needs_json": "serde_json::" in items,
        "allowed": ", ".join(lints.unavoidable(structure, every, everything)),
    }


def render(file: str, /, **variables: Any) -> str:
    """The text of a template in templates/rust."""
    return _environment().get_template(f"rust/{file}.jinja").render(variables)


_environment = functools.cache(template_environment)


def _config(cls: type, definition: Definition, printer: Printer) -> dict[str, Any]:
    members = [f"{variant}," for variant in definition.variants]
    for name, kind in definition.fields.items():
        members += [f"/// {line}".rstrip() for line in comments.of_fields(cls).get(name, ())]
        if (default := definition.defaults.get(name, NONE)).text != NONE.text:
            text = printer.flat(default)
            is_literal = re.fullmatch(r"true|false|\d[-\d.e]*", text)
            members.append(f"#[config(default = {text if is_literal else names.quoted(text)})]")
        members.append(f"pub {name}: {kind},")
    keyword = "enum" if definition.variants else "struct"
    return {"name": definition.name, "doc": definition.doc, "keyword": keyword, "members": members}


def _struct_doc(struct: Struct) -> list[str]:
    if struct.cls is None:
        return []
    if not is_builtin(struct.cls):
        return names.doc_lines(vars(struct.cls).get("__doc__"))
    ties = struct.ties
    tied = f", whose `{ties[0].name}` is tied to another place of the model" if ties else ""
    return [f"burngen's `nn.{struct.cls.__name__}`{tied}."]


def _field(
    struct: Struct, name: str, private: Container[tuple[type | None, str]], printer: Printer
) -> dict[str, Any]:
    parts = struct.column(name)
    key = next(key for key, part in struct.instances[0].children.items() if part.name == name)
    is_users = struct.cls is not None and not is_builtin(struct.cls)
    doc = [*comments.of_fields(struct.cls).get(key, ())] if is_users else []
    start = "pub "
    if any(part.kind == "config" for part in parts):
        start = "#[module(skip)]\n"  # It is private, since the layers would not follow a change.
    elif not any(part.is_held for part in parts):
        start, doc = "", [*doc, "`None` in the exported model, so nothing here uses it."]
    elif any(part.is_pooled for part in parts):
        doc += ["Shared: one module holds it, and each takes it as an argument."]
    elif (struct.cls, key) in private or any(part.kind == "member" for part in parts):
        start = ""
    return {"doc": doc, "declaration": f"{start}{name}: {printer.type(str(struct.fields[name]))}"}


def _root(
    structure: Structure, built: Following, printer: Printer
) -> tuple[str, Sequence[Function | str]]:
    """The `impl` of the model's config, if it has one, and the functions that give a model."""
    if structure.config is None:
        doc = "Builds the layers. `load_file` then gives them their weights."
        new = _new(built.constructors[structure.root.struct], printer, doc)
        return "", [*new, printer.short(render("loaders.rs"))]
    variables = config_functions(structure, built, printer)
    loaders = printer.short(render("config_loaders.rs", **variables))
    return render("init.rs", **variables), [loaders]


def _new(new: Constructor | None, printer: Printer, *doc: str) -> list[Function]:
    """With parameters it is private, since the methods may not suit other arguments."""
    if new is None:
        return []
    device = "device" if DEVICE in new.body.walk() else "_device"
    params = [f"{name}: {kind}" for name, kind in new.params.items()]
    params += [f"{device}: &Device"] * new.takes_device
    signature = printer.signature("fn new" if new.params else "pub fn new", params, "Self")
    return [Function(list(doc), signature, printer.body([new.body], 8))]


def _method(struct: Struct, method: Method, known: Sequence[Method], printer: Printer) -> Function:
    code = finishing.finished(method.body, Printer(printer.taken))
    read = free(code)
    params = [
        f"{'mut ' if changes(one.text, code) else '' if one in read else '_'}{one.text}: {one.type}"
        for one in method.params
    ]
    original = method.signature.original
    function = None if is_builtin(struct.cls) else getattr(struct.cls, original, None)
    doc = names.doc_lines(function.__doc__ if inspect.isfunction(function) else None)
    if sum(one.signature.original == original for one in known) > 1:
        place = f", first met at `{names.printable(method.paths[0])}`" * bool(method.paths[0])
        form = f"One form of `{original}`{place}."
        doc += [""] * bool(doc) + [form, "Other ranks or settings have their own."]
    head = f"{'' if method.is_partial else 'pub '}fn {method.name}"
    signature = printer.signature(head, ["&self", *params], method.signature.result)
    return Function(doc, signature, printer.body(code, 8))


def _accessors(
    struct: Struct, structure: Structure, methods: Sequence[Method], printer: Printer
) -> list[Function]:
    """A function for each tied field whose home is in the same struct."""
    found = []
    for tie in struct.ties:
        if tie.name in {*names.METHODS, *(one.name for one in methods)}:
            continue
        ways: set[Expr | None] = {
            structure.home(part).reach(part.parent, SELF) if part.kind == "tie" else None
            for part in struct.column(tie.name)
            if part.parent is not None
        }
        home, way = structure.home(tie), ways.pop()
        if way is not None and not ways and home.type is not None and tie.name.isidentifier():
            doc = [f"Tied to `{printer.flat(way).removeprefix('self.')}`, which holds it."]
            signature = printer.signature(f"pub fn {tie.name}", ["&self"], f"&{home.type}")
            borrowed = way if way.kind == "unwrap" else prefix("&", way)
            found.append(Function(doc, signature, printer.body([borrowed], 8)))
    return found
