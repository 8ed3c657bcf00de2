# Generated from examples/chat.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Attention:
    class Record(_bg.TypedRecord):
        q_proj: _bg.Child
        k_proj: _bg.Child
        v_proj: _bg.Child
        o_proj: _bg.Child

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
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "q_proj": self.q_proj.load_record(record.q_proj),
            "k_proj": self.k_proj.load_record(record.k_proj),
            "v_proj": self.v_proj.load_record(record.v_proj),
            "o_proj": self.o_proj.load_record(record.o_proj),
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
        head: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.embed_tokens.visit(visitor)
        self.rotary.visit(visitor)
        for item in self.layers:
            item.visit(visitor)
        self.norm.visit(visitor)
        self.head.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "embed_tokens": self.embed_tokens.map(mapper),
            "rotary": self.rotary.map(mapper),
            "layers": [item.map(mapper) for item in self.layers],
            "norm": self.norm.map(mapper),
            "head": self.head.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.embed_tokens.collect_devices(found)
        self.rotary.collect_devices(found)
        for item in self.layers:
            item.collect_devices(found)
        self.norm.collect_devices(found)
        self.head.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            embed_tokens=self.embed_tokens.into_record(),
            rotary=self.rotary.into_record(),
            layers=[item.into_record() for item in self.layers],
            norm=self.norm.into_record(),
            head=self.head.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "embed_tokens": self.embed_tokens.load_record(record.embed_tokens),
            "rotary": self.rotary.load_record(record.rotary),
            "layers": _bg.load_list(self.layers, record.layers),
            "norm": self.norm.load_record(record.norm),
            "head": self.head.load_record(record.head),
        })
