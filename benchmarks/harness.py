"""Timing contenders side by side, and the form of a result."""

from __future__ import annotations

import importlib
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Result:
    """One comparison. Lower is better, and the target holds if `ratio <= target`."""

    work: str
    ours: float
    peer: float
    peer_name: str
    target: float | None
    unit: str = "s"

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def holds(self) -> bool:
        return self.target is None or self.ratio <= self.target


def race(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 15, calls: int = 10
) -> dict[str, float]:
    """Each contender's median seconds per call.

    The contenders take turns, so that drift in the machine's speed hits them alike. Each turn
    starts with a pause and an untimed call, because the last library's threads spin for a while.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, work in contenders.items():
            time.sleep(0.15)
            work()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(samples) for name, samples in times.items()}


def against_best(work: str, times: Mapping[str, float], target: float | None) -> Result:
    """The contender named burngen against the fastest of the others."""
    best = min((name for name in times if name != "burngen"), key=times.__getitem__)
    return Result(work, times["burngen"], times[best], best, target)


def run_suite(name: str) -> list[Result]:
    results: list[Result] = importlib.import_module(f"benchmarks.{name}").run()
    return results
