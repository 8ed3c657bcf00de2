# Generated from burngen/nn/feed_forward.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class PositionWiseFeedForward:
    class Record(_bg.TypedRecord):
        linear_inner: _bg.Child
        linear_outer: _bg.Child
        dropout: _bg.Child
        gelu: _bg.Nested

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.linear_inner.visit(visitor)
        self.linear_outer.visit(visitor)
        self.dropout.visit(visitor)
        _bg.visit_field(self, "gelu", visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "linear_inner": self.linear_inner.map(mapper),
            "linear_outer": self.linear_outer.map(mapper),
            "dropout": self.dropout.map(mapper),
            "gelu": _bg.map_field(self, "gelu", mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.linear_inner.collect_devices(found)
        self.linear_outer.collect_devices(found)
        self.dropout.collect_devices(found)
        _bg.collect_field(self, "gelu", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            linear_inner=self.linear_inner.into_record(),
            linear_outer=self.linear_outer.into_record(),
            dropout=self.dropout.into_record(),
            gelu=_bg.record_field(self, "gelu"),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "linear_inner": self.linear_inner.load_record(record.linear_inner),
            "linear_outer": self.linear_outer.load_record(record.linear_outer),
            "dropout": self.dropout.load_record(record.dropout),
            "gelu": _bg.load_field(self, "gelu", record.gelu),
        })
