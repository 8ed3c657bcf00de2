"""Results as Markdown: a page for each suite, and the headlines in the manual and the README."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import Result

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results"
PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"
PACKAGES = (
    "numpy",
    "jax",
    "optax",
    "equinox",
    "flax",
    "torch",
    "transformers",
    "peft",
    "onnxruntime",
    "autograd",
    "safetensors",
)


class Headline(NamedTuple):
    """A row that a user would choose by. It is the suite's first row for this work."""

    suite: str
    work: str
    words: str
    in_readme: bool = False


HEADLINES = [
    Headline(
        "startup",
        "New process to first prediction",
        "Start a process and predict, on NumPy",
        in_readme=True,
    ),
    Headline("traversal", "visit, 600 tensors", "`visit` 600 tensors", in_readme=True),
    Headline("files", "load 1024 MB as .safetensors", "Load 1 GB of safetensors"),
    Headline(
        "jax_training",
        "Adam step on JAX, transformer",
        "Train a small transformer, on JAX",
        in_readme=True,
    ),
    Headline(
        "numpy_training",
        "Adam step on NumPy, 32 layers of 64",
        "Train 32 narrow layers, on NumPy",
        in_readme=True,
    ),
    Headline(
        "numpy_layers",
        "Adam step on NumPy, convolutions and BatchNorm at batch 256",
        "Train a convolutional net, on NumPy",
    ),
    Headline(
        "pretrained", "SmolLM2: decode 32 tokens", "Decode with SmolLM2, on NumPy", in_readme=True
    ),
    Headline(
        "exported_chat",
        "SmolLM2 in onnxruntime, 8 bits: a token",
        "Decode with SmolLM2 in 8 bits, exported to ONNX",
    ),
    Headline(
        "pretrained", "ResNet-18: a batch of 1", "ResNet-18 on one image, on NumPy", in_readme=True
    ),
    Headline(
        "crates", "ResNet-18 in Burn: a batch of 1", "ResNet-18 on one image, exported to Rust"
    ),
    Headline(
        "attention",
        "Attention at length 8,192, inference: time",
        "Attention over 8,192 tokens, on NumPy",
    ),
    Headline(
        "overheads",
        "One row through 4 layers under bg.jit, as an argument",
        "Call a tiny compiled model, on JAX",
    ),
]


def _amount(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:,.0f} {unit}" if unit else f"{value:.2f}"
    if value < 1e-4:
        return f"{value * 1e6:.3g} µs"
    return f"{value:.2f} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _target(result: Result) -> str:
    if result.target is None:
        return ""
    return f"{result.target:g}{'' if result.holds else ', **missed**'}"


def table(results: list[Result]) -> list[str]:
    """The lines of a suite's table."""
    if any(result.column for result in results):
        return _grid(results)
    lines = ["| Work | burngen | Against | Theirs | Ratio | Target |", "|---|--:|---|--:|--:|--:|"]
    for result in results:
        ours, peer = (_amount(value, result.unit) for value in (result.ours, result.peer))
        ratio = f"{result.ratio:.2f}"
        lines.append(_line(result.work, ours, result.peer_name, peer, ratio, _target(result)))
    return lines


def _grid(results: list[Result]) -> list[str]:
    """A row for each piece of work. A cell has the ratio, burngen's time, and any target."""
    columns = list(dict.fromkeys(result.column for result in results))
    rows: dict[str, dict[str, str]] = {}
    for result in results:
        notes = [_amount(result.ours, result.unit)]
        if result.target is not None:
            notes.append(f"target {_target(result)}")
        cells = rows.setdefault(result.work, dict.fromkeys(columns, ""))
        cells[result.column] = f"{result.ratio:.1f} ({'; '.join(notes)})"
    header = [_line(f"Against {results[0].peer_name}", *columns), "|---|" + "--:|" * len(columns)]
    return header + [_line(work, *cells.values()) for work, cells in rows.items()]


def environment() -> str:
    processor = platform.processor() or platform.machine()
    with contextlib.suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    versions = []
    for name in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    return (
        f"Measured on {os.cpu_count()} cores of an {processor}, {platform.system()}, "
        f"Python {platform.python_version()}, with {', '.join(versions)}. "
        f"NumPy's products ran on {_blas()}."
    )


def _blas() -> str:
    """The library behind NumPy's products, with the kernel and threads that it chose."""
    import numpy  # noqa: F401
    import threadpoolctl

    for found in threadpoolctl.threadpool_info():
        if found["user_api"] == "blas":
            kernel = f"its {found['architecture']} kernel and " if "architecture" in found else ""
            name = f"{found['internal_api']} {found['version']}"
            return f"{name}, with {kernel}{found['num_threads']} threads"
    return "the system's BLAS"


def publish(suite: str, results: list[Result]) -> None:
    """Replace the suite's page."""
    lines = [f"# `{suite}`", "", f"{environment()} See the [method](../README.md).", ""]
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{suite}.md").write_text("\n".join([*lines, *table(results), ""]), encoding="utf-8")


def _published(headline: Headline) -> list[str]:
    """The cells of the headline's row on its suite's page."""
    lines = (RESULTS / f"{headline.suite}.md").read_text(encoding="utf-8").splitlines()
    return next(line for line in lines if line.startswith(f"| {headline.work} |")).split(" | ")


def with_headlines(page: Path) -> str:
    """The text of the manual's page or the README, with today's rows between its two markers."""
    lines = ["| Work | burngen | Against | Ratio |", "|---|--:|---|--:|"]
    for headline in HEADLINES:
        if headline.in_readme or page != README:
            _, ours, peer, _, ratio, *_ = _published(headline)
            lines.append(_line(headline.words, ours, peer, ratio))
    before, begin, rest = page.read_text(encoding="utf-8").partition("<!-- results -->\n")
    return before + begin + "\n".join([*lines, rest[rest.index("<!-- /results -->") :]])
