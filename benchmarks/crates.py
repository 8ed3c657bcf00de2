"""The pretrained examples as exported crates, on Burn's CPU backend, against eager PyTorch."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import burngen as bg
from benchmarks.exported import TorchMiniLm, TorchResNet
from benchmarks.exported_chat import NEW_TOKENS, greedy, seconds_per_token
from benchmarks.harness import Result, take_turns
from benchmarks.pretrained import PASSAGE
from burngen import Tensor, export
from examples import chat, minilm, resnet
from tests.interop.cargo import TARGET, output_of, write_lock

ROUNDS = 9

MAIN = """
use burn::prelude::*;
use std::time::Instant;

/// Answers each line of its input with the seconds that a turn took, and the turn's numbers.
fn main() {
    let device = Device::flex();
    let model = MODEL::new(&device).load_file("model.bpk");
    for _ in std::io::stdin().lines() {
        TURN
        let numbers: Vec<String> = numbers.iter().map(|x| x.to_string()).collect();
        println!("{seconds} {}", numbers.join(" "));
    }
}
"""
FORWARD = """
let run = || model.forward(INPUTS).into_data();
run();
let start = Instant::now();
let output = run();
let seconds = start.elapsed().as_secs_f64();
let numbers: Vec<f32> = output.iter().collect();
"""
DECODE = """
let mut cache = vec![timed_chat::AttentionCache::new(); model.layers.len()];
let mut next = |tokens: &[i32]| {
    let tokens = Tensor::<1, Int>::from_data(tokens, &device).unsqueeze();
    model.next_logits(tokens, &mut cache).argmax(1).into_scalar::<i32>()
};
let mut numbers = vec![next(&PROMPT)];
let start = Instant::now();
for at in 0..COUNT {
    numbers.push(next(&[numbers[at]]));
}
let seconds = start.elapsed().as_secs_f64() / COUNT as f64;
"""


def run() -> list[Result]:
    if shutil.which("cargo") is None:
        print("The exported crates are left out: cargo is not installed.", file=sys.stderr)
        return []
    with bg.use_backend("numpy"), torch.inference_mode(), tempfile.TemporaryDirectory() as name:
        return [*embedding(Path(name)), *classification(Path(name)), *decoding(Path(name))]


def embedding(folder: Path) -> list[Result]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(minilm.NAME)
    tokens = np.array([tokenizer.encode(" ".join(PASSAGE.split()[:20]))], np.int32)
    inputs = {"tokens": tokens, "padding": tokens < 0}
    crate = export.to_burn(minilm.load(), folder / "timed_minilm", inputs)
    given = f"Tensor::from_data({tokens.tolist()}, &device)"
    turn = FORWARD.replace("INPUTS", f"{given}, Tensor::full({list(tokens.shape)}, false, &device)")
    peer = TorchMiniLm().eval()
    return forward("MiniLM in Burn: one sentence", crate, "MiniLm", turn, peer, inputs)


def classification(folder: Path) -> list[Result]:
    inputs = {"x": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    crate = export.to_burn(resnet.load(), folder / "timed_resnet", inputs)
    inputs["x"].tofile(crate / "image.bin")
    turn = """
    let bytes = std::fs::read("image.bin").unwrap();
    let data = TensorData::from_bytes_vec(bytes, [1, 3, 224, 224], burn::tensor::DType::F32);
    """ + FORWARD.replace("INPUTS", "Tensor::from_data(data.clone(), &device)")
    return forward(
        "ResNet-18 in Burn: a batch of 1", crate, "ResNet18", turn, TorchResNet(), inputs
    )


def decoding(folder: Path) -> list[Result]:
    model = chat.load()
    prompt = chat.load_tokenizer().encode(chat.as_prompt(["Tell me a long story."])).ids
    inputs = {"tokens": Tensor([[1, 2, 3]]), "cache": model.new_cache(1, 4)}
    dynamic = {"tokens": {0: "batch", 1: "length"}}
    path = folder / "timed_chat"
    crate = export.to_burn(model, path, inputs, dynamic=dynamic, method="next_logits")
    turn = DECODE.replace("PROMPT", str(prompt)).replace("COUNT", str(NEW_TOKENS))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(chat.NAME, dtype=torch.float32)
    decode = functools.partial(greedy, theirs, prompt)
    peer = {"transformers": functools.partial(seconds_per_token, decode)}
    return compared("SmolLM2 in Burn: a token", crate, "Llama", turn, peer, list(decode()))


def forward(
    work: str, crate: Path, root: str, turn: str, peer: Any, inputs: dict[str, np.ndarray]
) -> list[Result]:
    tensors = list(map(torch.from_numpy, inputs.values()))

    def seconds() -> float:
        peer(*tensors)
        start = time.perf_counter()
        peer(*tensors)
        return time.perf_counter() - start

    return compared(work, crate, root, turn, {"eager PyTorch": seconds}, peer(*tensors).ravel())


def compared(
    work: str,
    crate: Path,
    root: str,
    turn: str,
    peer: dict[str, Callable[[], float]],
    expected: Any,
) -> list[Result]:
    """Time the Rust statements `turn`, which must give `expected`."""
    main = MAIN.replace("MODEL", f"{crate.name}::{root}").replace("TURN", turn)
    (crate / "src/main.rs").write_text(main)
    write_lock(crate)
    output_of(["cargo", "build", "--release", "--target-dir", TARGET], cwd=crate)
    with started(crate, expected) as ours, started(crate, expected, RAYON_NUM_THREADS="1") as alone:
        others = peer | {"one thread": alone}
        times = take_turns({"burngen": ours} | others, ROUNDS)
    return [Result(work, times["burngen"], times[name], name, None) for name in others]


@contextlib.contextmanager
def started(crate: Path, expected: Any, **variables: str) -> Iterator[Callable[[], float]]:
    """Start the crate's program. Gives a function that has it take a turn."""
    path, pipe = TARGET / "release" / crate.name, subprocess.PIPE
    with subprocess.Popen(
        [path], cwd=crate, env=os.environ | variables, stdin=pipe, stdout=pipe, text=True
    ) as program:

        def turn() -> float:
            assert program.stdin
            assert program.stdout
            print(file=program.stdin, flush=True)
            seconds, *numbers = map(float, program.stdout.readline().split())
            np.testing.assert_allclose(numbers, expected, rtol=0, atol=1e-3)
            return seconds

        yield turn
