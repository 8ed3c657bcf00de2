# Generated from burngen/nn/embedding.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class Embedding:
    class Record(_bg.TypedRecord):
        weight: _bg.Child
        padding_idx: _bg.Constant

    @_bg.visiting
    def visit(self, visitor: _bg.ModuleVisitor) -> None:
        self.weight.visit(visitor)

    @_bg.mapping
    def map(self, mapper: _bg.Mapper) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.map(mapper),
            "padding_idx": self.padding_idx,
        })

    def collect_devices(self, found: _bg.Devices) -> _bg.Devices:
        self.weight.collect_devices(found)
        return found

    @_bg.recording
    def into_record(self) -> Record:
        return self.Record(weight=self.weight.into_record(), padding_idx=None)

    @_bg.loading
    def load_record(self, record: Record) -> _bg.Self:
        return _bg.like(self, {
            "weight": self.weight.load_record(record.weight),
            "padding_idx": self.padding_idx,
        })
