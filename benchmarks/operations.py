"""Every public operation and layer on NumPy, small and large, against eager PyTorch."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

import burngen as bg
from benchmarks import peer_layers
from benchmarks.cases import CASES, RANDOM, SIZES, inputs
from benchmarks.harness import PAUSE, Result
from burngen import nn, xp

FORWARD, BOTH = "forward", "with backward"
TARGETS = {
    ("interpolate, bilinear", "large", BOTH): 1.5,
    ("interpolate, nearest", "large", BOTH): 2.0,
    ("GroupNorm", "large", BOTH): 3.0,
    ("Conv2d, depthwise 7 by 7", "large", FORWARD): 8.0,
    **{(name, "small", FORWARD): 2.5 for name in ("softmax", "layer_norm", "einsum", "zeros")},
}
ROUNDS, TURN = 5, 0.004
"""How often each case is timed, and for about how many seconds."""

OURS = {"bg": bg, "Tensor": bg.Tensor, "xp": xp, "nn": nn, "F": nn.functional}
THEIRS = dict.fromkeys(("bg", "Tensor", "xp", "torch"), torch)
THEIRS |= {"nn": torch.nn, "F": torch.nn.functional, "peers": peer_layers}


class Pair(NamedTuple):
    """The same work in both libraries."""

    ours: Callable[[], Any]
    theirs: Callable[[], Any]


def _scopes(size: str, tracked: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The names that a case may use, in each library."""
    ours, theirs = OURS | SIZES[size], THEIRS | SIZES[size]
    for name, array in inputs(**SIZES[size]).items():
        flag = tracked and array.dtype.kind == "f"
        ours[name] = bg.Tensor(array).set_require_grad(flag)
        theirs[name] = torch.tensor(array, requires_grad=flag)
    return ours, theirs


def _forward(name: str, ours: dict[str, Any], theirs: dict[str, Any], training: bool) -> Pair:
    """The case as functions. A layer has the same weights on both sides."""
    case = CASES[name]
    text, their_text = case.ours, case.theirs or case.ours
    if case.call:
        layer, peer = eval(text, ours), eval(their_text, theirs).train(training)
        weights = {key: value.numpy() for key, value in peer.state_dict().items()}
        layer.load_state_dict(weights, layout="pytorch")
        ours = ours | {"layer": layer if training else layer.valid()}
        theirs = theirs | {"layer": peer.requires_grad_(training)}
        text, their_text = case.call, case.their_call or case.call
    return Pair(eval(f"lambda: {text}", ours), eval(f"lambda: {their_text}", theirs))


def _check(name: str, ours: Any, theirs: Any) -> None:
    got, expected = ours.numpy(), theirs.detach().numpy()
    assert got.shape == expected.shape, name
    if name not in RANDOM:
        scale = np.abs(expected.astype(float)).max()
        np.testing.assert_allclose(got, expected, rtol=1e-3, atol=1e-3 * scale, err_msg=name)


def _with_backward(name: str, forward: Pair) -> Pair | None:
    """The case and the gradients of a weighted sum of its result, or None if it has none."""
    out = forward.theirs()
    if not out.requires_grad or not forward.ours().is_require_grad:
        return None
    # The gradient of a plain sum is one number, which some rules would handle faster.
    their_weights = torch.randn(out.shape, dtype=out.dtype)
    weights = bg.Tensor(their_weights.numpy(), their_weights.numpy().dtype)
    scope = forward.theirs.__globals__
    used = [each for each in forward.theirs.__code__.co_names if torch.is_tensor(scope.get(each))]
    used = [each for each in used if scope[each].requires_grad]
    leaves = [scope[each] for each in used]
    leaves += scope["layer"].parameters() if "layer" in scope else ()

    def ours() -> bg.Gradients:
        return (forward.ours() * weights).sum().backward()

    def theirs() -> Any:
        loss = (forward.theirs() * their_weights).sum()
        return torch.autograd.grad(loss, leaves, allow_unused=True)

    grads = ours()
    for each, expected in zip(used, theirs(), strict=False):
        if expected is not None:
            _check(name, forward.ours.__globals__[each].grad(grads), expected)
    return Pair(ours, theirs)


def pairs(names: Iterable[str], size: str, direction: str) -> dict[str, Pair]:
    """The cases that have this direction, once their results and inputs' gradients agree."""
    training = direction == BOTH
    scopes, found = _scopes(size, training), {}
    for name in names:
        pair = _forward(name, *scopes, training)
        _check(name, pair.ours(), pair.theirs())
        if timed := _with_backward(name, pair) if training else pair:
            found[name] = timed
    return found


def _seconds(work: Callable[[], object]) -> float:
    """Seconds per call, after a call that warms the caches and tells how many fit in a turn."""
    start = time.perf_counter()
    work()
    calls = max(1, int(TURN / (time.perf_counter() - start)))
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def race_all(found: dict[str, Pair]) -> dict[str, list[float]]:
    """Each side's median seconds. A turn has all the cases, so that few pauses are needed."""
    times: dict[str, list[list[float]]] = {name: [[], []] for name in found}
    for turn in range(2 * ROUNDS):
        time.sleep(2 * PAUSE)
        for name, pair in found.items():
            times[name][turn % 2].append(_seconds(pair[turn % 2]))
    return {name: [*map(statistics.median, sides)] for name, sides in times.items()}


def run(names: Iterable[str] = CASES) -> list[Result]:
    results = []
    with bg.use_backend("numpy"):
        for size in SIZES:
            for direction in (FORWARD, BOTH):
                result = functools.partial(Result, column=f"{size}, {direction}")
                for name, times in race_all(pairs(names, size, direction)).items():
                    target = TARGETS.get((name, size, direction))
                    results.append(result(name, *times, "eager PyTorch", target))
    return results
