# Generated from examples/own_state.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class PeakScaler:
    class Record(_bg.TypedRecord):
        peak: _bg.Child
        rows: _bg.BareTensor

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.peak.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "peak": self.peak.map(mapper),
            "rows": _bg.map_field(self, "rows", mapper),
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.peak.collect_devices(found)
        _bg.collect_field(self, "rows", found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(
            peak=self.peak.into_record(),
            rows=_bg.record_field(self, "rows"),
        )

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "peak": self.peak.load_record(record.peak),
            "rows": _bg.load_field(self, "rows", record.rows),
        })
