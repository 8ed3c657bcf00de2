"""Timing contenders side by side, and the form of a result."""

from __future__ import annotations

import contextlib
import importlib
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
PAUSE = 0.15
"""The seconds before each turn, in which the last library's threads stop spinning."""


@dataclass(frozen=True)
class Result:
    """One comparison. Lower is better, and the target holds if `ratio <= target`."""

    work: str
    ours: float
    peer: float
    peer_name: str
    target: float | None
    unit: str = "s"
    column: str = ""
    """Where a suite measures each piece of work in several ways, which of them this is."""

    @property
    def ratio(self) -> float:
        return self.ours / self.peer

    @property
    def holds(self) -> bool:
        return self.target is None or self.ratio <= self.target


def race(
    contenders: Mapping[str, Callable[[], object]], rounds: int = 15, calls: int = 10
) -> dict[str, float]:
    """Each contender's median seconds per call. Each turn starts with an untimed call."""

    def turn(work: Callable[[], object]) -> float:
        work()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    return take_turns({name: partial(turn, work) for name, work in contenders.items()}, rounds)


def take_turns(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The median of the seconds that each contender reports.

    The contenders take turns, so that drift in the machine's speed hits them alike.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, turn in contenders.items():
            time.sleep(PAUSE)
            times[name].append(turn())
    return {name: statistics.median(samples) for name, samples in times.items()}


def against_best(work: str, times: Mapping[str, float], target: float | None) -> Result:
    """The contender named burngen against the fastest of the others."""
    best = min((name for name in times if name != "burngen"), key=times.__getitem__)
    return Result(work, times["burngen"], times[best], best, target)


def peak_mb() -> float:
    """The most memory that this process has had resident."""
    # On Linux, getrusage would include what the parent held when it started this process.
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit


def in_new_process(function: Callable[..., T], *arguments: object) -> T:
    """The result of a call in a process that has no threads, heap or caches from this one."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_suite(name: str) -> list[Result]:
    results: list[Result] = importlib.import_module(f"benchmarks.{name}").run()
    return results
