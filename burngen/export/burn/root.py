"""The functions that give a whole model: `new`, the loaders, and the `init` of its config."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from burngen.export.burn import arithmetic, names, terms
from burngen.export.burn.following import Comparison, Following
from burngen.export.burn.printer import LINE, SHORT, Printer
from burngen.export.burn.structure import Structure
from burngen.export.burn.syntax import DEVICE, SELF, Expr, atom
from burngen.export.burn.terms import CONFIG

_INDENT = 8
_EXPORTED = atom("exported")


def config_functions(structure: Structure, built: Following, printer: Printer) -> dict[str, Any]:
    """The variables of the templates init.rs and config_loaders.rs."""
    root, config = structure.root.struct, structure.config
    fixed = [_same(place, printer) for place in _fixed(structure, built)]
    checks = ["let exported = Self::exported();", *fixed] * bool(fixed)
    checks += filter(None, (_holds(one, printer) for one in built.comparisons))
    body = replace(built.constructors[root].body, text=root.name).swap(CONFIG, SELF)
    exported, name = structure.configs.written(config), structure.configs[config].name
    exported = exported.rewrite(lambda one: _as_self(one, name))
    device = "device" if DEVICE in body.walk() else "_device"
    held = (part for part in structure.root.children.values() if part.kind == "config")
    holders = (part.name for part in held if not part.optional and part.value == config)
    return {
        "root": root.name,
        "config": name,
        "exported": printer.body([exported], _INDENT),
        "init": printer.signature("pub fn init", ["&self", f"{device}: &Device"], root.name),
        "checks": checks,
        "body": printer.body([body], _INDENT),
        "field": next(holders, ""),
        "is_read": _is_json(config),
    }


def _as_self(expr: Expr, name: str) -> Expr | None:
    return replace(expr, text="Self::new") if expr.text == f"{name}::new" else None


def _is_json(config: Any) -> bool:
    """Whether Rust can read it from the file. JSON has no infinity."""
    try:
        json.dumps(config.to_dict(), allow_nan=False)
    except ValueError:
        return False
    return True


def _fixed(structure: Structure, built: Following) -> Iterator[Expr]:
    """The outermost places of the config that must stay as they are."""
    opened = {(), *(keys[:end] for keys in built.free for end in range(len(keys)))}
    for keys, place in terms.places(structure.configs, structure.config):
        if keys in opened and place.type.startswith("Vec<"):
            yield place.expr.method("len")
        elif keys[:-1] in opened and keys not in opened | built.free:
            yield place.expr


def _same(place: Expr, printer: Printer) -> str:
    sides = [printer.flat(place.swap(CONFIG, owner)) for owner in (SELF, _EXPORTED)]
    name = sides[0].removeprefix("self.")
    message = names.quoted(f"{name} is fixed in this crate: export it again to change that")
    is_one_row = place.kind != "method" and _INDENT + 4 + len(", ".join(sides)) < LINE
    return _macro("assert_eq!", [*([", ".join(sides)] if is_one_row else sides), message])


def _holds(comparison: Comparison, printer: Printer) -> str | None:
    """The assertion of a comparison, as Clippy wants it, unless the types say as much."""
    sides = comparison.left, comparison.right
    left, right = (side.expr.swap(CONFIG, SELF).typed(side.type) for side in sides)
    if (test := arithmetic.comparison(left, comparison.relation, right)) is None:
        return None
    text = printer.flat(test)
    message = f"this crate was exported for a config with {text.replace('self.', '')}"
    return _macro("assert!", [text, names.quoted(message)])


def _macro(name: str, rows: list[str]) -> str:
    if len(", ".join(rows)) <= SHORT:
        return f"{name}({', '.join(rows)});"
    return f"{name}(\n    " + ",\n    ".join(rows) + "\n);"
