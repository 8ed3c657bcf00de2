"""Results as a Markdown table and a chart."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path

from benchmarks.harness import Result

HEADER = "| Work | burngen | Against | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|--:|"
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
PACKAGES = (
    "numpy",
    "jax",
    "optax",
    "equinox",
    "flax",
    "torch",
    "transformers",
    "autograd",
    "safetensors",
)


def _amount(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:,.0f} {unit}"
    return f"{value:.2f} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def row(result: Result) -> str:
    ours, peer = (_amount(value, result.unit) for value in (result.ours, result.peer))
    target = (
        ""
        if result.target is None
        else f"{result.target:g}{'' if result.holds else ', **missed**'}"
    )
    return (
        f"| {result.work} | {ours} | {result.peer_name} | {peer} | {result.ratio:.2f} | {target} |"
    )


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
        f"Python {platform.python_version()}, with {', '.join(versions)}."
    )


def publish(results: list[Result]) -> None:
    """Replace the figures between the page's markers, and draw its chart."""
    before, begin, rest = PAGE.read_text().partition("<!-- results -->\n")
    end = rest[rest.index("<!-- /results -->") :]
    table = "\n".join([HEADER, *map(row, results)])
    PAGE.write_text(f"{before}{begin}{environment()}\n\n{table}\n{end}")
    # The scaling rows compare burngen with itself, so they have no place beside the others.
    draw(
        [result for result in results if result.target and result.target < 10],
        PAGE.with_suffix(".svg"),
    )


def draw(results: list[Result], path: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "burngen", "font.size": 9})
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(9, 0.25 * len(results) + 1), layout="constrained")
    rows = range(len(results))
    colours = ["#3b7ea1" if result.holds else "#d9822b" for result in results]
    axes.barh(rows, [result.ratio for result in results], color=colours, height=0.65)
    axes.scatter(
        [result.target for result in results], rows, marker="|", s=130, c="black", zorder=3
    )
    axes.set_yticks(rows, [f"{result.work} / {result.peer_name}" for result in results])
    axes.secondary_yaxis("right").set_ticks(rows, [f"{result.ratio:.2f}" for result in results])
    axes.axvline(1, color="grey", linewidth=0.6, zorder=0)
    axes.set_ylim(len(results) - 0.4, -0.6)
    axes.set_xlabel("Ratio (lower is better). | is the target; orange misses it.")
    figure.savefig(path, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
