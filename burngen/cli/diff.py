"""`burngen diff`: compare two weights files by path.

Compare the tensors of two files, as they are stored: missing paths, shapes, the largest difference,
and nan. Exit 0 if they are equal, and 1 if not.

Nothing is renamed or transposed. A note, which leaves the exit status alone, says if layouts,
dtypes, configs or a checkpoint's other items differ, or if both have nan in one place.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from burngen.cli.text import count, show, table
from burngen.record.faults import plain
from burngen.record.measures import Distance, distance
from burngen.record.opening import CHECKPOINT_KEY, CONFIG_KEY, Contents, blaming, open_record
from burngen.record.stored import Stored


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a file of weights, or a model's folder")
    parser.add_argument("b", metavar="B", help="another")
    parser.add_argument(
        "--atol",
        metavar="X",
        type=_tolerance,
        default=0.0,
        help="the largest absolute difference that counts as equal (default: 0)",
    )


def _tolerance(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of 0 or more, such as 1e-6, got {text!r}")


def run(args: argparse.Namespace) -> int:
    rows, distances = [], {}
    with _opened(args.a) as a, _opened(args.b) as b:
        paths = a.tensors | b.tensors
        for path in paths:
            first, second = a.tensors.get(path), b.tensors.get(path)
            if first is None or second is None:
                found = f"only in {b.name if first is None else a.name}"
            elif first.shape != second.shape:
                found = f"shape {first.shape} in {a.name}, {second.shape} in {b.name}"
            else:
                distances[path] = distance(_of(a, first), _of(b, second), args.atol)
                found = "; ".join(_described(distances[path], first.shape, a.name, b.name))
            if found:
                rows.append((plain(path, len(path)), found))

    verdict = f"{len(rows):,} of {count(len(paths), 'path')} differ{'s' * (len(rows) == 1)}"
    if not rows:
        verdict = f"{count(len(paths), 'tensor')}, equal"
    verdict += f" {'by more than' if rows else 'within'} {args.atol:g}" * (args.atol > 0)
    worst = max(distances, key=lambda path: distances[path].largest, default=None)
    if worst is not None and distances[worst].largest:
        verdict += f". The largest difference is {distances[worst].largest:.4g}, in {plain(worst)}"
    notes = [f"note: {note}" for note in _notes(a, b, distances)]
    show("\n".join([*table(rows), *[""] * bool(rows), *notes, f"{verdict}."]))
    return 1 if rows else 0


@contextmanager
def _opened(path: str) -> Iterator[Contents]:
    with open_record(path) as contents:
        contents.require_readable()
        yield contents


def _of(contents: Contents, tensor: Stored) -> Stored:
    """`tensor`, with errors that name its own file: two are open."""
    return replace(tensor, fetch=blaming(contents.name)(tensor.fetch))


def _described(found: Distance, shape: tuple[int, ...], *names: str) -> Iterator[str]:
    if found.beyond:
        index = f" at {[int(i) for i in np.unravel_index(found.at, shape)]}" if shape else ""
        share = f"{found.beyond:,} of {count(int(np.prod(shape)), 'value')}"
        yield f"largest difference {found.largest:.4g}{index}, {share}"
    for name, amount in zip(names, found.nan, strict=False):
        if amount:
            yield f"{amount:,} nan only in {name}"


def _notes(a: Contents, b: Contents, distances: dict[str, Distance]) -> Iterator[str]:
    """What a reader should know, though it makes no tensor differ."""
    if (a.layout.name, set(a.layout.burn_names)) != (b.layout.name, set(b.layout.burn_names)):
        yield (
            f"the layouts differ: {a.name} is {a.layout.name} and {b.name} is {b.layout.name}. "
            "Nothing was renamed or transposed. To compare the models, load one and save it in "
            "the other's layout."
        )
    dtypes = Counter((a.tensors[path].type_name, b.tensors[path].type_name) for path in distances)
    for (first, second), amount in dtypes.items():
        if first != second:
            yield f"{count(amount, 'tensor')}: {first} in {a.name}, {second} in {b.name}."
    if both := [path for path, found in distances.items() if found.nan[2]]:
        others = f" and {len(both) - 1:,} more" * (len(both) > 1)
        yield f"both files have nan at the same places, in {plain(both[0])}{others}."
    if a.layout.settings and b.layout.settings and a.layout.settings != b.layout.settings:
        yield "only tensors count here, but the files also differ in their layers' settings."
    for key, what in ((CONFIG_KEY, "configs"), (CHECKPOINT_KEY, "other checkpoint items")):
        if a.metadata.get(key) != b.metadata.get(key):
            yield f"only tensors count here, but the files also differ in their {what}."
