"""A Llama that is built from the `config.json` of a folder on Hugging Face. chat.py runs it."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from huggingface_hub import snapshot_download

import burngen as bg
from burngen import Module, Tensor, module, nn
from burngen.nn import functional as F

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_FILES = ["config.json", "generation_config.json", "*token*.json", "chat_template.jinja"]
# These change what a Llama computes. Each may be missing or null, or have the value given here.
UNSUPPORTED = {
    "hidden_act": "silu",
    "is_causal": True,
    "partial_rotary_factor": 1,
    "rope_interleaved": False,
    "attention_chunk_size": None,
    "auto_map": None,
    "layer_types": None,
    "original_max_position_embeddings": None,
    "per_layer_config": None,
    "quantization_config": None,
    "sliding_window": None,
}
# Each `rename=`, for weights and for adapters: from transformers' names, and back to them.
MLP = {
    "mlp.gate_proj": "gated.linear_inner",
    "mlp.up_proj": "gated.linear_outer",
    "mlp.down_proj": "down_proj",
}
TO_OURS = {r"^model\.": "", **MLP}
TO_THEIRS = {ours: theirs for theirs, ours in MLP.items()} | {"^(?!lm_head)": "model."}
Cache = nn.AttentionCache | None


@bg.config
class RopeConfig(bg.Config):
    rope_type: Literal["default", "linear", "llama3"] = "default"
    rope_theta: float = 10_000
    factor: float | None = None
    low_freq_factor: float | None = None
    high_freq_factor: float | None = None
    original_max_position_embeddings: int | None = None

    def needed(self, name: str) -> float:
        if not (value := getattr(self, name)):
            raise ValueError(f"The rope_type {self.rope_type} needs {name}, got {value}.")
        return float(value)

    def scale(self, frequencies: Tensor) -> Tensor:
        if self.rope_type == "default":
            return frequencies
        slowed = frequencies / self.needed("factor")
        if self.rope_type == "linear":
            return slowed
        # Llama 3 slows only the channels that made few turns over the context of its training.
        turns = frequencies * self.needed("original_max_position_embeddings") / math.tau
        few, many = self.needed("low_freq_factor"), self.needed("high_freq_factor")
        return slowed + (frequencies - slowed) * ((turns - few) / (many - few)).clip(0, 1)


@bg.config
class LlamaConfig(bg.Config):
    """The names and the defaults are those of transformers."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int = 2048
    rms_norm_eps: float = 1e-6
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False
    eos_token_id: int | tuple[int, ...] | None = 2
    rope_parameters: RopeConfig = dataclasses.field(default_factory=RopeConfig)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], strict: bool = True) -> Self:
        """Refuse what `strict=False` would pass over, and read both forms of the rope settings."""
        for name, usual in {"model_type": "llama", **UNSUPPORTED}.items():
            if data.get(name) not in (None, usual):
                raise bg.LoadingError(f"This example does not support {name}={data[name]!r}.")
        # transformers 4 has `rope_scaling`, with theta beside it, and once called its kind `type`.
        rope = dict(data.get("rope_scaling") or data.get("rope_parameters") or {})
        rope.setdefault("rope_type", rope.pop("type", "default"))
        rope.setdefault("rope_theta", data.get("rope_theta", 10_000))
        RopeConfig.from_dict(rope)  # Strictly, since each of its keys changes the angles.
        return super().from_dict({**data, "rope_parameters": rope}, strict=strict)

    @property
    def d_head(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    def ends_turn(self, token: int) -> bool:
        ends = self.eos_token_id
        return token in ends if isinstance(ends, tuple) else token == ends


@module
class Attention(Module):
    q_proj: nn.Linear
    k_proj: nn.Linear
    v_proj: nn.Linear
    o_proj: nn.Linear
    heads: int
    kv_heads: int
    d_head: int

    def __init__(self, config: LlamaConfig) -> None:
        self.heads, self.kv_heads = config.num_attention_heads, config.kv_heads
        width, bias, self.d_head = config.hidden_size, config.attention_bias, config.d_head
        inner, shared = self.heads * self.d_head, self.kv_heads * self.d_head
        self.q_proj, self.o_proj = nn.Linear(width, inner, bias), nn.Linear(inner, width, bias)
        self.k_proj, self.v_proj = nn.Linear(width, shared, bias), nn.Linear(width, shared, bias)

    def forward(
        self,
        x: Tensor,
        rotary: nn.RotaryEncoding,
        cache: Cache = None,
        padding: Tensor | None = None,
    ) -> Tensor:
        batch, length, _ = x.shape
        query = self.q_proj(x).reshape(batch, length, self.heads, self.d_head).swapaxes(1, 2)
        key = self.k_proj(x).reshape(batch, length, self.kv_heads, self.d_head).swapaxes(1, 2)
        value = self.v_proj(x).reshape(batch, length, self.kv_heads, self.d_head).swapaxes(1, 2)
        at, mask = cache.position if cache else 0, None
        if padding is not None:  # Each row counts its positions from its first real token.
            at = (Tensor.arange(length, device=x.device) + at - padding.sum(1)[:, None]).maximum(0)
            mask = padding[:, None, None]
        query, key = rotary(query, at), rotary(key, at)
        heads = F.attention(query, key, value, mask=mask, causal=True, cache=cache)
        return self.o_proj(heads.swapaxes(1, 2).reshape(batch, length, self.heads * self.d_head))


@module
class Block(Module):
    input_layernorm: nn.RmsNorm
    self_attn: Attention
    post_attention_layernorm: nn.RmsNorm
    gated: nn.SwiGlu
    down_proj: nn.Linear

    def __init__(self, config: LlamaConfig) -> None:
        width, inner = config.hidden_size, config.intermediate_size
        self.input_layernorm = nn.RmsNorm(width, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RmsNorm(width, config.rms_norm_eps)
        self.gated = nn.SwiGlu(width, inner, config.mlp_bias)
        self.down_proj = nn.Linear(inner, width, config.mlp_bias)

    def forward(
        self,
        x: Tensor,
        rotary: nn.RotaryEncoding,
        cache: Cache = None,
        padding: Tensor | None = None,
    ) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), rotary, cache, padding)
        return x + self.down_proj(self.gated(self.post_attention_layernorm(x)))


