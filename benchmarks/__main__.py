"""Run the benchmarks and print their ratios: `python -m benchmarks [NAME...] [--publish]`."""

from __future__ import annotations

import argparse
import os

from benchmarks import report
from benchmarks.harness import in_new_process, run_suite

SUITES = (
    "traversal",
    "overheads",
    "operations",
    "jax_training",
    "safeguards",
    "numpy_training",
    "numpy_layers",
    "startup",
    "scaling",
    "files",
    "attention",
    "control",
    "pretrained",
    "low_bits",
    "exported",
    "exported_chat",
    "crates",
    "porting",
    "tuning",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="NAME", help=f"of: {', '.join(SUITES)}")
    parser.add_argument(
        "--publish", action="store_true", help="rewrite their results, and the headlines"
    )
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no benchmark is named {', '.join(unknown)}")

    # Some machines set these, which holds NumPy to older kernels than its users get.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)

    for suite in args.suites or SUITES:
        found = in_new_process(run_suite, suite)
        print(*report.table(found), "", sep="\n", flush=True)
        if args.publish:
            report.publish(suite, found)
    print(report.environment())
    if args.publish:
        for page in (report.PAGE, report.README):
            page.write_text(report.with_headlines(page), encoding="utf-8")


if __name__ == "__main__":
    main()
