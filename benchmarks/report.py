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
ROOT = Path(__file__).parents[1]
PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"
HIGHLIGHTS = {
    "Adam step on JAX, transformer": "Compiled Adam step, small transformer",
    "Adam step on JAX, 32 layers of 64": "Compiled Adam step, 32 layers of 64",
    "Adam step on NumPy, 32 layers of 64": "NumPy Adam step, 32 layers of 64",
    "New process to first prediction": "New process to first prediction, on NumPy",
    "GPT-2: decode 32 tokens": "GPT-2 decoding, on NumPy",
    "ResNet-18: a batch of 1": "ResNet-18 on one image, on NumPy",
    "visit, 600 tensors": "`visit` over 600 tensors",
    "load_record, 600 tensors": "`load_record` of 600 tensors",
}
"""The rows that the README shows, and its words for each."""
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


def _amount(value: float, unit: str) -> str:
    if unit != "s":
        return f"{value:,.0f} {unit}" if unit else f"{value:.2f}"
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


def publish(results: list[Result]) -> None:
    """Replace the figures of the page and of the README, and draw the page's chart."""
    _replace(PAGE, [environment(), "", HEADER, *map(row, results)])
    # The scaling rows compare burngen with itself, so they have no place beside the others.
    draw(
        [result for result in results if result.target and result.target < 10],
        PAGE.with_suffix(".svg"),
    )
    targeted = {result.work: result for result in results if result.target}
    shown = ((words, targeted[work]) for work, words in HIGHLIGHTS.items())
    rows = [f"| {words} | {result.peer_name} | {result.ratio:.2f} |" for words, result in shown]
    _replace(README, ["| Work | Against | Ratio |", "|---|---|--:|", *rows])


def _replace(path: Path, lines: list[str]) -> None:
    """Put these lines between the file's two markers."""
    before, begin, rest = path.read_text(encoding="utf-8").partition("<!-- results -->\n")
    end = rest[rest.index("<!-- /results -->") :]
    path.write_text(before + begin + "\n".join([*lines, end]), encoding="utf-8")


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
