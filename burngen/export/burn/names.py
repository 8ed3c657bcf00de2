"""The user's names and text, as Rust allows them."""

from __future__ import annotations

import inspect
import itertools
import re
import unicodedata
from collections.abc import Container

_KEYWORDS = frozenset(
    """abstract as async await become box break const continue crate do dyn else enum extern false
    final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self
    Self static struct super trait true try type typeof unsafe unsized use virtual where while
    yield _""".split()  # noqa: SIM905
)
DERIVED = frozenset({"device", "mapper", "Some", "None", "Ok", "Err"})
"""Burn's derive makes a variable of each field, which must not hide one of these."""
METHODS = frozenset(
    """apply_lora clone collect_devices config config_in devices fork freeze from_bytes
    from_file into into_record load_file load_record map materialize new no_grad num_params
    save_file set_require_grad to_device to_owned to_string train try_load_file try_load_record
    try_into unfreeze valid visit""".split()  # noqa: SIM905
)
"""What every struct has already. A method of the same name would hide it, or be hidden."""
PRELUDE = frozenset(
    """AttentionCache BTreeMap Bool Box Clone Debug Default Device Err Float Int Module None Ok
    Option Result Send Some String Sync Tensor TensorData Vec alloc burn core std""".split()  # noqa: SIM905
)
"""Names that the written code, or Burn's derive, uses without a path."""


def identifier(name: object, reserved: Container[str] = ()) -> str:
    """`name`, with `_` for each character that Rust refuses, and after a keyword."""
    text = unicodedata.normalize("NFKC", str(name))
    text = "".join(letter if f"a{letter}".isidentifier() else "_" for letter in text)
    text = text if text.isidentifier() else f"_{text}"
    while text in _KEYWORDS or text in reserved:
        text += "_"
    return text


def snake(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().strip("_")
    return identifier(words if words[:1].isalpha() else f"value_{words}".rstrip("_"))


def camel(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in identifier(name).split("_"))


def singular(name: str) -> str:
    """What to call a member of the list `name`."""
    stem = re.sub("(?<=ch|sh|ss)(?<!cach)es$|(?<=[^s_])s$", "", name)
    return stem if stem != name else "item"


def unused(name: str, taken: Container[str], separator: str = "_") -> str:
    """`name`, or else the first of `name_2`, `name_3`... that is not taken."""
    numbered = (
        f"{name.removesuffix(separator)}{separator}{number}" for number in itertools.count(2)
    )
    return next(one for one in itertools.chain([name], numbered) if one not in taken)


def variable(hint: str, type: str, taken: Container[str]) -> str:
    """A free name for a variable. With no hint, it tells what kind of tensor this is."""
    if hint:
        return unused(snake(hint), taken)
    plain = ["mask"] if "Bool" in type else ["indices"] if "Int" in type else ["x", "y", "z"]
    return next((name for name in plain if name not in taken), unused(plain[0], taken))


def quoted(text: str) -> str:
    """A string literal."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\u{{{ord(c):x}}}" for c in escaped) + '"'


def printable(text: str) -> str:
    """One line, for a comment."""
    return "".join(letter if letter.isprintable() else " " for letter in text).rstrip()


def doc_lines(docstring: str | None) -> list[str]:
    """A docstring as Markdown. A paragraph with a layout of its own is fenced as plain text."""
    lines = [printable(line) for line in inspect.cleandoc(docstring or "").strip().splitlines()]
    found: list[str] = []
    for filled, group in itertools.groupby(lines, bool):
        paragraph = list(group)
        if any(re.match(r"\s|[-+*>]|\d+[.)]|```|~~~", line) for line in paragraph):
            fence = "`" * max(3, 1 + max(map(len, re.findall("`*", " ".join(paragraph)))))
            paragraph = [f"{fence}text", *paragraph, fence]
        found += paragraph if filled else [""]
    return found
