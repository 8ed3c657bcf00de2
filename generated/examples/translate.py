# Generated from examples/translate.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class RelativeBias:
    class Record(_bg.TypedRecord):
        scores: _bg.Child
        buckets: _bg.BareTensor

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.scores.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "scores": self.scores.map(mapper),
            "buckets": _bg.map_field(self, "buckets", mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.scores.collect_devices(found)
        _bg.collect_field(self, "buckets", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            scores=self.scores.into_record(),
            buckets=_bg.record_field(self, "buckets"),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "scores": self.scores.load_record(record.scores),
            "buckets": _bg.load_field(self, "buckets", record.buckets),
        })


class Attend:
    class Record(_bg.TypedRecord):
        layer_norm: _bg.Child
        mha: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.layer_norm.visit(visitor)
        self.mha.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "layer_norm": self.layer_norm.map(mapper),
            "mha": self.mha.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.layer_norm.collect_devices(found)
        self.mha.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            layer_norm=self.layer_norm.into_record(),
            mha=self.mha.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "layer_norm": self.layer_norm.load_record(record.layer_norm),
            "mha": self.mha.load_record(record.mha),
        })


class FeedForward:
    class Record(_bg.TypedRecord):
        layer_norm: _bg.Child
        wi: _bg.Child
        wo: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.layer_norm.visit(visitor)
        self.wi.visit(visitor)
        self.wo.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "layer_norm": self.layer_norm.map(mapper),
            "wi": self.wi.map(mapper),
            "wo": self.wo.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.layer_norm.collect_devices(found)
        self.wi.collect_devices(found)
        self.wo.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            layer_norm=self.layer_norm.into_record(),
            wi=self.wi.into_record(),
            wo=self.wo.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "layer_norm": self.layer_norm.load_record(record.layer_norm),
            "wi": self.wi.load_record(record.wi),
            "wo": self.wo.load_record(record.wo),
        })


class Block:
    class Record(_bg.TypedRecord):
        own: _bg.Child
        cross: _bg.OptionalChild
        feed_forward: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.own.visit(visitor)
        if self.cross is not None:
            self.cross.visit(visitor)
        self.feed_forward.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "own": self.own.map(mapper),
            "cross": None if self.cross is None else self.cross.map(mapper),
            "feed_forward": self.feed_forward.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.own.collect_devices(found)
        if self.cross is not None:
            self.cross.collect_devices(found)
        self.feed_forward.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            own=self.own.into_record(),
            cross=None if self.cross is None else self.cross.into_record(),
            feed_forward=self.feed_forward.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "own": self.own.load_record(record.own),
            "cross": _bg.load_child(self.cross, record.cross),
            "feed_forward": self.feed_forward.load_record(record.feed_forward),
        })


class Stack:
    class Record(_bg.TypedRecord):
        bias: _bg.Child
        block: _bg.ChildList
        final_layer_norm: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.bias.visit(visitor)
        for item in self.block:
            item.visit(visitor)
        self.final_layer_norm.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "bias": self.bias.map(mapper),
            "block": [item.map(mapper) for item in self.block],
            "final_layer_norm": self.final_layer_norm.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.bias.collect_devices(found)
        for item in self.block:
            item.collect_devices(found)
        self.final_layer_norm.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            bias=self.bias.into_record(),
            block=[item.into_record() for item in self.block],
            final_layer_norm=self.final_layer_norm.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "bias": self.bias.load_record(record.bias),
            "block": _bg.load_list(self.block, record.block),
            "final_layer_norm": (
                self.final_layer_norm.load_record(record.final_layer_norm)
            ),
        })


class T5:
    class Record(_bg.TypedRecord):
        shared: _bg.Child
        encoder: _bg.Child
        decoder: _bg.Child
        head: _bg.Child

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.shared.visit(visitor)
        self.encoder.visit(visitor)
        self.decoder.visit(visitor)
        self.head.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "shared": self.shared.map(mapper),
            "encoder": self.encoder.map(mapper),
            "decoder": self.decoder.map(mapper),
            "head": self.head.map(mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.shared.collect_devices(found)
        self.encoder.collect_devices(found)
        self.decoder.collect_devices(found)
        self.head.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            shared=self.shared.into_record(),
            encoder=self.encoder.into_record(),
            decoder=self.decoder.into_record(),
            head=self.head.into_record(),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "shared": self.shared.load_record(record.shared),
            "encoder": self.encoder.load_record(record.encoder),
            "decoder": self.decoder.load_record(record.decoder),
            "head": self.head.load_record(record.head),
        })
