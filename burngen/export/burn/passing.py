"""The containers in which tensors and caches go into a method and come out of it.

A list of like members is a `Vec`, or a slice as a parameter. Any other container is a tuple of
the members that hold something, or its one member.
"""

from __future__ import annotations

from typing import Any

from burngen.containers import leaves
from burngen.export.burn.body import Body
from burngen.export.burn.scope import type_of
from burngen.export.burn.syntax import Expr, atom, items, let, prefix, uncloned
from burngen.export.graph import Cache, Struct, Value, parts_of

CACHE = "AttentionCache"


class Unpassable(Exception):
    """The caller holds some caches in another container than the method takes."""


def entries(tree: Any) -> list[tuple[Any, Any]]:
    """The members of a container that hold values or caches."""
    return [(key, part) for key, part in parts_of(tree) or () if holds(part)]


def holds(tree: Any) -> bool:
    return any(isinstance(leaf, Value | Cache) for leaf in leaves(tree, parts_of))


def is_absent(tree: Any) -> bool:
    """Whether an argument is `None` in Rust."""
    return tree is None or tree == []


def is_vector(tree: Any) -> bool:
    return type(tree) is list and all(map(holds, tree)) and len(set(map(rust_type, tree))) == 1


def members(tree: Any) -> list[Any]:
    return [part for _, part in entries(tree)]


def essence(tree: Any) -> Any:
    """`tree`, or its one member if Rust has nothing around that."""
    while len(inside := members(tree)) == 1 and not is_vector(tree):
        (tree,) = inside
    return tree


def rust_type(tree: Any) -> str:
    if isinstance(tree := essence(tree), Value | Cache):
        return type_of(tree) if isinstance(tree, Value) else CACHE
    types = list(map(rust_type, members(tree)))
    return f"Vec<{types[0]}>" if is_vector(tree) else f"({', '.join(types)})"


def parameter_type(tree: Any) -> str:
    kind = rust_type(tree)
    lent = f"[{kind.removeprefix('Vec<')[:-1]}]" if kind.startswith("Vec<") else kind
    return f"&mut {lent}" if CACHE in kind else kind if lent == kind else f"&{lent}"


def sign_of(kind: str) -> str:
    """What goes before an argument to lend it as the type `kind`."""
    return "&mut " if kind.startswith("&mut") else "&" * kind.startswith("&")


def key(tree: Any) -> Any:
    """Equal for the containers that hold the same."""
    if isinstance(tree := essence(tree), Value | Cache):
        return tree
    return is_vector(tree), *map(key, members(tree))


def without_caches(result: Any) -> Any:
    """A cache that a method returns is one that its caller has."""
    if isinstance(result, Struct):
        return Struct(result.kind, without_caches(result.fields))
    if isinstance(result, dict):
        return {name: without_caches(part) for name, part in result.items()}
    if isinstance(result, list | tuple):
        return type(result)(map(without_caches, result))
    return None if isinstance(result, Cache) else result


def hold(body: Body, tree: Any, place: Expr) -> None:
    """Note that `tree` is at `place`. What lies inside a container is cloned from there."""
    tree = essence(tree)
    is_whole = place.kind in ("var", "unwrap") or CACHE in rust_type(tree) or is_vector(tree)
    body.values[key(tree)] = place if is_whole else place.method("clone").typed(rust_type(tree))
    if isinstance(tree, Cache):
        body.numbers.positions.setdefault(tree.position, place)
    if is_list := is_vector(tree):
        body.lengths[place] = len(tree)
    for at, part in enumerate(members(tree)):
        hold(body, part, place.at(at) if is_list else place.dot(str(at)))


def receive(body: Body, tree: Any, hint: str, steps: list[Expr]) -> Expr:
    """A new variable for `tree`, which the method owns. `steps` get what takes a tuple apart."""
    tree = essence(tree)
    variable = body.variable(rust_type(tree), hint)
    if isinstance(tree, Value) or is_vector(tree):
        hold(body, tree, variable)
    else:
        later: list[Expr] = []
        body.values[key(tree)] = variable
        steps += [let(pattern(body, tree, hint, later), variable, body.loops), *later]
    return variable


def pattern(body: Body, tree: Any, hint: str, steps: list[Expr]) -> Expr:
    """As `receive`, with a variable for each member of a tuple."""
    if isinstance(tree := essence(tree), Value) or is_vector(tree):
        return receive(body, tree, hint, steps)
    hints = {at: at if isinstance(at, str) else hint for at, _ in entries(tree)}
    return items("(", [receive(body, part, hints[at], steps) for at, part in entries(tree)])


def owned(body: Body, tree: Any) -> Expr:
    """`tree` as a value of its `rust_type`."""
    if isinstance(tree := essence(tree), Value):
        return body.tensor(tree)
    held = body.values.get(key(tree))
    if held is None:
        made = items("vec![" if is_vector(tree) else "(", [owned(body, x) for x in members(tree)])
        return made.typed(rust_type(tree))
    if is_vector(tree) and not held.type.startswith("Vec<"):
        return held.method("to_vec").typed(rust_type(tree))
    return held


def lent(body: Body, tree: Any) -> Expr:
    """`tree` as a value of its `parameter_type`."""
    tree, kind = essence(tree), parameter_type(tree)
    if not (sign := sign_of(kind)):
        return owned(body, tree)
    if held := body.values.get(key(tree)) or _span(body, tree):
        return held if held.type == kind else prefix(sign, held)
    if CACHE in kind:
        raise Unpassable
    return prefix(sign, items("[", owned(body, tree).parts))


def _span(body: Body, tree: Any) -> Expr | None:
    """`list[a..b]`, if the members of `tree` lie side by side in one list."""
    places = [body.values.get(key(part)) for part in tree] if is_vector(tree) else [None]
    first = places[0] and uncloned(places[0])
    if not first or first.kind != "index":
        return None
    whole, start = first.parts[0], int(first.parts[1].text)
    if [one and uncloned(one) for one in places] != [whole.at(start + n) for n in range(len(tree))]:
        return None
    return whole.at(atom(str(start or "")).op("..", start + len(tree)))
