"""Run the benchmarks and print their ratios: `python -m benchmarks [NAME...] [--publish]`."""

from __future__ import annotations

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from benchmarks import report
from benchmarks.harness import run_suite

SUITES = (
    "traversal",
    "jax_training",
    "numpy_training",
    "startup",
    "scaling",
    "files",
    "pretrained",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="NAME", help=f"of: {', '.join(SUITES)}")
    parser.add_argument(
        "--publish", action="store_true", help="rewrite the table and chart of docs/performance.md"
    )
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no benchmark is named {', '.join(unknown)}")
    if args.publish and args.suites:
        parser.error("--publish takes its figures from one run of every benchmark")

    results = []
    print(report.HEADER, flush=True)
    for suite in args.suites or SUITES:
        # A process for each, so that no suite inherits another's threads, heap or caches.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found = pool.submit(run_suite, suite).result()
        print("\n".join(map(report.row, found)), flush=True)
        results += found
    print(f"\n{report.environment()}")
    if args.publish:
        report.publish(results)


if __name__ == "__main__":
    main()
