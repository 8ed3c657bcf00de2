"""The chat model in llama.cpp: a GGUF file of its weights in 8 bits, and what runs that."""

from __future__ import annotations

import json
import os
import re
import subprocess
from pathlib import Path

import gguf
import numpy as np

from examples import chat

PROGRAMS = Path(__file__).parents[1] / ".envs" / "llama" / "bin"
Q8 = gguf.GGMLQuantizationType.Q8_0
_INSTRUCTIONS = ("AVX512", "AVX2", "AVX", "SSE3", "SVE", "NEON")


def lack() -> str | None:
    """Why llama.cpp cannot take part, if it cannot."""
    if (PROGRAMS / "llama-bench").exists():
        return None
    return f"there is no llama-bench in {PROGRAMS}. `make bench` installs it if it finds micromamba"


def write(model: chat.Llama, path: Path) -> None:
    writer, config = gguf.GGUFWriter(path, "llama"), model.config
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_rope_freq_base(model.rotary.theta)
    writer.add_layer_norm_rms_eps(model.norm.epsilon)
    _add_tokenizer(writer)
    for name, array in _weights(model).items():
        if array.ndim == 2:
            writer.add_tensor(f"{name}.weight", gguf.quantize(array.copy(), Q8), raw_dtype=Q8)
        else:
            writer.add_tensor(f"{name}.weight", array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter) -> None:
    pairs = json.loads(chat.load_tokenizer().to_str())["model"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(pairs["vocab"], key=pairs["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in pairs["merges"]])
    writer.add_add_bos_token(False)


def _weights(model: chat.Llama) -> dict[str, np.ndarray]:
    """By llama.cpp's names, with matrices as `[outputs, inputs]`. It ties the head by itself."""

    def paired(x: np.ndarray) -> np.ndarray:
        """llama.cpp's rotary encoding turns adjacent channels, where this model's turns halves."""
        return (
            x.reshape(-1, 2, model.config.d_head // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        )

    found = {"token_embd": model.lm_head.weight.numpy(), "output_norm": model.norm.gamma.numpy()}
    for at, block in enumerate(model.layers):
        attention, gated = block.self_attn, block.gated
        layer = {
            "attn_norm": block.input_layernorm.gamma.numpy(),
            "attn_q": paired(attention.q_proj.weight.numpy().T),
            "attn_k": paired(attention.k_proj.weight.numpy().T),
            "attn_v": attention.v_proj.weight.numpy().T,
            "attn_output": attention.o_proj.weight.numpy().T,
            "ffn_norm": block.post_attention_layernorm.gamma.numpy(),
            "ffn_gate": gated.linear_inner.weight.numpy().T,
            "ffn_up": gated.linear_outer.weight.numpy().T,
            "ffn_down": block.down_proj.weight.numpy().T,
        }
        found |= {f"blk.{at}.{name}": array for name, array in layer.items()}
    return found


def seconds_per_token(path: Path, past: int, count: int) -> float:
    """By llama.cpp's own clock, for `count` tokens that follow `past` others."""
    done = _run("llama-bench", path, "-p", 0, "-d", past, "-n", count, "-r", 1, "-o", "json")
    return float(json.loads(done.stdout)[0]["avg_ns"]) / 1e9 / count


def perplexity(path: Path, text: str, window: int, windows: int) -> tuple[float, str]:
    """The perplexity, and the widest vector instructions that this build of llama.cpp uses."""
    done = _run("llama-perplexity", path, "-p", text, "-c", window, "--chunks", windows)
    log = done.stdout + done.stderr
    widest = next((name for name in _INSTRUCTIONS if f" {name} = 1" in log), "plain C")
    return float(re.findall(r"Final estimate: PPL = ([\d.]+)", log)[0]), widest


def _run(program: str, path: Path, *options: object) -> subprocess.CompletedProcess[str]:
    command = [PROGRAMS / program, "-m", path, "-t", os.cpu_count(), *options]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
