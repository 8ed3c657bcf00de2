"""Ten times the tensors, classes or source files, against the time for a tenth of them."""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.blocks import build, gathered, same
from benchmarks.harness import Result, race
from burngen.cli import main

CLASS = """
@module
class Block{n}(Module):
    layers: list[nn.Linear]
    scale: Param | None = None
    repeat: int = 1
"""
_numbers = itertools.count()


def traversing(blocks: int, folder: Path) -> Callable[[], object]:
    model = build(blocks)
    return lambda: (gathered(model), model.map(same), model.load_record(model.into_record()))


def saving(blocks: int, folder: Path) -> Callable[[], object]:
    model = build(blocks)
    return lambda: model.save_file(folder / f"model{blocks}.mpk")


def generating(files: int, classes: int, folder: Path) -> Callable[[], object]:
    package = folder / f"models_{files}_{classes}"
    package.mkdir()
    (package / "__init__.py").touch()
    body = "\n".join(CLASS.format(n=n) for n in range(classes))
    for file in range(files):
        (package / f"part{file}.py").write_text(
            f"from burngen import Module, Param, module, nn\n\n{body}"
        )

    def generate() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            assert main(["gen", str(package), "-o", str(folder / f"out{next(_numbers)}")]) == 0

    return generate


def run() -> list[Result]:
    cases: list[tuple[str, int, Callable[[int, Path], Callable[[], object]], int]] = [
        ("Traversal, 6,000 tensors", 100, traversing, 20),
        ("Saving, 6,000 tensors", 100, saving, 3),
        ("burngen gen, 500 classes", 50, lambda n, folder: generating(1, n, folder), 1),
        ("burngen gen, 200 files", 20, lambda n, folder: generating(n, 2, folder), 1),
    ]
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for work, size, make, calls in cases:
            sizes = {"large": make(10 * size, Path(folder)), "small": make(size, Path(folder))}
            times = race(sizes, 5, calls)
            results.append(Result(work, times["large"], times["small"], "a tenth as many", 12))
    return results
