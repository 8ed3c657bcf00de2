"""What `bg.remat` saves and costs in the chat model, and how `bg.scan` compiles at two lengths.

Memory is how much the peak of a fresh process grows, with the weights already there. It includes
the logits and the parameters' gradients, which `remat` cannot save.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import burngen as bg
from benchmarks.harness import Result, in_new_process, peak_mb, race
from burngen import nn, optim
from burngen.nn import functional as F

TOKENS, SHORT, LONG = 1024, 64, 4096
PLAIN = "no remat"


def _passes() -> dict[str, Callable[..., optim.GradientsParams]]:
    """A forward and a backward pass of the chat model, with and without `remat` on each block."""
    from examples import llama

    bg.seed(0)
    model = llama.Llama(llama.load_config())
    for _, param in model.named_params():
        param.array  # noqa: B018, since a weight is made when it is first read.
    text = np.random.default_rng(0).integers(model.config.vocab_size, size=(1, TOKENS + 1))

    def work(wrap: Callable[[Any], Any]) -> optim.GradientsParams:
        x = model.embed_tokens(bg.Tensor(text[:, :-1]))
        for block in model.layers:
            x = wrap(block)(x, model.rotary)
        loss = F.cross_entropy(model.lm_head(model.norm(x)), bg.Tensor(text[:, 1:]))
        return optim.GradientsParams.from_grads(loss.backward(), model)

    return {"remat": lambda: work(bg.remat), PLAIN: lambda: work(lambda block: block)}


def added_memory(name: str) -> float:
    work, before = _passes()[name], peak_mb()
    work()
    return peak_mb() - before


def remat_times() -> dict[str, float]:
    passes = _passes()
    ours, plain = (work().norm().item() for work in passes.values())
    np.testing.assert_allclose(ours, plain, rtol=1e-5)
    return race(passes, rounds=2, calls=1)


def compile_time(length: int) -> float:
    """The first call of a new recurrent training step, less the time of its second."""

    @bg.jit
    def step(cell: nn.Linear, sgd: optim.Sgd, xs: bg.Tensor) -> nn.Linear:
        last, ys = bg.scan(lambda h, x: (h := F.tanh(cell(h) + x), h), xs[0], xs)
        loss = (ys * ys).mean() + last.mean()
        return sgd.step(cell, optim.GradientsParams.from_grads(loss.backward(), cell))

    cell, sgd = nn.Linear(32, 32, device="jax"), optim.Sgd(0.1)
    xs, times = bg.Tensor.random((length, 8, 32), device="jax"), []
    for _ in range(2):
        start = time.perf_counter()
        step(cell, sgd, xs).weight.numpy()
        times.append(time.perf_counter() - start)
    return times[0] - times[1]


def scan_rows() -> list[Result]:
    compile_time(2)  # JAX starts up.
    short, long = np.median([[compile_time(SHORT), compile_time(LONG)] for _ in range(5)], axis=0)
    work = f"Compiling a training step with a scan of length {LONG:,}"
    return [Result(work, long, short, f"length {SHORT}", 2)]


def run() -> list[Result]:
    work = f"The chat model, forward and backward over {TOKENS:,} tokens with remat"
    ours, plain = (in_new_process(added_memory, name) for name in ("remat", PLAIN))
    times = in_new_process(remat_times)
    return [
        Result(f"{work}: peak memory added", ours, plain, PLAIN, 0.45, "MB"),
        Result(f"{work}: time", times["remat"], times[PLAIN], PLAIN, 1.35),
        *scan_rows(),
    ]
