# Generated from examples/llama.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class RopeConfig:
    __keys__ = _bg.names(
        "rope_type",
        "rope_theta",
        "factor",
        "low_freq_factor",
        "high_freq_factor",
        "original_max_position_embeddings",
    )

    def to_dict(self) -> _bg.Json:
        return _bg.config_to_dict(
            self,
            rope_type=self.rope_type,
            rope_theta=self.rope_theta,
            factor=self.factor,
            low_freq_factor=self.low_freq_factor,
            high_freq_factor=self.high_freq_factor,
            original_max_position_embeddings=self.original_max_position_embeddings,
        )

    @classmethod
    def from_dict(cls, data: _bg.AnyJson, strict: bool = True) -> _bg.Self:
        read = _bg.ConfigReader(cls, data, strict)
        return read.build(
            rope_type=read("rope_type"),
            rope_theta=read("rope_theta"),
            factor=read("factor"),
            low_freq_factor=read("low_freq_factor"),
            high_freq_factor=read("high_freq_factor"),
            original_max_position_embeddings=read("original_max_position_embeddings"),
        )


class LlamaConfig:
    __keys__ = _bg.names(
        "vocab_size",
        "hidden_size",
        "intermediate_size",
        "num_hidden_layers",
        "num_attention_heads",
        "num_key_value_heads",
        "head_dim",
        "max_position_embeddings",
        "rms_norm_eps",
        "attention_bias",
        "mlp_bias",
        "tie_word_embeddings",
        "eos_token_id",
        "rope_parameters",
    )

    def to_dict(self) -> _bg.Json:
        return _bg.config_to_dict(
            self,
            vocab_size=self.vocab_size,
            hidden_size=self.hidden_size,
            intermediate_size=self.intermediate_size,
            num_hidden_layers=self.num_hidden_layers,
            num_attention_heads=self.num_attention_heads,
            num_key_value_heads=self.num_key_value_heads,
            head_dim=self.head_dim,
            max_position_embeddings=self.max_position_embeddings,
            rms_norm_eps=self.rms_norm_eps,
            attention_bias=self.attention_bias,
            mlp_bias=self.mlp_bias,
            tie_word_embeddings=self.tie_word_embeddings,
            eos_token_id=self.eos_token_id,
            rope_parameters=self.rope_parameters,
        )


class Attention:
    class Record(_bg.TypedRecord):
        q_proj: _bg.Child
        k_proj: _bg.Child
        v_proj: _bg.Child
        o_proj: _bg.Child
        heads: _bg.Constant
        kv_heads: _bg.Constant
        d_head: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.q_proj.visit(visitor)
        self.k_proj.visit(visitor)
        self.v_proj.visit(visitor)
        self.o_proj.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "q_proj": self.q_proj.map(mapper),
            "k_proj": self.k_proj.map(mapper),
            "v_proj": self.v_proj.map(mapper),
            "o_proj": self.o_proj.map(mapper),
            "heads": self.heads,
            "kv_heads": self.kv_heads,
            "d_head": self.d_head,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.q_proj.collect_devices(found)
        self.k_proj.collect_devices(found)
        self.v_proj.collect_devices(found)
        self.o_proj.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            q_proj=self.q_proj.into_record(),
            k_proj=self.k_proj.into_record(),
            v_proj=self.v_proj.into_record(),
            o_proj=self.o_proj.into_record(),
            heads=None,
            kv_heads=None,
            d_head=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "q_proj": self.q_proj.load_record(record.q_proj),
            "k_proj": self.k_proj.load_record(record.k_proj),
            "v_proj": self.v_proj.load_record(record.v_proj),
            "o_proj": self.o_proj.load_record(record.o_proj),
            "heads": self.heads,
            "kv_heads": self.kv_heads,
            "d_head": self.d_head,
        })


class Block:
    class Record(_bg.TypedRecord):
        input_layernorm: _bg.Child
        self_attn: _bg.Child
        post_attention_layernorm: _bg.Child
        gated: _bg.Child
        down_proj: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.input_layernorm.visit(visitor)
        self.self_attn.visit(visitor)
        self.post_attention_layernorm.visit(visitor)
        self.gated.visit(visitor)
        self.down_proj.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "input_layernorm": self.input_layernorm.map(mapper),
            "self_attn": self.self_attn.map(mapper),
            "post_attention_layernorm": self.post_attention_layernorm.map(mapper),
            "gated": self.gated.map(mapper),
            "down_proj": self.down_proj.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.input_layernorm.collect_devices(found)
        self.self_attn.collect_devices(found)
        self.post_attention_layernorm.collect_devices(found)
        self.gated.collect_devices(found)
        self.down_proj.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            input_layernorm=self.input_layernorm.into_record(),
            self_attn=self.self_attn.into_record(),
            post_attention_layernorm=self.post_attention_layernorm.into_record(),
            gated=self.gated.into_record(),
            down_proj=self.down_proj.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "input_layernorm": self.input_layernorm.load_record(record.input_layernorm),
            "self_attn": self.self_attn.load_record(record.self_attn),
            "post_attention_layernorm": (
                self.post_attention_layernorm.load_record(
                    record.post_attention_layernorm
                )
            ),
            "gated": self.gated.load_record(record.gated),
            "down_proj": self.down_proj.load_record(record.down_proj),
        })


class Llama:
    class Record(_bg.TypedRecord):
        embed_tokens: _bg.Child
        rotary: _bg.Child
        layers: _bg.ChildList
        norm: _bg.Child
        lm_head: _bg.Child
        config: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.embed_tokens.visit(visitor)
        self.rotary.visit(visitor)
        for item in self.layers:
            item.visit(visitor)
        self.norm.visit(visitor)
        self.lm_head.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "embed_tokens": self.embed_tokens.map(mapper),
            "rotary": self.rotary.map(mapper),
            "layers": [item.map(mapper) for item in self.layers],
            "norm": self.norm.map(mapper),
            "lm_head": self.lm_head.map(mapper),
            "config": self.config,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.embed_tokens.collect_devices(found)
        self.rotary.collect_devices(found)
        for item in self.layers:
            item.collect_devices(found)
        self.norm.collect_devices(found)
        self.lm_head.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            embed_tokens=self.embed_tokens.into_record(),
            rotary=self.rotary.into_record(),
            layers=[item.into_record() for item in self.layers],
            norm=self.norm.into_record(),
            lm_head=self.lm_head.into_record(),
            config=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "embed_tokens": self.embed_tokens.load_record(record.embed_tokens),
            "rotary": self.rotary.load_record(record.rotary),
            "layers": _bg.load_list(self.layers, record.layers),
            "norm": self.norm.load_record(record.norm),
            "lm_head": self.lm_head.load_record(record.lm_head),
            "config": self.config,
        })