@module
class Llama(Module):
    """From tokens `[batch, length]` to logits.

    Rows of different lengths are padded on the left. `padding` is true there, and has a column for
    each token or, with a cache, for each of its slots.
    """

    embed_tokens: nn.Embedding
    rotary: nn.RotaryEncoding
    layers: list[Block]
    norm: nn.RmsNorm
    lm_head: nn.TiedLinear
    config: LlamaConfig

    def __init__(self, config: LlamaConfig) -> None:
        self.config, width, rope = config, config.hidden_size, config.rope_parameters
        self.embed_tokens = nn.Embedding(config.vocab_size, width)
        self.rotary = nn.RotaryEncoding(
            config.max_position_embeddings,
            config.d_head,
            rope.rope_theta,
            halves=True,
            scale_frequencies=rope.scale,
        )
        self.layers = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = nn.RmsNorm(width, config.rms_norm_eps)
        self.lm_head = nn.TiedLinear(width, config.vocab_size, bias=False)
        if config.tie_word_embeddings:
            self.lm_head.weight = self.embed_tokens.weight  # One Param in two places is a tie.

    def features(
        self,
        tokens: Tensor,
        cache: list[nn.AttentionCache] | None = None,
        padding: Tensor | None = None,
    ) -> Tensor:
        x = self.embed_tokens(tokens)
        for at, block in enumerate(self.layers):
            x = block(x, self.rotary, cache[at] if cache else None, padding)
        return self.norm(x)

    def forward(self, tokens: Tensor, padding: Tensor | None = None) -> Tensor:
        """The logits of each next token, `[batch, length, vocabulary]`."""
        return self.lm_head(self.features(tokens, None, padding))

    def next_logits(
        self, tokens: Tensor, cache: list[nn.AttentionCache], padding: Tensor | None = None
    ) -> Tensor:
        """Add `tokens` to the cache, and give the last position's logits, `[batch, vocabulary]`."""
        return self.lm_head(self.features(tokens, cache, padding)[:, -1:])[:, 0]

    def new_cache(self, batch: int, capacity: int) -> list[nn.AttentionCache]:
        sizes, like = (batch, self.config.kv_heads, capacity, self.config.d_head), self.norm.gamma
        return [
            nn.AttentionCache(*sizes, dtype=like.dtype, device=like.device) for _ in self.layers
        ]


@functools.cache
def folder_of(name: str | Path, weights: bool = False) -> Path:
    """A local folder as it is, or the download of a name on Hugging Face."""
    if Path(name).is_dir():
        return Path(name)
    if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", str(name)):
        raise ValueError(f"{name} is neither a folder nor a name on Hugging Face.")
    files = ["model*.safetensors*"] if weights else SMALL_FILES
    return Path(snapshot_download(str(name), allow_patterns=files))


def optional_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def load_config(name: str | Path = NAME) -> LlamaConfig:
    config = LlamaConfig.load(folder_of(name) / "config.json", strict=False)
    # A model that is tuned for chat often lists the end of a turn only in this file.
    ends = optional_json(folder_of(name) / "generation_config.json").get("eos_token_id")
    return config if ends is None else dataclasses.replace(config, eos_token_id=ends)


def load(name: str | Path = NAME, keep_dtype: bool = False) -> Llama:
    model = Llama(load_config(name))  # A model that is refused has then cost no large download.
    folder = folder_of(name, weights=True)
    return model.load_file(folder, rename=TO_OURS, keep_dtype=keep_dtype).valid()
