# Generated from burngen/nn/weight_norm.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class WeightNorm:
    class Record(_bg.TypedRecord):
        layer: _bg.Nested
        magnitude: _bg.Child
        axis: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        _bg.visit_field(self, "layer", visitor)
        self.magnitude.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "layer": _bg.map_field(self, "layer", mapper),
            "magnitude": self.magnitude.map(mapper),
            "axis": self.axis,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        _bg.collect_field(self, "layer", found)
        self.magnitude.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            layer=_bg.record_field(self, "layer"),
            magnitude=self.magnitude.into_record(),
            axis=None,
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "layer": _bg.load_field(self, "layer", record.layer),
            "magnitude": self.magnitude.load_record(record.magnitude),
            "axis": self.axis,
        })
