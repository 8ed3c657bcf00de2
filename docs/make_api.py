"""Write docs/api.md from the docstrings of the public names: `python -m docs.make_api`."""

import ast
import functools
import importlib
import inspect
import re
import sys
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import burngen
from burngen.core.calls import unhooked

PAGE = Path(__file__).with_name("api.md")
PREFIXES = {
    "burngen": "bg",
    "burngen.nn": "nn",
    "burngen.nn.functional": "F",
    "burngen.nn.init": "nn.init",
    "burngen.optim": "optim",
    "burngen.record": "record",
    "burngen.export": "export",
    "burngen.port": "port",
}
INTRODUCTION = """\
<!-- Written from the docstrings by `make generate`. -->

# API reference

These are all the public names, with those of [`burngen.xp`](tensors.md#the-array-api-standard).
Everything else is private, but for `burngen.runtime`, which generated code calls. A method that a
class inherits or overrides is described under its base.
"""
# Parameters and states have these for generated code to call. `Module` describes them.
PROTOCOL = {"visit", "map", "collect_devices", "into_record", "load_record"}
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:(?: {4}.*)?(?:\n|\Z))+)", re.M)
ENTRY = re.compile(r"^([\w*][\w*, ]*): ", re.M)


def page() -> str:
    modules = {prefix: importlib.import_module(name) for name, prefix in PREFIXES.items()}
    blocks = [INTRODUCTION, "| Package | Names |\n|---|---|"]
    for prefix, module in modules.items():
        links, taken = [], set()
        for name in _public(module):
            anchor = (prefix + name).replace(".", "").lower()
            links.append(f"[{name}](#{anchor}{'-1' if anchor in taken else ''})")
            taken.add(anchor)
        blocks[-1] += f"\n| `{module.__name__}`, as `{prefix}` | {', '.join(links)} |"
    for prefix, module in modules.items():
        blocks += [f"## {module.__name__}", _prose(module.__doc__)]
        for name, value in _public(module).items():
            blocks += _entry(f"{prefix}.{name}", value)
    return "\n\n".join(block.strip("\n") for block in blocks if block) + "\n"


def _public(module: Any) -> dict[str, Any]:
    values = {name: getattr(module, name) for name in module.__all__}
    return {name: value for name, value in values.items() if callable(value)}


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}"
    if not value.__doc__:
        raise LookupError(f"{name} has no docstring")
    if not isinstance(value, type):
        yield from (_code(_signatures(name, value)), _prose(value.__doc__))
        return
    yield from (_code(_constructor(name, value)), _prose(value.__doc__))
    bases = [base.__name__ for base in value.__mro__[1:] if _is_public(base)]
    if bases:
        yield f"Subclass of `{bases[0]}`."
    if fields := getattr(getattr(value, "__burngen__", None), "by_name", None):
        hints = _annotations(value)
        yield "Fields: " + ", ".join(f"`{field}: {hints[field]}`" for field in fields) + "."
    yield "\n".join(_members(value))


def _is_public(cls: type) -> bool:
    return any(cls in _public(sys.modules[name]).values() for name in PREFIXES)


def _members(cls: type) -> Iterator[str]:
    """A list item for each method and property that no public base has described."""
    bases = [base for base in cls.__mro__[1:] if _is_public(base)]
    owners = [base for base in cls.__mro__ if base.__module__.startswith("burngen")]
    for name in dict.fromkeys(name for owner in owners for name in vars(owner)):
        member = unhooked(inspect.getattr_static(cls, name))
        is_property = isinstance(member, property)
        function = member.fget if is_property else getattr(member, "__func__", member)
        if name.startswith("_") or not inspect.isfunction(function):
            continue
        inherited = [inspect.getattr_static(base, name) for base in bases if hasattr(base, name)]
        is_generated = hasattr(cls, "__burngen_body__") and name in PROTOCOL
        if member in inherited or is_generated or (inherited and not member.__doc__):
            continue
        if is_property:
            heads = [name]
        else:
            label = name if inspect.isfunction(member) else f"{cls.__name__}.{name}"
            heads = _signatures(label, function, bound=not isinstance(member, staticmethod))
        text = _prose(function.__doc__)
        if not text and name in PROTOCOL:
            continue
        if not text and name != "forward":  # The class's own docstring describes a forward.
            raise LookupError(f"{cls.__name__}.{name} has no docstring")
        head = "- " + " or ".join(f"`{head}`" for head in heads)
        yield f"{head}<br>\n{textwrap.indent(text, '  ')}" if text else head


@functools.cache
def _syntax(value: Any) -> Any:
    """Signatures come from the source, where they read the same on every Python."""
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _signatures(name: str, function: Any, *, bound: bool = False) -> list[str]:
    found = []
    for variant in typing.get_overloads(function) or [function]:
        node = _syntax(variant)
        arguments = ast.unparse(node.args)
        if bound:
            arguments = re.sub(r"^\w+(: [^,]+)?(, /)?(, |$)", "", arguments)
        result = "" if node.name in ("__init__", "__new__") else f" -> {ast.unparse(node.returns)}"
        text = f"{name}({arguments.replace('=', ' = ')}){result}"
        # The source of an elementwise operation is its kernel, which takes raw arrays.
        found.append(_for_tensors(text) if hasattr(function, "vjp") else text)
    return found


def _for_tensors(signature: str) -> str:
    head = signature.partition(" -> ")[0]
    return head.replace("x: Array", "x: Tensor").replace("Array", "Operand") + " -> Tensor"


def _constructor(name: str, cls: type) -> list[str]:
    made = [getattr(cls, method) for method in ("__init__", "__new__")]
    function = next(filter(inspect.isfunction, made), None)
    if function is None or cls in (burngen.Forward, burngen.Module):
        return []
    if not inspect.unwrap(function).__code__.co_filename.startswith("<"):
        return _signatures(name, function, bound=True)
    hints, words = _annotations(cls), []
    for one in list(inspect.signature(function).parameters.values())[1:]:
        if one.kind is one.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        default = "" if one.default is one.empty else f" = {one.default!r}"
        words.append(f"{one.name}: {hints[one.name]}{default}")
    return [f"{name}({', '.join(words)})"]


def _annotations(cls: type) -> dict[str, str]:
    owners = [base for base in reversed(cls.__mro__) if base.__module__.startswith("burngen")]
    return {
        ast.unparse(line.target): ast.unparse(line.annotation)
        for owner in owners
        for line in _syntax(owner).body
        if isinstance(line, ast.AnnAssign)
    }


def _code(signatures: list[str]) -> str:
    """A block that is highlighted but, not being marked `python`, is not run by the tests."""
    lines = []
    for signature in signatures:
        # Each parameter is kept on one line.
        words = re.split(r"(?<=,) (?=\*|/|\w+: )", signature)
        lines.append(words[0])
        for word in words[1:]:
            if len(lines[-1]) + len(word) < 92:
                lines[-1] += f" {word}"
            else:
                lines.append(f"    {word}")
    return "```pyi\n{}\n```".format("\n".join(lines)) if lines else ""


def _prose(docstring: str | None) -> str:
    """A Google-style docstring as Markdown."""
    text = SECTION.sub(_section, inspect.cleandoc(docstring or ""))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def _section(match: re.Match[str]) -> str:
    title, body = match[1], textwrap.dedent(match[2]).strip()
    if title == "Returns":
        return f"Returns: {body}\n\n"
    items = ENTRY.sub(r"- `\1`: ", body).replace("\n    ", "\n  ")
    return f"{title}:\n\n{items}\n\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
